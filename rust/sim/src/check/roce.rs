// SPDX-License-Identifier: GPL-2.0

//! The rules that every packet of a RoCEv2 endpoint satisfies. PSNs are counted without wraps here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use metaroce_transport::{Class, Reth};

use crate::endpoint::{Bytes, Event, Incoming, Outgoing, Setup};
use crate::roce::{opcode::*, syndrome, Packet, PSNS};

/// The number without wraps that is nearest to `near`.
fn unwrap(psn: u32, near: i64) -> i64 {
    near + i64::from((psn.wrapping_sub(near as u32) << 8) as i32 >> 8)
}

/// Checks what one endpoint sends against what it has sent and received before.
pub struct RoceChecker {
    setup: Setup,
    requester: Requester,
    responder: Responder,
    /// The congestion marks that have arrived since the last CNP.
    marks: u32,
}

#[derive(Default)]
struct Requester {
    /// The first PSN that it has not used.
    next: i64,
    sent: BTreeMap<i64, (Packet, Bytes)>,
    /// The first opcode of the message that it is in, and the bytes that a write has left.
    message: Option<(u8, u32)>,
    /// The last PSN of each read and atomic whose last response has not arrived.
    awaited: BTreeSet<i64>,
}

#[derive(Default)]
struct Responder {
    /// Every request before this PSN has arrived.
    complete: i64,
    /// The end of each request that has arrived beyond that.
    arrived: BTreeMap<i64, i64>,
    /// The length of each response that has been asked for.
    lengths: BTreeMap<i64, u32>,
    /// The PSNs of those that have never been sent.
    owed: BTreeSet<i64>,
    /// What each atomic found.
    found: BTreeMap<i64, u64>,
    /// The PSN of the last sequence NAK, until a packet with that PSN arrives.
    refused: Option<i64>,
    /// The MSN of the last ack, and the PSNs that have arrived as the end of a message.
    msn: u32,
    ends: BTreeSet<i64>,
}

impl RoceChecker {
    /// Checks an endpoint with these attributes.
    pub fn new(setup: &Setup) -> Self {
        Self {
            setup: setup.clone(),
            requester: Requester {
                next: (setup.tags[0].send_psn % PSNS).into(),
                ..Requester::default()
            },
            responder: Responder {
                complete: (setup.tags[0].config.receive_psn % PSNS).into(),
                ..Responder::default()
            },
            marks: 0,
        }
    }

    /// Checks one of its events.
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Sent(sent) => self.sent(sent),
            Event::Received(incoming) if !incoming.trimmed => self.received(incoming),
            _ => {}
        }
    }

    fn received(&mut self, incoming: &Incoming) {
        let packet = incoming.roce().expect("a trial damages no packet");
        self.marks += u32::from(incoming.marked);
        if packet.is_request() {
            self.responder.received(&packet, self.setup.config.mtu);
        } else if !matches!(packet.opcode, ACKNOWLEDGE | CNP) {
            let psn = unwrap(packet.psn, self.requester.next);
            self.requester.awaited.remove(&psn);
        }
    }

    fn sent(&mut self, sent: &Outgoing) {
        let packet = sent.arrived().roce().expect("a sent packet is well formed");
        let config = &self.setup.config;
        assert_eq!(
            (packet.version, packet.pkey, packet.destination),
            (0, 0xffff, config.remote_qp),
            "a wrong BTH"
        );
        assert!(sent.length() % 4 == 0, "unpadded: {packet:?}");
        assert!(sent.steering.port >= 0xc000, "not an ephemeral port");
        if packet.opcode == CNP {
            assert_ne!(std::mem::take(&mut self.marks), 0, "a CNP without a mark");
            return assert_eq!((packet.psn, packet.length), (0, 0), "a malformed CNP");
        }
        assert_eq!(packet.length, sent.payload.length, "a wrong pad count");
        let is_ect = sent.steering.class == Class::Data;
        assert!(is_ect || packet.length == 0, "data is not ECT");
        let service = if config.reliable { 0 } else { UC };
        assert_eq!(packet.opcode & 0xe0, service, "another service's opcode");
        if packet.is_request() {
            self.requester.sent(packet, sent.payload, &self.setup);
        } else {
            self.responder.sent(&packet, config.mtu);
        }
    }
}

impl Requester {
    fn sent(&mut self, packet: Packet, payload: Bytes, setup: &Setup) {
        let (psn, mtu) = (unwrap(packet.psn, self.next), setup.config.mtu);
        let packet = Packet {
            ack_request: false,
            ..packet
        };
        if psn < self.next {
            assert!(setup.config.reliable, "UC sent {packet:?} again");
            return self.repeated(psn, packet, payload, mtu);
        }
        assert_eq!(psn, self.next, "a PSN was skipped: {packet:?}");
        self.follow(&packet, mtu);
        self.sent.insert(psn, (packet, payload));
        self.next += i64::from(packet.span(mtu));
        if matches!(packet.opcode, READ_REQUEST | COMPARE_SWAP | FETCH_ADD) {
            self.awaited.insert(self.next - 1);
            let most = setup.limits.max_reads.into();
            assert!(self.awaited.len() <= most, "beyond max_rd_atomic");
        }
    }

