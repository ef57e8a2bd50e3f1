// SPDX-License-Identifier: GPL-2.0

//! The responder of RC, and of UC.

use metaroce_sim::endpoint::{Event, Paging, BAD_KEY};
use metaroce_sim::roce::{opcode::*, syndrome::*, Packet, PSNS};
use metaroce_sim::time::{MS, US};

use crate::bench::{acks, packet, psns, rdma, Bench, MTU};

fn write(psn: u32) -> Packet {
    rdma(WRITE_ONLY, psn, 0, 4)
}

fn add(psn: u32) -> Packet {
    Packet {
        value: 5,
        ..packet(FETCH_ADD, psn, 0)
    }
}

fn placed(bench: &Bench) -> usize {
    bench.count(|event| matches!(event, Event::Placed(..)))
}

fn received(bench: &Bench) -> usize {
    bench.count(|event| matches!(event, Event::ReceiveDone(_, _, Ok(_))))
}

fn has_failed(bench: &Bench) -> bool {
    bench.count(|event| matches!(event, Event::Failed(..))) > 0
}

#[test]
fn a_gap_gets_one_nak_until_it_is_filled() {
    let mut bench = Bench::new();
    assert_eq!(acks(bench.receive(write(0))), [(ACK, 0)]);
    assert_eq!(acks(bench.receive(write(2))), [(SEQUENCE, 1)]);
    assert_eq!(bench.receive(write(3)), []);
    assert_eq!(bench.receive(write(2)), []);
    assert_eq!(placed(&bench), 1);
    assert_eq!(acks(bench.receive(write(1))), [(ACK, 1)]);
    assert_eq!(acks(bench.receive(write(3))), [(SEQUENCE, 2)]);
}

#[test]
fn half_of_the_psns_are_duplicates() {
    let mut bench = Bench::new();
    let oldest = bench.receive(write(PSNS / 2 + 1));
    assert_eq!(acks(oldest), [(ACK, PSNS - 1)]);
    assert_eq!(acks(bench.receive(write(PSNS / 2 - 1))), [(SEQUENCE, 0)]);
    assert_eq!(placed(&bench), 0);
}

#[test]
fn a_duplicate_is_acknowledged_and_not_executed() {
    let mut bench = Bench::new();
    (0..3).for_each(|_| bench.post_receive(MTU));
    bench.receive_all(&[packet(SEND_ONLY, 0, 4), write(1)], false);
    for duplicate in [packet(SEND_ONLY, 0, 4), write(1)] {
        let answer = bench.receive(duplicate);
        assert_eq!(answer[0].msn, 2);
        assert_eq!(acks(answer), [(ACK, duplicate.psn)]);
    }
    assert_eq!((placed(&bench), received(&bench)), (2, 1));
}

#[test]
fn a_psn_before_the_first_is_not_acknowledged_as_its_own() {
    let mut bench = Bench::new();
    bench.receive(write(0));
    assert_eq!(acks(bench.receive(write(PSNS - 1))), [(ACK, 0)]);
    assert_eq!(placed(&bench), 1);
}

#[test]
fn a_message_that_comes_again_is_not_acknowledged_before_its_end() {
    let mut bench = Bench::new();
    bench.post_receive(3 * MTU);
    let opcodes = [SEND_FIRST, SEND_MIDDLE, SEND_LAST];
    let message = Vec::from_iter((0..).zip(opcodes).map(|(psn, it)| packet(it, psn, MTU)));
    assert_eq!(acks(bench.receive_all(&message, false)), [(ACK, 2)]);
    assert_eq!(acks(bench.receive_all(&message[..2], false)), [(ACK, 1)]);
    assert_eq!(acks(bench.receive(message[2])), [(ACK, 2)]);
}

#[test]
fn the_ack_of_a_duplicate_waits_for_a_later_read() {
    let (mut bench, read) = (Bench::new(), rdma(READ_REQUEST, 1, 0, 2 * MTU));
    bench.receive_all(&[write(0), read], false);
    assert_eq!(bench.receive(write(0)), []);
    assert_eq!(psns(&bench.receive(read)), [1, 2]);
    assert_eq!(bench.wait(10 * MS), []);

    assert_eq!(bench.receive(write(0)), []);
    assert_eq!(acks(bench.wait(5 * MS)), [(ACK, 0)]);
}

