// SPDX-License-Identifier: GPL-2.0

//! The two programs behind a [`Job`]: one posts its requests, the other the receives for them.

use fastrand::Rng;
use metaroce_transport::{ArrivalKind, Status};

use super::plan::{Job, Service};
use crate::check::{Message, Stream, StreamChecker, UnreliableStream};
use crate::endpoint::Local;
use crate::world::World;

/// The length of a shared queue's receives, which any send fits.
const SHARED_LENGTH: u32 = 1 << 24;

pub(super) struct Program<'a> {
    pub(super) job: &'a Job,
    pub(super) stream: Box<dyn StreamChecker>,
    /// How many of the last requests are not to be posted yet.
    pub(super) withheld: usize,
    requests_posted: usize,
    /// The messages for which no receive has been posted, last first.
    expected: Vec<Message>,
    receives_posted: u32,
    pub(super) receives_completed: u32,
}

impl<'a> Program<'a> {
    pub(super) fn new(job: &'a Job) -> Self {
        let consumes = |message: &&Message| message.arrival().is_some();
        Self {
            job,
            stream: match job.service {
                Service::Reliable => Box::new(Stream::new(job.rules, job.first_id, &job.messages)),
                Service::Unreliable { is_ordered } => Box::new(UnreliableStream::new(
                    is_ordered,
                    job.first_id,
                    &job.messages,
                )),
            },
            withheld: usize::from(job.service != Service::Reliable),
            requests_posted: 0,
            expected: job
                .messages
                .iter()
                .rev()
                .filter(consumes)
                .copied()
                .collect(),
            receives_posted: 0,
            receives_completed: 0,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        match self.withheld {
            0 => self.stream.is_finished(),
            withheld => self.stream.completed() + withheld == self.job.messages.len(),
        }
    }

    pub(super) fn receive_completed(&mut self) {
        self.receives_completed += 1;
    }

    /// Fills both queues to their depths.
    pub(super) fn post(&mut self, world: &mut World, rng: &mut Rng) {
        let job = self.job;
        let limit = (job.messages.len() - self.withheld).min(self.stream.completed() + job.depth);
        for index in self.requests_posted..limit {
            let message = &job.messages[index];
            let local = message.local(job.first_id + index as u32);
            world.act(job.requester, |endpoint, now| {
                endpoint.post(now, job.tag, message.request, local);
            });
        }
        self.requests_posted = limit;

        while self.receives_posted < self.receives_completed + job.receive_depth {
            let Some(local) = self.next_receive(rng) else {
                break;
            };
            let fence = job.rules.private_receives && rng.u8(..8) == 0;
            if fence {
                self.stream.fence_receive(local.id);
            }
            world.act(job.requester ^ 1, |endpoint, now| {
                endpoint.post_receive(now, job.tag, local, fence);
            });
            self.receives_posted += 1;
        }
    }

    fn next_receive(&mut self, rng: &mut Rng) -> Option<Local> {
        if !self.job.rules.private_receives {
            // A bounded pool, refilled only as receives complete (3.4.1).
            let id = (self.job.first_id << 16) | self.receives_posted;
            return Some(Local::new(id, SHARED_LENGTH));
        }
        let message = self.expected.pop()?;
        let length = match message.arrival()? {
            (_, length, _) if message.status != Status::Success => length / 2,
            (ArrivalKind::Send, length, _) => length + rng.u32(..2) * rng.u32(..10_000),
            _ => 0,
        };
        Some(Local::new(self.receives_posted, length))
    }
}
