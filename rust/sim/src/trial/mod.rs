// SPDX-License-Identifier: GPL-2.0

//! Seeded trials: a random workload under random faults, with every checker watching.
//!
//! Safety is checked throughout. Then the faults end, and the work must finish, after which both
//! ends must fall silent and give back their memory.

mod campaign;
mod plan;
mod program;
mod workload;

use std::collections::BTreeSet;
use std::fmt;

use clap::ValueEnum;
use fastrand::Rng;
use metaroce_transport::cc::FIRST_LOADED;
use metaroce_transport::{
    metaroce::wire::{Body, DataKind},
    Counter,
};

use crate::check::{check_windows, RoceChecker, WireChecker};
use crate::endpoint::{Event, Outgoing, Paging, Setup};
use crate::fabric::Hop;
use crate::roce::PSNS;
use crate::time::{EventQueue, Nanos, SECOND};
use crate::world::{End, World};
pub use campaign::{campaign, Failure, Report};
use plan::Disruption;
pub(crate) use plan::Plan;
use program::Program;

/// One seed in this many is a long one.
const LONG_RUN_EVERY: u64 = 100;

/// On a healed fabric, something must be placed or completed at least this often.
const PROGRESS_TIMEOUT: Nanos = 5 * SECOND;

/// This many events without progress mean a livelock.
const MOST_EVENTS: u64 = 20_000_000;

/// The most that an idle connection may occupy, and what each tag, each flow that its settings
/// allow and each used flow may add.
const IDLE_BYTES: usize = 6 << 10;
const IDLE_TAG_BYTES: usize = 768;
const IDLE_WINDOW_BYTES: usize = 32;
const IDLE_FLOW_BYTES: usize = 384;

/// What a loaded algorithm adds, and that for each flow that may have a window.
const LOADED_BYTES: usize = 768;
const LOADED_FLOW_BYTES: usize = 32;

/// The wraps that a trial can cross, as they are named in its [`Outcome`].
pub const WRAPS: [&str; 6] = [
    "fsn_wrap",
    "msn_wrap",
    "csn_wrap",
    "timestamp_wrap",
    "last_posn",
    "psn_wrap",
];

/// The protocol and the service of a trial's queue pair.
#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum Kind {
    /// MetaRoCE's RC, or its own type with tags.
    Metaroce,
    /// RoCEv2's RC.
    Rocev2,
    /// MetaRoCE's UC.
    MetaroceUc,
    /// RoCEv2's UC.
    Rocev2Uc,
}

impl Kind {
    /// The kind that a seed has.
    pub fn of(seed: u64) -> Self {
        match seed % 1000 {
            ..600 => Self::Metaroce,
            600..800 => Self::Rocev2,
            800..900 => Self::MetaroceUc,
            900.. => Self::Rocev2Uc,
        }
    }

    fn is_roce(self) -> bool {
        matches!(self, Self::Rocev2 | Self::Rocev2Uc)
    }
}

/// Prints a line.
pub type Printer = fn(fmt::Arguments<'_>);

/// What a trial that passed went through.
#[derive(Debug, Default, Eq, PartialEq)]
pub struct Outcome {
    /// The packets that were sent.
    pub packets: u64,
    /// How long the work took.
    pub duration: Nanos,
    /// The counters that moved, the [`WRAPS`] that were crossed, and `page_fault` if there was one.
    pub reached: BTreeSet<&'static str>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    // A u32, so that a seed means the same on every machine.
    choices[rng.u32(..choices.len() as u32) as usize]
}

enum Action {
    Disrupt(Disruption),
    Heal,
    Ready(End),
    Post(usize),
}

enum Wire {
    MetaRoce(Box<WireChecker>),
    Roce(Box<RoceChecker>),
}

struct Trial<'a> {
    plan: &'a Plan,
    rng: Rng,
    world: World,
    agenda: EventQueue<Action>,
    programs: Vec<Program<'a>>,
    wires: [Wire; 2],
    /// The time of the last progress, or of the end of the faults if that is later.
    progress: Nanos,
    events_since_progress: u64,
    outcome: Outcome,
    trace: Option<Printer>,
}

/// Runs the trial of `seed`, and panics if it fails. `trace` gets its plan and events.
pub fn run(seed: u64, trace: Option<Printer>) -> Outcome {
    run_with(seed, trace, |_| {})
}

