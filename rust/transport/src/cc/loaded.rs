// SPDX-License-Identifier: GPL-2.0

//! A queue pair's instance of a loaded algorithm.

use super::{
    interface::{CONTEXT_WORDS, FLOW_STATE_WORDS},
    Context, Event, Program as _, Words,
};
use crate::{util::lengthen, Allocator, Platform};

type FlowState = [u64; FLOW_STATE_WORDS];

pub(crate) struct Loaded<P: Platform> {
    program: P::Program,
    /// The program's state stays in these between calls.
    words: Words,
    flows: P::Array<FlowState>,
}

impl<P: Platform> Loaded<P> {
    pub(super) fn new(program: P::Program) -> Self {
        Self {
            program,
            words: core::array::from_fn(|_| 0),
            flows: Default::default(),
        }
    }

    pub(super) fn reserve_flows(&mut self, host: &mut impl Allocator<P>, flows: u16) -> Option<()> {
        lengthen(host, &mut self.flows, flows.into())
    }

    pub(super) fn reset(&mut self) {
        self.words.fill(0);
        self.flows.fill(FlowState::default());
    }

    #[inline]
    pub(super) fn handles(&self, event: Event) -> bool {
        self.program.handles(event)
    }

    #[inline(never)]
    pub(super) fn handle(&mut self, event: Event, cc: &mut Context) {
        let has_flow = !matches!(event, Event::Start | Event::Round);
        let mut unused = FlowState::default();
        let own = self.flows.get_mut(cc.flow.number as usize);
        let own = own.filter(|_| has_flow).unwrap_or(&mut unused);

        cc.write(&mut self.words);
        swap_flow_state(&mut self.words, own);
        self.program.run(event, &mut self.words);
        swap_flow_state(&mut self.words, own);
        cc.control = Context::read(&self.words).control;
    }
}

#[inline]
fn swap_flow_state(words: &mut Words, own: &mut FlowState) {
    if let Some(shown) = words
        .get_mut(CONTEXT_WORDS..)
        .and_then(<[_]>::first_chunk_mut)
    {
        core::mem::swap(shown, own);
    }
}
