// SPDX-License-Identifier: GPL-2.0

//! The limits of sequence numbers, and flushing (2.3, 4.4, 5.3.3, 7.2).

use crate::bench::{Bench, MTU};
use metaroce_sim::endpoint::request;
use metaroce_sim::time::MS;
use metaroce_transport::{
    metaroce::wire::{AckStatus, DataKind, MAX_PACKETS},
    Operation, Serial, Status, Trailer,
};

#[test]
fn long_write_is_split_before_the_posn_wraps() {
    let mut bench = Bench::new("");
    let mut sent = bench.write(MAX_PACKETS + 2);
    let mut seen = 0;
    while let Some(last) = sent.last() {
        for packet in &sent {
            let DataKind::Write(remote, _) = packet.data.kind else {
                panic!("{packet:?}");
            };
            let start = u64::from(packet.data.posn) * u64::from(MTU);
            assert_eq!(remote.address + start, seen * u64::from(MTU));
            assert!(start < remote.length.into() && remote.length <= MAX_PACKETS * MTU);
            assert_eq!(packet.data.msn.0, (remote.address != 0).into());
            seen += 1;
        }
        sent = bench.ack(last);
    }
    assert_eq!(seen, u64::from(MAX_PACKETS) + 2);
    assert_eq!(bench.completions(), [Status::Success]);
}

#[test]
fn long_send_to_a_plain_peer_is_refused() {
    let mut bench = Bench::new("");
    let send = request(Operation::Send(Trailer::None), MAX_PACKETS * MTU + 1);
    assert!(bench.post(0, send).is_empty());
    assert_eq!(bench.completions(), [Status::LocalLength]);
}

#[test]
fn gap_stops_the_flow_at_the_end_of_its_tracker() {
    let mut bench = Bench::new("sack=off");
    let mut sent = bench.start();
    let mut highest = Serial(0);
    while let Some(last) = sent.last() {
        highest = last.data.fsn;
        sent = bench.ack_with(last, |ack| {
            (ack.status, ack.cumulative) = (AckStatus::Selective, Serial(0).previous());
            (1..=highest.0).for_each(|fsn| ack.received.insert(fsn.into()));
        });
    }
    assert!((224..256).contains(&highest.0), "{highest:?}");
    assert_eq!(bench.wait(3 * MS)[0].data.fsn, Serial(0));
}

#[test]
fn flush_tells_executed_requests_from_unfinished_ones() {
    let mut bench = Bench::new("");
    let sent = [(); 3].map(|()| bench.write(1)[0]);
    bench.ack_with(&sent[1], |ack| {
        (ack.status, ack.cumulative) = (AckStatus::Selective, Serial(0).previous());
        ack.received.insert(1);
    });
    let now = bench.now;
    bench.endpoint.fail_tag(now, 0);
    bench.flush();
    let expected = [Status::Flushed, Status::FlushedComplete, Status::Flushed];
    assert_eq!(bench.completions(), expected);
}

/// The host takes its queue pairs in turn, and gives each the same budget.
#[test]
fn transmission_stops_at_its_budget() {
    for flows in [1, 8] {
        let mut bench = Bench::new(&format!("tx_flows={flows}"));
        assert_eq!(bench.start_slowly(8).len(), 8);
    }
}

#[test]
fn idle_flow_keeps_its_cumulative_fsn() {
    let mut bench = Bench::new("");
    for number in 0..3 {
        bench.answer(number, 0);
    }
    bench.wait(60_000 * MS);
    let acks = [1, 3].map(|number| bench.answer(number, 0));
    let states = acks.map(|ack| (ack.status, ack.cumulative.0));
    assert_eq!(states, [(AckStatus::InOrder, 2), (AckStatus::InOrder, 3)]);
}
