// SPDX-License-Identifier: GPL-2.0

//! The programs on a plan's hosts: each posts a connection's messages as they become due.

use std::collections::VecDeque;
use std::rc::Rc;

use metaroce_bpf::Object;
use metaroce_scenario::plan::{Connection, Kind, Variant, Workload};
use metaroce_transport::{Counter, Operation, Rdma, Settings, Status};

use super::Task;
use crate::endpoint::{request, Event, Loaded, Local, Setup};
use crate::time::{EventQueue, Nanos, MS, US};
use crate::world::{End, World};

/// The time that a host takes to connect a queue pair.
const CONNECT_TIME: Nanos = 50 * US;

/// Messages lie one after another in a buffer of this size.
const BUFFER: u64 = 1 << 38;

/// What carries a connection.
#[derive(Clone, Copy)]
pub(super) enum Socket {
    /// The writer's end of a queue pair.
    Rdma(End),
    /// An index into [`World::tcp`].
    Tcp(usize),
}

/// A connection in use. Its times count from the start of the run.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) socket: Option<Socket>,
    /// The connections that wait for this one.
    dependents: Vec<usize>,
    posted: u64,
    delivered: u64,
    /// When each outstanding message was posted.
    outstanding: VecDeque<Nanos>,
    /// The same for each request that has no response yet.
    unanswered: VecDeque<Nanos>,
    address: u64,
    /// The payload and the packets of the messages that have completed.
    completed: (u64, u64),
    is_wake_due: bool,
    /// Whether it has failed, or waits for one that has.
    is_broken: bool,
    /// Whether it has had work since this was last cleared.
    pub(super) was_busy: bool,
    /// When its last message completed.
    pub(super) finish: Option<Nanos>,
}

impl Progress {
    pub(super) fn is_busy(&self) -> bool {
        !self.outstanding.is_empty() || matches!(self.socket, Some(Socket::Tcp(_)))
    }
}

/// A message that has completed, or a request that has its response.
pub(super) struct Message {
    pub(super) connection: u32,
    /// Its position among that connection's messages.
    pub(super) number: u64,
    pub(super) start: Nanos,
    pub(super) end: Nanos,
}

pub(super) struct Traffic<'a> {
    pub(super) variant: &'a Variant,
    pub(super) world: World,
    /// The world's time at the start of the run.
    pub(super) origin: Nanos,
    pub(super) connections: Vec<Progress>,
    pub(super) messages: Vec<Message>,
    /// Each connection whose queue pair has failed, with the time and the reason.
    pub(super) failures: Vec<(usize, Nanos, Status)>,
    /// For each workload.
    setups: Vec<Setup>,
    /// The connection of each of the world's queue pairs.
    owners: Vec<usize>,
    /// The finite connections that have neither finished nor broken, if there are finite ones.
    open: Option<usize>,
}

fn setup(variant: &Variant, workload: &Workload, algorithm: Option<&Object>) -> Setup {
    let device = variant.settings.over(Settings::DEFAULT);
    let mut setup = Setup::new(workload.settings.over(device));
    (setup.config.mtu, setup.greets) = (variant.mtu, workload.extensions);
    setup.program = algorithm.map(|it| Loaded(Rc::new(it.clone())));
    setup
}

impl<'a> Traffic<'a> {
    /// Makes the queue pairs that exist before the run, and lets them greet each other.
    pub(super) fn connect(variant: &'a Variant, world: World, algorithm: Option<&Object>) -> Self {
        let (plans, workloads) = (&variant.connections, &variant.workloads);
        let setups = workloads
            .iter()
            .map(|workload| setup(variant, workload, algorithm));
        let finite = plans.iter().filter(|it| it.count.is_some()).count();
        let mut traffic = Self {
            variant,
            world,
            origin: 0,
            connections: plans.iter().map(|_| Progress::default()).collect(),
            messages: Vec::new(),
            failures: Vec::new(),
            setups: setups.collect(),
            owners: Vec::new(),
            open: (finite > 0).then_some(finite),
        };

        let (mut free_at, mut early) = (vec![0; variant.hosts], Vec::new());
        for (index, it) in plans.iter().enumerate() {
            for &other in &it.after {
                traffic.connections[other].dependents.push(index);
            }
            let workload = &workloads[it.workload];
            if !workload.connects_late && !workload.transport.is_tcp() {
                let time = Nanos::max(free_at[it.from], free_at[it.to]) + CONNECT_TIME;
                (free_at[it.from], free_at[it.to]) = (time, time);
                early.push((time, index));
            }
        }
        early.sort_unstable();
        let mut settled = 0;
        for (time, index) in early {
            while traffic.world.next_event(time).is_some() {}
            let end = traffic.open_queue_pair(index);
            (traffic.world).act(end, |_, _| {});
            (traffic.world).act(end ^ 1, |_, _| {});
            settled = Nanos::max(settled, time + 2 * plans[index].rtt_ns + MS);
        }
        while traffic.world.next_event(settled).is_some() {}
        traffic.origin = traffic.world.now();
        traffic
    }