/// The same, after a `change` to each end.
pub fn run_with(seed: u64, trace: Option<Printer>, change: impl Fn(&mut Setup)) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let mut plan = Plan::new(
        &mut rng,
        Kind::of(seed),
        seed % LONG_RUN_EVERY == LONG_RUN_EVERY - 1,
    );
    plan.setups.iter_mut().for_each(change);
    if let Some(print) = trace {
        print(format_args!("{plan:#?}"));
    }
    let mut trial = Trial::new(&plan, rng, trace);
    while !trial.programs.iter().all(|p| p.is_finished()) {
        let deadline = trial.progress + PROGRESS_TIMEOUT;
        if !trial.step(deadline) || trial.events_since_progress > MOST_EVENTS {
            trial.report_stall();
        }
    }
    trial.outcome.duration = trial.world.now() - plan.start;
    trial.settle();
    trial.resume();
    if (0..2).any(|end| trial.world.endpoint(end).page_faults() > 0) {
        trial.outcome.reached.insert("page_fault");
    }
    let moved = |counter: &&Counter| trial.world.total(**counter) > 0;
    let counters = Counter::ALL.iter().filter(moved).map(|c| c.name());
    trial.outcome.reached.extend(counters);
    trial.outcome
}

impl<'a> Trial<'a> {
    fn new(plan: &'a Plan, mut rng: Rng, trace: Option<Printer>) -> Self {
        let mut world = World::new(plan.topology, plan.nic, plan.start, rng.u64(..));
        world.add_pair([0, 1].map(|end| (end, &plan.setups[end])));
        let mut agenda = EventQueue::default();
        for (end, paging) in plan.paging.into_iter().enumerate() {
            agenda.push(plan.start, Action::Disrupt(Disruption::Paging(end, paging)));
        }
        for (after, disruption) in &plan.disruptions {
            agenda.push(plan.start + after, Action::Disrupt(*disruption));
        }
        for end in (0..2).filter(|end| !plan.setups[*end].ready) {
            agenda.push(plan.start + plan.ready_after, Action::Ready(end));
        }
        for job in 0..plan.jobs.len() {
            agenda.push(plan.start, Action::Post(job));
        }
        agenda.push(plan.start + plan.heal_after, Action::Heal);
        Self {
            plan,
            rng,
            world,
            agenda,
            programs: plan.jobs.iter().map(Program::new).collect(),
            wires: (plan.setups.each_ref()).map(|setup| {
                if setup.is_roce() {
                    Wire::Roce(RoceChecker::new(setup).into())
                } else {
                    Wire::MetaRoce(WireChecker::new(setup, plan.failing()).into())
                }
            }),
            progress: plan.start + plan.heal_after,
            events_since_progress: 0,
            outcome: Outcome::default(),
            trace,
        }
    }

    /// Takes one action or one call's events, unless there are none before `deadline`.
    fn step(&mut self, deadline: Nanos) -> bool {
        let due = self.agenda.next_time().filter(|due| *due <= deadline);
        let Some(first) = self.world.next_event(due.unwrap_or(deadline)) else {
            return due.is_some_and(|_| self.take_action());
        };
        let mut used = [Vec::new(), Vec::new()];
        let mut next = Some(first);
        while let Some((end, event)) = next {
            used[end].extend(self.observe(end, &event));
            next = self.world.pending_event();
        }
        check_windows(self.world.endpoint(first.0), &used[first.0]);
        true
    }

    fn log(&self, what: fmt::Arguments<'_>) {
        if let Some(print) = self.trace {
            print(format_args!(
                "{:>12} {what}",
                self.world.now() - self.plan.start
            ));
        }
    }

    fn take_action(&mut self) -> bool {
        let Some((_, action)) = self.agenda.pop() else {
            return false;
        };
        match action {
            Action::Disrupt(disruption) => self.disrupt(disruption),
            Action::Heal => {
                for end in 0..2 {
                    self.disrupt(Disruption::Shortage(end, 0.0));
                    self.disrupt(Disruption::Paging(end, self.plan.paging[end]));
                    self.disrupt(Disruption::Ports(end, self.plan.topology.link().ports));
                }
                self.disrupt(Disruption::Mend);
            }
            Action::Ready(end) => self.world.act(end, |it, now| it.become_ready(now)),
            Action::Post(job) => self.programs[job].post(&mut self.world, &mut self.rng),
        }
        true
    }

    fn disrupt(&mut self, disruption: Disruption) {
        self.log(format_args!("  {disruption:?}"));
        let fabric = &mut self.world.fabric;
        match disruption {
            Disruption::Impair(faults) => fabric.impair(faults),
            Disruption::Cut(plane, hop) => fabric.link_mut(plane, hop).faults.loss = 1.0,
            Disruption::Mend => fabric.heal(),
            Disruption::Paging(end, paging) => self.world.act(end, |it, _| it.set_paging(paging)),
            Disruption::Ports(end, ports) => {
                for plane in (0..fabric.graph().planes()).filter(|plane| (ports >> plane) & 1 == 0)
                {
                    fabric.link_mut(plane, Hop::ToHost(end)).faults.loss = 1.0;
                }
                self.world.act(end, |it, now| it.set_ports(now, ports));
            }
            Disruption::Shortage(end, chance) => {
                self.world.act(end, |it, _| it.set_shortage(chance))
            }
        }
    }

