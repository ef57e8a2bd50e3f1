// SPDX-License-Identifier: GPL-2.0

//! What to send next, and on which flow (4.2.1, 6.1.3, 7.2).
//!
//! New data leaves in bursts: packets of one queue on one flow, which the host can send as one
//! batch and the peer answer with one ack.

use super::{
    shared_burst::{is_short, keeps_turn},
    Sender,
};
use crate::{
    cc::{BURST_TIME, LONG_BURST},
    framing::{CRC_LEN, MAX_PAYLOAD_HEADER},
    metaroce::{
        context::Cx,
        message::{Outgoing, PacketId, Tags, LOOKAHEAD},
        peer::Dialect,
        reliability::{
            fast_start::FastStart,
            flow::{Cause, SendFlow},
        },
        wire::{Data, DataKind, DataRun},
    },
    util::{nanos, MS, US},
    Config, Counter, Fault, Host, Nanos, Payload, Platform, Serial, Steering, Stop,
};
use core::ops::Range;

/// The packets and bytes that one UDP segmentation offload takes.
const BURST_PACKETS: u32 = 64;
const BURST_BYTES: u32 = 65_000;

/// Every packet asks for an ack if its flow's window is below this (4.2.1).
const SMALL_WINDOW: u32 = 4;

/// The probes of paths and responders begin at an expiry of the timer, so one must come this soon,
/// or else within a timeout.
const LONGEST_WITHOUT_TIMER: Nanos = 20 * MS;

/// What decides whether new data may go, and on which flow.
#[derive(Default)]
pub(super) struct Scheduler {
    /// In fast start, the time since when data has been waiting.
    pub(super) fast_start: Option<Nanos>,
    /// The flow that the round robin tries first, unless it `stays` with the one before.
    pub(super) next_flow: u16,
    stays: bool,
    /// Whether data is waiting, and whether for the window.
    pub(super) pending: bool,
    pub(super) limited: bool,
    /// Whether the latest burst was a message of one packet, with none behind it.
    pub(super) lone: bool,
    /// Whether one refused packet may go beyond the window. The packets in flight may be such that
    /// the peer cannot take them before that one.
    pub(super) may_exceed_window: bool,
    /// The end of an HRNR's backoff.
    pub(super) hrnr_until: Option<Nanos>,
}

impl Scheduler {
    pub(super) fn new(now: Nanos) -> Self {
        Self {
            fast_start: Some(now),
            ..Self::default()
        }
    }
}

/// The fields of a data packet that belong to its transmission.
#[derive(Clone, Copy)]
struct TxFields {
    fsn: Serial,
    una: Serial,
    ack_request: bool,
    /// The last packet of a burst always asks for an ack.
    ends_burst: bool,
    cause: Option<Cause>,
    rate: u32,
}