    fn open_queue_pair(&mut self, index: usize) -> End {
        let it = &self.variant.connections[index];
        let end = (self.world).connect(it.from, it.to, &self.setups[it.workload]);
        self.connections[index].socket = Some(Socket::Rdma(end));
        self.owners.push(index);
        end
    }

    /// The time since the start of the run.
    pub(super) fn now(&self) -> Nanos {
        self.world.now() - self.origin
    }

    pub(super) fn is_done(&self) -> bool {
        self.open == Some(0)
    }

    /// The share of the run that is over, by its time or by its finite work.
    pub(super) fn progress(&self) -> f64 {
        let (mut done, mut all) = (0.0, 0.0);
        for (index, plan) in self.variant.connections.iter().enumerate() {
            if let Some(bytes) = plan.bytes() {
                (done, all) = (done + self.bytes(index) as f64, all + bytes as f64);
            }
        }
        let time = self.now() as f64 / self.variant.duration_ns as f64;
        time.max(done / f64::max(all, 1.0))
    }

    /// The payload that has reached a connection's receiver, as if its packets had come in order.
    ///
    /// What is placed would not do: a packet is not placed over a later write to its address.
    pub(super) fn bytes(&self, index: usize) -> u64 {
        let (it, mtu) = (&self.connections[index], u64::from(self.variant.mtu));
        let receiver = match it.socket {
            Some(Socket::Rdma(end)) => self.world.endpoint(end ^ 1),
            Some(Socket::Tcp(tcp)) => return self.world.tcp[tcp].delivered * mtu,
            None => return 0,
        };
        let (mut bytes, counted) = it.completed;
        let mut packets = receiver.counter(Counter::DataReceived) - counted;
        for message in it.posted - it.outstanding.len() as u64..it.posted {
            let size = u64::from(self.variant.connections[index].size(message));
            bytes += size.min(packets * mtu);
            packets = packets.saturating_sub(size.div_ceil(mtu));
        }
        bytes
    }

    /// Starts a connection, or goes on with one that has waited for its period.
    pub(super) fn wake(&mut self, index: usize, agenda: &mut EventQueue<Task>) {
        let plan = &self.variant.connections[index];
        let transport = self.variant.workloads[plan.workload].transport;
        let it = &mut self.connections[index];
        it.is_wake_due = false;
        if transport.is_tcp() {
            (it.socket, it.was_busy) = (Some(Socket::Tcp(self.world.tcp.len())), true);
            let frame = self.variant.mtu + transport.overhead();
            return self.world.add_tcp(plan.from, plan.to, frame);
        }
        if it.socket.is_none() {
            self.open_queue_pair(index);
        }
        self.advance(vec![index], agenda);
    }

    pub(super) fn handle(&mut self, end: End, event: &Event, agenda: &mut EventQueue<Task>) {
        let index = self.owners[end / 2];
        let next = match *event {
            Event::RequestDone(.., Status::Success) => self.completed(index),
            Event::RequestDone(.., status) => self.failed(index, status),
            Event::ReceiveDone(.., Ok(_)) => self.delivered(index),
            _ => return,
        };
        self.advance(next, agenda);
    }

    fn kind(&self, plan: &Connection) -> Kind {
        self.variant.workloads[plan.workload].kind
    }

