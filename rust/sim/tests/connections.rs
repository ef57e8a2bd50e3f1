// SPDX-License-Identifier: GPL-2.0

//! One connection after another on the same queue pairs, and what a greeting adds.

use metaroce_sim::endpoint::{request, write, Event, Local, Setup};
use metaroce_sim::fabric::{Faults, Hop, LinkSpec, Topology};
use metaroce_sim::time::{Nanos, MS, SECOND, US};
use metaroce_sim::world::{End, Nic, World};
use metaroce_transport::{
    metaroce::wire::Body, Arrival, Counter, Operation, Request, Settings, Status, Trailer,
};

const RTT: Nanos = 20 * MS;

/// Two connected ends, 0 and 1, and all that they have done.
struct Pair {
    world: World,
    events: Vec<(End, Event)>,
}

impl Pair {
    /// The end that is `plain` stands for another implementation.
    fn new(plain: Option<End>, seed: u64) -> Self {
        let link = LinkSpec {
            mbps: 10_000,
            delay: RTT / 8,
            buffer: u64::MAX,
            ecn: None,
            trim: false,
        };
        let topology = Topology {
            planes: 1,
            leaves: 2,
            hosts_per_leaf: 1,
            spines: 1,
            nic: link,
            switch: link,
        };
        let mut world = World::new(topology, Nic::default(), SECOND, seed);
        let mut setup = Setup::new(Settings::DEFAULT);
        (setup.tags[0].send_psn, setup.tags[0].config.receive_psn) = (5000, 5000);
        let mut setups = [setup.clone(), setup.peer()];
        plain.into_iter().for_each(|end| setups[end].greets = false);
        world.add_pair([0, 1].map(|end| (end, &setups[end])));
        (0..2).for_each(|end| world.act(end, |_, _| {}));
        Self {
            world,
            events: Vec::new(),
        }
    }

    fn wait(&mut self, time: Nanos) {
        let until = self.world.now() + time;
        self.events
            .extend(std::iter::from_fn(|| self.world.next_event(until)));
    }

    fn post(&mut self, id: u32, request: Request) {
        self.world.act(0, |it, now| {
            it.post(now, 0, request, Local::new(id, request.length))
        });
    }

    fn post_receive(&mut self, length: u32) {
        self.world.act(1, |it, now| {
            it.post_receive(now, 0, Local::new(0, length), false)
        });
    }

    fn completions(&self) -> Vec<Status> {
        let status = |(_, event): &(End, Event)| match event {
            Event::RequestDone(.., status) => Some(*status),
            _ => None,
        };
        self.events.iter().filter_map(status).collect()
    }

    fn arrivals(&self) -> Vec<Result<Arrival, Status>> {
        let outcome = |(_, event): &(End, Event)| match event {
            Event::ReceiveDone(.., outcome) => Some(*outcome),
            _ => None,
        };
        self.events.iter().filter_map(outcome).collect()
    }

    /// The lengths of the payloads that were placed.
    fn placed(&self) -> Vec<u32> {
        let length = |(_, event): &(End, Event)| match event {
            Event::Placed(.., bytes) => Some(bytes.length),
            _ => None,
        };
        self.events.iter().filter_map(length).collect()
    }
}

fn send(length: u32) -> Request {
    request(Operation::Send(Trailer::None), length)
}

#[test]
fn no_packet_of_an_earlier_connection_counts() {
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_plain = seed % 3 == 0;
        let mut pair = Pair::new(is_plain.then_some(0), seed);
        if seed % 2 == 0 {
            pair.world.fabric.impair(Faults {
                loss: 0.02,
                duplicate: 0.2,
                reorder: (0.2, RTT),
                ..Faults::default()
            });
        }
        for _ in 0..rng.u8(1..4) {
            pair.wait(rng.u64(..2) * rng.u64(..3 * RTT));
            (0..rng.u32(1..5)).for_each(|id| pair.post(id, write(4)));
            pair.wait([500 * US, RTT * 3 / 4][rng.usize(..2)]);
            let psn = [4900, 5000, 5001][rng.usize(..3)];
            (0..2).for_each(|end| pair.world.act(end, |it, now| it.reconnect(now, psn)));
        }
        pair.wait(0);
        pair.events.clear();
        // Nothing stops a plain sender from believing old acks that are still on their way.
        pair.wait(if is_plain || rng.bool() { 50 * MS } else { 0 });
        (0..200).for_each(|id| pair.post(id, write(8)));
        pair.wait(20 * SECOND);
        assert_eq!(pair.completions(), [Status::Success; 200], "seed {seed}");
        let placed = pair.placed();
        assert!(
            placed.iter().all(|length| *length == 8),
            "seed {seed}: an old write was placed"
        );
        assert!(
            seed % 2 == 0 && !placed.is_empty() || placed.len() == 200,
            "seed {seed}"
        );
    }
}

