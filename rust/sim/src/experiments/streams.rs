// SPDX-License-Identifier: GPL-2.0

//! Queue pairs that write as `ib_write_bw` does: one address over and over, from a full queue.

use metaroce_transport::{Settings, Status};

use crate::endpoint::{write, Event, Local, Setup};
use crate::fabric::Hop;
use crate::time::{Nanos, US};
use crate::world::{End, World, OVERHEAD};

pub(super) const MIB: u32 = 1 << 20;

/// The share of a link that the payload of full write packets can fill.
pub(super) const EFFICIENCY: f64 = 4096.0 / (4096 + 48 + OVERHEAD) as f64;

/// A world and its writers.
pub(super) struct Streams {
    pub(super) world: World,
    length: u32,
    /// The writes that each new queue pair keeps posted, and its MTU.
    pub(super) depth: u32,
    pub(super) mtu: u32,
    /// [`Setup::greets`] for each new writer.
    pub(super) extended: bool,
    /// How many more writes each queue pair is to post.
    remaining: Vec<u32>,
    /// When each write completed.
    pub(super) completions: Vec<Nanos>,
}

impl Streams {
    /// Its writes will have `length` bytes.
    pub(super) fn new(world: World, length: u32) -> Self {
        Self {
            world,
            length,
            depth: 128,
            mtu: 4096,
            extended: true,
            remaining: Vec::new(),
            completions: Vec::new(),
        }
    }

    /// Delays each frame to a sender, which is any host but the first, by up to `most`. With exact times,
    /// whoever fills a queue takes every place that comes free in it.
    pub(super) fn with_jitter(mut self, most: Nanos) -> Self {
        for host in 1..self.world.fabric.topology().hosts() {
            self.world
                .fabric
                .link_mut(0, Hop::ToHost(host))
                .faults
                .reorder = (1.0, most);
        }
        self
    }

    /// Adds a queue pair that makes `count` writes.
    pub(super) fn add(&mut self, from: usize, to: usize, settings: &Settings, count: u32) -> End {
        let mut setup = Setup::new(*settings);
        (setup.config.mtu, setup.greets) = (self.mtu, self.extended);
        let end = self.world.connect(from, to, &setup);
        self.remaining.push(count);
        (0..self.depth).for_each(|_| self.post(end));
        end
    }

    /// Connects a queue pair from each of `hosts` to the first host, one after another as a program
    /// would, and then has them all write for ever.
    pub(super) fn add_many(&mut self, hosts: impl Iterator<Item = usize>, settings: &Settings) {
        let connect = |host| {
            let end = self.add(host, 0, settings, 0);
            for end in [end, end ^ 1] {
                self.world.act(end, |_, _| {});
            }
            let until = self.world.now() + 50 * US;
            while self.world.next_event(until).is_some() {}
            end
        };
        for end in Vec::from_iter(hosts.map(connect)) {
            self.remaining[end / 2] = u32::MAX;
            (0..self.depth).for_each(|_| self.post(end));
        }
    }

    fn post(&mut self, end: End) {
        if let Some(remaining) = self.remaining[end / 2].checked_sub(1) {
            self.remaining[end / 2] = remaining;
            let (request, local) = (write(self.length), Local::new(0, self.length));
            self.world
                .act(end, |it, now| it.post(now, 0, request, local));
        }
    }

    /// Runs for `time`, and returns each queue pair's goodput in Mb/s.
    pub(super) fn run(&mut self, time: Nanos) -> Vec<f64> {
        let accepted = |world: &World| -> Vec<u64> {
            let counter = metaroce_transport::Counter::DataReceived;
            let receivers = (0..world.pairs()).map(|pair| world.endpoint(2 * pair + 1));
            receivers.map(|it| it.counter(counter)).collect()
        };
        let (before, until) = (accepted(&self.world), self.world.now() + time);
        while let Some((end, event)) = self.world.next_event(until) {
            if let Event::RequestDone(_, _, status) = event {
                assert_eq!(
                    status,
                    Status::Success,
                    "a write failed: {:?}",
                    self.world.endpoint(end).status()
                );
                self.completions.push(self.world.now());
                self.post(end);
            }
        }
        let mbps = |(new, old): (&u64, u64)| {
            ((new - old) * u64::from(self.mtu) * 8000) as f64 / time as f64
        };
        accepted(&self.world).iter().zip(before).map(mbps).collect()
    }

    /// Runs for `time`, and returns the total goodput in Mb/s.
    pub(super) fn total(&mut self, time: Nanos) -> f64 {
        self.run(time).iter().sum()
    }
}
