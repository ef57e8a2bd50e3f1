// SPDX-License-Identifier: GPL-2.0

//! Tests of what an algorithm reads and sets (6.2), with one that records what it is shown.

#![allow(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    clippy::unreachable,
    clippy::unwrap_used
)]

extern crate std;

use super::{Context, Control, FlowSignals, LossCause, Program, QpSignals, Words, FIRST_LOADED};
use crate::{
    cc,
    device::{Destinations, Device, SharedState, TimeWait},
    metaroce::{
        wire::{Ack, AckStatus, BaseHeader, Data, DataKind},
        Endpoint,
    },
    settings::Framing,
    util::{MS, US},
    Access, Allocator, Arrival, Atomic, Bitmap, Config, Counter, Engine as _, Event, Fault, Frame,
    Header, Input, Link, Location, Lock, Memory, Nanos, Observer, Operation, Outer, Path, Platform,
    Rdma, Receive, Reception, Request, Reth, Run, Serial, Settings, Source, Status, Steering,
    TagConfig, Target, Trace, Transmission, WorkQueues,
};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    thread_local,
    vec::Vec,
};

const MTU: u32 = 4096;
const START: Nanos = 1000 * MS;

/// A round, as the algorithm saw it.
struct Seen {
    round: QpSignals,
    flows: Vec<FlowSignals>,
    /// The time that it kept from the round before.
    stored: Nanos,
}

/// One call of the algorithm: its event, its context, and the last word of its state.
type Call = (cc::Event, Context, u64);

thread_local! {
    static CALLS: RefCell<Vec<Call>> = const { RefCell::new(Vec::new()) };
    static TUNE: Cell<fn(&mut Control)> = const { Cell::new(|_| {}) };
}

/// Turns the baseline's reactions off, so that only a rate hint moves the windows.
struct Probe;

impl Program for Probe {
    fn handles(&self, _: cc::Event) -> bool {
        true
    }

    fn run(&self, event: cc::Event, words: &mut Words) {
        let mut cc = Context::read(words);
        let stored = words.last_mut().unwrap();
        CALLS.with_borrow_mut(|all| all.push((event, cc, *stored)));
        if let cc::Event::Start | cc::Event::Round = event {
            *stored = cc.qp.now;
        }
        (cc.control.epsilon, cc.control.beta, cc.control.lambda) = (0, 0, 0);
        TUNE.get()(&mut cc.control);
        cc.write(words);
    }
}

/// A host that has one request, and sends into the void.
struct Stub {
    request: Option<Request>,
    packet: Option<Header>,
    device: Device,
}

impl Platform for Stub {
    type Array<T> = Vec<T>;
    type Box<T> = std::boxed::Box<T>;
    type Shared<T: 'static> = Rc<RefCell<T>>;
    type Work = ();
    type Buffer = ();
    type Held = ();
    type Program = Probe;
}

impl<T> Lock<T> for Rc<RefCell<T>> {
    fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        act(&mut self.borrow_mut())
    }
}

impl Allocator<Self> for Stub {
    fn boxed<T>(&mut self, value: T) -> Option<std::boxed::Box<T>> {
        Some(value.into())
    }

    fn share<T: 'static>(&mut self, value: T) -> Option<Rc<RefCell<T>>> {
        Some(Rc::new(value.into()))
    }

    fn allocate<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Option<Vec<T>> {
        Some(core::iter::repeat_with(element).take(len).collect())
    }
}

/// Implements methods that these tests do not reach.
macro_rules! unused {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> $result { unreachable!() })*
    };
}

impl WorkQueues<Self> for Stub {
    fn next_request(&mut self, _: u8) -> Option<(Request, ())> {
        Some((self.request.take()?, ()))
    }
    fn established(&mut self) {}
    fn has_requests(&mut self, _: u8) -> bool {
        false
    }
    unused! {
        complete_request(u8, (), Status) -> ();
        next_receive(u8) -> Option<(Receive, ())>;
        receives_posted(u8) -> u32;
        complete_receive(u8, (), Result<Arrival, Status>) -> ();
        failed(u8, Option<Event>) -> ();
    }
}

impl Memory<Self> for Stub {
    fn permits(&self, _: Access) -> bool {
        true
    }

    fn check(&mut self, _: u8, _: &Reth, _: Access) -> Result<Location, Fault> {
        Ok(Location::default())
    }
    unused! {
        execute(u8, &mut ()) -> Result<(), Status>;
        place(u8, Source<'_, Self>, Target<'_, Self>, u32) -> Result<(), Fault>;
        place_packets(u8, Target<'_, Self>, Range<u32>, u32, impl FnMut(Frame<'_>) -> bool) -> u32;
        hold(u32, u32) -> Option<()>;
        atomic(u8, &Atomic) -> Result<u64, Fault>;
        invalidate(u8, u32) -> Result<(), Fault>;
    }
}