#[test]
fn a_first_connection_takes_no_extra_round_trip() {
    for plain in [None, Some(1)] {
        let mut pair = Pair::new(plain, 0);
        pair.post(0, write(8));
        pair.wait(RTT + MS);
        assert_eq!(pair.completions(), [Status::Success]);
    }
}

#[test]
fn a_destroyed_receiver_repeats_its_ack() {
    let mut pair = Pair::new(None, 0);
    pair.wait(2 * RTT);
    pair.post_receive(8);
    pair.post(0, send(8));
    pair.wait(RTT / 2 - MS);
    pair.world.fabric.impair(Faults {
        loss: 1.0,
        ..Faults::default()
    });
    pair.wait(2 * MS);
    assert_eq!(pair.arrivals().len(), 1);
    pair.world.act(1, |it, now| it.reset(now, true));
    pair.wait(RTT / 2);
    pair.world.fabric.heal();
    pair.wait(10 * SECOND);
    assert_eq!(pair.completions(), [Status::Success]);
    assert_ne!(pair.world.total(Counter::TimeWaitAcks), 0);
}

#[test]
fn a_destroyed_receiver_acknowledges_nothing_new() {
    let mut pair = Pair::new(None, 0);
    pair.post(0, write(8));
    pair.wait(2 * RTT);
    pair.world.act(1, |it, now| it.reset(now, true));
    pair.post(1, write(8));
    pair.wait(60 * SECOND);
    assert_eq!(pair.completions(), [Status::Success, Status::RetryExceeded]);
}

#[test]
fn a_send_one_byte_too_long_fails_at_both_ends() {
    for (length, room, pause) in [(64, 63, 0), (4, 1, 0), (64, 63, 2 * RTT)] {
        let mut pair = Pair::new(None, 0);
        pair.wait(pause);
        pair.post_receive(room);
        pair.post(0, send(length));
        pair.wait(SECOND);
        assert_eq!(pair.completions(), [Status::RemoteInvalidRequest]);
        assert_eq!(pair.arrivals(), [Err(Status::LocalLength)]);
    }
}

#[test]
fn only_a_solicited_send_is_solicited() {
    let mut pair = Pair::new(None, 0);
    for (id, solicited) in [(0, false), (1, true)] {
        pair.post_receive(8);
        pair.post(
            id,
            Request {
                solicited,
                ..send(8)
            },
        );
    }
    pair.wait(SECOND);
    let solicited = pair
        .arrivals()
        .into_iter()
        .map(|arrival| arrival.unwrap().solicited);
    assert_eq!(Vec::from_iter(solicited), [false, true]);
}

#[test]
fn a_plain_peer_gets_no_connection_id() {
    let mut pair = Pair::new(Some(1), 0);
    pair.post(0, write(10_000));
    pair.wait(SECOND);
    let sent = pair
        .events
        .iter()
        .filter_map(|(_, event)| Some(event.sent()?.packet()));
    let data: Vec<_> = sent
        .filter(|packet| matches!(packet.body, Body::Data(_)))
        .collect();
    assert_eq!(data.len(), 3);
    assert!(data.iter().all(|packet| packet.base.connection_id == 0));
}

#[test]
fn an_id_that_comes_round_again_draws_no_old_ack() {
    let mut pair = Pair::new(None, 0);
    pair.world.fabric.impair(Faults {
        reorder: (0.5, 300 * US),
        ..Faults::default()
    });
    for host in 0..2 {
        for hop in [
            Hop::FromHost(host),
            Hop::ToHost(host),
            Hop::Between(host, 2),
            Hop::Between(2, host),
        ] {
            pair.world.fabric.link_mut(0, hop).spec.delay = US;
        }
    }
    pair.post(0, write(8));
    pair.wait(20 * MS);
    pair.events.clear();
    for round in 1..=600 {
        // One end is late, so that the other's first greeting finds the old connection.
        pair.world.act(0, |it, now| it.reconnect(now, 5000));
        pair.post(round, write(8));
        pair.wait(Nanos::from(round % 3) * 100 * US);
        pair.world.act(1, |it, now| it.reconnect(now, 5000));
        pair.wait(20 * MS);
        assert!(pair
            .completions()
            .iter()
            .all(|status| *status == Status::Success));
        assert_eq!(
            [pair.completions().len(), pair.placed().len()],
            [1; 2],
            "round {round}"
        );
        pair.events.clear();
    }
}

#[test]
fn receives_that_come_one_by_one_draw_few_refusals() {
    let mut pair = Pair::new(None, 0);
    (0..100).for_each(|id| pair.post(id, send(8)));
    for _ in 0..100 {
        pair.wait(2 * RTT);
        pair.post_receive(8);
    }
    pair.wait(SECOND);
    assert_eq!(pair.completions(), [Status::Success; 100]);
    let guesses = pair.world.total(Counter::DataSent) - pair.world.total(Counter::BrnrProbes);
    assert!(guesses < 400, "{guesses}");
}
