// SPDX-License-Identifier: GPL-2.0

//! One end of a queue pair: an engine, and what the kernel module would do for it.
//!
//! An endpoint knows nothing of the fabric, so tests and the fuzzer can play its peer.

mod engine;
mod event;
mod memory;
mod pages;
mod services;

use std::rc::Rc;

use metaroce_transport::{
    cc::Program, device::DoorbellCoalescer, settings::Protocols, Config, ConnectionStatus, Counter,
    FlowStatus, Input, Limits, Link, Operation, Path, Rdma, Receive, Reception as _, Request,
    Settings, Status, Stop, TagConfig,
};

use crate::time::Nanos;
use engine::AnyEngine;
pub use event::{Bytes, Event, Incoming, Origin, Outgoing, Place};
pub use memory::{base_of, Charged, BAD_KEY};
pub use pages::Paging;
use services::Services;
pub use services::{Local, Sim, SimDevice};

/// The attributes of a tag.
#[derive(Clone, Copy, Debug, Default)]
pub struct TagSetup {
    /// Those known at RTR.
    pub config: TagConfig,
    /// The first CSN and MSN to send.
    pub send_psn: u32,
}

/// A loaded congestion control algorithm.
#[derive(Clone)]
pub struct Loaded(pub Rc<dyn Program>);

impl std::fmt::Debug for Loaded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Loaded")
    }
}

/// The attributes of an endpoint.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Those known at RTR.
    pub config: Config,
    /// Those known at RTS.
    pub limits: Limits,
    /// Its tags.
    pub tags: Vec<TagSetup>,
    /// Its device's ports, which are all up. Each is a path to the peer's port of that number.
    pub link: Link,
    /// Whether it takes packets from the start. Otherwise see [`Endpoint::become_ready`].
    pub ready: bool,
    /// Whether it has the extensions or, on RoCEv2, DCQCN. Otherwise it stands for another
    /// implementation.
    pub greets: bool,
    /// The algorithm that it runs if the setting `cc` is not a built-in one.
    pub program: Option<Loaded>,

    /// Where its peer is. A world fills this in.
    pub peer_host: usize,
    /// The time that a doorbell takes, as far as doorbell coalescing is told.
    pub doorbell_cost: Nanos,
}

impl Setup {
    /// Queue pair 1, connected to 2: RC with an MTU of 4096, one tag and one port of unknown speed.
    pub fn new(settings: Settings) -> Self {
        Self {
            config: Config {
                local_qp: 1,
                remote_qp: 2,
                mtu: 4096,
                ordered_placement: true,
                rnr_timer: None,
                max_dest_reads: 128,
                has_profile: false,
                reliable: true,
                settings,
            },
            limits: Limits::default(),
            tags: vec![TagSetup::default()],
            link: Link { gbps: 0, ports: 1 },
            ready: true,
            greets: true,
            program: None,
            peer_host: 0,
            doorbell_cost: 0,
        }
    }

    /// Gives it an algorithm, and chooses that.
    pub fn load(&mut self, program: impl Program + 'static) {
        self.program = Some(Loaded(Rc::new(program)));
        self.config.settings.cc = metaroce_transport::cc::FIRST_LOADED;
    }

    /// Whether it speaks RoCEv2.
    pub fn is_roce(&self) -> bool {
        self.config.settings.protocols() == Protocols::RoceV2
    }

    /// The other end, with the same attributes.
    #[must_use]
    pub fn peer(&self) -> Self {
        let mut peer = self.clone();
        std::mem::swap(&mut peer.config.local_qp, &mut peer.config.remote_qp);
        for tag in &mut peer.tags {
            std::mem::swap(&mut tag.config.receive_psn, &mut tag.send_psn);
        }
        peer
    }
}

/// A request with no flags.
pub fn request(operation: Operation, length: u32) -> Request {
    Request {
        operation,
        length,
        fence: false,
        completion_fence: false,
        solicited: false,
    }
}

/// A write to the start of the peer's memory.
pub fn write(length: u32) -> Request {
    let start = Rdma {
        address: 0,
        key: 0,
        immediate: None,
    };
    request(Operation::Write(start), length)
}

