// SPDX-License-Identifier: GPL-2.0

//! Send doorbells: each is served at once, or joins the others that its CPU rings back to back.

use super::{QpContext, QueuePairs};
use crate::{
    net::TxBatch,
    queue::{full_number, split_number},
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc, ArcBorrow},
};
use metaroce_abstractions::{
    new_bh_lock,
    percpu::PerCpu,
    sync::{BhGuard, BhLock},
    timer::{self, Timer},
};
use metaroce_transport::device::DoorbellCoalescer;

/// The most send queues that wait together.
const MAX_QUEUES: usize = 64;

/// The queues that remain when a batch has this many bytes are left to their deferred work.
const MAX_BYTES: usize = 512 << 10;

struct State {
    coalescer: DoorbellCoalescer,
    /// The first `count` are the numbers, with their tags, of the queues that wait. They are fewer
    /// than [`MAX_QUEUES`] while the lock is free.
    queues: [u32; MAX_QUEUES],
    count: usize,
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

    /// Sends what was posted on the queues that wait.
    fn end_wait(&self, mut state: BhGuard<'_, State>) {
        let (tx, rcu) = (&mut TxBatch::new(&self.qps.shared.ports), rcu::read_lock());
        let (queues, count) = (state.queues, core::mem::take(&mut state.count));
        state.coalescer.end_wait();
        drop(state);

        let mut posted = Some(0u32);
        for (number, tag) in queues.iter().take(count).map(|&it| split_number(it)) {
            let Some(qp) = self.qps.table.get(number, &rcu) else {
                continue;
            };
            if tx.bytes() >= MAX_BYTES {
                qp.schedule_work();
                // Such requests gain nothing by waiting.
                posted = None;
                continue;
            }
            if count > 1 {
                tx.share();
            }
            let requests = qp.send_posted(tx, tag);
            posted = posted.map(|it| it.saturating_add(requests));
        }
        (self.state.lock().coalescer).waited(timer::now(), posted.unwrap_or(0));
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
                queues: [0; MAX_QUEUES],
                count: 0,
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
    /// A doorbell that the ring has not asked for ends the wait: the program is about to sleep.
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
        let (number, count) = (full_number(qp.number, tag), state.count);
        // The timer must not poll the queue before this, so it happens under the lock.
        let was_asked_for = qp.suppress_doorbell(tag);
        if was_asked_for || !state.queues.iter().take(count).any(|it| *it == number) {
            state.queues[count % MAX_QUEUES] = number;
            state.count += 1;
        }
        if !was_asked_for || state.count >= MAX_QUEUES {
            cpu.end_wait(state);
        } else if count == 0 {
            cpu.timer.arm(end);
        }
    }
}