impl<P: Platform> Sender<P> {
    /// Repairs losses, then sends up to `budget` new packets.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        budget: &mut u32,
    ) -> Stop {
        if !self.recovery.flows.is_empty() {
            for flow in core::mem::take(&mut self.recovery.flows).members() {
                self.retransmit(cx, tags, flow as u16);
            }
        }

        let withheld = self
            .windows
            .pacing_rate()
            .map(|rate| self.withhold(cx, rate, budget));
        let (mut sent, mut too_small, most) = (false, false, (*budget).max(1));
        let stop = loop {
            let Some((packet_id, backlog)) = tags.next(cx, self.scheduler.hrnr_until.is_none())
            else {
                break Stop::Idle;
            };
            if !self.scheduler.pending {
                self.resume(cx);
            }
            let full = extend_burst(self.burst_size(cx.config), backlog);
            let wanted = full.min(backlog).min(most);
            let picked = self
                .pick(cx, wanted)
                .map(|(flow, room)| (flow, room, packet_id));
            let Some((flow, room, packet_id)) = picked.or_else(|| self.exceed_window(cx, tags))
            else {
                break Stop::Window;
            };
            // The rest of a budget is better left than spent on a short burst.
            if *budget == 0 || sent && *budget < wanted.min(room) {
                break Stop::Budget;
            }
            let packets = room.min(*budget).min(backlog).min(BURST_PACKETS);
            let Some(packets) = self.burst(cx, tags, flow, (packet_id, backlog), packets, full)
            else {
                cx.retry_soon();
                break Stop::Window;
            };
            tags.rotate(packet_id.queue);
            *budget = budget.saturating_sub(packets.max(1));
            (sent, too_small) = (true, too_small || room < wanted);
        };
        self.scheduler.pending = stop != Stop::Idle;
        self.scheduler.limited = match stop {
            Stop::Window => true,
            Stop::Budget if !sent => self.scheduler.limited,
            Stop::Idle if !sent => {
                self.scheduler.limited && self.burst_size(cx.config) >= LONG_BURST
            }
            Stop::Idle | Stop::Budget => too_small,
        };
        if cx.host.is_congestion_traced() {
            self.trace_windows(cx);
        }
        withheld.map_or(stop, |withheld| self.pace(cx, withheld, budget, stop))
    }

    /// Whether [`transmit`](Self::transmit) would change nothing, unless a tag has a packet.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.scheduler.pending
            && !self.scheduler.limited
            && self.recovery.flows.is_empty()
            && self.delivery.rtt == 0
    }

    /// Notes that there is data again.
    #[inline]
    fn resume(&mut self, cx: &Cx<'_, impl Host<P>>) {
        let idle = nanos(cx.config.settings.fast_start_idle_ms, MS);
        if idle != 0
            && cx.now.saturating_sub(self.retry.last_activity) >= idle
            && self.outstanding() == 0
        {
            self.start(cx);
        }
        self.scheduler.fast_start = self.scheduler.fast_start.and(Some(cx.now));
        self.scheduler.pending = true;
    }

    /// The full packets that a burst should have.
    #[inline]
    pub(super) fn burst_size(&self, config: &Config) -> u32 {
        let packet = config
            .mtu
            .saturating_add((MAX_PAYLOAD_HEADER + CRC_LEN) as u32);
        let most = BURST_BYTES
            .checked_div(packet)
            .unwrap_or(1)
            .min(BURST_PACKETS);
        if self.scheduler.fast_start.is_some() {
            return most;
        }
        let timely = BURST_TIME.saturating_mul(self.windows.total().into());
        let timely = timely.checked_div(self.rtt.current().smoothed).unwrap_or(0);
        (timely.min(most.into()) as u32).max(1)
    }

    /// The rate to ask of the peer while there is more to send, in Gb/s (8.2.1).
    #[inline]
    fn desired_rate(&self, cx: &Cx<'_, impl Host<P>>) -> u32 {
        let link = u64::from(cx.host.link().gbps.max(1));
        let bits = u64::from(self.windows.total())
            .saturating_mul(cx.config.mtu.into())
            .saturating_mul(8);
        let rate = bits
            .checked_div(self.rtt.measured.smoothed)
            .filter(|_| self.scheduler.fast_start.is_none());
        rate.map_or(link, |rate| rate.min(link).max(1)) as u32
    }

    /// The next flow in turn that has room worth a burst, and that room. On a fast path, those with
    /// room for all of it go first.
    #[inline]
    fn pick<H>(&mut self, cx: &mut Cx<'_, H>, wanted: u32) -> Option<(u16, u32)> {
        if let Some(since) = self.scheduler.fast_start {
            match self.pick_in_fast_start(cx, since) {
                None => self.leave_fast_start(cx),
                picked => return picked,
            }
        }
        let flows = self.windows.flows();
        let turn = self.scheduler.next_flow;
        let turn = turn.saturating_sub(self.scheduler.stays.into()).min(flows);
        let mut short = None;
        for id in (turn..flows).chain(0..turn) {
            let window = self.windows.of(id);
            let room = self
                .flows
                .get(usize::from(id))
                .map_or(window, |flow| flow.room(window));
            // A flow that sent whenever it had room would end up sending single packets for ever.
            if room == 0 || room < wanted.min(window.div_ceil(2)) {
                continue;
            }
            if room >= wanted || wanted < LONG_BURST {
                return Some((id, room));
            }
            short = short.or(Some((id, room)));
        }
        short
    }

    /// The same in fast start, unless that is over (6.1.3).
    fn pick_in_fast_start<H>(&self, cx: &Cx<'_, H>, since: Nanos) -> Option<(u16, u32)> {
        let settings = &cx.config.settings;
        let sent = self.windows.total();
        if sent != 0 && cx.now.saturating_sub(since) > self.rtt.current().smoothed {
            return None;
        }
        let shape = FastStart {
            flows: self.windows.flows().into(),
            paths: self.paths.usable().len(),
            burst: settings.fast_start_burst.min(settings.fwnd_max).max(1),
        };
        let (id, packets) = shape.next(sent)?;
        let end = settings
            .initial_window
            .min(self.windows.max().unwrap_or(u32::MAX));
        let room = packets
            .min(end.max(1).saturating_sub(sent))
            .min(settings.fwnd_max.max(1).saturating_sub(self.windows.of(id)))
            .min(
                self.flows
                    .get(usize::from(id))
                    .map_or(u32::MAX, |flow| flow.scoreboard.space()),
            );
        (room != 0).then_some((id, room))
    }

    /// Ends a fast start that has used up its window or its time.
    ///
    /// In an incast a whole window may be lost, and the assumed round trip is far too long to wait for.
    fn leave_fast_start<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.scheduler.fast_start = None;
        let has_no_rtt = self.rtt.measured.known().is_none()
            && self.windows.total() >= cx.config.settings.initial_window;
        if let (true, Some(first)) = (has_no_rtt, self.flows.first_mut()) {
            first.arm_tail_probe_in(cx, nanos(cx.config.settings.rto_min_us, US));
        }
    }

    /// A flow, room for one packet, and the refused packet that may go beyond the window.
    fn exceed_window(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
    ) -> Option<(u16, u32, PacketId)> {
        if !self.scheduler.may_exceed_window || self.scheduler.hrnr_until.is_some() {
            return None;
        }
        let packet_id = tags.next_refused(cx)?;
        let mut flows = (0..self.windows.flows()).zip(self.flows.iter());
        let (id, _) = flows.find(|(_, flow)| flow.scoreboard.space() != 0)?;
        Some((id, 1, packet_id))
    }

    /// Sends up to `packets` of one queue, with no more payload than `full` full ones. Returns
    /// their number, unless there is no memory to track them.
    #[inline]
    fn burst(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
        first: (PacketId, u32),
        packets: u32,
        full: u32,
    ) -> Option<u32> {
        self.ensure_flow(cx, id)?;
        let mut steering = self.steering(cx, id)?;
        if cx.host.shares_bursts() || self.flows.get(usize::from(id))?.borrowed.is_some() {
            steering.port = self.choose_port(cx, tags, id, first.0)?;
        }
        let (shared, window) = (self.rtt.current(), self.windows.of(id));
        // The transfer is ending once less than a window of it is left (8.2.1).
        let (mut deep, desired) = (self.windows.total(), self.desired_rate(cx));
        if deep > LOOKAHEAD / 2 && tags.has_unfetched(cx.host, first.0.queue) {
            deep = LOOKAHEAD / 2;
        }
        self.scheduler.lone = matches!(first, (PacketId { packet: 0, .. }, 1));
        let (recovering, probe_early) =
            (self.recovery.is_active(cx.now), self.probes_early(cx.now));
        let is_empty = |flow: &SendFlow<P>| flow.scoreboard.outstanding() == 0;
        let was_idle = self.flows.iter().all(is_empty);
        let flow = self.flows.get_mut(usize::from(id))?;
        if !flow.scoreboard.reserve(cx.host, packets) {
            return None;
        }
        if was_idle {
            *cx.flow_wake = Nanos::MAX;
            cx.wake_after(LONGEST_WITHOUT_TIMER.max(flow.rto(&shared, &cx.config.settings)));
        }

        let (mut next, mut sent) = (Some(first), 0u32);
        let mut bytes_left = full.saturating_mul(cx.config.mtu);
        while let Some((packet_id, backlog)) = next {
            let most = cx.config.whole_packets(bytes_left.into());
            let most = most.min(packets.saturating_sub(sent));
            // Fast start's first packet asks for an ack of its own.
            let opens = self.scheduler.fast_start.is_some() && window == 0 && sent == 0;
            let is_single = opens || flow.borrowed.is_some();
            let run = tags.advance(cx.host, packet_id, if is_single { 1 } else { most });
            let following = tags.next_of(cx, packet_id.queue);
            let Some(packet) = tags.packet(cx.config, packet_id) else {
                break;
            };
            let length = packet.payload.length();
            bytes_left = bytes_left.saturating_sub(length.saturating_mul(run));
            if flow.borrowed.is_some() && !is_short(cx.config, length) {
                (flow.returning, bytes_left) = (true, 0);
            }
            next = following.filter(|_| bytes_left != 0 && sent.saturating_add(run) < packets);
            let eager = match self.scheduler.fast_start {
                Some(_) => opens,
                None => window < SMALL_WINDOW || recovering,
            };
            let fields = TxFields {
                fsn: flow.scoreboard.next(),
                una: flow.scoreboard.una(),
                ack_request: length < cx.config.mtu || eager,
                ends_burst: next.is_none(),
                cause: None,
                rate: if backlog >= deep.max(1).saturating_add(run) {
                    desired
                } else {
                    0
                },
            };
            let outcome = send(cx, steering, packet, fields, run);
            let gone = outcome.err().map_or(run, |(gone, _)| gone);
            for later in 0..gone {
                let packet = packet_id.packet.wrapping_add(later);
                flow.scoreboard.bind(
                    PacketId {
                        packet,
                        ..packet_id
                    },
                    length,
                    cx.timestamp(),
                );
            }
            sent = sent.saturating_add(gone);
            if let Err((_, fault)) = outcome {
                let unanswered = (sent != 0).then_some((steering, fields));
                end_burst(cx, tags, (packet_id, gone..run), fault, unanswered);
                break;
            }
        }

        flow.sent(cx, &shared, probe_early);
        let bytes = full.saturating_mul(cx.config.mtu).wrapping_sub(bytes_left);
        self.pacer.add(bytes);
        self.scheduler.stays = !was_idle && sent == 1 && keeps_turn(cx, flow, &shared, bytes);
        cx.host.count(Counter::DataSent, sent);
        cx.peer.sent = true;
        if self.scheduler.fast_start.is_some() {
            self.windows.open(id, sent);
        }
        (
            self.scheduler.next_flow,
            self.retry.last_activity,
            self.scheduler.may_exceed_window,
        ) = (id.wrapping_add(1), cx.now, false);
        Some(sent)
    }

    /// Sends a flow's missing packets again, as far as it may.
    fn retransmit(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
    ) -> Option<()> {
        let (shared, held) = (self.rtt.current(), self.scheduler.hrnr_until.is_some());
        let rate = if self.scheduler.pending {
            self.desired_rate(cx)
        } else {
            0
        };
        loop {
            let flow = self.flows.get_mut(usize::from(id))?;
            let (fsn, packet_id, cause) = flow
                .scoreboard
                .next_missing(|queue| queue.responses || !held)?;
            if cause != Cause::TailProbe && !flow.may_retransmit(self.windows.of(id)) {
                return None;
            }
            let Some(packet) = tags.packet(cx.config, packet_id) else {
                flow.scoreboard
                    .abandon(|packet_id| tags.packet(cx.config, packet_id).is_none());
                continue;
            };
            let fields = TxFields {
                fsn,
                una: flow.scoreboard.una(),
                ack_request: true,
                ends_burst: true,
                cause: Some(cause),
                rate,
            };
            let (steering, (tag, msn)) = (self.steering(cx, id)?, (packet.tag, packet.msn));
            match send(cx, steering, packet, fields, 1) {
                Ok(()) => {}
                Err((_, Fault::NotPresent)) => {
                    self.retry.pause(cx.now);
                    tags.delay_retransmission(cx, packet_id);
                    return None;
                }
                Err(_) if tags.may_be_delivered(cx, packet_id) => {
                    ask_for_ack(cx, steering, (tag, msn), fields)
                }
                Err(_) => tags.denied(cx, packet_id),
            }
            if let Cause::Gap | Cause::Timeout = cause {
                self.enter_recovery(cx);
            }
            let probe_early = self.probes_early(cx.now);
            let flow = self.flows.get_mut(usize::from(id))?;
            let lost_again = flow.scoreboard.resent(fsn, cx.timestamp(), cause);
            self.delivery.resent = self.delivery.resent.saturating_add(1);
            let unanswered_probe = cause == Cause::TailProbe && flow.has_probed();
            flow.resent(cx, &shared, probe_early, cause);
            self.retry.last_activity = cx.now;
            // In a queue that is always full, the ack that would confirm the loss may be long in coming.
            if let Some(sent) = lost_again.filter(|_| self.rtt.measured.known().is_some()) {
                self.report_losses(cx, id, 1, sent);
            }

            cx.host.count(Counter::Retransmits, 1);
            let counter = match cause {
                Cause::Gap => Counter::RetransmitsSack,
                Cause::Timeout => Counter::RetransmitsTimeout,
                Cause::TailProbe => Counter::RetransmitsTail,
                Cause::Trim => Counter::RetransmitsTrim,
                Cause::Hrnr => continue,
            };
            cx.host.count(counter, 1);
            // The window pays only now, for a timeout may yet prove to have been early. Probes that
            // found a full queue must count too, or they would keep it full.
            if unanswered_probe || matches!(cause, Cause::Gap | Cause::Timeout) {
                self.scheduler.fast_start = None;
                // A timer that was set by a guess says nothing of congestion.
                if cause != Cause::Gap && !self.rtt.informed && self.rtt.measured.known().is_none()
                {
                    continue;
                }
                self.control_loss(cx, tags, id, cause);
            }
        }
    }
}

