// SPDX-License-Identifier: GPL-2.0

//! Encrypting bursts, and the packets that the device sends for itself.

use super::{
    packets::Arrival,
    session::Session,
    Clearance,
    Psp, //
};
use crate::{
    counters,
    net::{
        Encapsulation,
        Flow,
        Ports,
        TxBatch, //
    },
};
use core::{
    convert::Infallible,
    net::{
        IpAddr,
        Ipv6Addr, //
    },
    str::FromStr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        rcu, //
    }, //
};
use metaroce_abstractions::{
    error::{
        ENETUNREACH,
        ENOKEY,
        EOPNOTSUPP, //
    },
    net::Segments, //
};
use metaroce_transport::{
    auto::Protocol,
    framing::CRC_LEN,
    psp::{self, Header, Message, HEADER_LEN},
    Counter,
};

const HOP_LIMIT: u8 = 64;

impl Ports {
    /// Calls `act` with the session that encrypts the packets of `flow`, or says why there is none.
    #[inline]
    fn with_session<R>(
        &self,
        flow: &Flow,
        rcu: &rcu::Guard,
        act: impl FnOnce(&Session) -> R,
    ) -> Result<R, Counter> {
        if !matches!(flow.encapsulation, Encapsulation::Psp(_)) || self.defies_psp.load(Relaxed) {
            return Err(Counter::TxNotCovered);
        }
        // The flow may be that of a connection whose addresses have since gone to another tenant.
        let tenant = (self.sending_tenant(flow, rcu))
            .filter(|tenant| flow.encapsulation == Encapsulation::Psp(tenant.id))
            .ok_or(Counter::TxTenant)?;
        let keys = tenant.keys.get(rcu).ok_or(Counter::TxNoKey)?;
        let session = keys.sending().and_then(|key| key.session.get(rcu));
        let Some(session) = session.filter(|it| it.is_sound()) else {
            self.psp.work.schedule();
            return Err(Counter::TxNoKey);
        };
        Ok(act(&session))
    }

    /// Whether a packet may be sent on `flow` while encryption is on. One that may not is counted.
    #[inline(never)]
    pub(in crate::net) fn can_encrypt(&self, flow: &Flow, rcu: &rcu::Guard) -> bool {
        let outcome = self.with_session(flow, rcu, |_| ());
        outcome.map_err(|reason| self.counters.inc(reason)).is_ok()
    }

    /// Encrypts a burst's `packets` in place. If that fails, the burst must be dropped.
    #[inline(never)]
    pub(in crate::net) fn encrypt(
        &self,
        flow: &Flow,
        packets: Segments<'_>,
        rcu: &rcu::Guard,
    ) -> Result<(), counters::Counter> {
        match self.with_session(flow, rcu, |session| encrypt(session, flow, packets)) {
            Ok(outcome) => outcome.ok_or(counters::Counter::TxNoMemory),
            // The keys have changed since the burst was begun.
            Err(_) => Err(counters::Counter::TxRefused),
        }
    }

    /// Sends an encrypted echo request, with `dscp`. [`Reports`](super::Reports) will have the reply.
    pub(crate) fn ping(&self, ping: &Ping, dscp: u32) -> Result {
        let rcu = rcu::read_lock();
        let mut flow = Flow {
            port: ping.port,
            traffic_class: (dscp as u8) << 2,
            hop_limit: HOP_LIMIT,
            ifindex: ping.ifindex,
            netns: self.home(&rcu).ok_or(ENODEV)?.netns,
            source: ping.source,
            destination: ping.destination,
            ..Flow::default()
        };
        flow.encapsulation = self.udp(Protocol::MetaRoce, || {
            self.tenant_of(&flow, Clearance::KERNEL)
        });
        self.plane_of(&flow).ok_or(ENODEV)?;
        self.with_session(&flow, &rcu, |_| ())
            .map_err(|reason| match reason {
                Counter::TxNoKey => ENOKEY,
                Counter::TxTenant => EXDEV,
                _ => EOPNOTSUPP,
            })?;
        let header = psp::encode_ping(ping.run, ping.id, self.ready(), ping.size);
        let len = header.bytes().len() + usize::from(ping.size) + header.pad();
        if len + CRC_LEN > self.route_mtu(&flow).ok_or(ENETUNREACH)? as usize {
            return Err(EMSGSIZE);
        }
        self.psp
            .push(&mut TxBatch::new(self), &flow, header.bytes(), len);
        Ok(())
    }
}

#[inline]
fn encrypt(session: &Session, flow: &Flow, packets: Segments<'_>) -> Option<()> {
    let count = packets.len().try_into().ok()?;
    let mut packets = packets.peekable();
    // Messages have bursts of their own. They share one stream, so that a stranger who draws them
    // makes no state grow.
    let ends = match Message::parse(psp::payload(packets.peek()?)) {
        Some(_) => Default::default(),
        None => (flow.source.octets(), flow.destination.octets()),
    };
    let (stream, mut sequences) = session.take_ivs(ends, count)?;
    let mut request = session.gcm.request().ok()?;
    for packet in packets {
        let header = Header {
            association: session.association,
            stream,
            sequence: sequences.next()?,
            crypt_offset: 0,
        };
        *packet.first_chunk_mut()? = header.encode();
        request.seal(header.nonce(), HEADER_LEN, packet).ok()?;
    }
    Some(())
}

impl Psp {
    /// Adds a packet of `len` bytes: `headers`, and then zeros.
    fn push(&self, batch: &mut TxBatch<'_>, flow: &Flow, headers: &[u8], len: usize) {
        let mut part = batch.part(&self.tx_queue);
        let Ok(()) = part.writer(flow).push(len, |room| {
            let mut bytes = headers.iter().copied();
            room.fill_with(|| bytes.next().unwrap_or(0));
            Ok::<(), Infallible>(())
        });
    }

    /// Sends `message` back the way that some packets came, in their class. `batch` must have
    /// nothing but messages.
    pub(super) fn reply(&self, batch: &mut TxBatch<'_>, arrival: &Arrival, message: Message) {
        let flow = Flow {
            source: arrival.local,
            traffic_class: arrival.origin.flow.dscp() << 2,
            hop_limit: HOP_LIMIT,
            ..arrival.origin.reply()
        };
        let packet = message.encode();
        self.push(batch, &flow, packet.bytes(), packet.bytes().len());
    }
}

/// An echo request that `metaroce ping` has the device send, since only that has the keys.
pub(crate) struct Ping {
    ifindex: u32,
    source: Ipv6Addr,
    port: u16,
    destination: Ipv6Addr,
    size: u16,
    run: u32,
    id: u16,
}

impl FromStr for Ping {
    type Err = Error;

    /// Takes the fields in their order, with spaces between them.
    fn from_str(text: &str) -> Result<Self> {
        fn next<'a, T: FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Result<T> {
            words
                .next()
                .and_then(|word| word.parse().ok())
                .ok_or(EINVAL)
        }
        let gid = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let words = &mut text.split_ascii_whitespace();
        let ping = Self {
            ifindex: next(words)?,
            source: gid(next(words)?),
            port: next(words)?,
            destination: gid(next(words)?),
            size: next(words)?,
            run: next(words)?,
            id: next(words)?,
        };
        let is_ipv4 = |address: Ipv6Addr| address.to_canonical().is_ipv4();
        let is_valid = words.next().is_none() && is_ipv4(ping.source) == is_ipv4(ping.destination);
        is_valid.then_some(ping).ok_or(EINVAL)
    }
}
