// SPDX-License-Identifier: GPL-2.0

//! Endpoints on a fabric, and the loop that runs them.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use metaroce_transport::{Class, Counter, Link, Stop};

use crate::endpoint::{Endpoint, Event, Incoming, Outgoing, Setup, SimDevice};
use crate::fabric::{Fabric, Frame, Hop, Network};
use crate::tcp::{Segment, Tcp};
use crate::time::{EventQueue, Nanos, US};

/// The bytes of a frame that are not MetaRoCE's headers and payload: Ethernet, IPv4, UDP, mCRC.
pub const OVERHEAD: u32 = 14 + 20 + 8 + 4;

/// How every host's interface behaves.
#[derive(Clone, Copy, Debug)]
pub struct Nic {
    /// The packets that a queue pair may send in one turn.
    pub budget: u32,
    /// No turn begins while every port has more than this left to send.
    pub backlog: Nanos,
    /// How long a packet waits for others that may join its batch.
    pub coalescing: Nanos,
    /// Whether acks skip queues.
    pub urgent_acks: bool,
}

impl Default for Nic {
    fn default() -> Self {
        Self {
            budget: 4,
            backlog: US / 2,
            coalescing: 0,
            urgent_acks: true,
        }
    }
}

/// Names an endpoint. The two ends of a queue pair differ in the lowest bit.
pub type End = usize;

/// What a frame carries.
#[derive(Clone, Debug)]
pub enum Cargo {
    /// A packet for this endpoint.
    Packet(End, Box<Outgoing>),
    /// A segment or an ack of the TCP connection with this index.
    Tcp(usize, Segment),
}

enum Task {
    Timer(End),
    Tcp(usize),
    Send(usize),
    Receive(usize),
}

/// A machine with one device.
#[derive(Default)]
struct Node {
    device: Rc<SimDevice>,
    /// Its endpoints, by queue pair number.
    ends: BTreeMap<u32, End>,
    /// The endpoints that may have something to send, in the order of their turns (7.2).
    tx_queue: VecDeque<End>,
    inbox: VecDeque<(End, Incoming)>,
    /// A bit for each port without a carrier.
    ports_down: u16,
}

struct Slot {
    endpoint: Endpoint,
    host: usize,
    queued: bool,
    timer: Option<Nanos>,
}

/// A fabric, its hosts and their queue pairs.
pub struct World {
    /// The network.
    pub fabric: Fabric<Cargo>,
    /// The TCP connections that share it.
    pub tcp: Vec<Tcp>,
    nic: Nic,
    now: Nanos,
    nodes: Vec<Node>,
    slots: Vec<Slot>,
    agenda: EventQueue<Task>,
    events: VecDeque<(End, Event)>,
}

impl World {
    /// A world with no queue pairs, whose clock reads `now`.
    pub fn new(network: impl Into<Network>, nic: Nic, now: Nanos, seed: u64) -> Self {
        let fabric = Fabric::new(network, seed);
        let hosts = fabric.graph().hosts();
        Self {
            fabric,
            tcp: Vec::new(),
            nic,
            now,
            nodes: (0..hosts).map(|_| Node::default()).collect(),
            slots: Vec::new(),
            agenda: EventQueue::default(),
            events: VecDeque::new(),
        }
    }

    /// The time.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// An endpoint.
    pub fn endpoint(&self, end: End) -> &Endpoint {
        &self.slots[end].endpoint
    }

    /// The sum of a counter over every endpoint.
    pub fn total(&self, counter: Counter) -> u64 {
        (self.slots.iter())
            .map(|slot| slot.endpoint.counter(counter))
            .sum()
    }

    /// Creates a queue pair whose ends have these hosts and attributes, and returns the first.
    pub fn add_pair(&mut self, ends: [(usize, &Setup); 2]) -> End {
        for ((host, setup), peer_host) in ends.into_iter().zip([ends[1].0, ends[0].0]) {
            let setup = &Setup {
                peer_host,
                ..setup.clone()
            };
            self.nodes[host]
                .ends
                .insert(setup.config.local_qp, self.slots.len());
            self.slots.push(Slot {
                endpoint: Endpoint::new(self.now, setup, self.nodes[host].device.clone()),
                host,
                queued: false,
                timer: None,
            });
        }
        self.slots.len() - 2
    }

