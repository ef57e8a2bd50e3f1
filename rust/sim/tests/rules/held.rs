// SPDX-License-Identifier: GPL-2.0

//! A plain peer's write that was acknowledged, and then waits for a page.

use crate::bench::{setup, Bench};
use metaroce_sim::endpoint::Paging;
use metaroce_sim::script::acks_in;
use metaroce_sim::time::MS;
use metaroce_transport::metaroce::wire::{AckStatus, Data, DataKind};

/// Each write has a page of its own.
fn write(number: u16) -> Data {
    let mut data = Bench::peer_write(number, 0);
    if let DataKind::Write(remote, _) = &mut data.kind {
        remote.address = u64::from(number) << 12;
    }
    data
}

fn answers(bench: &mut Bench, number: u16) -> Vec<AckStatus> {
    let acks = acks_in(&bench.data(0, &write(number), 4));
    acks.iter().map(|ack| ack.status).collect()
}

/// Write 1 is held and acknowledged, write 0 is placed, and an ack of that would complete both.
fn stalled() -> Bench {
    let mut setup = setup("");
    setup.config.ordered_placement = true;
    let mut bench = Bench::of(&setup);
    bench.endpoint.set_paging(Paging {
        starts_missing: true,
        eviction: 0.0,
        fetch_time: MS,
    });
    assert_eq!(answers(&mut bench, 1), [AckStatus::Selective]);
    assert!(matches!(answers(&mut bench, 0)[..], [AckStatus::Hrnr(_)]));
    bench.wait(2 * MS);
    assert!(matches!(answers(&mut bench, 0)[..], [AckStatus::Hrnr(_)]));
    bench
}

#[test]
fn is_completed_once_it_is_placed() {
    let mut bench = stalled();
    bench.wait(2 * MS);
    assert_eq!(answers(&mut bench, 0), [AckStatus::InOrder]);
}

#[test]
fn is_never_completed_if_its_page_is_denied() {
    let mut bench = stalled();
    bench.endpoint.unmap();
    bench.wait(2 * MS);
    assert!(matches!(answers(&mut bench, 0)[..], [AckStatus::Nak(_)]));
}

#[test]
fn is_never_completed_if_its_queue_pair_fails() {
    let mut bench = stalled();
    let now = bench.now;
    bench.endpoint.fail_tag(now, 0);
    assert!(matches!(answers(&mut bench, 0)[..], [AckStatus::Nak(_)]));
}

#[test]
fn is_never_completed_from_time_wait() {
    let mut bench = stalled();
    let now = bench.now;
    bench.endpoint.reset(now, true);
    assert!(!answers(&mut bench, 0).contains(&AckStatus::InOrder));
}
