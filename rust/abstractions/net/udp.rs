// SPDX-License-Identifier: GPL-2.0

//! Kernel UDP sockets that receive whole GRO batches.
//!
//! A tunnel socket would be simpler, but the stack splits a batch before it calls `encap_rcv`.
//!
//! C header: `include/net/udp.h`

use super::{
    device::in6_addr,
    route::has_ipv6,
    Delivery,
    Envelope,
    Incoming,
    Namespace,
    Outgoing,
    Receiver,
    UdpHeaders, //
};
use crate::bindings;
use core::{
    net::Ipv6Addr,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    cpu::nr_cpu_ids,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full, //
        },
        rcu,
        Arc, //
    }, //
};

/// # Invariants
///
/// `socket` is an owned kernel UDP socket in `_namespace`.
struct Socket {
    socket: NonNull<bindings::socket>,
    _namespace: Namespace,
}

// SAFETY: Any thread may release a socket.
unsafe impl Send for Socket {}

// SAFETY: A socket does its own locking.
unsafe impl Sync for Socket {}

impl Socket {
    fn new(namespace: &Namespace, family: u32) -> Result<Self> {
        let mut socket = ptr::null_mut();
        let kind = bindings::sock_type_SOCK_DGRAM as c_int;
        // Only sockets of one user can share a port, and whoever changes a netdev gets here.
        // SAFETY: The namespace works, and `socket` is valid for writes.
        to_result(unsafe {
            bindings::sock_create_root(namespace.as_raw(), family as c_int, kind, &mut socket)
        })?;
        Ok(Self {
            socket: NonNull::new(socket).ok_or(EINVAL)?,
            _namespace: namespace.clone(),
        })
    }

    /// Sets an option whose value holds no pointer.
    fn set<T>(&self, level: u32, name: u32, value: T) -> Result {
        let (level, name, len) = (level as c_int, name as c_int, size_of::<T>() as c_int);
        let value = ptr::from_ref(&value).cast();
        // SAFETY: By the invariant the socket is valid, and `value` is valid for `len` bytes.
        to_result(unsafe {
            bindings::kernel_setsockopt(self.socket.as_ptr(), level, name, value, len)
        })
    }

    /// Has the bound socket's `SO_REUSEPORT` group give each datagram to the member that joined in
    /// the place of the receiving CPU's number. With `SO_INCOMING_CPU` UDP would search for it.
    fn steer_by_cpu(&self) -> Result {
        let statement = |code: u32, k| bindings::sock_filter {
            code: code as u16,
            k,
            ..Default::default()
        };
        let cpu = bindings::SKF_AD_CPU.wrapping_add_signed(bindings::SKF_AD_OFF);
        let mut code = [
            statement(bindings::BPF_LD | bindings::BPF_W | bindings::BPF_ABS, cpu),
            statement(bindings::BPF_RET | bindings::BPF_A, 0),
        ];
        let mut source = bindings::sock_fprog_kern {
            len: code.len() as u16,
            filter: code.as_mut_ptr(),
        };
        let mut program = ptr::null_mut();
        // SAFETY: `source` describes `code`, which is copied. By the invariant the socket is valid.
        // The group takes over the program, which otherwise is still ours.
        unsafe {
            to_result(bindings::bpf_prog_create(&mut program, &mut source))?;
            let sk = (*self.socket.as_ptr()).sk;
            to_result(bindings::reuseport_attach_prog(sk, program))
                .inspect_err(|_| bindings::bpf_prog_destroy(program))
        }
    }

