// SPDX-License-Identifier: GPL-2.0

//! Echo packets (spec 8.7.1), and the sockets that carry them.
//!
//! A reply goes to the MetaRoCE port, which the module owns, so a raw socket takes a copy of it.

use super::route::Source;
use libc::{BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET};
use metaroce_transport::{
    framing::{CRC_LEN, MAX_PAYLOAD_HEADER},
    psp::{encode_ping, ping_reply},
};
use rustix::net::{
    netdevice::name_to_index,
    sockopt::{
        set_ip_mtu_discover, set_ipv6_mtu_discover, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery,
    },
};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use std::{
    io::{self, Read},
    net::SocketAddr,
    time::Duration,
};

const UDP_HEADER: usize = 8;
const CONTROL_OPCODE: u32 = 0xdf;

/// `run` tells this process's requests from those of any other, and `id` one from another.
pub fn request(run: u32, id: u16, ports: u16, payload: u16) -> Vec<u8> {
    let header = encode_ping(run, id, ports, payload);
    let mut packet = header.bytes().to_vec();
    packet.resize((packet.len() + usize::from(payload)).next_multiple_of(4), 0);
    packet.extend(crc32fast::hash(&packet).to_le_bytes());
    packet
}

/// The payload that makes a request as long as the longest data packet at a path MTU of `mtu`.
pub fn payload_for_mtu(mtu: u16) -> u16 {
    mtu + (MAX_PAYLOAD_HEADER + CRC_LEN - request(0, 0, 0, 0).len()) as u16
}

/// The id in `packet`, if it is an intact reply to a request of this `run`.
pub fn reply_id(run: u32, packet: &[u8]) -> Option<u16> {
    let (packet, crc) = packet.split_last_chunk::<CRC_LEN>()?;
    let (its_run, id) = ping_reply(packet)?;
    (its_run == run && crc32fast::hash(packet).to_le_bytes() == *crc).then_some(id)
}

/// Sends from one source port, by one netdev. Like a device, it never makes fragments.
pub struct Sender {
    socket: Socket,
    ifindex: u32,
    destination: SocketAddr,
    pub port: u16,
}

impl Sender {
    /// Takes the first free port of `ports`.
    pub fn open(
        source: &Source,
        destination: SocketAddr,
        ports: &mut impl Iterator<Item = u16>,
        traffic_class: u32,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
        socket.bind_device(Some(source.netdev.as_bytes()))?;
        if destination.is_ipv4() {
            socket.set_tos_v4(traffic_class)?;
            set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?;
        } else {
            socket.set_tclass_v6(traffic_class)?;
            set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?;
        }
        // A netdev that is down, or a neighbour that is silent, must not hold up the other paths.
        socket.set_nonblocking(true)?;
        let port = ports.find(|&port| {
            socket
                .bind(&SocketAddr::new(source.address, port).into())
                .is_ok()
        });
        Ok(Self {
            ifindex: name_to_index(&socket, &source.netdev)?,
            socket,
            destination,
            port: port.ok_or(io::ErrorKind::AddrInUse)?,
        })
    }

    /// Returns its netdev and its two ends. It then hears of the ICMP errors for any packet between
    /// those, whoever has sent it. This fails while there is no route.
    pub fn connect(&self) -> io::Result<(u32, SocketAddr, SocketAddr)> {
        self.socket.connect(&self.destination.into())?;
        let source = self.socket.local_addr()?.as_socket();
        Ok((
            self.ifindex,
            source.ok_or(io::ErrorKind::InvalidData)?,
            self.destination,
        ))
    }

    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        self.connect()?;
        self.socket.send(packet).map(drop)
    }

    /// What ICMP has reported since the last call. Left there, it would fail the next `send`.
    pub fn take_error(&self) -> Option<io::Error> {
        self.socket.take_error().ok().flatten()
    }
}

/// Sees the control packets that reach this host over one version of IP.
pub struct Listener {
    socket: Socket,
    ipv4: bool,
    buffer: Vec<u8>,
}

impl Listener {
    pub fn open(ipv4: bool) -> io::Result<Self> {
        let domain = if ipv4 { Domain::IPV4 } else { Domain::IPV6 };
        let socket = Socket::new(domain, Type::RAW, Some(Protocol::UDP))?;
        let statement = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
        // Data packets would crowd out the replies. Only IPv4 shows its header to a raw socket.
        socket.attach_filter(&[
            statement(
                if ipv4 {
                    BPF_LDX | BPF_B | BPF_MSH
                } else {
                    BPF_LDX | BPF_K
                },
                0,
            ),
            statement(BPF_LD | BPF_B | BPF_IND, UDP_HEADER as u32),
            SockFilter::new((BPF_JMP | BPF_JEQ | BPF_K) as u16, 0, 1, CONTROL_OPCODE),
            statement(BPF_RET | BPF_K, u32::MAX),
            statement(BPF_RET | BPF_K, 0),
        ])?;
        Ok(Self {
            socket,
            ipv4,
            buffer: vec![0; 1 << 16],
        })
    }

    /// The payload of the next datagram, which offloads may have joined with those behind it.
    pub fn receive(&mut self, timeout: Duration) -> io::Result<&[u8]> {
        // A timeout of zero would mean none.
        self.socket
            .set_read_timeout(Some(timeout.max(Duration::from_micros(1))))?;
        let length = match self.socket.read(&mut self.buffer) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => 0,
            length => length?,
        };
        let ip_header = if self.ipv4 {
            usize::from(self.buffer[0] & 0xf) * 4
        } else {
            0
        };
        Ok(self
            .buffer
            .get(ip_header + UDP_HEADER..length)
            .unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QP_NUMBERS: std::ops::Range<usize> = 4..12;
    const TYPE_LOW_BYTE: usize = 13;

    #[test]
    fn only_an_intact_reply_to_this_run_counts() {
        let request = request(7, 300, 1, 5);
        assert_eq!((request.len(), reply_id(7, &request)), (40, None));

        let mut reply = request[..36].to_vec();
        reply[TYPE_LOW_BYTE] = 1;
        reply[QP_NUMBERS].rotate_left(4);
        reply.extend(crc32fast::hash(&reply).to_le_bytes());
        assert_eq!(
            (reply_id(7, &reply), reply_id(8, &reply)),
            (Some(300), None)
        );

        reply[30] ^= 1;
        assert!((0..=reply.len()).all(|length| reply_id(7, &reply[..length]).is_none()));
    }
}
