// SPDX-License-Identifier: GPL-2.0

#![allow(clippy::arithmetic_side_effects, clippy::unwrap_used)]

extern crate std;

use super::{
    datagram::{IDLE, LIFETIME, MAX_UNANSWERED, PROBE_INTERVAL},
    negotiation::{GUESS_INTERVAL, UC_WAIT},
    Protocol::{MetaRoce, RoceV2},
    *,
};
use crate::{
    metaroce::wire::{Body, Control, ControlKind, Echo, EchoError, Packet},
    settings::Framing,
    util::MS,
    Address, Config, Counter, Frame, Header, Input, Limits, Nanos, Settings,
};
use std::vec::Vec;

const PEER: Address = [7; 16];
const PSN: u32 = 100;

/// The default limits' eight timeouts, raised to `qp_timeout_min`.
const RETRY_BOUND: Nanos = 8 * (4096 << 16);

/// An end in RTS, whose peer has the same number and PSNs.
fn end(reliable: bool) -> Negotiation {
    let config = Config {
        local_qp: 17,
        remote_qp: 17,
        mtu: 1024,
        reliable,
        ordered_placement: true,
        max_dest_reads: 1,
        rnr_timer: None,
        settings: Settings::DEFAULT,
        has_profile: false,
    };
    let mut end = Negotiation::new(&config, PEER, PSN);
    end.record(Input::Limits(Limits::default()));
    end.record(Input::Start(0, PSN));
    end
}

fn frame(head: &[u8]) -> Frame<'_> {
    Frame {
        head,
        length: head.len(),
        trimmed: false,
    }
}

fn give(end: &mut Negotiation, protocol: Protocol, packet: &[u8]) -> Verdict {
    end.receive(protocol, &PEER, frame(packet))
}

fn roce(opcode: u8, psn: u32, rest: u32) -> Vec<u8> {
    let words = [(u32::from(opcode) << 24) | 0xffff, 17, psn, rest];
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}

fn ack(psn: u32, msn: u32) -> Vec<u8> {
    roce(0x11, psn, (0x1f << 24) | msn)
}

fn echo_reply(request: &Header, error: EchoError) -> Vec<u8> {
    let packet = Packet::parse(request.bytes(), request.bytes().len()).unwrap();
    let Body::Control(control) = packet.body else {
        return Vec::new();
    };
    let kind = ControlKind::EchoReply(Echo {
        error,
        ..Echo::default()
    });
    let reply = Control { kind, ..control }.encode(&packet.base.reversed(), 0, Framing::Udp);
    reply.bytes().into()
}

/// Lets a request wait with no answer, and returns when the end chose.
fn wait_in_vain(end: &mut Negotiation) -> Nanos {
    let mut now = 0;
    loop {
        end.poll(now, true, 1);
        match end.deadline() {
            Some(deadline) => now = deadline.max(now + 1),
            None => return now,
        }
    }
}

#[test]
fn responder_probes_once_and_follows_the_first_request() {
    let mut end = end(true);
    let probes = end.poll(0, false, 1);
    assert!(probes.metaroce.is_some() && probes.rocev2.is_none());
    assert!(end.poll(100 * RETRY_BOUND, false, 1).metaroce.is_none());
    assert_eq!((end.protocol(), end.deadline()), (None, None));
    assert_eq!(give(&mut end, RoceV2, &roce(4, PSN, 0)), Verdict::Deliver);
    assert_eq!((end.protocol(), end.is_over()), (Some(RoceV2), true));
}

#[test]
fn only_the_peers_queue_pair_chooses_metaroce() {
    let mut end = end(true);
    let probe = end.poll(0, true, 1).metaroce.unwrap();
    for error in [EchoError::NO_QP, EchoError::WRONG_SOURCE] {
        give(&mut end, MetaRoce, &echo_reply(&probe, error));
    }
    let answer = echo_reply(&probe, EchoError::NONE);
    let verdict = end.receive(MetaRoce, &[8; 16], frame(&answer));
    assert_eq!(verdict, Verdict::Drop(Counter::DropSourceAddress));
    assert_eq!(end.protocol(), None);
    give(&mut end, MetaRoce, &answer);
    assert_eq!((end.protocol(), end.is_over()), (Some(MetaRoce), true));
}

