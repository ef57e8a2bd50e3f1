// SPDX-License-Identifier: GPL-2.0

//! The QP context: the state that a QP's tags share, entered through [`QpContext::run`].

use super::{cm::Proposal, datagram::Destinations, paging::Pager, QueuePairs};
use crate::{
    config::ProfileName,
    engine::{Endpoint, Io},
    memory::Pd,
    net::{Batch, Clearance, TxBatch, TxQueue},
    queue::{QueueSet, Room, TagQueues},
};
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use metaroce_abstractions::{
    new_bh_lock,
    rdma::{QpAttr, QpEvent, QpState, QpType},
    sync::BhLock,
    timer::{self, Timer},
    work::{Context, Work},
};
use metaroce_transport::{Input, Nanos, ProbeWait};

/// The new packets that may be sent under one hold of the lock. Deferred work sends the rest.
pub(super) const BUDGET: u32 = 128;

/// The delay before a ring is polled again after an allocation failure.
const MEMORY_WAIT: Nanos = 1_000_000;

/// The shortest timer delay, so that the timer cannot monopolise a CPU.
const SHORTEST_TIMER: Nanos = 5_000;

const NEVER: Nanos = Nanos::MAX;

/// A queue pair. It lives while any of its tags does, and is dropped in process context.
#[pin_data]
pub(crate) struct QpContext {
    pub(super) qps: Arc<QueuePairs>,
    pub(crate) number: u32,
    pub(crate) qp_type: QpType,
    /// The profile that its creator asked for.
    pub(super) profile: Option<ProfileName>,
    /// The addresses of a kernel client's datagrams.
    pub(crate) destinations: Option<Pin<KBox<Destinations>>>,
    pub(super) proposal: Proposal,
    #[pin]
    pub(super) state: BhLock<State>,
    tx_queue: Arc<TxQueue>,
    #[pin]
    timer: Timer<QpContext>,
    #[pin]
    work: Work<QpContext>,
    pub(super) pager: Arc<Pager>,
}

/// The state under the QP's lock.
pub(super) struct State {
    /// Its sequence numbers are those of the last tag to set them: each has its own.
    pub(super) attr: QpAttr,
    pub(super) queues: QueueSet,
    pub(super) endpoint: Endpoint,
    /// When to read the rings again.
    pub(super) retry: Nanos,
    pub(super) probe_wait: ProbeWait,
    /// When the timer expires, which may be before it is needed.
    armed: Nanos,
}

pub(crate) fn is_datagram(qp_type: QpType) -> bool {
    matches!(qp_type, QpType::Ud | QpType::Gsi)
}

impl QpContext {
    /// Creates a queue pair that must be [shut down](Self::shutdown).
    pub(crate) fn new(
        (qps, pd): (&Arc<QueuePairs>, &Arc<Pd>),
        (number, qp_type): (u32, QpType),
        profile: Option<ProfileName>,
        queues: KBox<TagQueues>,
    ) -> Result<Arc<Self>> {
        let destinations = Destinations::new(qp_type, &queues.send)?;
        let tx_queue = TxQueue::new()?;
        let clearance = match queues.send.producer() {
            Some(_) => Clearance::KERNEL,
            None => Clearance::of_caller(),
        };
        let state = State {
            attr: QpAttr::default(),
            queues: QueueSet::new(queues)?,
            endpoint: Endpoint::new(number, pd.clone(), clearance),
            retry: NEVER,
            probe_wait: ProbeWait::default(),
            armed: NEVER,
        };
        let pager = Pager::new()?;
        let qp = pin_init!(Self {
            qps: qps.clone(),
            number,
            qp_type,
            profile,
            destinations,
            proposal: Proposal::new(),
            state <- new_bh_lock!(state, "QpContext::state"),
            tx_queue,
            timer <- Timer::new(),
            work <- Work::new(Context::Softirq),
            pager,
        });
        let qp: Arc<Self> = Arc::pin_init(qp, GFP_KERNEL_ACCOUNT)?;
        qp.timer.attach(qp.clone(), Self::expired)?;
        qp.work
            .attach(qp.clone(), Self::work)
            .and_then(|()| qp.pager.work.attach(qp.clone(), Self::fetch_pages))
            .inspect_err(|_| qp.shutdown())?;
        Ok(qp)
    }