    /// Shows an event to the checkers. If it sent new data, returns the flow.
    fn observe(&mut self, end: End, event: &Event) -> Option<u16> {
        let now = self.world.now();
        self.log(format_args!("{end} {event}"));
        match &mut self.wires[end] {
            Wire::MetaRoce(checker) => checker.observe(now, event),
            Wire::Roce(checker) => checker.observe(event),
        }
        self.events_since_progress += 1;

        let tag = event.tag();
        let concerned = self.programs.iter_mut().enumerate();
        for (index, program) in concerned.filter(|(_, program)| Some(program.job.tag) == tag) {
            let frees_a_slot = if program.job.requester == end {
                program.stream.at_requester(event);
                matches!(event, Event::RequestDone(..))
            } else {
                program.stream.at_responder(event);
                let completes = matches!(event, Event::ReceiveDone(..));
                completes.then(|| program.receive_completed()).is_some()
            };
            if frees_a_slot {
                let at = now + self.rng.u64(..=program.job.delay);
                self.agenda.push(at, Action::Post(index));
            }
        }
        match event {
            Event::Sent(sent) => return self.note_wraps(sent),
            Event::Placed(..) | Event::RequestDone(..) | Event::ReceiveDone(..) => {
                self.progress = self.progress.max(now);
                self.events_since_progress = 0;
            }
            _ => {}
        }
        None
    }

    fn note_wraps(&mut self, sent: &Outgoing) -> Option<u16> {
        self.outcome.packets += 1;
        if sent.is_roce {
            if sent.arrived().roce()?.psn == PSNS - 1 {
                self.outcome.reached.insert("psn_wrap");
            }
            return None;
        }
        let Body::Data(data) = sent.packet().body else {
            return None;
        };
        let crossed = [
            data.fsn.0 < data.una.0,
            data.msn.0 == u16::MAX,
            data.csn.0 == u16::MAX && matches!(data.kind, DataKind::Send(_)),
            data.timestamp < self.plan.start as u32,
            data.posn == u16::MAX,
        ];
        for (name, _) in WRAPS.iter().zip(crossed).filter(|(_, crossed)| *crossed) {
            self.outcome.reached.insert(name);
        }
        (!data.retransmission).then_some(sent.steering.flow)
    }

    fn report_stall(&self) -> ! {
        let mut unfinished = self.programs.iter().filter(|p| !p.is_finished());
        let program = unfinished.next().expect("some work is left");
        let state = [0, 1].map(|end| self.world.endpoint(end).status());
        panic!(
            "no progress from end {} on tag {}: {}, {state:?}",
            program.job.requester,
            program.job.tag,
            program.stream.unfinished()
        );
    }

    /// Whatever UC has lost, it must deliver a message that meets no fault.
    fn resume(&mut self) {
        for index in 0..self.programs.len() {
            if std::mem::take(&mut self.programs[index].withheld) == 0 {
                continue;
            }
            for end in 0..2 {
                self.disrupt(Disruption::Paging(end, Paging::default()));
            }
            let before = self.programs[index].receives_completed;
            self.progress = self.world.now();
            self.agenda.push(self.progress, Action::Post(index));
            self.settle();
            let program = &self.programs[index];
            let is_delivered = program.is_finished() && program.receives_completed == before + 1;
            assert!(is_delivered, "UC did not resume from end {index}");
        }
    }

    /// Lets what is still on its way arrive, and checks that nothing is left.
    fn settle(&mut self) {
        // Needless retransmissions may have queued up for seconds.
        let deadline = self.progress + 10 * PROGRESS_TIMEOUT;
        while self.step(deadline) {
            assert!(self.events_since_progress < MOST_EVENTS, "never idle");
        }
        let ends = [0, 1].map(|end| self.world.endpoint(end));
        let flows = ends.iter().flat_map(|end| end.flows());
        let flows = flows.map(|flow| usize::from(flow.flow)).max().unwrap_or(0);
        for endpoint in ends {
            let left = (endpoint.status().in_flight, endpoint.deadline());
            assert_eq!(left, (0, None), "not idle: {:?}", endpoint.status());
            // The rest of a write whose requester has failed never comes.
            let has_failing = self.plan.failing().is_some();
            assert!(has_failing || endpoint.held() == 0, "packets are held");
            let paths = self.world.fabric.graph().planes();
            let windows = (endpoint.config().settings.tx_flows as usize * paths).min(256);
            let is_loaded = endpoint.status().cc >= Some(FIRST_LOADED);
            let allowed = IDLE_BYTES
                + usize::from(is_loaded) * (LOADED_BYTES + LOADED_FLOW_BYTES * windows)
                + IDLE_TAG_BYTES * endpoint.tags()
                + IDLE_WINDOW_BYTES * windows
                + IDLE_FLOW_BYTES * ((flows | 7) + 1);
            let kept = endpoint.footprint();
            assert!(
                has_failing || kept <= allowed,
                "{kept} bytes are kept, not {allowed}"
            );
        }
    }
}
