// SPDX-License-Identifier: GPL-2.0

//! Matches the packets of responses with their reads and atomics.

use super::{work::Unplaced, Requester, RequesterLimits};
use crate::{
    metaroce::{
        context::Cx,
        message::{Expected, Incoming, Refusal},
    },
    Config, Counter, Host, Platform, Target,
};

impl<P: Platform> Requester<P> {
    /// Handles a packet of a response. One that must wait for a page is counted in `held`.
    #[inline]
    pub(crate) fn respond(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
        limits: &mut RequesterLimits,
        held: &mut u32,
    ) -> Result<(), Refusal> {
        let unmatched = Refusal::Dropped(Counter::DropResponse);
        let index = self.find(packet.data.msn).ok_or(unmatched)?;
        if !self.is_live(index) {
            return Ok(());
        }
        let work = &mut self.queue.items.get_mut(index).ok_or(unmatched)?.value;
        if work.unanswered == 0 {
            return Err(unmatched);
        }
        self.probe.restart(cx.now);
        match work.answer(cx, packet) {
            Err(Unplaced::Failed(status)) => self.fail(index, status),
            Err(Unplaced::NotPresent(part)) => self.held.push(cx, packet, (index, part), held)?,
            Ok(()) if work.unanswered == 0 => self.answered(cx, index, limits),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Notes that all of a request's response is placed.
    #[inline]
    pub(super) fn answered(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        limits: &mut RequesterLimits,
    ) {
        limits.reads = limits.reads.saturating_sub(1);
        self.accepted(index);
        self.complete_early(cx, index);
    }

    /// See `Tags::place_predicted`.
    #[inline]
    pub(crate) fn place_predicted(
        &mut self,
        config: &Config,
        expected: &Expected,
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> Option<()> {
        let index = self
            .find(expected.msn)
            .filter(|index| self.is_live(*index))?;
        let item = self.queue.items.get_mut(index)?;
        item.value.place_predicted(config, expected, place)
    }
}
