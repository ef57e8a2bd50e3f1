// SPDX-License-Identifier: GPL-2.0

//! Send doorbells: each is served at once, or joins the others that its CPU rings back to back.

use super::{QpContext, QueuePairs};
use crate::{
    net::TxBatch,
    queue::{full_number, split_number},
};
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use metaroce_abstractions::{
    new_bh_lock,
    percpu::PerCpu,
    sync::{BatchGuard, BhGuard, BhLock, ReadGuard},
    timer::{self, Timer},
};
use metaroce_transport::device::DoorbellCoalescer;

/// The most send queues that wait together.
const MAX_QUEUES: usize = 64;

/// The queues that remain when a batch has this many bytes are left to their deferred work.
const MAX_BYTES: usize = 512 << 10;

/// Send queues, by the numbers of their queue pairs with their tags.
#[derive(Clone, Copy)]
struct Queues {
    numbers: [u32; MAX_QUEUES],
    count: usize,
}

impl Queues {
    const NONE: Self = Self {
        numbers: [0; MAX_QUEUES],
        count: 0,
    };

    fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.numbers.iter().take(self.count).copied()
    }

    /// Adds a queue, for which there must be room.
    fn push(&mut self, number: u32) {
        if let Some(slot) = self.numbers.get_mut(self.count) {
            *slot = number;
            self.count += 1;
        }
    }
}

struct State {
    coalescer: DoorbellCoalescer,
    /// Fewer than [`MAX_QUEUES`] while the lock is free. The timer must not poll one before its
    /// doorbells are suppressed, so that happens under the lock.
    waiting: Queues,
    /// Those that had requests in the last wait, if that was a hit.
    expected: Queues,
}

#[pin_data]
struct Cpu {
    qps: Arc<QueuePairs>,
    #[pin]
    state: BhLock<State>,
    #[pin]
    timer: Timer<Cpu>,
}

impl Cpu {
    fn expired(this: ArcBorrow<'_, Self>) {
        let state = this.state.lock();
        if (state.coalescer.wait()).is_some_and(|end| end <= timer::now()) {
            this.end_wait(state);
        }
    }

    /// Lets the expected queues join the wait unasked, which spares each a system call.
    fn add_expected(&self, state: &mut State) {
        let guard = BatchGuard::lock();
        let room = (MAX_QUEUES - 1).saturating_sub(state.waiting.count);
        for number in state.expected.iter().take(room) {
            let (qp, tag) = split_number(number);
            if (self.qps.table.get(qp, &guard)).is_some_and(|qp| qp.suppress_doorbell(tag)) {
                state.waiting.push(number);
            }
        }
        state.expected.count = 0;
    }

    /// Sends what was posted on the queues that wait.
    fn end_wait(&self, mut state: BhGuard<'_, State>) {
        let tx = &mut TxBatch::new(&self.qps.shared.ports);
        let waiting = state.waiting;
        state.waiting.count = 0;
        state.coalescer.end_wait();
        drop(state);

        let guard = BatchGuard::lock();
        let (mut posted, mut active) = (Some(0u32), Queues::NONE);
        for number in waiting.iter() {
            let (qp, tag) = split_number(number);
            let Some(qp) = self.qps.table.get(qp, &guard) else {
                continue;
            };
            if tx.bytes() >= MAX_BYTES {
                qp.schedule_work();
                // Such requests gain nothing by waiting.
                posted = None;
                continue;
            }
            tx.share();
            if let requests @ 1.. = qp.send_posted(tx, tag) {
                posted = posted.map(|it| it.saturating_add(requests));
                active.push(number);
            }
        }
        let mut state = self.state.lock();
        if state.coalescer.waited(timer::now(), posted.unwrap_or(0)) {
            state.expected = active;
        }
    }
}

/// Stops the timer, which otherwise keeps its owner.
struct Running(Arc<Cpu>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.timer.shutdown();
    }
}

/// The send doorbells of a device. It must be dropped in process context.
pub(crate) struct Doorbells(PerCpu<Running>);

impl Doorbells {
    pub(crate) fn new(qps: &Arc<QueuePairs>) -> Result<Self> {
        let start = || {
            let state = State {
                coalescer: DoorbellCoalescer::default(),
                waiting: Queues::NONE,
                expected: Queues::NONE,
            };
            let cpu = pin_init!(Cpu {
                qps: qps.clone(),
                state <- new_bh_lock!(state, "Doorbells"),
                timer <- Timer::new(),
            });
            let running = Running(Arc::pin_init(cpu, GFP_KERNEL)?);
            running.0.timer.attach(running.0.clone(), Cpu::expired)?;
            Ok(running)
        };
        PerCpu::new(start).map(Self)
    }

    /// Sends what a program has posted on `tag`, now or in a moment.
    ///
    /// A doorbell that the ring has not asked for ends the wait: the program has stopped posting.
    pub(crate) fn ring(&self, qp: &QpContext, tag: u8) {
        let cpu = &*self.0.local().0;
        let mut state = cpu.state.lock();
        let Some(end) = state.coalescer.doorbell(timer::now()) else {
            drop(state);
            let mut tx = TxBatch::new(&cpu.qps.shared.ports);
            qp.send_posted(&mut tx, tag);
            let bytes = tx.bytes();
            drop(tx);
            return cpu.state.lock().coalescer.served(timer::now(), bytes);
        };
        let (number, is_first) = (full_number(qp.number, tag), state.waiting.count == 0);
        let was_asked_for = qp.suppress_doorbell(tag);
        if was_asked_for || !state.waiting.iter().any(|it| it == number) {
            state.waiting.push(number);
        }
        if !was_asked_for || state.waiting.count >= MAX_QUEUES {
            cpu.timer.cancel();
            cpu.end_wait(state);
        } else if is_first {
            cpu.add_expected(&mut state);
            cpu.timer.arm(end);
        }
    }
}