impl Transmission<Self> for Stub {
    fn backlog(&mut self, _: Option<u8>) -> u32 {
        0
    }

    fn transmit<'a>(&mut self, _: Steering, _: impl Run<'a, Self>) -> Result<(), (u32, Fault)> {
        Ok(())
    }
}

impl Reception for Stub {
    fn peek(&mut self) -> Option<Frame<'_>> {
        let head = self.packet.as_ref()?.bytes();
        Some(Frame {
            head,
            length: head.len(),
            trimmed: false,
        })
    }
    fn advance(&mut self) {
        self.packet = None;
    }
    fn outer(&self) -> Outer {
        Outer::default()
    }
    fn reply(&mut self, _: u32, _: &Header, _: Range<u32>) {}
}

impl SharedState<Self> for Stub {
    fn device(&self) -> &Device {
        &self.device
    }
    fn with_destinations<R>(
        &mut self,
        act: impl FnOnce(&mut Destinations<Self>, &mut Self) -> R,
    ) -> R {
        act(&mut Destinations::default(), self)
    }
    fn with_time_wait<R>(&mut self, act: impl FnOnce(&mut TimeWait<Self>, &mut Self) -> R) -> R {
        act(&mut TimeWait::default(), self)
    }
    fn wake(&mut self, _: u32) {}
    fn link(&self) -> Link {
        Link {
            gbps: 100,
            ports: 1,
        }
    }
    fn settings(&self) -> Settings {
        Settings::DEFAULT
    }
    fn program(&self, _: u32) -> Option<Probe> {
        Some(Probe)
    }
}

impl Observer for Stub {
    fn count(&mut self, _: Counter, _: u32) {}
    fn trace(&mut self, _: u32, _: Trace) {}
}

struct Bench {
    connection: Endpoint<Stub>,
    host: Stub,
    now: Nanos,
    /// The rate hint in the peer's acks.
    rate: u16,
}

impl Bench {
    /// Begins a write of 100 packets: FSNs 0 to 3 go out on flow 0, and 0 to 2 on flow 1.
    fn new() -> Self {
        CALLS.take();
        let settings = Settings {
            cc: FIRST_LOADED,
            tx_flows: 2,
            initial_window: 7,
            fast_start_burst: 4,
            qwnd_min: 1,
            omega_us: 0,
            eager_tail: 0,
            rto_burst: 2,
            rtt_gain_qp: 1,
            rtt_gain_flow: 1,
            ..Settings::DEFAULT
        };
        let config = Config {
            local_qp: 1,
            remote_qp: 2,
            mtu: MTU,
            ordered_placement: true,
            rnr_timer: None,
            max_dest_reads: 128,
            has_profile: false,
            reliable: true,
            settings,
        };
        let write = Request {
            operation: Operation::Write(Rdma {
                address: 0,
                key: 0,
                immediate: None,
            }),
            length: 100 * MTU,
            fence: false,
            completion_fence: false,
            solicited: false,
        };
        let mut host = Stub {
            request: Some(write),
            packet: None,
            device: Device::default(),
        };
        let (tags, paths) = ([TagConfig::default()], [Some(Path::default())]);
        let mut connection = Endpoint::new(1);
        connection
            .connect(
                &mut host,
                START,
                &config,
                &tags,
                &paths,
                &[Default::default()],
            )
            .unwrap();
        connection.handle(&mut host, START, Input::Start(0, 0));
        let mut bench = Self {
            connection,
            host,
            now: START,
            rate: 0,
        };
        bench.transmit();
        bench
    }

    fn transmit(&mut self) {
        self.connection.transmit(&mut self.host, self.now, u32::MAX);
    }

    /// Lets every flow that has packets in flight time out.
    fn time_out(&mut self) {
        self.now += 20 * MS;
        self.connection
            .handle(&mut self.host, self.now, Input::Timer);
    }

    fn receive(&mut self, flow: u16, encode: impl FnOnce(&BaseHeader) -> Header) {
        let base = BaseHeader {
            connection_id: 0,
            flow,
            destination: 1,
            source: 2,
        };
        self.host.packet = Some(encode(&base));
        self.connection
            .handle(&mut self.host, self.now, Input::Packets);
    }

    /// Acknowledges a flow up to `last`, with an ack that `change` may alter.
    fn ack_with(&mut self, flow: u16, last: u16, rtt: Nanos, change: impl FnOnce(&mut Ack)) {
        let mut ack = Ack {
            status: AckStatus::InOrder,
            cumulative: Serial(last),
            max: Serial(last),
            msn: Serial(u16::MAX),
            timestamp: (self.now - rtt) as u32,
            rate: self.rate,
            ..Ack::default()
        };
        change(&mut ack);
        self.receive(flow, |base| ack.encode(base, Framing::Udp));
    }