/// Lets a long burst take in the few packets that it would leave over, which spares them an ack of
/// their own. A message of 64 KiB is just too long for one batch.
#[inline]
fn extend_burst(burst: u32, backlog: u32) -> u32 {
    let most = burst.saturating_add(burst / LONG_BURST);
    if backlog <= most {
        most
    } else {
        burst
    }
}

/// Ends a burst whose run from `first` on could not read the payload of its `unsent` packets. If
/// some packets went before, the one that was to ask for their ack is among those.
#[cold]
fn end_burst<P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    tags: &mut Tags<P>,
    (first, unsent): (PacketId, Range<u32>),
    fault: Fault,
    unanswered: Option<(Steering, TxFields)>,
) {
    if fault == Fault::Denied {
        return tags.denied(cx, first);
    }
    let packet = first.packet.wrapping_add(unsent.start);
    tags.take_back(cx, PacketId { packet, ..first }, unsent.len() as u32);
    if let Some(((steering, fields), packet)) = unanswered.zip(tags.packet(cx.config, first)) {
        let fields = TxFields {
            ack_request: true,
            ..fields
        };
        ask_for_ack(cx, steering, (packet.tag, packet.msn), fields);
    }
}

/// Draws an ack from a flow with no data to send it: an empty response, so old that it can only be
/// taken for a duplicate.
#[cold]
fn ask_for_ack<P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    steering: Steering,
    (tag, msn): (u8, Serial),
    fields: TxFields,
) {
    const AGE: u16 = 1024;

    let fsn = Serial(fields.una.0.wrapping_sub(AGE));
    let packet = Outgoing {
        kind: DataKind::ReadResponse,
        tag,
        posn: 0,
        csn: Serial(0),
        msn,
        solicited: false,
        payload: Payload::None,
    };
    // Only a payload can fault.
    let _ = send(
        cx,
        steering,
        packet,
        TxFields {
            fsn,
            una: fsn,
            ..fields
        },
        1,
    );
}

/// Sends a run that starts with `packet`. Fails with the number that were sent.
#[inline]
fn send<P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    steering: Steering,
    packet: Outgoing<'_, P>,
    fields: TxFields,
    packets: u32,
) -> Result<(), (u32, Fault)> {
    let data = Data {
        kind: packet.kind,
        fsn: fields.fsn,
        una: fields.una,
        tag: packet.tag,
        ack_request: fields.ack_request,
        retransmission: fields.cause.is_some(),
        timeout: fields.cause == Some(Cause::Timeout),
        solicited: packet.solicited
            && (cx.config.settings.solicited_bit != 0 || cx.peer.dialect != Dialect::Plain),
        posn: packet.posn as u16,
        csn: packet.csn,
        msn: packet.msn,
        rate: fields.rate | packet.posn & !u32::from(u16::MAX),
        timestamp: cx.timestamp(),
    };
    let header = &mut data.encode(
        &cx.base(steering.flow),
        packet.payload.length(),
        cx.config.settings.framing(),
    );
    let run = DataRun {
        header,
        payload: packet.payload,
        packets,
        ack_request: fields.ends_burst,
    };
    cx.host.transmit(steering, run)
}
