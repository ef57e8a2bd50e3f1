// SPDX-License-Identifier: GPL-2.0

//! The rules that every packet of a conforming sender satisfies (9.2).

use std::collections::{BTreeMap, BTreeSet};

use metaroce_transport::{
    metaroce::wire::{
        Ack, AckStatus, BaseHeader, Body, ControlKind, Data, DataKind, EchoError, Greeting, Packet,
        WriteEnd, MAX_PACKETS,
    },
    settings::Framing,
    Class, Reth, Serial, Steering,
};

use crate::endpoint::{Event, Incoming, Outgoing, Setup};
use crate::time::Nanos;

/// What a retransmission must repeat.
type Binding = (DataKind, u8, Serial, Serial, u16, u32);

/// The number without wraps that is nearest to `near`.
fn unwrap(serial: Serial, near: i64) -> i64 {
    near + i64::from(serial.0.wrapping_sub(near as u16) as i16)
}

/// A flow that the endpoint sends on.
#[derive(Default)]
struct Outbound {
    /// The packets, by FSN.
    sent: Vec<Binding>,
    una: i64,
    /// The FSNs from `una` on that no ack has accounted for.
    open: BTreeSet<i64>,
}

/// A flow that the endpoint receives on.
#[derive(Default)]
struct Inbound {
    /// One more than the cumulative FSN last sent.
    next: i64,
    /// The FSNs from `next` on that have arrived.
    arrived: BTreeSet<i64>,
    /// The highest UNA that has arrived.
    una: i64,
    /// The congestion marks not yet reported.
    marks: u32,
    /// The timestamps of the first packets of messages since the last ack. Between ends with the
    /// extensions, the ack of one may wait for the answer.
    delayable: Vec<u32>,
}

/// Checks what one endpoint sends against what it has sent and received before.
pub struct WireChecker {
    setup: Setup,
    failing: Option<u8>,
    /// Whether a greeting has come.
    is_extended: bool,
    /// The timestamps of the batch's echo requests, which an ack may answer.
    probes: Vec<u32>,
    outbound: BTreeMap<u16, Outbound>,
    inbound: BTreeMap<u16, Inbound>,
    /// The data packets of the current batch, with their flows.
    batch: Vec<(u16, Data)>,
    /// When and how the last data packet left. A delayed ack may share its burst.
    burst: Option<(Nanos, Steering)>,
    /// The last CDMSN of each tag.
    delivered: BTreeMap<u8, Serial>,
    /// The range of each write, by tag and MSN.
    writes: BTreeMap<(u8, u16), Reth>,
}

impl WireChecker {
    /// Checks an endpoint with these attributes. The tag that is `failing` may give up packets.
    pub fn new(setup: &Setup, failing: Option<u8>) -> Self {
        let before_first = |psn| Serial(psn as u16).previous();
        Self {
            setup: setup.clone(),
            failing,
            is_extended: false,
            probes: Vec::new(),
            outbound: BTreeMap::new(),
            inbound: BTreeMap::new(),
            batch: Vec::new(),
            burst: None,
            delivered: (setup.tags.iter())
                .map(|tag| (tag.config.tag, before_first(tag.config.receive_psn)))
                .collect(),
            writes: BTreeMap::new(),
        }
    }

    /// Checks one of its events.
    pub fn observe(&mut self, now: Nanos, event: &Event) {
        match event {
            Event::Sent(sent) => self.sent(now, sent),
            Event::Received(incoming) if !incoming.trimmed => self.received(incoming),
            Event::BatchEnded => {
                self.batch.clear();
                self.probes.clear();
            }

            _ => {}
        }
    }

    fn received(&mut self, incoming: &Incoming) {
        let packet = incoming.packet().expect("a trial damages no packet");
        let number = packet.base.flow;
        self.is_extended |= self.setup.greets
            && Greeting::parse(
                incoming
                    .head
                    .get(packet.offset as usize..)
                    .unwrap_or_default(),
            )
            .is_some();
        match packet.body {
            Body::Control(control) => self.probes.push(control.timestamp),
            Body::Data(data) => {
                let flow = self.inbound.entry(number).or_default();
                flow.arrived.insert(unwrap(data.fsn, flow.next));
                flow.una = flow.una.max(unwrap(data.una, flow.next));
                flow.marks += u32::from(incoming.marked);
                let may_wait = self.is_extended && data.posn == 0 && !data.retransmission;
                flow.delayable.extend(may_wait.then_some(data.timestamp));
                self.batch.push((number, data));
            }
            Body::Ack(ack) if ack.status == AckStatus::FlowUnsupported => {
                for (_, flow) in self.outbound.range_mut(ack.rate..) {
                    flow.open.clear();
                }
            }
            Body::Ack(ack) => {
                if ack.status.is_cumulative() {
                    self.close_delivered(&ack);
                }
                let flow = self.outbound.entry(number).or_default();
                let next = unwrap(ack.cumulative, flow.una) + 1;
                if ack.status.is_cumulative() {
                    while flow.open.first().is_some_and(|fsn| *fsn < next) {
                        flow.open.pop_first();
                    }
                    for bit in ack.received.members().chain(ack.refused.members()) {
                        flow.open.remove(&(next + i64::from(bit)));
                    }
                } else if !matches!(ack.status, AckStatus::Hrnr(_)) {
                    flow.open.remove(&(next - 1));
                }
            }
            _ => {}
        }
    }