    /// The same with like ends, which get new numbers and a path through every plane.
    pub fn connect(&mut self, from: usize, to: usize, setup: &Setup) -> End {
        let mut setup = setup.clone();
        setup.link = self.link(from);
        setup.config.local_qp = self.slots.len() as u32 + 2;
        setup.config.remote_qp = setup.config.local_qp + 1;
        let mut peer = setup.peer();
        peer.link = self.link(to);
        self.add_pair([(from, &setup), (to, &peer)])
    }

    /// A host's ports.
    fn link(&self, host: usize) -> Link {
        let planes = self.fabric.graph().planes();
        let mbps = (0..planes).map(|plane| self.fabric.link(plane, Hop::FromHost(host)).spec.mbps);
        Link {
            gbps: mbps.sum::<u64>().div_ceil(1000) as u16,
            ports: ((1u32 << planes) - 1) as u16 & !self.nodes[host].ports_down,
        }
    }

    /// Tells a host whether one of its ports has a carrier.
    pub fn set_carrier(&mut self, host: usize, plane: usize, is_up: bool) {
        let node = &mut self.nodes[host];
        if ((node.ports_down >> plane) & 1 == 0) == is_up {
            return;
        }
        node.ports_down ^= 1 << plane;
        let ports = self.link(host).ports;
        for end in Vec::from_iter(self.nodes[host].ends.values().copied()) {
            self.act(end, |it, now| it.set_ports(now, ports));
        }
    }

    /// Starts a TCP connection that always has data, in frames of `bytes`.
    pub fn add_tcp(&mut self, from: usize, to: usize, bytes: u32) {
        self.agenda.push(self.now, Task::Tcp(self.tcp.len()));
        self.tcp
            .push(Tcp::new(from, to, self.tcp.len() as u16, bytes));
    }

    fn run_tcp(&mut self, index: usize) {
        while let Some(frame) =
            self.tcp[index].transmit(self.now, |segment| Cargo::Tcp(index, segment))
        {
            self.fabric.send(self.now, frame);
        }
    }

    /// Does something to an endpoint, and all that follows from it.
    pub fn act(&mut self, end: End, action: impl FnOnce(&mut Endpoint, Nanos)) {
        action(&mut self.slots[end].endpoint, self.now);
        self.collect(end);
        self.enqueue(end);
    }

    /// Runs until an endpoint does something, or else until the time `until`.
    ///
    /// Every event of one call into a connection is returned before the next call is made.
    pub fn next_event(&mut self, until: Nanos) -> Option<(End, Event)> {
        while self.events.is_empty() {
            let [frame, task] = [self.fabric.next_time(), self.agenda.next_time()]
                .map(|time| time.unwrap_or(Nanos::MAX));
            if frame.min(task) > until {
                self.now = self.now.max(until);
                return None;
            }
            self.now = frame.min(task);
            if frame <= task {
                self.move_frame();
            } else {
                self.run_task();
            }
        }
        self.pending_event()
    }

    /// The next event, if it has happened already.
    pub fn pending_event(&mut self) -> Option<(End, Event)> {
        self.events.pop_front()
    }

    fn move_frame(&mut self) {
        let Some(frame) = self.fabric.step() else {
            return;
        };
        let (end, sent) = match frame.cargo {
            Cargo::Packet(end, sent) => (end, sent),
            Cargo::Tcp(..) if frame.trimmed => return,
            Cargo::Tcp(index, segment) => {
                self.tcp[index].receive(self.now, segment);
                return self.run_tcp(index);
            }
        };
        let incoming = Incoming {
            marked: frame.congested,
            trimmed: frame.trimmed,
            ..sent.arrived()
        };
        let inbox = &mut self.nodes[frame.to].inbox;
        if inbox.is_empty() {
            self.agenda
                .push(self.now + self.nic.coalescing, Task::Receive(frame.to));
        }
        inbox.push_back((end, incoming));
    }

