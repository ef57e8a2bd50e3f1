// SPDX-License-Identifier: GPL-2.0

//! The completion queue of a kernel client, which polls and arms it in any context.

use super::{
    Completion,
    CqEvents, //
};
use crate::{
    bindings,
    new_irq_lock,
    sync::IrqLock, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The completion that a client waits for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Notify {
    /// Any.
    Next,
    /// One that is solicited or in error.
    Solicited,
}

/// A completion, with the two pointers that the client may follow.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub(super) wr_id: u64,
    /// The address of the `ib_qp`.
    pub(super) qp: usize,
    pub(super) completion: Completion,
}

struct State {
    /// A ring with a power of two of slots.
    slots: KVVec<Entry>,
    first: usize,
    count: usize,
    armed: Option<Notify>,
    /// It has overflowed, and takes no more.
    broken: bool,
}

impl State {
    fn slot(&mut self, position: usize) -> Option<&mut Entry> {
        let mask = self.slots.len().wrapping_sub(1);
        self.slots.get_mut(self.first.wrapping_add(position) & mask)
    }

    fn append(&mut self, entry: Entry) -> Option<()> {
        (self.count < self.slots.len()).then_some(())?;
        *self.slot(self.count)? = entry;
        self.count += 1;
        Some(())
    }

    fn pop(&mut self) -> Option<Entry> {
        self.count = self.count.checked_sub(1)?;
        let entry = self.slot(0).copied();
        self.first = self.first.wrapping_add(1);
        entry
    }
}

#[pin_data]
pub(super) struct KernelCq {
    #[pin]
    state: IrqLock<State>,
    events: CqEvents,
}

impl KernelCq {
    pub(super) fn new(entries: u32, events: CqEvents) -> Result<Arc<Self>> {
        let slots = entries.checked_next_power_of_two().ok_or(EINVAL)? as usize;
        let state = State {
            slots: KVVec::from_elem(Entry::default(), slots, GFP_KERNEL)?,
            first: 0,
            count: 0,
            armed: None,
            broken: false,
        };
        let cq = pin_init!(Self {
            state <- new_irq_lock!(state, "KernelCq::state"),
            events,
        });
        Arc::pin_init(cq, GFP_KERNEL)
    }

    /// Adds a completion and raises the event that is due. Fails with `ENOSPC` on overflow.
    ///
    /// # Safety
    ///
    /// The entry must be the only completion of a request that the client has posted to `entry.qp`,
    /// and that completes on this queue. [`Self::forget`] must be called before that queue pair is
    /// freed.
    pub(super) unsafe fn push(&self, entry: Entry, solicited: bool) -> Result {
        let mut state = self.state.lock();
        if state.broken {
            return Err(ENOSPC);
        }
        if state.append(entry).is_none() {
            state.broken = true;
            drop(state);
            self.events.error();
            return Err(ENOSPC);
        }
        let answered = state
            .armed
            .take_if(|armed| solicited || *armed == Notify::Next);
        drop(state);
        if answered.is_some() {
            self.events.completion();
        }
        Ok(())
    }

    /// Gives `take` up to `limit` completions with their places, and returns their number.
    pub(super) fn poll(&self, limit: usize, mut take: impl FnMut(usize, bindings::ib_wc)) -> usize {
        let mut state = self.state.lock();
        let count = limit.min(state.count);
        for (index, entry) in (0..count).zip(core::iter::from_fn(|| state.pop())) {
            take(
                index,
                entry.completion.to_raw(entry.wr_id, entry.qp as *mut _),
            );
        }
        count
    }

    /// Asks for an event, and tells whether a completion waits already.
    pub(super) fn arm(&self, notify: Notify) -> bool {
        let mut state = self.state.lock();
        if state.armed != Some(Notify::Next) {
            state.armed = Some(notify);
        }
        state.count != 0
    }

    /// Drops the completions of a queue pair.
    pub(super) fn forget(&self, qp: usize) {
        let mut state = self.state.lock();
        for _ in 0..state.count {
            if let Some(entry) = state.pop().filter(|entry| entry.qp != qp) {
                // There is room, since one was just taken.
                state.append(entry);
            }
        }
    }
}