    fn ack(&mut self, flow: u16, last: u16, rtt: Nanos) {
        self.ack_with(flow, last, rtt, |_| {});
    }

    /// The same, but FSN 0 is missing.
    fn ack_but_first(&mut self, flow: u16, last: u16, rtt: Nanos) {
        self.ack_with(flow, last, rtt, |ack| {
            (ack.status, ack.cumulative) = (AckStatus::Selective, Serial(u16::MAX));
            ack.received = Bitmap([(2 << last) - 2, 0, 0, 0]);
        });
    }
}

/// The `N` rounds that have ended.
fn rounds<const N: usize>() -> [Seen; N] {
    let (mut rounds, mut flows) = (Vec::new(), Vec::new());
    for (event, cc, stored) in CALLS.take() {
        match event {
            cc::Event::Flow => flows.push(cc.flow),
            cc::Event::Round => rounds.push(Seen {
                round: cc.qp,
                flows: core::mem::take(&mut flows),
                stored,
            }),
            _ => {}
        }
    }
    rounds.try_into().ok().unwrap()
}

impl Seen {
    fn each<T>(&self, signal: impl Fn(&FlowSignals) -> T) -> Vec<T> {
        self.flows.iter().map(signal).collect()
    }
}

/// Two rounds without loss, which end after 3 and 5 ms.
fn two_rounds() -> [Seen; 2] {
    let mut bench = Bench::new();
    (bench.now, bench.rate) = (START + MS, 5);
    bench.ack_with(0, 3, MS, |ack| ack.marks = 1);
    bench.transmit();
    bench.now = START + 3 * MS;
    bench.ack_with(1, 0, 3 * MS, |ack| ack.marks = 1);
    bench.ack_with(0, 6, 2 * MS, |ack| ack.marks = 2);
    bench.transmit();
    (bench.now, bench.rate) = (START + 5 * MS, 9);
    bench.ack_with(0, 10, 2 * MS, |ack| ack.marks = 2);
    bench.ack(1, 3, 2 * MS);
    rounds()
}

#[test]
fn free_window_is_what_is_not_in_flight() {
    let windows =
        two_rounds().map(|seen| (seen.round.window, seen.round.window - seen.round.in_flight));
    assert_eq!(windows, [(7, 4), (7, 7)]);
}

#[test]
fn rate_is_the_latest_hint() {
    assert_eq!(
        two_rounds().map(|seen| seen.round.rate_hint / 1_000_000_000),
        [5, 9]
    );
}

#[test]
fn time_can_be_read_and_stored() {
    let times = two_rounds().map(|seen| (seen.stored, seen.round.elapsed, seen.round.now));
    assert_eq!(times[0], (START, 3 * MS, START + 3 * MS));
    assert_eq!(times[1], (START + 3 * MS, 2 * MS, START + 5 * MS));
}

#[test]
fn round_trips() {
    let [seen, _] = two_rounds();
    // After samples of 1 and 3 ms: three quarters of 0.5 ms, and a quarter of 2 ms.
    assert_eq!(
        (seen.round.srtt, seen.round.rtt_deviation),
        (2 * MS, 875 * US)
    );
    assert_eq!(seen.each(|flow| flow.srtt), [1500 * US, 3 * MS]);
    assert_eq!(seen.each(|flow| flow.rtt_deviation), [625 * US, 1500 * US]);
}

#[test]
fn backlog_has_requests_and_responses() {
    assert_eq!(two_rounds().map(|seen| seen.round.backlog), [89, 85]);

    let mut bench = Bench::new();
    let remote = Reth {
        address: 0,
        key: 0,
        length: 20 * MTU,
    };
    let read = Data {
        kind: DataKind::Read(remote, None),
        fsn: Serial(0),
        una: Serial(0),
        tag: 0,
        ack_request: true,
        retransmission: false,
        timeout: false,
        solicited: false,
        posn: 0,
        csn: Serial(0),
        msn: Serial(0),
        rate: 0,
        timestamp: 0,
    };
    bench.receive(0, |base| read.encode(base, 0, Framing::Udp));
    bench.now += MS;
    bench.ack(0, 3, MS);
    bench.ack(1, 2, MS);
    assert_eq!(rounds().map(|seen| seen.round.backlog), [93 + 20]);
}

#[test]
fn flow_windows_and_packets_in_flight() {
    let flows = two_rounds().map(|seen| seen.each(|flow| (flow.window, flow.in_flight)));
    assert_eq!(flows, [[(4, 1), (3, 2)], [(4, 0), (3, 0)]]);
}

#[test]
fn flow_deliveries_and_marks() {
    let counts = |flow: &FlowSignals| (flow.delivered, flow.marked);
    let flows = two_rounds().map(|seen| seen.each(counts));
    assert_eq!(flows, [[(7, 3), (1, 1)], [(4, 2), (3, 0)]]);
}

