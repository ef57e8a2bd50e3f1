// SPDX-License-Identifier: GPL-2.0

//! The kernel as an engine's host: its types, its allocator and its work queues.

use super::{device::Held, paths::Paths, Io};
use crate::{
    memory::Keys,
    queue::{self, QueueSet, Work},
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    new_bh_lock,
    rdma::{self, QpEvent},
    sync::BhLock,
};
use metaroce_transport::{
    Allocator, Arrival, Event, Lock, Operation, Platform, Receive, Request, Status, WorkQueues,
};

/// The types that an engine stores.
pub(super) struct Kernel;

impl Platform for Kernel {
    type Array<T> = KVec<T>;
    type Box<T> = KBox<T>;
    type Shared<T: 'static> = Locked<T>;
    type Work = Work;
    type Buffer = queue::Receive;
    type Held = Held;
    type Program = crate::cc::Program;
}

/// A value that several queue pairs reach, under their own locks.
pub(super) struct Locked<T>(Arc<BhLock<Movable<T>>>);

/// A lock lends out only what is not pinned.
struct Movable<T>(T);

impl<T> Unpin for Movable<T> {}

impl<T> Clone for Locked<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Lock<T> for Locked<T> {
    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        act(&mut self.0.lock().0)
    }
}

/// An engine's host during one call. `Q` is a [`Qp`], or `()` if the call is for no connection.
pub(super) struct Host<'h, 'a, 'b, Q> {
    pub(super) io: &'h mut Io<'a, 'b>,
    pub(super) qp: Q,
}

/// What an engine has of its queue pair.
pub(super) struct Qp<'q> {
    pub(super) number: u32,
    pub(super) keys: &'q Keys,
    pub(super) account: &'q Account,
    pub(super) rights: rdma::Access,
    pub(super) queues: &'q mut QueueSet,
    pub(super) paths: Option<&'q Paths>,
}

impl Allocator<Kernel> for Host<'_, '_, '_, Qp<'_>> {
    fn allocate<T>(&mut self, len: usize, mut element: impl FnMut() -> T) -> Option<KVec<T>> {
        let array = self
            .qp
            .account
            .charge(|flags| KVec::with_capacity(len, flags));
        let mut array = array.ok()?;
        (0..len).try_for_each(|_| array.push_within_capacity(element()).ok())?;
        Some(array)
    }

    #[inline]
    fn boxed<T>(&mut self, value: T) -> Option<KBox<T>> {
        let memory = self.qp.account.charge(KBox::new_uninit);
        Some(memory.ok()?.write(value))
    }

    fn share<T: 'static>(&mut self, value: T) -> Option<Locked<T>> {
        let shared = self
            .qp
            .account
            .charge(|flags| Arc::pin_init(new_bh_lock!(Movable(value), "Locked"), flags));
        shared.ok().map(Locked)
    }
}

impl WorkQueues<Kernel> for Host<'_, '_, '_, Qp<'_>> {
    #[inline]
    fn next_request(&mut self, tag: u8) -> Option<(Request, Work)> {
        let mut slot = None;
        self.fetch_request(tag, &mut slot);
        slot
    }

    #[inline(never)]
    fn fetch_request(&mut self, tag: u8, slot: &mut Option<(Request, Work)>) {
        self.qp.queues.fetch_request(tag, slot);
        let Some((request, work)) = slot else { return };
        // The peer must not act on a request whose result has nowhere to go.
        if let (Operation::Read(_) | Operation::Atomic(_), Some(data)) =
            (&request.operation, work.data())
        {
            if self.qp.keys.check_list(data.sges(), true).is_err() {
                request.operation = Operation::Invalid(Status::LocalProtection);
            }
        }
    }

    fn has_requests(&mut self, tag: u8) -> bool {
        self.qp.queues.sending
            && self
                .qp
                .queues
                .get(tag)
                .is_some_and(|it| it.send.pending() != 0)
    }

    #[inline]
    fn complete_request(&mut self, tag: u8, work: Work, status: Status) {
        self.qp.queues.complete_request(tag, work.wr, status);
    }

    #[inline]
    fn next_receive(&mut self, tag: u8) -> Option<(Receive, queue::Receive)> {
        let buffer = self.qp.queues.next_receive(tag)?;
        let (length, completion_fence) = (buffer.length, buffer.completion_fence);
        Some((
            Receive {
                length,
                completion_fence,
            },
            buffer,
        ))
    }

    fn receives_posted(&mut self, tag: u8) -> u32 {
        self.qp
            .queues
            .get_mut(tag)
            .map_or(0, |it| it.receives_posted())
    }

    #[inline]
    fn complete_receive(
        &mut self,
        tag: u8,
        buffer: queue::Receive,
        outcome: Result<Arrival, Status>,
    ) {
        self.qp.queues.complete_receive(tag, &buffer, outcome, None);
    }

    fn established(&mut self) {
        self.qp.queues.deferred.established = true;
    }

    fn failed(&mut self, tag: u8, event: Option<Event>) {
        let event = event.map(|event| match event {
            Event::Access => QpEvent::AccessError,
            Event::InvalidRequest => QpEvent::InvalidRequest,
            Event::Fatal => QpEvent::Fatal,
        });
        self.qp.queues.fail(tag, event);
    }
}
