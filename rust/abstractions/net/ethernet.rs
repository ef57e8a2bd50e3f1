// SPDX-License-Identifier: GPL-2.0

//! Protocols that run directly over Ethernet.
//!
//! C headers: `include/linux/netdevice.h`, `include/linux/if_ether.h`

use super::{
    outgoing::Draft,
    Chunk,
    Envelope,
    Incoming,
    Mac,
    Namespace,
    NetDevice,
    Outgoing,
    Receiver, //
};
use crate::{
    bindings::{
        self,
        net_device,
        packet_type,
        sk_buff, //
    },
    sync::SoftirqsOff, //
};
use core::ptr::NonNull;
use kernel::{
    container_of,
    prelude::*,
    sync::{
        aref::ARef,
        rcu,
        Arc, //
    },
    types::Opaque, //
};
use zerocopy::byteorder::network_endian::U16;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Header {
    destination: Mac,
    source: Mac,
    ethertype: U16,
}

/// The payload of an Ethernet frame.
///
/// # Invariants
///
/// `draft` has no header yet, and `device` is an Ethernet device.
pub struct EthernetFrame {
    draft: Draft,
    device: ARef<NetDevice>,
}

impl EthernetFrame {
    /// Starts an empty frame. Fails with `EINVAL` unless `device` is Ethernet.
    pub fn new(device: &NetDevice, softirqs: &SoftirqsOff) -> Result<Self> {
        // SAFETY: The device is valid.
        if !unsafe { bindings::netdev_is_ethernet(device.as_raw()) } {
            return Err(EINVAL);
        }
        Ok(Self {
            draft: Draft::new(softirqs)?,
            device: device.into(),
        })
    }

    /// Appends the bytes of `chunk` that are ready.
    pub fn attach(&mut self, chunk: &mut Chunk) -> Result {
        self.draft.attach(chunk)
    }

    /// Adds the header. Fails with `EMSGSIZE` if the payload exceeds the device's MTU.
    pub fn finish(self, destination: Mac, ethertype: u16) -> Result<Outgoing> {
        let Self { draft, device } = self;
        if draft.len() > device.mtu() as usize {
            return Err(EMSGSIZE);
        }
        let header = Header {
            destination,
            source: device.mac(),
            ethertype: ethertype.into(),
        };
        // SAFETY: By the invariant all of the headroom is free, and it is more than the header
        // takes. With the header and the device's reference, this is a valid `Outgoing`.
        unsafe {
            draft.push_network_header(ethertype, ());
            let at = bindings::skb_push(draft.as_raw(), size_of::<Header>() as c_uint);
            at.cast::<Header>().write(header);
            *bindings::skb_dev_field(draft.as_raw()) = ARef::into_raw(device).as_ptr().cast();
            Ok(draft.into_outgoing())
        }
    }
}

/// Sends a frame, or has the device receive it if it is addressed to the device itself.
///
/// # Safety
///
/// The caller gives up `skb`, which starts with an Ethernet header, and a reference to `device`.
pub(super) unsafe fn transmit(device: *mut net_device, skb: *mut sk_buff) -> c_int {
    // SAFETY: The header is in the linear area, and both functions take the buffer over. Neither
    // needs the caller's reference once it has returned.
    unsafe {
        let header = (*skb).data.cast::<Header>().read();
        let status = if header.destination == header.source {
            bindings::dev_forward_skb(device, skb)
        } else {
            bindings::dev_queue_xmit(skb)
        };
        bindings::dev_put(device);
        status
    }
}

/// Receives the frames of one EtherType that are addressed to any device of a namespace.
///
/// # Invariants
///
/// `handler` is registered in `namespace`, and calls [`Self::receive`].
#[pin_data(PinnedDrop)]
pub struct EthernetListener<R> {
    receiver: Arc<R>,
    namespace: Namespace,
    #[pin]
    handler: Opaque<packet_type>,
}

// SAFETY: Any thread may unregister a handler, and the other fields are `Send` under this bound.
unsafe impl<R: Receiver> Send for EthernetListener<R> {}

// SAFETY: `&EthernetListener` offers nothing.
unsafe impl<R: Receiver> Sync for EthernetListener<R> {}

impl<R: Receiver> EthernetListener<R> {
    /// Starts receiving.
    pub fn new(namespace: &Namespace, ethertype: u16, receiver: &Arc<R>) -> impl PinInit<Self> {
        let (namespace, receiver) = (namespace.clone(), receiver.clone());
        let net = namespace.as_raw();
        pin_init!(Self {
            receiver,
            namespace,
            // SAFETY: `handler` is valid for writes and pinned, the fields that `receive` uses are
            // in place, and `drop` unregisters it while the namespace still works.
            handler <- Opaque::ffi_init(|handler: *mut packet_type| unsafe {
                handler.write(packet_type {
                    type_: ethertype.to_be(),
                    func: Some(Self::receive),
                    af_packet_net: net,
                    ..Default::default()
                });
                bindings::dev_add_pack(handler);
            }),
        })
    }

    /// # Safety
    ///
    /// Only the stack calls this, under RCU, with the `handler` field of a `Self`.
    unsafe extern "C" fn receive(
        skb: *mut sk_buff,
        device: *mut net_device,
        handler: *mut packet_type,
        _lower: *mut net_device,
    ) -> c_int {
        // SAFETY: `handler` is that field, and `drop` waits for this function.
        let receiver =
            unsafe { &(*container_of!(Opaque::cast_from(handler), Self, handler)).receiver };
        // SAFETY: The stack passes a buffer and a reference to it, with softirqs off.
        let buffer = unsafe { Incoming::from_raw(NonNull::new_unchecked(skb)) };
        // SAFETY: The buffer and its device are valid. An Ethernet device has put the header in the
        // linear area.
        let header = unsafe {
            let ours = bindings::netdev_is_ethernet(device)
                && u32::from(bindings::skb_pkt_type(skb)) == bindings::PACKET_HOST;
            ours.then(|| bindings::skb_mac_header(skb).cast::<Header>().read())
        };
        if let Some(Header { source, .. }) = header {
            // SAFETY: The handler is valid, and its type is constant.
            let ethertype = u16::from_be(unsafe { (*handler).type_ });
            receiver.receive(
                Envelope::Ethernet { source, ethertype },
                &buffer,
                &rcu::read_lock(),
            );
        }
        bindings::NET_RX_SUCCESS as c_int
    }
}

#[pinned_drop]
impl<R> PinnedDrop for EthernetListener<R> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the handler is registered. This waits for its last call.
        unsafe { bindings::dev_remove_pack(self.handler.get()) };
    }
}
