// SPDX-License-Identifier: GPL-2.0

//! Page faults that last longer than the trials', and longer than a queue pair's retries.

use metaroce_sim::endpoint::{request, Event, Local, Paging, Setup};
use metaroce_sim::experiments::with;
use metaroce_sim::fabric::Topology;
use metaroce_sim::time::SECOND;
use metaroce_sim::world::{End, Nic, World};
use metaroce_transport::{Atomic, AtomicOp, Operation, Rdma, Request, Settings, Status, Trailer};

/// Posts a request at end 0, while each page of `paged` takes up to 20 s to fetch.
fn complete(protocol: &str, paged: End, request: Request) -> Option<Status> {
    let setup = Setup::new(with(&Settings::DEFAULT, protocol));
    let mut world = World::new(Topology::datacentre(1, 100), Nic::default(), 0, 0);
    world.connect(0, 1, &setup);
    let paging = Paging {
        starts_missing: true,
        eviction: 0.0,
        fetch_time: 20 * SECOND,
    };
    let local = Local::new(0, request.length);
    world.act(paged, |it, _| it.set_paging(paging));
    world.act(1, |it, now| it.post_receive(now, 0, local, false));
    world.act(0, |it, now| it.post(now, 0, request, local));
    while let Some((_, event)) = world.next_event(100 * SECOND) {
        if let Event::RequestDone(_, _, status) = event {
            assert!(
                world.now() > 3 * SECOND,
                "{status:?} before any retries ran out"
            );
            return Some(status);
        }
    }
    None
}

#[test]
fn a_slow_fetch_is_not_taken_for_a_dead_peer() {
    let memory = Rdma {
        address: 0,
        key: 0,
        immediate: None,
    };
    let add = Atomic {
        address: 0,
        key: 0,
        op: AtomicOp::Add,
        operand: 1,
    };
    let requests = [
        request(Operation::Send(Trailer::None), 10_000),
        request(Operation::Write(memory), 10_000),
        request(Operation::Read(memory), 10_000),
        request(Operation::Atomic(add), 8),
    ];
    let mut failed = Vec::new();
    for protocol in ["protocol=metaroce", "protocol=rocev2"] {
        for (paged, request) in (0..2).flat_map(|end| requests.map(|it| (end, it))) {
            let status = complete(protocol, paged, request);
            if status != Some(Status::Success) {
                failed.push((protocol, paged, request.operation, status));
            }
        }
    }
    assert_eq!(failed, []);
}