    fn run_task(&mut self) {
        match self.agenda.pop().expect("a task is due").1 {
            Task::Timer(end) => self.run_timer(end),
            Task::Tcp(index) => {
                self.agenda.push(self.now + Tcp::TIMEOUT, Task::Tcp(index));
                self.run_tcp(index);
            }
            Task::Send(host) => self.transmit_next(host),
            Task::Receive(host) => self.receive_batch(host),
        }
    }

    fn run_timer(&mut self, end: End) {
        let (slot, now) = (&mut self.slots[end], self.now);
        if slot.timer.take_if(|at| *at == now).is_none() {
            return;
        }
        if slot.endpoint.deadline() > Some(now) {
            return self.collect(end);
        }
        self.act(end, Endpoint::timer);
    }

    fn transmit_next(&mut self, host: usize) {
        let exits = self.fabric.graph().exits(host).iter();
        let ports = exits.map(|&link| &self.fabric.links[link]);
        let waits = ports.clone().map(|port| port.wait(self.now));
        let backlog = waits.min().unwrap_or(0);
        if backlog > self.nic.backlog {
            let at = self.now + backlog - self.nic.backlog / 2;
            return self.agenda.push(at, Task::Send(host));
        }
        let bytes = ports.map(|port| port.depth(self.now).min(u32::MAX.into()) as u32);
        self.nodes[host]
            .device
            .backlogs
            .borrow_mut()
            .splice(.., bytes);
        let tx_queue = &mut self.nodes[host].tx_queue;
        let end = tx_queue.pop_front().expect("a turn is due");
        if !tx_queue.is_empty() {
            self.agenda.push(self.now, Task::Send(host));
        }
        let slot = &mut self.slots[end];
        slot.queued = false;
        if matches!(
            slot.endpoint.transmit(self.now, self.nic.budget),
            Stop::Budget
        ) {
            self.enqueue(end);
        }
        self.collect(end);
    }

    /// Processes the packets at the head of a host's inbox that GRO would merge.
    fn receive_batch(&mut self, host: usize) {
        let inbox = &mut self.nodes[host].inbox;
        let key = |(end, incoming): &(End, Incoming)| (*end, incoming.steering, incoming.marked);
        let first = key(&inbox[0]);
        let count = inbox.iter().take_while(|next| key(next) == first).count();
        let batch = inbox.drain(..count).map(|(_, incoming)| incoming);
        self.slots[first.0].endpoint.receive(self.now, batch);
        if !inbox.is_empty() {
            self.agenda.push(self.now, Task::Receive(host));
        }
        self.collect(first.0);
        self.enqueue(first.0);
    }

    fn enqueue(&mut self, end: End) {
        let slot = &mut self.slots[end];
        if std::mem::replace(&mut slot.queued, true) {
            return;
        }
        let tx_queue = &mut self.nodes[slot.host].tx_queue;
        if tx_queue.is_empty() {
            self.agenda.push(self.now, Task::Send(slot.host));
        }
        tx_queue.push_back(end);
    }

    /// Takes an endpoint's events, sends its packets and arms its timer.
    fn collect(&mut self, end: End) {
        let (host, to) = (self.slots[end].host, self.slots[end ^ 1].host);
        for qp_num in self.nodes[host].device.woken.take() {
            self.enqueue(self.nodes[host].ends[&qp_num]);
        }
        let slot = &mut self.slots[end];
        for event in slot.endpoint.events() {
            if let Event::Sent(sent) = event {
                let is_data = sent.steering.class == Class::Data;
                let frame = Frame {
                    from: slot.host,
                    to,
                    plane: sent.steering.path.into(),
                    entropy: sent.steering.port,
                    bytes: sent.length() as u32 + OVERHEAD,
                    urgent: self.nic.urgent_acks && !is_data,
                    ecn_capable: is_data,
                    congested: false,
                    trimmed: false,
                    cargo: Cargo::Packet(end ^ 1, Box::new(sent)),
                };
                self.fabric.send(self.now, frame);
            }
            self.events.push_back((end, event));
        }
        let deadline = slot.endpoint.deadline();
        if let Some(at) = deadline.map(|at| at.max(self.now)) {
            if slot.timer.is_none_or(|armed| at < armed) {
                slot.timer = Some(at);
                self.agenda.push(at, Task::Timer(end));
            }
        }
    }
}