/// One end of a queue pair.
pub struct Endpoint {
    engine: AnyEngine,
    services: Services,
    setup: Setup,
    coalescer: DoorbellCoalescer,
}

fn paths(ports: u16) -> Vec<Option<Path>> {
    let path = |port| Path {
        remote_port: Some(port),
    };
    (0..(u16::BITS - ports.leading_zeros()) as u8)
        .map(|port| ((ports >> port) & 1 != 0).then(|| path(port)))
        .collect()
}

impl Endpoint {
    /// Creates an endpoint, and takes it to RTS if it is to be ready.
    pub fn new(now: Nanos, setup: &Setup, device: Rc<SimDevice>) -> Self {
        let mut endpoint = Self {
            engine: AnyEngine::new(&setup.config),
            services: Services::new(setup, device),
            setup: setup.clone(),
            coalescer: DoorbellCoalescer::default(),
        };
        if setup.ready {
            endpoint.become_ready(now);
        }
        endpoint
    }

    /// Its attributes at RTR.
    pub fn config(&self) -> &Config {
        &self.setup.config
    }

    /// Whether it speaks RoCEv2.
    pub fn is_roce(&self) -> bool {
        self.setup.is_roce()
    }

    /// The state of its connection.
    pub fn status(&self) -> ConnectionStatus {
        self.engine.status().unwrap_or_default()
    }