#[test]
fn retransmissions_by_cause() {
    let mut bench = Bench::new();
    // Flow 0 has a gap.
    bench.now += MS;
    bench.ack_but_first(0, 3, MS);
    bench.transmit();
    bench.now += MS;
    bench.ack(0, 6, MS);
    // Flow 1 has one timeout, which sends two packets.
    bench.time_out();
    bench.transmit();
    bench.now += MS;
    bench.ack(0, 10, MS);
    bench.ack(1, 2, MS);
    // Nothing is lost.
    bench.transmit();
    bench.now += MS;
    bench.ack(0, 14, MS);
    bench.ack(1, 5, MS);

    let seen = rounds();
    let totals = seen
        .each_ref()
        .map(|seen| (seen.round.lost, seen.round.timed_out));
    assert_eq!(totals, [(1, 0), (2, 2), (0, 0)]);
    let flows = seen.map(|seen| seen.each(|flow| (flow.resent, flow.timed_out)));
    assert_eq!(flows, [[(1, 0), (0, 0)], [(0, 0), (2, 2)], [(0, 0); 2]]);
}

#[test]
fn round_that_a_gap_ends_shows_the_flows() {
    let mut bench = Bench::new();
    bench.now += MS;
    bench.ack(0, 3, MS);
    bench.ack_but_first(1, 2, MS);
    bench.transmit();
    bench.now += MS;
    bench.ack(0, 7, MS);
    bench.ack(1, 4, MS);

    let state = |flow: &FlowSignals| (flow.in_flight, flow.delivered, flow.resent);
    let flows = rounds().map(|seen| seen.each(state));
    assert_eq!(flows, [[(0, 4, 0), (1, 2, 1)], [(0, 4, 0), (0, 3, 0)]]);
}

#[test]
fn round_that_a_timeout_ends_shows_the_flows() {
    let mut bench = Bench::new();
    bench.now += MS;
    bench.ack(0, 3, MS);
    bench.ack(1, 1, MS);
    bench.time_out();
    bench.transmit();

    let flows = rounds().map(|seen| seen.each(|flow| (flow.in_flight, flow.delivered)));
    assert_eq!(flows, [[(0, 4), (1, 2)]]);
}

#[test]
fn events_tell_what_happened_to_which_flow() {
    let mut bench = Bench::new();
    bench.now += MS;
    bench.ack_but_first(0, 3, MS);
    bench.transmit();
    bench.now += MS;
    bench.ack_with(0, 6, 2 * MS, |ack| ack.marks = 1);
    bench.time_out();
    bench.transmit();

    let calls = CALLS.take().into_iter();
    let seen = calls.filter(|(event, ..)| !matches!(event, cc::Event::Flow | cc::Event::Round));
    let seen = seen.map(
        |(
            event,
            Context {
                event: it, flow, ..
            },
            _,
        )| { (event, flow.number, [it.packets, it.marks, it.rtt, it.cause]) },
    );
    let timed_out = (cc::Event::Loss, 1, [1, 0, 0, LossCause::Timeout as u64]);
    let expected = [
        (cc::Event::Start, 0, [0; 4]),
        (cc::Event::Ack, 0, [3, 0, MS, 0]),
        (cc::Event::Loss, 0, [1, 0, 0, LossCause::Gap as u64]),
        (cc::Event::Ack, 0, [4, 1, 2 * MS, 0]),
        (cc::Event::Timeout, 1, [0; 4]),
        timed_out,
        timed_out,
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

/// The time that a packet takes at 1 Gb/s.
const PACKET_TIME: Nanos = 8 * MTU as Nanos;

/// The limit and the window that a hint of 1 Gb/s leads to, if a round trip holds four packets.
fn hinted(tune: fn(&mut Control)) -> (Option<u32>, u32) {
    TUNE.set(tune);
    let mut bench = Bench::new();
    bench.rate = 1;
    for _ in 0..8 {
        bench.now += 4 * PACKET_TIME;
        for flow in bench.connection.flows().collect::<Vec<_>>() {
            let last = flow.delivered as u16 + flow.in_flight as u16 - 1;
            bench.ack(flow.flow, last, 4 * PACKET_TIME);
        }
        bench.transmit();
    }
    TUNE.set(|_| {});
    let status = bench.connection.status().unwrap();
    (status.window_max, status.window)
}

#[test]
fn omega_sets_the_limit() {
    assert_eq!(hinted(|_| {}), (Some(4), 4));
    assert_eq!(hinted(|set| set.omega = PACKET_TIME), (Some(5), 5));
}

#[test]
fn gamma_sets_the_limit() {
    assert_eq!(hinted(|set| set.gamma = 1500), (Some(6), 6));
}
