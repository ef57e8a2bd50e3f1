// SPDX-License-Identifier: GPL-2.0

//! The requester of RC.

use metaroce_sim::endpoint::{request, write};
use metaroce_sim::roce::{opcode::*, syndrome::*, Packet};
use metaroce_sim::time::{Nanos, MS, SECOND, US};
use metaroce_transport::{Atomic, AtomicOp, Operation, Rdma, Request, Status::*, Trailer};

use crate::bench::{ack, packet, psns, Bench, MTU};

/// What a timeout of 18 stands for.
const TIMEOUT: Nanos = 4096 << 18;

fn send() -> Request {
    request(Operation::Send(Trailer::None), 4)
}

fn read(length: u32) -> Request {
    let start = Rdma {
        address: 0,
        key: 0,
        immediate: None,
    };
    request(Operation::Read(start), length)
}

fn add() -> Request {
    let add = Atomic {
        address: 0,
        key: 0,
        op: AtomicOp::Add,
        operand: 1,
    };
    request(Operation::Atomic(add), 8)
}

fn post_all(bench: &mut Bench, requests: &[Request]) -> Vec<Packet> {
    requests.iter().flat_map(|it| bench.post(*it)).collect()
}

#[test]
fn a_sequence_nak_acknowledges_what_is_before_it_and_repeats_the_rest() {
    let mut bench = Bench::new();
    let sent = post_all(&mut bench, &[write(4), write(3 * MTU), write(4)]);
    assert_eq!(psns(&sent), [0, 1, 2, 3, 4]);
    let again = bench.receive(ack(SEQUENCE, 2));
    assert_eq!(
        (psns(&again), again[0].opcode),
        (vec![2, 3, 4], WRITE_MIDDLE)
    );
    assert_eq!(bench.completions(), [Success]);
    bench.receive(ack(ACK, 4));
    assert_eq!(bench.completions(), [Success; 3]);
}

#[test]
fn an_answer_to_nothing_outstanding_is_ignored() {
    let mut bench = Bench::new();
    post_all(&mut bench, &[send(), send()]);
    bench.receive(ack(ACK, 0));
    for (syndrome, psn) in [
        (ACK, 2),
        (ACK, 0),
        (SEQUENCE, 0),
        (REMOTE_ACCESS, 0),
        (REMOTE_ACCESS, 2),
    ] {
        assert_eq!(bench.receive(ack(syndrome, psn)), []);
    }
    assert_eq!(bench.completions(), [Success]);
}

#[test]
fn a_nak_fails_its_request_and_flushes_the_rest() {
    for (syndrome, status) in [
        (INVALID_REQUEST, RemoteInvalidRequest),
        (REMOTE_ACCESS, RemoteAccess),
        (REMOTE_OPERATION, RemoteOperation),
    ] {
        let mut bench = Bench::new();
        post_all(&mut bench, &[send(); 3]);
        assert_eq!(bench.receive(ack(syndrome, 1)), []);
        assert_eq!(bench.completions(), [Success, status, Flushed]);
    }
}

#[test]
fn an_rnr_nak_is_obeyed_for_its_time() {
    for (code, micros) in [
        (1, 10),
        (2, 20),
        (5, 60),
        (14, 1280),
        (31, 491_520),
        (0, 655_360),
    ] {
        let mut bench = Bench::new();
        bench.post(send());
        assert_eq!(bench.receive(ack(RNR + code, 0)), []);
        assert_eq!(bench.post(send()), []);
        assert_eq!(bench.wait(micros * US - 1), [], "code {code}");
        assert_eq!(psns(&bench.wait(10 * US)).first(), Some(&0), "code {code}");
    }
}

/// Refuses `psn` up to `most` times, and returns how often it was sent again.
fn refuse(bench: &mut Bench, psn: u32, most: usize) -> usize {
    let is_retried = |_: &usize| {
        bench.receive(ack(RNR + 1, psn));
        psns(&bench.wait(20 * US)).contains(&psn)
    };
    (0..most).take_while(is_retried).count()
}

