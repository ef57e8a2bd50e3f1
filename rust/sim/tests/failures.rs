// SPDX-License-Identifier: GPL-2.0

//! Failures that the trials leave out, because no healing undoes them.

use metaroce_sim::endpoint::{request, write, Event, Local, Place, Setup, TagSetup};
use metaroce_sim::fabric::{Faults, Hop, Topology};
use metaroce_sim::time::{Nanos, MS, SECOND, US};
use metaroce_sim::world::{End, Nic, World};
use metaroce_transport::{Operation, Rdma, Request, Settings, Status, Trailer};

const LONG: u32 = 1 << 22;

const MEMORY: Rdma = Rdma {
    address: 0,
    key: 0,
    immediate: None,
};

/// Connects hosts 0 and 1. They have the ends 0 and 1.
fn connect(ours: &Setup, theirs: &Setup, seed: u64) -> World {
    let mut world = World::new(Topology::datacentre(1, 400), Nic::default(), 0, seed);
    world.add_pair([(0, ours), (1, theirs)]);
    world
}

fn two_tags() -> World {
    let mut setup = Setup::new(Settings::DEFAULT);
    setup.tags.push(TagSetup::default());
    setup.tags[1].config.tag = 1;
    connect(&setup, &setup.peer(), 0)
}

fn post(world: &mut World, tag: u8, request: Request) {
    world.act(0, |it, now| {
        it.post(now, tag, request, Local::new(0, request.length))
    });
}

/// The time, tag and status of each request that completes before `until`.
fn completions(world: &mut World, until: Nanos) -> Vec<(Nanos, u8, Status)> {
    let mut done = Vec::new();
    while let Some((_, event)) = world.next_event(until) {
        if let Event::RequestDone(tag, _, status) = event {
            done.push((world.now(), tag, status));
        }
    }
    done
}

#[test]
fn a_peer_that_vanishes_is_given_up_in_bounded_time() {
    // Eight times the timeout that the setting `qp_timeout_min` raises 14 to.
    let bound = 8 * (4096 << 16);
    for request in [write(LONG), request(Operation::Read(MEMORY), LONG)] {
        let mut world = two_tags();
        post(&mut world, 0, request);
        assert_eq!(completions(&mut world, 20 * US), []);
        world.fabric.link_mut(0, Hop::FromHost(1)).faults.loss = 1.0;
        let [(at, 0, Status::RetryExceeded)] = completions(&mut world, 10 * SECOND)[..] else {
            panic!("{request:?} did not fail");
        };
        assert!((bound..bound + 500 * MS).contains(&at), "after {at} ns");
    }
}

#[test]
fn a_read_fails_alone_when_its_tag_fails_at_the_peer() {
    let mut world = two_tags();
    post(&mut world, 1, request(Operation::Read(MEMORY), LONG));
    assert_eq!(completions(&mut world, 20 * US), []);
    world.act(1, |it, now| it.fail_tag(now, 1));
    let failed = completions(&mut world, SECOND);
    assert!(matches!(failed[..], [(_, 1, Status::RemoteOperation)]));

    post(&mut world, 0, write(1));
    let neighbour = completions(&mut world, 2 * SECOND);
    assert!(matches!(neighbour[..], [(_, 0, Status::Success)]));
}

#[test]
fn a_tag_without_receives_does_not_slow_its_neighbour() {
    let [alone, beside] = [0, 16].map(|sends| {
        let mut world = two_tags();
        for _ in 0..sends {
            post(
                &mut world,
                1,
                request(Operation::Send(Trailer::None), 1 << 16),
            );
        }
        post(&mut world, 0, write(64 * LONG));
        let [(at, 0, Status::Success)] = completions(&mut world, 100 * MS)[..] else {
            panic!("the write is stuck");
        };
        at
    });
    assert!(beside < alone + alone / 100, "{beside} against {alone} ns");
}

#[test]
fn ends_that_disagree_on_the_mtu_fail_and_misplace_nothing() {
    let operations = [Operation::Write(MEMORY), Operation::Read(MEMORY)];
    let mtus = [[1024, 4096], [4096, 1024], [256, 512], [512, 256]];
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ours = Setup::new(Settings::DEFAULT);
        let mut theirs = ours.peer();
        [ours.config.mtu, theirs.config.mtu] = mtus[rng.usize(..4)];
        let mut world = connect(&ours, &theirs, seed);
        world.fabric.impair(Faults {
            loss: 0.2,
            reorder: (0.5, 20 * US),
            ..Faults::default()
        });
        let smaller = ours.config.mtu.min(theirs.config.mtu);
        let length = smaller * rng.u32(2..12) + rng.u32(..2) * rng.u32(..smaller);
        post(&mut world, 0, request(operations[rng.usize(..2)], length));

        let mut statuses: Vec<(End, Status)> = Vec::new();
        while let Some((end, event)) = world.next_event(10 * SECOND) {
            match event {
                // What a read that fails leaves in its own buffer is undefined.
                Event::Placed(_, Place::Memory, at, bytes) => {
                    assert_eq!(at, bytes.offset, "seed {seed}: {event:?}");
                }
                Event::RequestDone(_, _, status) => statuses.push((end, status)),
                _ => {}
            }
        }
        let failed = [Status::RemoteInvalidRequest, Status::BadResponse].map(|it| [(0, it)]);
        assert!(
            failed.iter().any(|it| statuses == it),
            "seed {seed}: {statuses:?}"
        );
    }
}