    /// Waits for the timer and the deferred work, and drops their references.
    pub(crate) fn shutdown(&self) {
        self.timer.shutdown();
        self.work.shutdown();
        self.pager.work.shutdown();
    }

    /// Adds a tag, if the queue pair is in RESET and matches what the tag's creator asked for.
    pub(crate) fn add_tag(
        &self,
        (pd, qp_type, profile): (&Arc<Pd>, QpType, Option<ProfileName>),
        queues: KBox<TagQueues>,
    ) -> Result {
        let room = Room::new()?;
        // Rejected queues must be dropped after unlocking.
        let (tag, mut queues) = (queues.config.tag, Some(queues));
        let mut state = self.state.lock();
        let alike = Arc::ptr_eq(&state.endpoint.pd, pd)
            && qp_type == self.qp_type
            && (profile.is_none() || profile == self.profile);
        if !alike || state.attr.state != QpState::Reset || state.queues.is_empty() {
            return Err(EINVAL);
        }
        state.queues.add(tag, &mut queues, room)
    }

    /// Takes a tag out, and tells whether it was the last.
    pub(crate) fn remove_tag(&self, tag: u8) -> bool {
        let (queues, was_last) = self.run(|state, io| {
            let queues = state.queues.remove(tag);
            let was_last = state.queues.is_empty();
            if was_last {
                state.endpoint.reset(io, &mut state.queues, true);
            } else {
                state.fail_tag(io, tag);
            }
            (queues, was_last)
        });
        if let Some(mut queues) = queues {
            // The program outlives its device's removal, and may keep posting.
            queues.reset();
        }
        was_last
    }

    /// Runs `act` under the lock, lets the engine send, raises the completion events, and after
    /// unlocking hands the packets to the network stack. Interrupts must be on.
    #[inline]
    pub(super) fn run<R>(&self, act: impl FnOnce(&mut State, &mut Io<'_, '_>) -> R) -> R {
        self.run_in(&mut TxBatch::new(&self.qps.shared.ports), None, act)
    }

    /// The same for the packets of `rx`, if there are any. It leaves its own in `tx`.
    #[inline]
    pub(super) fn run_in<R>(
        &self,
        tx: &mut TxBatch<'_>,
        rx: Option<&mut Batch<'_>>,
        act: impl FnOnce(&mut State, &mut Io<'_, '_>) -> R,
    ) -> R {
        let mut state = self.state.lock();
        let mut io = self.qps.io(rx, tx.part(&self.tx_queue));
        io.now = timer::now();
        let result = act(&mut state, &mut io);
        state.finish(self, &mut io);
        result
    }

    /// Schedules deferred work to poll the rings. It works in any context, so it is the doorbell of
    /// kernel clients, which may post with interrupts off.
    pub(crate) fn schedule_work(&self) {
        self.work.schedule();
    }

    fn work(this: ArcBorrow<'_, Self>) {
        this.run(|state, io| state.poll_all_queues(&this, io));
    }

    fn expired(this: ArcBorrow<'_, Self>) {
        this.run(|state, io| state.expire(&this, io));
    }

    /// Adds to `tx` what a program has posted on `tag`, and returns how many requests were waiting.
    pub(super) fn send_posted(&self, tx: &mut TxBatch<'_>, tag: u8) -> u32 {
        self.run_in(tx, None, |state, io| {
            let posted = state.queues.get(tag).map_or(0, |it| it.send.pending());
            state.poll_queues(self, io, tag);
            posted
        })
    }

    /// Tells the program to skip the doorbells of `tag`, whose queue the caller must have polled.
    /// Returns false if it was told so already.
    pub(super) fn suppress_doorbell(&self, tag: u8) -> bool {
        let mut state = self.state.lock();
        (state.queues.get_mut(tag)).is_some_and(|it| it.send.suppress_doorbell())
    }

    /// Handles the receives that a program has posted on `tag`.
    pub(crate) fn recv_doorbell(&self, tag: u8) {
        self.run(|state, io| state.poll_queues(self, io, tag));
    }
}

