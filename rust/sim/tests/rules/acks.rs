// SPDX-License-Identifier: GPL-2.0

//! Acks of a whole batch, and acks that repeat themselves or come late (4.2, 4.6).

use crate::bench::{Bench, Sent};
use metaroce_sim::endpoint::Incoming;
use metaroce_sim::script::{acks_in, incoming};
use metaroce_sim::time::MS;
use metaroce_transport::{metaroce::wire::AckStatus, Serial, Status};

#[test]
fn batch_is_acknowledged_before_its_sixteenth_mark() {
    let mut bench = Bench::new("");
    let (base, framing) = (bench.base(0), bench.endpoint.config().settings.framing());
    let batch = (0..40).map(|number| Incoming {
        marked: true,
        ..incoming(0, Bench::peer_write(number, 0).encode(&base, 4, framing), 4)
    });
    let now = bench.now;
    bench.endpoint.receive(now, batch);
    let acks = acks_in(&bench.flush());
    let marks: Vec<_> = acks.iter().map(|ack| ack.marks).collect();
    assert_eq!(marks, [15, 15, 10]);
}

/// The FSNs sent again for an ack of every packet from the second to `last`.
fn report_gap(bench: &mut Bench, last: &Sent) -> Vec<u16> {
    let sent = bench.ack_with(last, |ack| {
        (ack.status, ack.cumulative) = (AckStatus::Selective, Serial(0).previous());
        (1..=last.data.fsn.0).for_each(|fsn| ack.received.insert(fsn.into()));
    });
    sent.iter().map(|packet| packet.data.fsn.0).collect()
}

#[test]
fn gap_is_filled_once_until_a_timeout() {
    for mode in ["immediate", "timed"] {
        // The window always has room for a retransmission.
        let mut bench = Bench::new(&format!("sack={mode} qwnd_min=32"));
        let sent = bench.write(8);
        bench.now += bench.rtt;
        assert_eq!(report_gap(&mut bench, &sent[1]), [0]);
        for last in &sent[2..] {
            assert_eq!(report_gap(&mut bench, last), [], "{mode}");
        }
        let again = bench.wait(3 * MS)[0].data;
        assert_eq!((again.fsn, again.timeout), (Serial(0), true));
    }
}

#[test]
fn old_ack_counts_after_a_timeout() {
    let mut bench = Bench::new("max_ack_age=2");
    let first = bench.write(1);
    bench.ack(&first[0]);
    bench.write(1);
    let again = bench.wait(3 * MS)[0];
    bench.wait(20 * MS);
    bench.ack_with(&again, |ack| ack.timestamp = again.data.timestamp);
    assert_eq!(bench.completions(), [Status::Success; 2]);
}