#[test]
fn stray_rocev2_packets_choose_nothing() {
    let mut end = end(true);
    let strays = [
        ack(PSN, 1),
        roce(4, PSN + (1 << 20), 0),
        roce(0x24, PSN, 0),
        roce(0x81, 0, 0),
    ];
    for packet in strays.iter().chain([&Vec::new()]) {
        assert!(matches!(give(&mut end, RoceV2, packet), Verdict::Drop(_)));
    }
    assert_eq!(end.protocol(), None);
}

#[test]
fn two_choosing_ends_come_to_metaroce_when_only_rocev2_probes_arrive_at_first() {
    let (mut a, mut b) = (end(true), end(true));
    let mut late = Vec::new();
    for now in (0..1000).map(|step| step * MS) {
        let probes = a.poll(now, true, 1);
        late.extend(probes.metaroce);
        if let Some(probe) = probes.rocev2 {
            assert_eq!(give(&mut b, RoceV2, probe.bytes()), Verdict::Consumed);
        }
    }
    assert_eq!((a.protocol(), b.protocol()), (None, None));
    let probe = late.first().unwrap();
    assert_eq!(give(&mut b, MetaRoce, probe.bytes()), Verdict::Deliver);
    give(&mut a, MetaRoce, &echo_reply(probe, EchoError::NONE));
    assert_eq!(
        (a.protocol(), b.protocol()),
        (Some(MetaRoce), Some(MetaRoce))
    );
}

#[test]
fn late_answers_of_rxe_do_not_reach_the_engine() {
    let mut end = end(true);
    end.poll(0, true, 1);
    end.poll(MS, true, 1);
    let blank = ack(0xff_ffff, 0);
    assert_eq!(give(&mut end, RoceV2, &blank), Verdict::Consumed);
    assert_eq!((end.protocol(), end.is_over()), (Some(RoceV2), false));
    assert_eq!(give(&mut end, RoceV2, &blank), Verdict::Consumed);
    assert!(end.is_over());
}

#[test]
fn nor_do_those_of_a_queue_pair_that_rxe_has_used_before() {
    let mut end = end(true);
    end.poll(0, true, 1);
    end.poll(MS, true, 1);
    for _ in 0..2 {
        assert_eq!(give(&mut end, RoceV2, &ack(PSN + 9, 0)), Verdict::Consumed);
    }
}

#[test]
fn peer_that_is_not_ready_has_as_long_as_the_settings_give_it() {
    let mut config = *end(true).config();
    config.settings.hrnr_timeout_ms = 60_000;
    let mut end = Negotiation::new(&config, PEER, PSN);
    let probe = end.poll(0, true, 1).metaroce.unwrap();
    give(&mut end, MetaRoce, &echo_reply(&probe, EchoError::NO_QP));
    assert_eq!(wait_in_vain(&mut end), 60_000 * MS);
}

#[test]
fn real_ack_ends_the_wait_for_lost_answers() {
    let mut end = end(true);
    end.poll(0, true, 1);
    end.poll(MS, true, 1);
    give(&mut end, RoceV2, &ack(0xff_ffff, 0));
    assert_eq!(give(&mut end, RoceV2, &ack(PSN, 1)), Verdict::Deliver);
    assert!(end.is_over());
}

#[test]
fn rc_guesses_only_when_it_would_have_failed() {
    let mut rc = end(true);
    assert_eq!(wait_in_vain(&mut rc), RETRY_BOUND);
    assert_eq!((rc.protocol(), rc.replay().count()), (Some(RoceV2), 3));

    let mut patient = end(true);
    patient.record(Input::Limits(Limits {
        timeout: 0,
        ..Limits::default()
    }));
    for step in 0..100 {
        assert!(patient.poll(step * RETRY_BOUND, true, 1).rocev2.is_some());
    }
}