    /// Accounts for the packets of the requests that an ack's CDMSN covers.
    fn close_delivered(&mut self, ack: &Ack) {
        for Outbound { sent, open, .. } in self.outbound.values_mut() {
            open.retain(|fsn| {
                let (kind, tag, msn, ..) = sent[*fsn as usize];
                kind.is_response() || tag != ack.tag || ack.msn.before(msn)
            });
        }
    }

    fn sent(&mut self, now: Nanos, sent: &Outgoing) {
        let (packet, config) = (sent.packet(), &self.setup.config);
        let BaseHeader {
            flow,
            connection_id,
            ..
        } = packet.base;
        let expected = BaseHeader {
            flow,
            connection_id,
            destination: config.remote_qp,
            source: config.local_qp,
        };
        assert_eq!(packet.base, expected, "wrong queue pairs");
        assert!(
            self.is_extended || connection_id == 0,
            "a reserved field is set"
        );
        let shortest = config.settings.framing() == Framing::Ethernet && sent.length() == 46;
        assert!(sent.length() % 4 == 0 || shortest, "unpadded: {packet:?}");
        assert!(sent.steering.port >= 0xc000, "not an ephemeral port");
        match packet.body {
            Body::Data(data) => {
                assert!(config.reliable, "UC sent {packet:?}");
                assert_eq!(packet.length, sent.payload.length, "wrong padding field");
                assert_eq!(sent.steering.class, Class::Data, "data is not ECT");
                assert_eq!(data.timestamp, now as u32, "a stale timestamp");
                // Between ends with the extensions, the upper half continues the POSN.
                let rate = if connection_id == 0 {
                    data.rate
                } else {
                    data.rate % MAX_PACKETS
                };
                assert!(rate <= self.setup.link.gbps.max(1).into(), "greedy");
                self.sequence(&packet, &data);
                self.shape(&data, sent);
                self.burst = Some((now, sent.steering));
            }
            Body::Ack(ack) => {
                let is_in_burst = self.is_extended && self.burst == Some((now, sent.steering));
                let is_right = sent.steering.class == Class::Ack || is_in_burst;
                assert!(is_right, "an ack in the data class");
                self.ack(flow, &ack);
            }
            Body::Cancel(cancel) => {
                let flows = config.settings.rx_flows.min(255);
                assert_eq!(u32::from(cancel.flows), flows, "a wrong flow count");
            }
            Body::Control(control) => {
                if let ControlKind::EchoRequest(echo) = control.kind {
                    assert!(echo.error == EchoError::NONE && echo.flows > 0, "{echo:?}");
                }
            }
            Body::Unreliable(_) => {
                assert!(!config.reliable, "RC sent {packet:?}");
                assert_eq!(packet.length, sent.payload.length, "wrong padding field");
            }
            Body::Unknown(opcode) => panic!("sent the unknown opcode {opcode:#x}"),
        }
    }