#[test]
fn rnr_retry_counts_the_retries_and_seven_is_for_ever() {
    for count in 0..=7 {
        let mut bench = Bench::with(|it| (it.limits.rnr_retry, it.limits.retry_count) = (count, 0));
        post_all(&mut bench, &[send(), send()]);
        let expected = match count {
            7 => (100, vec![]),
            _ => (count.into(), vec![RnrRetryExceeded, Flushed]),
        };
        assert_eq!((refuse(&mut bench, 0, 100), bench.completions()), expected);
    }
}

#[test]
fn progress_restores_the_rnr_retries() {
    let mut bench = Bench::with(|it| it.limits.rnr_retry = 2);
    for psn in 0..3 {
        bench.post(send());
        assert_eq!(refuse(&mut bench, psn, 2), 2);
        bench.receive(ack(ACK, psn));
    }
    assert_eq!(bench.completions(), [Success; 3]);
}

#[test]
fn a_silent_peer_gets_retry_count_retries() {
    for count in [0, 1, 7] {
        let mut bench = Bench::with(|it| (it.limits.timeout, it.limits.retry_count) = (18, count));
        post_all(&mut bench, &[send(), send()]);
        for _ in 0..count {
            assert_eq!(bench.wait(TIMEOUT - 1), []);
            assert_eq!(psns(&bench.wait(1)).first(), Some(&0));
        }
        assert_eq!(bench.wait(TIMEOUT - 1), []);
        assert_eq!(bench.completions(), []);
        assert_eq!(bench.wait(1), []);
        assert_eq!(bench.completions(), [RetryExceeded, Flushed]);
    }
}

#[test]
fn progress_restores_the_retries() {
    let mut bench = Bench::with(|it| (it.limits.timeout, it.limits.retry_count) = (18, 1));
    for psn in 0..3 {
        bench.post(send());
        assert!(psns(&bench.wait(TIMEOUT + TIMEOUT / 2)).contains(&psn));
        bench.receive(ack(ACK, psn));
    }
    assert_eq!(bench.completions(), [Success; 3]);
}

#[test]
fn a_peer_that_only_naks_is_given_up() {
    let mut bench = Bench::with(|it| (it.limits.timeout, it.limits.retry_count) = (18, 2));
    post_all(&mut bench, &[send(), send()]);
    for _ in 0..4 * TIMEOUT / (10 * MS) {
        bench.receive(ack(SEQUENCE, 0));
        bench.wait(10 * MS);
    }
    assert_eq!(bench.completions(), [RetryExceeded, Flushed]);
}

#[test]
fn a_timeout_of_zero_never_gives_up() {
    let mut bench = Bench::with(|it| it.limits.timeout = 0);
    bench.post(send());
    bench.wait(1000 * SECOND);
    bench.receive(ack(ACK, 0));
    assert_eq!(bench.completions(), [Success]);
}

#[test]
fn an_ack_beyond_a_missing_response_is_an_implied_nak() {
    for (first, opcode) in [(read(4), READ_REQUEST), (add(), FETCH_ADD)] {
        let mut bench = Bench::new();
        post_all(&mut bench, &[send(), first, send()]);
        let again = bench.receive(ack(ACK, 2));
        assert_eq!((again[0].opcode, again[0].psn), (opcode, 1));
        assert_eq!(bench.completions(), [Success]);
    }
}

