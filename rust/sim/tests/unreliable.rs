// SPDX-License-Identifier: GPL-2.0

//! UC in both protocols, where the trials cannot tell a right loss from a wrong one.

use metaroce_sim::endpoint::{request, Event, Local, Setup};
use metaroce_sim::experiments::with;
use metaroce_sim::fabric::{Hop, Topology};
use metaroce_sim::time::{Nanos, MS, SECOND};
use metaroce_sim::world::{Nic, World};
use metaroce_transport::{Operation, Settings, Status, Trailer};

const PROTOCOLS: [&str; 2] = ["protocol=metaroce", "protocol=rocev2"];
const LENGTH: u32 = 10_000;

fn connect(protocol: &str, send_psn: u32) -> World {
    let mut ours = Setup::new(with(&Settings::DEFAULT, protocol));
    ours.config.reliable = false;
    let theirs = ours.peer();
    ours.tags[0].send_psn = send_psn;
    let mut world = World::new(Topology::datacentre(1, 100), Nic::default(), SECOND, 0);
    world.add_pair([(0, &ours), (1, &theirs)]);
    world
}

fn post_receives(world: &mut World, count: u32) {
    for id in 0..count {
        let local = Local::new(id, LENGTH);
        world.act(1, |it, now| it.post_receive(now, 0, local, false));
    }
}

/// Sends messages that must complete within `time`. Returns the ids of those that are delivered.
fn send(world: &mut World, ids: std::ops::Range<u32>, time: Nanos) -> Vec<u32> {
    for id in ids.clone() {
        let send = request(Operation::Send(Trailer::Immediate(id)), LENGTH);
        world.act(0, |it, now| it.post(now, 0, send, Local::new(id, LENGTH)));
    }
    let (until, mut completed, mut delivered) = (world.now() + time, Vec::new(), Vec::new());
    while let Some((_, event)) = world.next_event(until) {
        match event {
            Event::RequestDone(_, id, Status::Success) => completed.push(id),
            Event::ReceiveDone(_, _, Ok(arrival)) => match arrival.trailer {
                Trailer::Immediate(id) => delivered.push(id),
                other => panic!("{other:?}"),
            },
            Event::RequestDone(..) | Event::ReceiveDone(..) | Event::Failed(..) => {
                panic!("{event:?}")
            }
            _ => {}
        }
    }
    assert_eq!(completed, Vec::from_iter(ids));
    delivered
}

#[test]
fn nothing_is_lost_on_a_clean_fabric_from_any_psn() {
    for protocol in PROTOCOLS {
        for psn in [0, 1, 0x80_0000, 0xff_ff00] {
            let mut world = connect(protocol, psn);
            post_receives(&mut world, 500);
            let delivered = send(&mut world, 0..500, 2 * MS);
            assert_eq!(delivered, Vec::from_iter(0..500), "{protocol}");
        }
    }
}

#[test]
fn a_message_without_a_receive_is_dropped() {
    for protocol in PROTOCOLS {
        let mut world = connect(protocol, 0);
        assert_eq!(send(&mut world, 0..10, MS), []);
        post_receives(&mut world, 10);
        assert_eq!(send(&mut world, 0..0, 10 * SECOND), [], "{protocol}");
        assert_eq!(send(&mut world, 10..12, MS), [10, 11], "{protocol}");
    }
}

#[test]
fn an_outage_delays_no_completion_and_no_message() {
    for protocol in PROTOCOLS {
        let mut world = connect(protocol, 0);
        post_receives(&mut world, 1000);
        assert_eq!(send(&mut world, 0..2, MS), [0, 1]);
        world.fabric.link_mut(0, Hop::ToHost(1)).faults.loss = 1.0;
        assert_eq!(send(&mut world, 2..500, 2 * MS), []);
        assert_eq!(send(&mut world, 0..0, 100 * SECOND), []);
        world.fabric.heal();
        assert_eq!(send(&mut world, 0..0, 10 * SECOND), [], "{protocol}");
        assert_eq!(send(&mut world, 500..502, MS), [500, 501], "{protocol}");
    }
}
