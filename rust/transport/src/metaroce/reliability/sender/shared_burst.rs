// SPDX-License-Identifier: GPL-2.0

//! How short messages come to share a burst: with those of their own flow or of others, or with an ack.

use super::Sender;
use crate::{
    metaroce::{
        context::Cx,
        message::{Outgoing, PacketId, Tags},
        reliability::flow::SendFlow,
    },
    util::Rtt,
    Config, Header, Host, Nanos, Payload, Platform,
};

/// A message of this many bytes does not share a burst with those of other flows.
const SHORT_MESSAGE: u32 = 1024;

/// Whether a packet with this payload is short enough to do so.
#[inline]
pub(super) fn is_short(config: &Config, length: u32) -> bool {
    length < SHORT_MESSAGE.min(config.mtu)
}

/// Whether a flow that has sent one packet, with this payload, takes the next one too.
///
/// The peer's GRO can then merge short messages that were posted one by one, and one ack answers them.
/// A flow whose ack is overdue takes no more, for each would put off its timers.
#[inline]
pub(super) fn keeps_turn<P: Platform, H>(
    cx: &Cx<'_, H>,
    flow: &SendFlow<P>,
    shared: &Rtt,
    length: u32,
) -> bool {
    const LONGEST_TURN: u16 = 32;

    let is_timely = |sent| cx.age(sent) < flow.estimate(shared).overdue();
    is_short(cx.config, length)
        && flow.scoreboard.next().0 % LONGEST_TURN != 0
        && flow.scoreboard.oldest().is_some_and(is_timely)
}

impl<P: Platform> Sender<P> {
    /// The source port of a burst that starts with `first`.
    ///
    /// Short messages that leave together with others take the port of the first, so that
    /// one trip through the host's stack serves them all. A flow changes ports only when it is empty,
    /// and after a loss keeps to its own: the shared one may lead nowhere.
    #[inline]
    pub(super) fn choose_port(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        id: u16,
        first: PacketId,
    ) -> Option<u16> {
        let suits = |it: Outgoing<'_, P>| it.posn == 0 && is_short(cx.config, it.payload.length());
        let may_borrow =
            !self.recovery.is_active(cx.now) && tags.packet(cx.config, first).is_some_and(suits);
        let flow = self.flows.get_mut(usize::from(id))?;
        if flow.scoreboard.outstanding() == 0 {
            let own = flow.port.filter(|_| may_borrow && cx.host.shares_bursts());
            (flow.borrowed, flow.returning) = (own.map(|own| cx.host.shared_port(own)), false);
        } else {
            flow.returning |= flow.borrowed.is_some() && !may_borrow;
        }
        flow.borrowed.or(flow.port)
    }

    /// Whether the latest burst was a lone message, on a path that loses none.
    #[inline]
    pub(crate) fn sent_lone_message(&self, now: Nanos) -> bool {
        self.scheduler.lone && !self.recovery.is_active(now)
    }

    /// Sends a packet that is all header behind the latest burst, as a part of that.
    #[inline]
    pub(crate) fn append_to_burst(&mut self, cx: &mut Cx<'_, impl Host<P>>, header: &Header) {
        if let Some(steering) = self.steering(cx, self.scheduler.next_flow.saturating_sub(1)) {
            // Only a payload can fail.
            let _ = cx.host.transmit(steering, (header, Payload::None));
        }
    }
}