#[test]
fn an_rnr_nak_has_the_timer_and_silences_what_follows() {
    for (code, time) in [
        (1, 10 * US),
        (12, 640 * US),
        (31, 491_520 * US),
        (0, 655_360 * US),
    ] {
        let mut bench = Bench::with(|it| it.config.rnr_timer = Some(time));
        let send = packet(SEND_ONLY, 0, 4);
        assert_eq!(acks(bench.receive(send)), [(RNR + code, 0)]);
        assert_eq!(bench.receive(write(1)), []);
        assert_eq!(acks(bench.receive(send)), [(RNR + code, 0)]);
        bench.post_receive(4);
        assert_eq!(acks(bench.receive(send)), [(ACK, 0)]);
    }
}

#[test]
fn a_write_with_immediate_needs_its_receive_at_the_last_packet() {
    let mut bench = Bench::with(|it| it.config.rnr_timer = Some(10 * US));
    let last = packet(WRITE_LAST_IMMEDIATE, 1, 1);
    let first = rdma(WRITE_FIRST, 0, 0, MTU + 1);
    assert_eq!(acks(bench.receive(first)), [(ACK, 0)]);
    assert_eq!(acks(bench.receive(last)), [(RNR + 1, 1)]);
    bench.post_receive(0);
    assert_eq!(acks(bench.receive(last)), [(ACK, 1)]);
    assert_eq!((placed(&bench), received(&bench)), (2, 1));
}

#[test]
fn a_duplicate_read_is_executed_again_from_any_psn() {
    let opcodes = |sent: &[Packet]| Vec::from_iter(sent.iter().map(|it| (it.opcode, it.psn)));
    let mut bench = Bench::new();
    let whole = bench.receive(rdma(READ_REQUEST, 0, 0, 2 * MTU + 1));
    let (first, middle, last) = (
        READ_RESPONSE_FIRST,
        READ_RESPONSE_MIDDLE,
        READ_RESPONSE_LAST,
    );
    assert_eq!(opcodes(&whole), [(first, 0), (middle, 1), (last, 2)]);
    assert_eq!(acks(bench.receive(write(3))), [(ACK, 3)]);
    let rest = bench.receive(rdma(READ_REQUEST, 1, MTU, MTU + 1));
    assert_eq!(opcodes(&rest), [(first, 1), (last, 2)]);
    let end = bench.receive(rdma(READ_REQUEST, 2, 2 * MTU, 1));
    assert_eq!(opcodes(&end), [(READ_RESPONSE_ONLY, 2)]);
    let is_end = |it: &Event| matches!(it, Event::Served(.., bytes) if bytes.offset == 2048);
    assert_eq!(bench.count(is_end), 3);
    assert_eq!(acks(bench.receive(write(4))), [(ACK, 4)]);
}

#[test]
fn a_duplicate_atomic_returns_its_first_result() {
    let mut bench = Bench::new();
    for (psn, found) in [(0, 0), (1, 5), (2, 10), (1, 5), (0, 0), (3, 15)] {
        let [answer] = bench.receive(add(psn))[..] else {
            panic!("no answer to {psn}");
        };
        let seen = (answer.opcode, answer.psn, answer.value);
        assert_eq!(seen, (ATOMIC_ACKNOWLEDGE, psn, found));
    }
    assert_eq!(bench.count(|it| matches!(it, Event::Applied(..))), 4);
}

#[test]
fn an_atomic_with_the_psn_of_a_write_is_not_executed() {
    let mut bench = Bench::new();
    bench.receive(write(0));
    assert_eq!(bench.receive(add(0)), []);
    assert_eq!(bench.count(|it| matches!(it, Event::Applied(..))), 0);
}