#[test]
fn a_read_is_resumed_at_its_first_missing_response() {
    // rxe goes on with a middle response.
    for resumed in [READ_RESPONSE_FIRST, READ_RESPONSE_MIDDLE] {
        let mut bench = Bench::new();
        assert_eq!(
            psns(&post_all(&mut bench, &[read(4 * MTU), send()])),
            [0, 4]
        );
        bench.receive(packet(READ_RESPONSE_FIRST, 0, MTU));
        let rest = [
            packet(READ_RESPONSE_MIDDLE, 2, MTU),
            packet(READ_RESPONSE_LAST, 3, MTU),
        ];
        let again = bench.receive_all(&rest, false)[0];
        let asked = (again.psn, again.remote.address, again.remote.length);
        assert_eq!(
            (asked, bench.completions()),
            ((1, MTU.into(), 3 * MTU), vec![])
        );
        bench.receive(packet(resumed, 1, MTU));
        bench.receive_all(&rest, false);
        assert_eq!(bench.completions(), [Success]);
    }
}

#[test]
fn a_response_acknowledges_the_requests_before_it() {
    let mut bench = Bench::new();
    post_all(&mut bench, &[send(), write(4), read(4)]);
    bench.receive(packet(READ_RESPONSE_ONLY, 2, 4));
    assert_eq!(bench.completions(), [Success; 3]);
}

#[test]
fn a_response_that_does_not_fit_is_an_error() {
    for (request, response) in [
        (read(4), packet(READ_RESPONSE_ONLY, 0, 8)),
        (read(8), packet(ATOMIC_ACKNOWLEDGE, 0, 0)),
        (add(), packet(READ_RESPONSE_ONLY, 0, 8)),
    ] {
        let mut bench = Bench::new();
        bench.post(request);
        bench.receive(response);
        let failed = matches!(bench.completions()[..], [BadResponse | LocalLength]);
        assert!(failed, "{response:?}: {:?}", bench.completions());
    }
}

#[test]
fn max_rd_atomic_limits_reads_and_atomics_together() {
    let mut bench = Bench::with(|it| it.limits.max_reads = 2);
    let sent = post_all(&mut bench, &[read(2 * MTU), add(), send(), read(4), send()]);
    assert_eq!(psns(&sent), [0, 2, 3]);
    assert_eq!(bench.receive(packet(READ_RESPONSE_FIRST, 0, MTU)), []);
    let released = bench.receive(packet(READ_RESPONSE_LAST, 1, MTU));
    assert_eq!(psns(&released), [4, 5]);
}

#[test]
fn a_fence_waits_for_earlier_reads() {
    let mut bench = Bench::new();
    let fenced = Request {
        fence: true,
        ..send()
    };
    assert_eq!(psns(&post_all(&mut bench, &[read(4), fenced])), [0]);
    assert_eq!(psns(&bench.receive(packet(READ_RESPONSE_ONLY, 0, 4))), [1]);
}

#[test]
fn an_empty_read_goes_alone() {
    let mut bench = Bench::new();
    let start = Rdma {
        address: 0,
        key: 7,
        immediate: None,
    };
    let empty = request(Operation::Read(start), 0);
    assert_eq!(psns(&post_all(&mut bench, &[read(4), empty, read(4)])), [0]);
    let sent = bench.receive(packet(READ_RESPONSE_ONLY, 0, 4));
    assert_eq!((psns(&sent), sent[0].remote.key), (vec![1], 0));
    assert_eq!(psns(&bench.receive(packet(READ_RESPONSE_ONLY, 1, 0))), [2]);
}

#[test]
fn an_empty_write_is_fenced_only_behind_a_read() {
    let requests = [write(4), write(0), read(4), write(0)];
    assert_eq!(psns(&post_all(&mut Bench::new(), &requests)), [0, 1, 2]);
}

#[test]
fn an_ack_that_counts_no_message_completes_none() {
    let mut bench = Bench::new();
    post_all(&mut bench, &[send(), send()]);
    for psn in [0, 1] {
        bench.receive(Packet {
            msn: 0,
            ..ack(ACK, psn)
        });
    }
    assert_eq!(bench.completions(), []);
    bench.receive(ack(ACK, 1));
    assert_eq!(bench.completions(), [Success; 2]);
}