#[test]
fn stopped_host_probes_again_before_it_guesses() {
    let mut end = end(true);
    end.poll(0, true, 1);
    assert!(end.poll(2 * RETRY_BOUND, true, 1).metaroce.is_some());
    assert!(end.deadline().unwrap() > 2 * RETRY_BOUND);
    assert_eq!(end.protocol(), None);
}

#[test]
fn uc_corrects_a_wrong_guess() {
    let mut end = end(false);
    assert_eq!(wait_in_vain(&mut end), UC_WAIT);
    assert_eq!((end.protocol(), end.is_over()), (Some(RoceV2), false));
    let probes = end.poll(UC_WAIT + GUESS_INTERVAL, true, 1);
    assert!(probes.rocev2.is_none());
    give(
        &mut end,
        MetaRoce,
        &echo_reply(&probes.metaroce.unwrap(), EchoError::NONE),
    );
    assert_eq!((end.protocol(), end.is_over()), (Some(MetaRoce), true));
}

#[test]
fn uc_that_has_guessed_leaves_the_choice_to_its_peer() {
    let (mut a, mut b) = (end(false), end(false));
    wait_in_vain(&mut a);
    let late = b.poll(0, false, 1).metaroce.unwrap();
    give(&mut b, RoceV2, &roce(0x24, PSN, 0));
    let prompted = |_: &u32| {
        give(&mut a, MetaRoce, late.bytes());
        a.poll(UC_WAIT, false, 1).metaroce.is_some()
    };
    assert!((1..100).contains(&(0..100).filter(prompted).count()));
    assert_eq!((a.protocol(), b.protocol()), (Some(RoceV2), Some(RoceV2)));
}

/// A peer that has ignored every probe, and the time.
fn silent(mut peer: PeerProtocol, start: Nanos) -> (PeerProtocol, Nanos) {
    for probe in 0..MAX_UNANSWERED {
        let now = start + Nanos::from(probe) * PROBE_INTERVAL;
        assert_eq!(peer.poll(now), (Copies::Both, true));
        assert!(!peer.poll(now + 1).1);
    }
    (peer, start + Nanos::from(MAX_UNANSWERED) * PROBE_INTERVAL)
}

#[test]
fn datagrams_follow_what_the_peer_last_spoke() {
    let mut peer = PeerProtocol::default();
    peer.heard(MetaRoce, 0);
    assert_eq!(peer.poll(1), (Copies::One(MetaRoce), false));
    assert_eq!(peer.poll(LIFETIME / 2), (Copies::One(MetaRoce), true));
    peer.heard(RoceV2, LIFETIME);
    assert_eq!(peer.poll(LIFETIME), (Copies::One(RoceV2), true));
    assert_eq!(peer.poll(2 * LIFETIME), (Copies::Both, true));
}

#[test]
fn silent_peer_gets_rocev2_until_it_answers_or_is_forgotten() {
    let (mut peer, now) = silent(PeerProtocol::default(), 0);
    assert_eq!(peer.poll(now), (Copies::One(RoceV2), true));
    peer.heard(MetaRoce, now);
    assert_eq!(peer.poll(now).0, Copies::One(MetaRoce));

    let (mut peer, now) = silent(PeerProtocol::default(), 0);
    assert_eq!(peer.poll(now + IDLE), (Copies::Both, true));
}

#[test]
fn outage_does_not_take_metaroce_from_a_peer() {
    let mut peer = PeerProtocol::default();
    peer.heard(MetaRoce, 0);
    let (mut peer, now) = silent(peer, LIFETIME);
    assert_eq!(peer.poll(now).0, Copies::Both);
}