    /// A retransmission is the same packet, or asks for a part of the same read.
    fn repeated(&self, psn: i64, packet: Packet, payload: Bytes, mtu: u32) {
        let (start, (first, bytes)) = (self.sent.range(..=psn).next_back()).expect("it was sent");
        let mut expected = *first;
        if first.opcode == READ_REQUEST {
            let skipped = (psn - start) as u32 * mtu;
            let (rest, asked) = (first.remote.length - skipped, packet.remote.length);
            let is_part = 0 < asked && asked < rest && asked % mtu == 0;
            expected.psn = packet.psn;
            expected.remote = Reth {
                address: first.remote.address + u64::from(skipped),
                key: first.remote.key,
                length: if is_part { asked } else { rest },
            };
        }
        assert_eq!(
            (packet, payload),
            (expected, *bytes),
            "a retransmission differs"
        );
    }

    /// The rules for a new packet's opcode and length.
    fn follow(&mut self, packet: &Packet, mtu: u32) {
        let (length, total) = (packet.length, packet.remote.length);
        let fits;
        (fits, self.message) = match (self.message, packet.operation()) {
            (None, SEND_FIRST) => (length == mtu, Some((SEND_FIRST, 0))),
            (Some((SEND_FIRST, _)), SEND_MIDDLE) => (length == mtu, self.message),
            (Some((SEND_FIRST, _)), SEND_LAST | SEND_LAST_IMMEDIATE | SEND_LAST_INVALIDATE) => {
                (length > 0, None)
            }
            (None, SEND_ONLY | SEND_ONLY_IMMEDIATE | SEND_ONLY_INVALIDATE) => (true, None),
            (None, WRITE_FIRST) if total > mtu => (length == mtu, Some((WRITE_FIRST, total - mtu))),
            (Some((WRITE_FIRST, left)), WRITE_MIDDLE) if left > mtu => {
                (length == mtu, Some((WRITE_FIRST, left - mtu)))
            }
            (Some((WRITE_FIRST, left)), WRITE_LAST | WRITE_LAST_IMMEDIATE) => {
                (length == left, None)
            }
            (None, WRITE_ONLY | WRITE_ONLY_IMMEDIATE | ATOMIC_WRITE) => (length == total, None),
            (None, READ_REQUEST | COMPARE_SWAP | FETCH_ADD | FLUSH) => (length == 0, None),
            (message, _) => panic!("{packet:?} cannot follow {message:?}"),
        };
        assert!(fits && length <= mtu, "a wrong length: {packet:?}");
    }
}

impl Responder {
    fn received(&mut self, packet: &Packet, mtu: u32) {
        let psn = unwrap(packet.psn, self.complete);
        let psns = psn..psn + i64::from(packet.span(mtu));
        self.refused.take_if(|refused| *refused == psn);
        if packet.needs_response() {
            let is_read = packet.opcode == READ_REQUEST;
            self.ask(&psns, if is_read { packet.remote.length } else { 0 }, mtu);
        }
        let continues = [SEND_FIRST, SEND_MIDDLE, WRITE_FIRST, WRITE_MIDDLE];
        if !continues.contains(&packet.operation()) {
            self.ends.insert(psns.end);
        }
        let end = self.arrived.entry(psn).or_default();
        *end = psns.end.max(*end);
        while let Some(first) = (self.arrived.first_entry()).filter(|it| *it.key() <= self.complete)
        {
            self.complete = self.complete.max(first.remove());
        }
    }

    fn ask(&mut self, psns: &Range<i64>, length: u32, mtu: u32) {
        for psn in psns.clone() {
            let rest = length - (psn - psns.start) as u32 * mtu;
            if self.lengths.insert(psn, rest.min(mtu)).is_none() {
                self.owed.insert(psn);
            }
        }
    }

    fn sent(&mut self, packet: &Packet, mtu: u32) {
        let psn = unwrap(packet.psn, self.complete);
        // A sequence NAK names the first packet that is missing, and all else one that arrived.
        let is_sequence_nak = packet.syndrome == syndrome::SEQUENCE;
        let last = psn - i64::from(is_sequence_nak);
        assert!(last < self.complete, "never arrived: {packet:?}");
        let messages = self.ends.len();
        assert!(packet.msn as usize <= messages, "a high MSN: {packet:?}");
        if packet.opcode == ACKNOWLEDGE {
            return self.acknowledge(psn, packet);
        }
        let overtaken = self.owed.first().filter(|owed| **owed < psn);
        assert!(overtaken.is_none(), "{packet:?} overtook a response");
        self.owed.remove(&psn);
        assert_eq!(Some(&packet.length), self.lengths.get(&psn), "{packet:?}");
        assert!(packet.syndrome < syndrome::RNR, "a response is a NAK");
        match packet.opcode {
            READ_RESPONSE_FIRST | READ_RESPONSE_MIDDLE => assert_eq!(packet.length, mtu),
            ATOMIC_ACKNOWLEDGE => {
                let found = *self.found.entry(psn).or_insert(packet.value);
                assert_eq!(packet.value, found, "an atomic's result changed");
            }
            _ => {}
        }
    }

    fn acknowledge(&mut self, psn: i64, packet: &Packet) {
        assert_eq!(packet.length, 0, "an ack has a payload");
        let covered = match packet.syndrome {
            ..syndrome::RNR => psn,
            syndrome::RNR..0x40 => psn - 1,
            syndrome::SEQUENCE => {
                let previous = self.refused.replace(psn);
                assert_ne!(previous, Some(psn), "a second sequence NAK");
                psn - 1
            }
            // A failure ends the responses that are owed.
            syndrome::INVALID_REQUEST..=syndrome::REMOTE_OPERATION => return,
            _ => panic!("a reserved syndrome: {packet:?}"),
        };
        let overtaken = self.owed.first().filter(|owed| **owed <= covered);
        assert!(overtaken.is_none(), "{packet:?} overtook a response");
        assert!(packet.msn >= self.msn, "the MSN went back: {packet:?}");
        self.msn = packet.msn;
    }
}