    fn record(&mut self, index: usize, message: u64, start: Option<Nanos>) {
        self.messages.push(Message {
            connection: index as u32,
            number: message,
            start: start.expect("it was posted"),
            end: self.now(),
        });
    }

    // The next three return the connections that may now go on.

    fn completed(&mut self, index: usize) -> Vec<usize> {
        let (plan, now) = (&self.variant.connections[index], self.now());
        let it = &mut self.connections[index];
        let message = it.posted - it.outstanding.len() as u64;
        let start = it.outstanding.pop_front();
        let size = plan.size(message);
        it.completed.0 += u64::from(size);
        it.completed.1 += u64::from(size.div_ceil(self.variant.mtu));
        if plan.count == Some(message + 1) {
            it.finish = Some(now);
            self.open = self.open.map(|open| open - 1);
        }
        if self.kind(plan) != Kind::RequestResponse {
            self.record(index, message, start);
        }
        vec![index]
    }

    fn delivered(&mut self, index: usize) -> Vec<usize> {
        let (plan, message) = (
            &self.variant.connections[index],
            self.connections[index].delivered,
        );
        self.connections[index].delivered += 1;
        if self.kind(plan) == Kind::RequestResponse && plan.lead == 0 {
            let start = self.connections[plan.after[0]].unanswered.pop_front();
            self.record(index, message, start);
        }
        self.connections[index].dependents.clone()
    }

    fn failed(&mut self, index: usize, status: Status) -> Vec<usize> {
        if self.connections[index].is_broken {
            return Vec::new();
        }
        self.failures.push((index, self.now(), status));
        self.abandon(index)
    }

    fn abandon(&mut self, index: usize) -> Vec<usize> {
        if self.variant.connections[index].count.is_some() {
            self.open = self.open.map(|open| open - 1);
        }
        self.connections[index].is_broken = true;
        self.connections[index].dependents.clone()
    }

    /// Posts all that these connections may.
    fn advance(&mut self, mut pending: Vec<usize>, agenda: &mut EventQueue<Task>) {
        while let Some(index) = pending.pop() {
            let (plan, it) = (&self.variant.connections[index], &self.connections[index]);
            let Some(Socket::Rdma(end)) = it.socket else {
                continue;
            };
            let is_full = it.outstanding.len() as u64 >= plan.depth;
            if it.is_broken || is_full || plan.count == Some(it.posted) {
                continue;
            }
            let others = plan.after.iter().map(|&other| &self.connections[other]);
            let mut late = others.filter(|other| other.delivered + plan.lead <= it.posted);
            if late.clone().next().is_some() {
                if it.outstanding.is_empty() && late.any(|other| other.is_broken) {
                    pending.extend(self.abandon(index));
                }
                continue;
            }
            let due = plan.start_ns + it.posted * plan.period_ns;
            if due <= self.now() {
                self.post(index, end);
                pending.push(index);
            } else if !std::mem::replace(&mut self.connections[index].is_wake_due, true) {
                agenda.push(self.origin + due, Task::Post(index));
            }
        }
    }

    fn post(&mut self, index: usize, end: End) {
        let (plan, now) = (&self.variant.connections[index], self.now());
        let kind = self.kind(plan);
        let it = &mut self.connections[index];
        let (length, is_awaited) = (plan.size(it.posted), !it.dependents.is_empty());
        let write = Operation::Write(Rdma {
            address: it.address,
            key: 0,
            immediate: is_awaited.then_some(0),
        });
        // A stream writes one address over and over, as `ib_write_bw` does.
        if !kind.is_stream() {
            it.address = (it.address + u64::from(length)) % BUFFER;
        }
        if kind == Kind::RequestResponse && plan.lead > 0 {
            it.unanswered.push_back(now);
        }
        it.outstanding.push_back(now);
        (it.posted, it.was_busy) = (it.posted + 1, true);
        if is_awaited {
            self.world.act(end ^ 1, |it, now| {
                it.post_receive(now, 0, Local::new(0, 0), false);
            });
        }
        self.world.act(end, |it, now| {
            it.post(now, 0, request(write, length), Local::new(0, length));
        });
    }
}