impl State {
    /// Passes an input to the engine.
    #[inline(always)]
    pub(super) fn handle(&mut self, io: &mut Io<'_, '_>, input: Input<'_>) {
        self.endpoint.handle(io, &mut self.queues, input);
    }

    /// Handles whatever was posted on `tag`.
    pub(super) fn poll_queues(&mut self, qp: &QpContext, io: &mut Io<'_, '_>, tag: u8) {
        let Some(queues) = self.queues.get_mut(tag) else {
            return;
        };
        if queues.has_failed() || self.attr.state == QpState::Sqe {
            return self.queues.flush(tag);
        }
        if is_datagram(qp.qp_type) {
            return self.send_datagrams(qp, io);
        }
        let receive_came = queues.awaited_receive_came();
        if self.attr.state == QpState::Rts {
            queues.send.suppress_doorbell();
        }
        self.handle(io, Input::RequestPosted(tag));
        if receive_came {
            self.handle(io, Input::ReceivePosted(tag));
        }
    }

    pub(super) fn poll_all_queues(&mut self, qp: &QpContext, io: &mut Io<'_, '_>) {
        self.queues
            .tags()
            .for_each(|tag| self.poll_queues(qp, io, tag));
    }

    /// Puts one tag in error.
    pub(super) fn fail_tag(&mut self, io: &mut Io<'_, '_>, tag: u8) {
        self.handle(io, Input::FailTag(tag));
        self.queues.fail(tag, None);
    }

    fn expire(&mut self, qp: &QpContext, io: &mut Io<'_, '_>) {
        self.armed = NEVER;
        if self.retry <= io.now {
            self.retry = NEVER;
            self.poll_all_queues(qp, io);
        }
        self.endpoint.refresh_paths(io, &mut self.queues);
        if self
            .endpoint
            .deadline()
            .is_some_and(|deadline| deadline <= io.now)
        {
            self.handle(io, Input::Timer);
        }
    }

    /// Ends [`QpContext::run`]: transmits, raises events and sets the timer.
    fn finish(&mut self, qp: &QpContext, io: &mut Io<'_, '_>) {
        if self.queues.deferred.established && self.attr.state == QpState::Rtr {
            self.queues.raise(QpEvent::Established);
        }
        let more_to_send = self.endpoint.transmit(io, &mut self.queues, BUDGET);
        if self.queues.deferred.failure {
            self.handle_failures(io);
        }
        self.queues.notify();
        if self.attr.draining && self.queues.iter().all(|it| it.send.outstanding() == 0) {
            self.attr.draining = false;
            if self.attr.notify_drained {
                self.queues.raise(QpEvent::SendQueueDrained);
            }
        }

        let deferred = core::mem::take(&mut self.queues.deferred);
        if more_to_send || deferred.more_work {
            qp.schedule_work();
        }
        if self.queues.faults.must_start() {
            qp.pager.work.schedule();
        }
        if deferred.short_of_memory {
            self.retry = self.retry.min(io.now.saturating_add(MEMORY_WAIT));
        }
        self.set_timer(qp, io.now);
    }

    #[cold]
    fn handle_failures(&mut self, io: &mut Io<'_, '_>) {
        // Failing one tag can overflow the completion queue of another.
        while let Some(tag) = self.queues.tags().find(|&tag| self.queues.must_fail(tag)) {
            self.fail_tag(io, tag);
        }
        if self.queues.iter().all(TagQueues::has_failed) {
            (self.attr.state, self.attr.draining) = (QpState::Error, false);
        }
    }

    #[inline]
    fn set_timer(&mut self, qp: &QpContext, now: Nanos) {
        let deadline = self.endpoint.deadline().unwrap_or(NEVER).min(self.retry);
        // To move the timer costs less than a needless expiry, but more than to leave it for now.
        let is_needless = deadline.saturating_sub(now) / 3 > self.armed.saturating_sub(now);
        let deadline = deadline.max(now.saturating_add(SHORTEST_TIMER));
        if deadline < self.armed || (is_needless && deadline != NEVER) {
            self.armed = deadline;
            qp.timer.arm(deadline);
        }
    }
}
