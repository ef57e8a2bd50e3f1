// SPDX-License-Identifier: GPL-2.0

//! Two live connections whose packets a string of bytes delays, drops, alters and forges.
//!
//! This is the body of the fuzzer. Nothing is promised to a peer that lies, so the checks are only
//! that a connection does not panic, keeps its contract with the host, keeps its windows
//! consistent and lets time pass.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use metaroce_transport::{framing::MAX_HEADER, metaroce::wire::Ack, Reth};

use crate::check::check_windows;
use crate::endpoint::{Endpoint, Event, Incoming, Local, Outgoing, Paging};
use crate::roce::{self, PSNS};
use crate::script;
use crate::time::Nanos;
use crate::trial::{Kind, Plan};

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
    /// The PSN of the last RoCEv2 request that each end has sent.
    psns: [u32; 2],
}

/// Carries out the commands in `input`, and panics if a check fails.
pub fn run(input: &[u8]) {
    let mut input = Commands(input);
    let seed = input.u16().into();
    let plan = Plan::new(&mut Rng::with_seed(seed), Kind::of(seed), false);
    let now = plan.start;
    let mut pair = Link {
        ends: (plan.setups.each_ref()).map(|setup| Endpoint::new(now, setup, Rc::default())),
        waiting: Default::default(),
        psns: plan.setups.each_ref().map(|setup| setup.tags[0].send_psn),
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
            9 if endpoint.is_roce() => self.forge_roce(end, amount),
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
                64..112 => endpoint.set_paging(Paging {
                    starts_missing: amount > 5,
                    eviction: f64::from(amount % 3) / 4.0,
                    fetch_time: 10_000,
                }),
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

    /// Delivers a packet with any opcode, whose PSN, lengths and addresses are near the right ones.
    fn forge_roce(&mut self, end: usize, amount: u8) {
        let config = &self.plan.setups[end].config;
        let [opcode, step, syndrome, key, length, total] = self.input.bytes();
        let size = |code: u8| match code {
            ..128 => u32::from(code / 2 % 4) * config.mtu / 2 + u32::from(code % 2) * 8,
            128..240 => config.mtu * u32::from(code % 4),
            _ => u32::MAX >> (code % 16),
        };
        let mut packet = roce::Packet {
            opcode: if amount == 0 {
                opcode
            } else {
                opcode % 0x20 + u8::from(!config.reliable) * roce::opcode::UC
            },
            pkey: 0xffff,
            destination: config.local_qp,
            ack_request: amount % 2 == 1,
            remote: Reth {
                address: (key / 2).into(),
                key: u32::from(key / 255).wrapping_neg(),
                length: size(total),
            },
            word: key.into(),
            syndrome,
            length: size(length).min(9000),
            ..roce::Packet::default()
        };
        let near = self.psns[end ^ usize::from(packet.is_request())];
        packet.psn = near.wrapping_add_signed((step as i8 >> amount).into()) % PSNS;
        let model = script::roce_incoming(&packet);
        self.deliver(end, model.head, model.length, model);
    }

    fn deliver(&mut self, end: usize, head: [u8; MAX_HEADER], length: usize, model: Incoming) {
        let flags = self.input.u8();
        let mut incoming = Incoming {
            head,
            length,
            marked: flags & 1 != 0,
            trimmed: flags >= 0xf0,
            ..model
        };
        incoming.payload.length = incoming.payload_range().map_or(0, |it| it.len() as u32);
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
                let packet = sent
                    .arrived()
                    .roce()
                    .filter(|it| sent.is_roce && it.is_request());
                self.psns[end] = packet.map_or(self.psns[end], |it| it.psn);
            }
        }
        self.waiting[end ^ 1].truncate(BACKLOG);
        check_windows(&self.ends[end], &[]);
    }
}