#[test]
fn responses_and_acks_leave_in_the_order_of_their_requests() {
    let batch = [rdma(READ_REQUEST, 0, 0, 2 * MTU), add(2), write(3)];
    assert_eq!(psns(&Bench::new().receive_all(&batch, false)), [0, 1, 2, 3]);
}

#[test]
fn a_responder_without_resources_refuses_reads_and_atomics() {
    for request in [rdma(READ_REQUEST, 0, 0, 4), add(0)] {
        let mut bench = Bench::with(|it| it.config.max_dest_reads = 0);
        assert_eq!(acks(bench.receive(request)), [(INVALID_REQUEST, 0)]);
    }
}

#[test]
fn a_wrong_request_gets_its_nak_and_ends_the_connection() {
    let first = rdma(WRITE_FIRST, 0, 0, 2 * MTU);
    let changed = |mut packet: Packet, change: fn(&mut Packet)| {
        change(&mut packet);
        vec![packet]
    };
    let cases = [
        (vec![packet(SEND_MIDDLE, 0, MTU)], INVALID_REQUEST),
        (vec![packet(WRITE_LAST, 0, 4)], INVALID_REQUEST),
        (vec![packet(SEND_FIRST, 0, MTU - 4)], INVALID_REQUEST),
        (vec![packet(SEND_ONLY, 0, MTU + 4)], INVALID_REQUEST),
        (vec![first, write(1)], INVALID_REQUEST),
        (vec![first, packet(SEND_LAST, 1, MTU)], INVALID_REQUEST),
        (vec![first, packet(WRITE_LAST, 1, 4)], INVALID_REQUEST),
        (changed(write(0), |it| it.length = 8), INVALID_REQUEST),
        (changed(add(0), |it| it.remote.address = 4), INVALID_REQUEST),
        (
            changed(write(0), |it| it.remote.key = BAD_KEY),
            REMOTE_ACCESS,
        ),
        (changed(add(0), |it| it.remote.key = BAD_KEY), REMOTE_ACCESS),
    ];
    for (batch, syndrome) in cases {
        let mut bench = Bench::new();
        bench.post_receive(4 * MTU);
        let (answers, psn) = (bench.receive_all(&batch, false), batch.len() - 1);
        let nak = acks(answers).pop();
        assert_eq!(nak, Some((syndrome, psn as u32)), "{batch:?}");
        assert!(has_failed(&bench) && placed(&bench) == psn, "{batch:?}");
    }
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    for opcode in [WRITE_ONLY, READ_REQUEST] {
        let mut request = rdma(opcode, 0, 0, 0);
        request.remote.key = BAD_KEY;
        let answer = Bench::new().receive(request);
        assert!(answer[0].syndrome <= ACK && psns(&answer) == [0]);
    }
}

#[test]
fn a_request_for_a_missing_page_is_asked_for_once_the_page_is_there() {
    let mut bench = Bench::new();
    bench.script.endpoint.set_paging(Paging {
        starts_missing: true,
        ..Paging::default()
    });
    assert_eq!(bench.receive_all(&[write(0), write(1)], false), []);
    assert_eq!(acks(bench.wait(MS)), [(SEQUENCE, 0)]);
    assert_eq!(acks(bench.receive(write(0))), [(ACK, 0)]);
}

#[test]
fn uc_drops_a_damaged_message_and_resumes_at_any_psn() {
    for next in [3, 0, PSNS / 2, PSNS - 1000] {
        let mut bench = Bench::with(|it| it.config.reliable = false);
        bench.post_receive(4 * MTU);
        let batch = [
            packet(UC | SEND_FIRST, 0, MTU),
            packet(UC | SEND_LAST, 2, 1),
            packet(UC | SEND_FIRST, next, MTU),
            packet(UC | SEND_LAST, next + 1, 7),
        ];
        assert_eq!(bench.receive_all(&batch, false), []);
        let is_second =
            |it: &Event| matches!(it, Event::ReceiveDone(_, 0, Ok(it)) if it.length == MTU + 7);
        assert!(bench.count(is_second) == 1 && !has_failed(&bench));
    }
}
