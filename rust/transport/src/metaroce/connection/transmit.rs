// SPDX-License-Identifier: GPL-2.0

//! Sends what a connection has, as far as the TX arbiter of its destination allows.

use super::{Connection, Layers};
use crate::{
    device::{Next, LOCAL_QUEUE_POLL},
    metaroce::{context::Cx, reliability::finish_ack},
    Host, Nanos, Platform, Stop,
};

/// The times that one call of [`Connection::transmit`] goes back for requests that completions
/// have unblocked. A program could otherwise keep it busy with requests that need no packet.
const ROUNDS: u32 = 4;

impl<P: Platform> Connection<P> {
    /// Sends the retransmissions that are due, and at most `budget` new packets.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        mut budget: u32,
    ) -> Stop {
        let Self {
            config,
            peer,
            wake,
            flow_wake,
            grant,
            layers,
        } = self;
        let cx = &mut Cx {
            host,
            now,
            config,
            peer,
            wake,
            flow_wake,
        };
        if !layers.has_greeted(cx) {
            layers.greet_if_due(cx);
            layers.cancel_hrnr(cx);
        }
        // So it is for an end that only receives.
        if layers.is_idle() && grant.is_idle() {
            return Stop::Idle;
        }
        if grant.is_exempt(now, &layers.sender.delivery) {
            let stop = layers.transmit(cx, &mut budget);
            grant.sent(layers.sender.in_network());
            return stop;
        }
        // The first round may only find that there is data, and ask the arbiter.
        for _ in 0..2 {
            let delivery = layers.sender.delivery.take();
            let credit = grant.credit(cx.host, now, &delivery, layers.sender.in_network());
            if let Some(rtt) = credit.rtt {
                layers.sender.assume_rtt(rtt);
            }
            // So it is after the last ack of a lone message.
            if layers.is_idle() && grant.is_idle() {
                return Stop::Idle;
            }
            let local_room = credit.local_limit.map_or(u32::MAX, |limit| {
                let backlog = cx.host.backlog(None);
                let room = limit.saturating_sub(cx.config.whole_packets(backlog.into()));
                // The backlog may be another destination's.
                room.max((layers.sender.in_network() == 0).into())
            });
            let allowed = credit.packets.min(budget).min(local_room);
            let mut left = allowed;
            let stop = layers.transmit(cx, &mut left);
            let (sent, wants_more) = (allowed.saturating_sub(left), stop == Stop::Budget);
            let resent = core::mem::take(&mut layers.sender.delivery.resent);
            match grant.charge(
                cx.host,
                now,
                (sent, resent),
                (layers.sender.in_network(), wants_more),
            ) {
                Next::Send if sent >= local_room => {
                    cx.wake_after(LOCAL_QUEUE_POLL);
                    return Stop::Window;
                }
                Next::Send => budget = budget.saturating_sub(sent),
                Next::SendAt(time) => {
                    cx.wake_at(time);
                    return Stop::Window;
                }
                Next::Wait => return if wants_more { Stop::Window } else { stop },
            }
        }
        Stop::Budget
    }
}

impl<P: Platform> Layers<P> {
    #[inline]
    fn is_idle(&self) -> bool {
        self.sender.is_idle() && self.tags.is_idle()
    }

    /// Sends the ack that waits, if one does: in the burst that was just sent, or by itself.
    #[inline(never)]
    pub(super) fn send_delayed_ack(&mut self, cx: &mut Cx<'_, impl Host<P>>, in_burst: bool) {
        let Some((flow, ack)) = self.receiver.take_ack(cx, &self.tags) else {
            return;
        };
        let header = finish_ack(cx.host, ack).encode(&cx.base(flow), cx.config.settings.framing());
        match in_burst {
            true => self.sender.append_to_burst(cx, &header),
            false => self.sender.send_control(cx, flow, &header),
        }
    }

    #[inline]
    fn transmit(&mut self, cx: &mut Cx<'_, impl Host<P>>, budget: &mut u32) -> Stop {
        for _ in 0..ROUNDS {
            let before = *budget;
            let stop = self.sender.transmit(cx, &mut self.tags, budget);
            if *budget != before || self.tags.is_dirty() {
                self.note_use(cx);
            }
            if *budget != before {
                let is_lone = self.sender.sent_lone_message(cx.now);
                (self.receiver.delayed).sent(cx.now, is_lone, &cx.config.settings);
                if self.receiver.has_ack() {
                    self.send_delayed_ack(cx, is_lone);
                }
            }
            if cx.peer.awaited {
                self.greet_if_due(cx);
            }
            if !self.tags.is_dirty() {
                return stop;
            }
            self.process_dirty(cx);
        }
        Stop::Budget
    }
}