    /// The rules for FSN, UNA and the flags.
    fn sequence(&mut self, packet: &Packet, data: &Data) {
        let flow = self.outbound.entry(packet.base.flow).or_default();
        let next = flow.sent.len() as i64;
        let (fsn, una) = (unwrap(data.fsn, next), unwrap(data.una, next));
        // An empty response that is too old for any window is a way to ask for an ack.
        if (data.kind, packet.length) == (DataKind::ReadResponse, 0) && fsn < flow.una - 256 {
            return assert!(data.ack_request && una == fsn, "needless: {packet:?}");
        }
        assert!((flow.una..=fsn).contains(&una), "a wrong UNA: {packet:?}");
        assert!(fsn - una < 256, "beyond the ack's vector: {packet:?}");
        let skipped = flow.open.first().filter(|open| **open < una);
        assert!(skipped.is_none(), "UNA skips {skipped:?}: {packet:?}");
        flow.una = una;

        let binding = (
            data.kind,
            data.tag,
            data.msn,
            data.csn,
            data.posn,
            packet.length,
        );
        assert!(data.retransmission || !data.timeout, "T without R");
        if data.retransmission {
            let first = flow.sent.get(fsn as usize);
            assert_eq!(Some(&binding), first, "a retransmission differs");
            assert!(data.ack_request, "a retransmission asks for no ack");
        } else {
            assert_eq!(fsn, next, "new data out of sequence: {packet:?}");
            flow.sent.push(binding);
            // A response stands for an ack (4.2.1).
            let is_answered = matches!(
                data.kind,
                DataKind::Read(..) | DataKind::Flush(_) | DataKind::Atomic(_)
            );
            if !is_answered && self.failing != Some(data.tag) {
                flow.open.insert(fsn);
            }
        }
    }

    /// The rules for a packet's place in its message.
    fn shape(&mut self, data: &Data, sent: &Outgoing) {
        let (mtu, length) = (self.setup.config.mtu, sent.payload.length);
        let offset = (data.rate / MAX_PACKETS * MAX_PACKETS + u32::from(data.posn)) * mtu;
        let fits = match data.kind {
            DataKind::Write(remote, end) => {
                let first = self.writes.entry((data.tag, data.msn.0)).or_insert(remote);
                assert_eq!(remote, *first, "the RETH changed within a message");
                let is_last = offset + length == remote.length;
                (length > 0 || remote.length == 0 && end != WriteEnd::Plain)
                    && length == remote.length.saturating_sub(offset).min(mtu)
                    && (self.is_extended || remote.length.div_ceil(mtu) <= MAX_PACKETS)
                    && match end {
                        WriteEnd::Plain => true,
                        WriteEnd::Later => !is_last,
                        WriteEnd::Immediate(_) => is_last,
                    }
            }
            DataKind::Send(None) if self.setup.config.settings.send_last != 0 => length == mtu,
            DataKind::Send(_) | DataKind::ReadResponse => length <= mtu,
            DataKind::Read(..)
            | DataKind::Flush(_)
            | DataKind::Atomic(_)
            | DataKind::AtomicResponse(_) => length == 0 && data.posn == 0,
        };
        assert!(fits, "{length} bytes do not fit {data:?}");
    }

    fn ack(&mut self, number: u16, ack: &Ack) {
        let mut batch = self.batch.iter().filter(|(flow, _)| *flow == number);
        if !ack.status.is_cumulative() {
            assert_eq!(ack.cumulative, ack.max, "a NAK names two packets");
            assert!(
                ack.rate == 0 || ack.status == AckStatus::FlowUnsupported,
                "a NAK has a rate"
            );
            return;
        }
        let delayable = std::mem::take(&mut self.inbound.entry(number).or_default().delayable);
        assert!(
            batch.any(|(_, data)| data.timestamp == ack.timestamp)
                || delayable.contains(&ack.timestamp)
                || self.probes.contains(&ack.timestamp),
            "the timestamp is not a recent one: {ack:?}"
        );
        assert!(ack.rate <= self.setup.link.gbps, "invites too much");
        if let Some(last) = self.delivered.get_mut(&ack.tag) {
            assert!(!ack.msn.before(*last), "the CDMSN went back: {ack:?}");
            *last = ack.msn;
        }

        let flow = self.inbound.entry(number).or_default();
        flow.marks = (flow.marks.checked_sub(ack.marks.into())).expect("only real marks count");
        let next = unwrap(ack.cumulative, flow.next) + 1;
        assert!(next >= flow.next, "the cumulative FSN went back: {ack:?}");
        for fsn in flow.next..next {
            let arrived = flow.arrived.remove(&fsn);
            assert!(arrived || fsn < flow.una, "{fsn} never arrived: {ack:?}");
        }
        flow.next = next;
        for bit in ack.received.members().chain(ack.refused.members()) {
            let fsn = next + i64::from(bit);
            assert!(flow.arrived.contains(&fsn), "{fsn} never arrived: {ack:?}");
        }
        let end = ack.received.end().max(ack.refused.end());
        assert_eq!(ack.max, ack.cumulative.plus(end), "a wrong max FSN");
        assert_eq!(
            ack.received.without(&ack.refused),
            ack.received,
            "a packet is both received and refused"
        );
    }
}