    /// The state of each flow that has sent.
    pub fn flows(&self) -> impl Iterator<Item = FlowStatus> + '_ {
        self.engine.flows()
    }

    /// When to call [`Self::timer`].
    pub fn deadline(&self) -> Option<Nanos> {
        let wait = self.coalescer.wait();
        [self.engine.deadline(), wait, self.services.pages.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    fn handle(&mut self, now: Nanos, input: Input<'_>) {
        self.engine.handle(&mut self.services, now, input);
        self.services.pages.start_fetch(now);
    }

    /// How many tags it has.
    pub fn tags(&self) -> usize {
        self.services.tags.len()
    }

    /// The value of a counter.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.services.counters[counter as usize]
    }

    /// The bytes that its connection occupies, without held packets.
    pub fn footprint(&self) -> usize {
        self.services.allocated.balance()
    }

    /// The packets that its connection holds.
    pub fn held(&self) -> usize {
        self.services.held.balance()
    }

    /// Takes what has happened since the last call.
    pub fn events(&mut self) -> std::vec::Drain<'_, Event> {
        self.services.events.drain(..)
    }

    /// Makes each allocation fail with this chance.
    pub fn set_shortage(&mut self, chance: f64) {
        self.services.shortage = chance;
    }

    /// Changes how its memory is paged.
    pub fn set_paging(&mut self, paging: Paging) {
        self.services.pages.paging = paging;
    }

    /// Takes all of its pages away, while their keys stay valid.
    pub fn unmap(&mut self) {
        self.services.pages.unmapped = true;
    }

    /// How many accesses have found a page missing.
    pub fn page_faults(&self) -> u64 {
        self.services.pages.faults
    }

    /// Changes which of its device's ports are up.
    pub fn set_ports(&mut self, now: Nanos, ports: u16) {
        self.services.link.ports = ports;
        self.handle(now, Input::Paths(&paths(ports)));
    }

    /// Goes to RTS, unless it is there.
    pub fn become_ready(&mut self, now: Nanos) {
        if self.engine.status().is_some() {
            return;
        }
        let tags: Vec<_> = self.setup.tags.iter().map(|tag| tag.config).collect();
        let (paths, shortage) = (
            paths(self.services.link.ports),
            std::mem::take(&mut self.services.shortage),
        );
        let addresses = [[Default::default(), self.services.peer_address]];
        let connected = self.engine.connect(
            &mut self.services,
            now,
            &self.setup.config,
            &tags,
            &paths,
            &addresses,
        );
        connected.expect("there is memory");
        self.services.shortage = shortage;
        self.handle(now, Input::Limits(self.setup.limits));
        for tag in self.setup.tags.clone() {
            self.handle(now, Input::Start(tag.config.tag, tag.send_psn));
        }
    }

    /// Goes to RESET, or with `destroy` out of use.
    pub fn reset(&mut self, now: Nanos, destroy: bool) {
        self.handle(
            now,
            if destroy {
                Input::Destroy
            } else {
                Input::Reset
            },
        );
        self.services.reset();
        self.coalescer = DoorbellCoalescer::default();
    }

    /// Goes through RESET to RTS again, with this PSN in both directions.
    pub fn reconnect(&mut self, now: Nanos, psn: u32) {
        self.reset(now, false);
        if !self.setup.greets {
            self.engine = AnyEngine::new(&self.setup.config);
        }
        for tag in &mut self.setup.tags {
            (tag.config.receive_psn, tag.send_psn) = (psn, psn);
        }
        self.become_ready(now);
    }

    /// Puts a tag in the error state.
    pub fn fail_tag(&mut self, now: Nanos, tag: u8) {
        self.handle(now, Input::FailTag(tag));
    }

    /// Posts a request.
    pub fn post(&mut self, now: Nanos, tag: u8, request: Request, local: Local) {
        let queues = self.services.queues(tag);
        if queues.failed {
            let flushed = Event::RequestDone(tag, local.id, Status::Flushed);
            return self.services.events.push(flushed);
        }
        queues.requests.push_back((request, local));
        if self.coalescer.doorbell(now).is_none() {
            let returned = now + self.setup.doorbell_cost;
            self.coalescer.served(returned, request.length as usize);
            self.handle(now, Input::RequestPosted(tag));
        }
    }

    /// Posts a receive to the queue that a tag draws from.
    pub fn post_receive(&mut self, now: Nanos, tag: u8, local: Local, completion_fence: bool) {
        let receive = Receive {
            length: local.length,
            completion_fence,
        };
        self.services.receives(tag).push_back((receive, local));
        let shared = self.services.queues(tag).shares_receives;
        let waiting: Vec<u8> = (self.services.tags.iter_mut())
            .filter(|(number, queues)| **number == tag || (shared && queues.shares_receives))
            .filter_map(|(number, queues)| {
                std::mem::take(&mut queues.awaits_receive).then_some(*number)
            })
            .collect();
        for tag in waiting {
            self.handle(now, Input::ReceivePosted(tag));
        }
    }

    /// Sends up to `budget` packets.
    pub fn transmit(&mut self, now: Nanos, budget: u32) -> Stop {
        let stop = self.engine.transmit(&mut self.services, now, budget);
        self.services.pages.start_fetch(now);
        stop
    }

    /// Runs the timers that are due.
    pub fn timer(&mut self, now: Nanos) {
        if self.coalescer.wait().is_some_and(|end| end <= now) {
            self.coalescer.end_wait();
            let waiting: Vec<_> = (self.services.tags.iter())
                .map(|(tag, queues)| (*tag, queues.requests.len() as u32))
                .filter(|(_, posted)| *posted != 0)
                .collect();
            let posted = waiting.iter().map(|(_, posted)| posted).sum();
            self.coalescer.waited(now, posted);
            for (tag, _) in waiting {
                self.handle(now, Input::RequestPosted(tag));
            }
        }
        if self.services.pages.end_fetch(now) {
            self.handle(now, Input::PagesPresent);
        }
        // A timer must not make up for a wake-up that the engine has lost.
        if self.engine.deadline().is_some_and(|due| due <= now) {
            self.handle(now, Input::Timer);
        }
    }

    /// Processes packets that came from one source port.
    pub fn receive(&mut self, now: Nanos, batch: impl IntoIterator<Item = Incoming>) {
        self.services.set_batch(batch);
        self.handle(now, Input::Packets);
        // The rest are for other queue pairs, which do not exist.
        while self.services.peek().is_some() {
            self.engine.receive_unconnected(&mut self.services, now);
            self.services.advance();
        }
        self.services.set_batch([]);
    }
}
