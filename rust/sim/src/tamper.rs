// SPDX-License-Identifier: GPL-2.0

//! Two live connections whose packets a string of bytes delays, drops, alters and forges.
//!
//! This is the body of the fuzzer. Nothing is promised to a peer that lies, so the checks are only
//! that a connection does not panic, keeps its contract with the host, keeps its windows
//! consistent and lets time pass.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use metaroce_transport::{
    framing::MAX_HEADER,
    metaroce::wire::{Ack, Packet},
};

use crate::check::check_windows;
use crate::endpoint::{Bytes, Endpoint, Event, Incoming, Local, Outgoing};
use crate::script;
use crate::time::Nanos;
use crate::trial::Plan;

/// The most packets that wait for delivery to one end.
const BACKLOG: usize = 256;

/// The bytes that are left. Beyond them are zeros.
struct Commands<'a>(&'a [u8]);

impl Commands<'_> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (taken, rest) = self.0.split_at(N.min(self.0.len()));
        self.0 = rest;
        std::array::from_fn(|index| taken.get(index).copied().unwrap_or(0))
    }

    fn u8(&mut self) -> u8 {
        u8::from_be_bytes(self.bytes())
    }

    fn u16(&mut self) -> u16 {
        u16::from_be_bytes(self.bytes())
    }
}

struct Link<'a> {
    input: Commands<'a>,
    plan: Plan,
    now: Nanos,
    ends: [Endpoint; 2],
    /// The packets on their way to each end.
    waiting: [VecDeque<Outgoing>; 2],
}

/// Carries out the commands in `input`, and panics if a check fails.
pub fn run(input: &[u8]) {
    let mut input = Commands(input);
    let plan = Plan::new(&mut Rng::with_seed(input.u16().into()), false);
    let now = plan.start;
    let mut pair = Link {
        ends: (plan.setups.each_ref()).map(|setup| Endpoint::new(now, setup, Rc::default())),
        waiting: Default::default(),
        input,
        plan,
        now,
    };
    while !pair.input.0.is_empty() {
        let command = pair.input.u8();
        let end = usize::from(command & 1);
        pair.execute(end, (command >> 1) & 0xf, command >> 5);
        pair.transmit(end);
    }
}

impl Link<'_> {
    fn execute(&mut self, end: usize, command: u8, amount: u8) {
        let (now, tags) = (self.now, &self.plan.setups[end].tags);
        let tag = tags[usize::from(amount) % tags.len()].config.tag;
        let (endpoint, waiting) = (&mut self.ends[end], &mut self.waiting[end]);
        match command {
            0..=3 => {
                let batch = waiting.drain(..waiting.len().min(1 << amount));
                endpoint.receive(now, batch.map(|sent| sent.arrived()));
            }
            4 => drop(waiting.drain(..waiting.len().min(1 << amount))),
            5 => waiting.rotate_left(waiting.len().min(amount.into())),
            6..=8 => self.tamper(end, amount),
            9 => self.forge(end),
            10 | 11 => {
                let messages = Vec::from_iter(self.plan.jobs.iter().flat_map(|job| &job.messages));
                let message = messages[usize::from(self.input.u8()) % messages.len()];
                endpoint.post(now, tag, message.request, message.local(0));
            }
            12 => {
                let local = Local::new(0, u32::from(self.input.u16()) * 4);
                endpoint.post_receive(now, tag, local, amount > 5);
            }
            13 | 14 => self.wait(end, amount),
            _ => match self.input.u8() {
                ports @ ..16 => endpoint.set_ports(now, ports.into()),
                16..24 => endpoint.fail_tag(now, tag),
                24..64 => endpoint.set_shortage(f64::from(amount % 3) / 2.0),
                _ => endpoint.become_ready(now),
            },
        }
    }

    /// Delivers a copy of the next packet, with some bytes of its headers changed.
    fn tamper(&mut self, end: usize, changes: u8) {
        let Some(sent) = self.waiting[end].front().copied() else {
            return;
        };
        let Incoming {
            mut head,
            mut length,
            ..
        } = sent.arrived();
        for _ in 0..changes % 4 {
            let [at, change] = self.input.bytes();
            match head.get_mut(usize::from(at) % 104) {
                Some(byte) => *byte = byte.wrapping_add(change),
                None => length = length.saturating_add_signed((change as i8).into()),
            }
        }
        self.deliver(end, head, length, sent.arrived());
    }

    /// Delivers any bytes at all, but from the right queue pair.
    fn forge(&mut self, end: usize) {
        let mut head: [u8; MAX_HEADER] = self.input.bytes();
        let config = &self.plan.setups[end].config;
        head[4..8].copy_from_slice(&config.local_qp.to_be_bytes());
        head[8..12].copy_from_slice(&config.remote_qp.to_be_bytes());
        let length = usize::from(self.input.u16()) % 9000;
        let ack = Ack::default();
        let model = ack.encode(&Default::default(), config.settings.framing());
        self.deliver(end, head, length, script::incoming(0, model, 0));
    }

    fn deliver(&mut self, end: usize, head: [u8; MAX_HEADER], length: usize, model: Incoming) {
        let (packet, flags) = (Packet::parse(&head, length), self.input.u8());
        let incoming = Incoming {
            head,
            length,
            payload: Bytes {
                length: packet.map_or(0, |packet| packet.length),
                ..model.payload
            },
            marked: flags & 1 != 0,
            trimmed: flags >= 0xf0,
            ..model
        };
        self.ends[end].receive(self.now, [incoming]);
    }

    /// Lets time pass, until the next deadline or by some power of ten.
    fn wait(&mut self, end: usize, amount: u8) {
        let deadline = self.ends[end].deadline();
        self.now = match (amount, deadline) {
            (0..3, Some(deadline)) => self.now.max(deadline),
            _ => self.now + 100 * Nanos::pow(10, amount.into()),
        };
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            self.ends[end].timer(self.now);
            let next = self.ends[end].deadline();
            assert!(next.is_none_or(|next| next > self.now), "a timer spins");
        }
    }

    fn transmit(&mut self, end: usize) {
        self.ends[end].transmit(self.now, 64);
        for event in self.ends[end].events() {
            if let Event::Sent(sent) = event {
                self.waiting[end ^ 1].push_back(sent);
            }
        }
        self.waiting[end ^ 1].truncate(BACKLOG);
        check_windows(&self.ends[end], &[]);
    }
}