    /// Binds to `port` on every address of `family`, which is the socket's.
    fn bind(&self, family: u32, port: u16) -> Result {
        // An IPv4 socket address starts with the same two fields, and may be longer than it needs.
        let mut address = bindings::sockaddr_in6 {
            sin6_family: family as u16,
            sin6_port: port.to_be(),
            ..Default::default()
        };
        let len = size_of_val(&address) as c_int;
        // SAFETY: By the invariant the socket is valid, and `address` is valid for `len` bytes.
        to_result(unsafe {
            bindings::kernel_bind(
                self.socket.as_ptr(),
                ptr::from_mut(&mut address).cast(),
                len,
            )
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: By the invariant the socket is ours, and its namespace still works.
        unsafe { bindings::sock_release(self.socket.as_ptr()) };
    }
}

/// The most buffers that one call takes from a socket.
const DRAIN_BUDGET: u32 = 256;

/// What a socket's `sk_user_data` points to.
#[repr(align(64))]
struct Drain<R> {
    receiver: Arc<R>,
    /// Every socket of a port gets a copy of a broadcast, and only one may pass it on.
    takes_broadcasts: bool,
    /// Calls to [`Self::data_ready`] that are not yet answered.
    calls: Atomic<u32>,
}

impl<R: Receiver> Drain<R> {
    /// Empties the socket's queue. A call made meanwhile, by another CPU or by the receiver's own
    /// transmissions, leaves its buffer to the first, which keeps buffers in order and stacks short.
    ///
    /// # Safety
    ///
    /// Only UDP calls this, under RCU and with softirqs off, on a socket whose `sk_user_data` is a
    /// `Self`.
    unsafe extern "C" fn data_ready(sk: *mut bindings::sock) {
        // SAFETY: The listener frees its drains only a grace period after it closes its sockets.
        let this = unsafe { &*(*sk).sk_user_data.cast::<Self>() };
        if this.calls.fetch_add(1, Full) != 0 {
            return;
        }
        let rcu = rcu::read_lock();
        let mut answered = 1u32;
        for _ in 0..DRAIN_BUDGET {
            // SAFETY: The caller keeps `sk`, which is a UDP socket.
            if let Some((headers, delivery, buffer)) = unsafe { dequeue(sk) } {
                if this.takes_broadcasts || !delivery.broadcast {
                    let envelope = Envelope::Udp(headers, delivery);
                    this.receiver.receive(envelope, &buffer, &rcu);
                }
                continue;
            }
            let calls = this.calls.fetch_add(answered.wrapping_neg(), Full);
            answered = calls.wrapping_sub(answered);
            if answered == 0 {
                return;
            }
        }
        // Other CPUs are flooding the socket. The next of them takes over, but none may come: a
        // socket that is full calls nobody.
        this.calls.xchg(0, Full);
        // SAFETY: As above.
        unsafe { discard_queued(sk) };
    }
}

/// Drops the buffers that wait now, and counts them as a socket does when it overflows.
///
/// # Safety
///
/// `sk` is a valid UDP socket, and softirqs are off.
#[cold]
unsafe fn discard_queued(sk: *mut bindings::sock) {
    // SAFETY: That is all that these three functions require.
    unsafe {
        for _ in 0..bindings::udp_queued(sk) {
            if dequeue(sk).is_some() {
                bindings::udp_drops_inc(sk);
            }
        }
    }
}

/// # Safety
///
/// `sk` is a valid UDP socket, and softirqs stay off until the buffer is dropped.
#[inline]
unsafe fn dequeue(sk: *mut bindings::sock) -> Option<(UdpHeaders, Delivery, Incoming)> {
    // SAFETY: By this function's requirements.
    if unsafe { bindings::udp_queued(sk) } == 0 {
        return None;
    }
    let (flags, mut offset, mut error) = (bindings::RECV_DONTWAIT as c_uint, 0, 0);
    // SAFETY: As above. With these flags the call does not sleep.
    let skb = unsafe { bindings::__skb_recv_udp(sk, flags, &mut offset, &mut error) };
    let skb = NonNull::new(skb)?;
    // SAFETY: The buffer comes from a UDP socket's queue, with its reference.
    let (headers, buffer) = unsafe { (UdpHeaders::read(skb.as_ptr()), Incoming::from_raw(skb)) };
    let delivery = match headers.destination.to_ipv4_mapped() {
        Some(destination) => {
            // SAFETY: The buffer is ours, and any bytes of its control block are a valid structure.
            let info = unsafe { *bindings::skb_pktinfo(skb.as_ptr()) };
            // This is the address to answer from, which is the destination if that is unicast.
            let local = info.ipi_spec_dst.s_addr.to_ne_bytes();
            Delivery {
                ifindex: info.ipi_ifindex as u32,
                broadcast: info.ipi_ifindex != 0
                    && local != destination.octets()
                    && !destination.is_multicast(),
            }
        }
        None => Delivery {
            // SAFETY: As above.
            ifindex: unsafe { bindings::skb_ip6_iif(skb.as_ptr()) } as u32,
            broadcast: false,
        },
    };
    Some((headers, delivery, buffer))
}

/// Claims every ICMP error about a datagram that was sent to the socket's port.
extern "C" fn claim_error(_sk: *mut bindings::sock, _skb: *mut bindings::sk_buff) -> c_int {
    0
}

/// Receives what is sent to a UDP port of a namespace or of one of its VRFs, over IPv4 and IPv6.
///
/// Each CPU has its own sockets, so that CPUs share no queue. UDP checksums are not verified.
///
/// # Invariants
///
/// The `sk_user_data` of each socket points into `drains`. If `vrf` is not zero, the listener
/// has called `udp_encap_enable` once.
pub struct UdpListener<R> {
    sockets: KVec<Socket>,
    drains: KVec<KBox<Drain<R>>>,
    vrf: u32,
}

impl<R: Receiver> UdpListener<R> {
    /// Fails with `EADDRINUSE` if any socket has `port` where a listener in `vrf` would want it.
    pub fn check_unused(namespace: &Namespace, vrf: u32, port: u16) -> Result {
        Self::families()
            .try_for_each(|family| Self::socket(namespace, vrf, family, 0)?.bind(family, port))
    }

    /// Opens `port` in the VRF with the index `vrf`, or outside all of them if that is zero.
    ///
    /// The port is shared with any of root's sockets that allow it: see [`Self::check_unused`].
    pub fn new(namespace: &Namespace, vrf: u32, port: u16, receiver: &Arc<R>) -> Result<Self> {
        if vrf != 0 {
            // Unless a socket in the VRF claims it, ICMP's "fragmentation needed" would lower the
            // MTU of a route outside. UDP looks for such a socket only while there are tunnels.
            //
            // SAFETY: An FFI call with no requirements.
            unsafe { bindings::udp_encap_enable() };
        }
        let mut this = Self {
            sockets: KVec::new(),
            drains: KVec::new(),
            vrf,
        };
        for family in Self::families() {
            for cpu in 0..nr_cpu_ids() {
                let socket = Self::socket(namespace, vrf, family, cpu)?;
                socket.set(bindings::SOL_SOCKET, bindings::SO_REUSEPORT, 1)?;
                this.adopt(socket, cpu, receiver)?.bind(family, port)?;
            }
            if nr_cpu_ids() > 1 {
                this.sockets.last().ok_or(EINVAL)?.steer_by_cpu()?;
            }
        }
        Ok(this)
    }

    fn families() -> impl Iterator<Item = u32> {
        let ipv6 = has_ipv6().then_some(bindings::AF_INET6);
        [Some(bindings::AF_INET), ipv6].into_iter().flatten()
    }

    fn socket(namespace: &Namespace, vrf: u32, family: u32, cpu: u32) -> Result<Socket> {
        let socket = Socket::new(namespace, family)?;
        socket.set(bindings::SOL_SOCKET, bindings::SO_BINDTOIFINDEX, vrf)?;
        // Every socket that wants a multicast packet gets a copy. If just one does, UDP may give
        // that copy to another of the group.
        let multicast = c_int::from(cpu == 0);
        if family == bindings::AF_INET6 {
            socket.set(bindings::SOL_IPV6, bindings::IPV6_V6ONLY, 1)?;
            socket.set(bindings::SOL_IPV6, bindings::IPV6_MULTICAST_ALL, multicast)?;
            socket.set(bindings::SOL_UDP, bindings::UDP_NO_CHECK6_RX, 1)?;
        } else {
            socket.set(bindings::SOL_IP, bindings::IP_MULTICAST_ALL, multicast)?;
            socket.set(bindings::SOL_IP, bindings::IP_PKTINFO, 1)?;
        }
        socket.set(bindings::SOL_UDP, bindings::UDP_GRO, 1)?;
        if cfg!(CONFIG_NET_RX_BUSY_POLL) {
            // A reader in softirq context must not poll a device, whatever the default is.
            socket.set(bindings::SOL_SOCKET, bindings::SO_BUSY_POLL, 0)?;
        }
        Ok(socket)
    }

    /// Has `socket`, which is not yet bound, deliver to `receiver`.
    fn adopt(&mut self, socket: Socket, cpu: u32, receiver: &Arc<R>) -> Result<&Socket> {
        let drain = Drain {
            receiver: receiver.clone(),
            takes_broadcasts: cpu == 0,
            calls: Atomic::new(0),
        };
        self.drains
            .push(KBox::new(drain, GFP_KERNEL)?, GFP_KERNEL)?;
        let drain: &Drain<R> = self.drains.last().ok_or(EINVAL)?;
        // SAFETY: An unbound socket is ours alone. The drain does not move, and outlives it.
        unsafe {
            let sk = (*socket.socket.as_ptr()).sk;
            (*sk).sk_user_data = ptr::from_ref(drain).cast_mut().cast();
            (*sk).sk_data_ready = Some(Drain::<R>::data_ready);
            if self.vrf != 0 {
                bindings::udp_set_err_lookup(sk, Some(claim_error));
            }
        }
        self.sockets.push(socket, GFP_KERNEL)?;
        self.sockets.last().ok_or(EINVAL)
    }
}

impl<R> Drop for UdpListener<R> {
    fn drop(&mut self) {
        self.sockets.clear();
        if self.vrf != 0 {
            // SAFETY: By the invariant this undoes our own call.
            unsafe { bindings::udp_encap_disable() };
        }
        // SAFETY: An FFI call with no requirements. It waits for the last users of `drains`.
        unsafe { bindings::synchronize_net() };
    }
}

/// Keeps a device in a multicast group. Making and dropping one take the RTNL.
pub struct Membership {
    _socket: Socket,
}

impl Membership {
    /// Joins `group`, which is IPv4 if it is IPv4-mapped, on the device with index `ifindex`.
    pub fn new(namespace: &Namespace, ifindex: u32, group: Ipv6Addr) -> Result<Self> {
        let socket;
        if let Some(group) = group.to_ipv4_mapped() {
            let mut request = bindings::ip_mreqn::default();
            request.imr_multiaddr.s_addr = group.to_bits().to_be();
            request.imr_ifindex = ifindex as c_int;
            socket = Socket::new(namespace, bindings::AF_INET)?;
            socket.set(bindings::SOL_IP, bindings::IP_ADD_MEMBERSHIP, request)?;
        } else {
            let request = bindings::ipv6_mreq {
                ipv6mr_multiaddr: in6_addr(group),
                ipv6mr_ifindex: ifindex as c_int,
            };
            socket = Socket::new(namespace, bindings::AF_INET6)?;
            socket.set(bindings::SOL_IPV6, bindings::IPV6_ADD_MEMBERSHIP, request)?;
        }
        Ok(Self { _socket: socket })
    }
}

/// Counts the bytes of buffers until they have left this host's queues, as a socket's send buffer does.
/// It must be dropped in process context.
pub struct SendBuffer(Socket);

impl SendBuffer {
    /// Creates one that is empty.
    pub fn new(namespace: &Namespace) -> Result<Self> {
        Socket::new(namespace, bindings::AF_INET).map(Self)
    }

    /// Counts `buffer`.
    #[inline]
    pub fn charge(&self, buffer: &mut Outgoing) {
        // SAFETY: By their invariants the socket is valid, and the buffer is ours alone. From now on the
        // buffer keeps the socket's memory, and its destructor is the kernel's own.
        unsafe { bindings::skb_set_owner_w(buffer.as_raw(), (*self.0.socket.as_ptr()).sk) };
    }

    /// The count.
    #[inline]
    pub fn queued(&self) -> u32 {
        // SAFETY: By its invariant the socket is valid.
        (unsafe { bindings::sock_bytes_queued(self.0.socket.as_ptr()) }) as u32
    }
}
