// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::time::US;

/// Carries a 1,000-byte frame in one microsecond, and delays it by another.
const LINK: LinkSpec = LinkSpec {
    mbps: 8000,
    delay: US,
    buffer: u64::MAX,
    ecn: None,
    trim: false,
};

fn fabric(nic: LinkSpec) -> Fabric<u16> {
    let topology = Topology {
        planes: 1,
        leaves: 2,
        hosts_per_leaf: 1,
        spines: 4,
        nic,
        switch: LINK,
    };
    Fabric::new(topology, 1)
}

/// Sends `count` numbered frames at once, and returns those that arrive with their times.
fn burst(fabric: &mut Fabric<u16>, count: u16, ports: u16) -> Vec<(Nanos, Frame<u16>)> {
    for cargo in 0..count {
        let frame = Frame {
            to: 1,
            entropy: cargo % ports,
            bytes: 1000,
            ecn_capable: true,
            cargo,
            ..Frame::default()
        };
        fabric.send(0, frame);
    }
    let mut arrived = Vec::new();
    while let Some(now) = fabric.next_time() {
        if let Some(frame) = fabric.step() {
            arrived.push((now, frame));
        }
    }
    arrived
}

#[test]
fn frames_arrive_in_order_at_the_link_rate() {
    let arrived = burst(&mut fabric(LINK), 3, 1);
    let seen: Vec<_> = arrived.iter().map(|(at, f)| (*at, f.cargo)).collect();
    assert_eq!(seen, [(8 * US, 0), (9 * US, 1), (10 * US, 2)]);
}

#[test]
fn a_filling_queue_marks_and_then_drops() {
    let nic = LinkSpec {
        buffer: 5000,
        ecn: Some((2500, 2500)),
        ..LINK
    };
    let arrived = burst(&mut fabric(nic), 10, 1);
    let marks: Vec<_> = arrived.iter().map(|(_, f)| f.congested).collect();
    assert_eq!(marks, [false, false, false, true, true]);
}

#[test]
fn trimmed_frames_overtake_the_queue() {
    let nic = LinkSpec {
        buffer: 3000,
        trim: true,
        ..LINK
    };
    let arrived = burst(&mut fabric(nic), 4, 1);
    let seen: Vec<_> = arrived.iter().map(|(_, f)| (f.cargo, f.trimmed)).collect();
    assert_eq!(seen, [(3, true), (0, false), (1, false), (2, false)]);
}

#[test]
fn a_dead_spine_takes_its_share_of_source_ports() {
    let mut fabric = fabric(LINK);
    let trunk = Hop::Between(0, 4);
    fabric.link_mut(0, trunk).faults.loss = 1.0;
    assert!((700..800).contains(&burst(&mut fabric, 1000, 1000).len()));
}

#[test]
fn faults_strike_at_their_rates() {
    let mut fabric = fabric(LINK);
    fabric.impair(Faults {
        loss: 0.1,
        duplicate: 0.5,
        reorder: (0.1, 50 * US),
        ..Faults::default()
    });
    let arrived = burst(&mut fabric, 10_000, 1);
    assert!((900..1100).contains(&fabric.total(|stats| stats.lost)));
    assert!((13_200..13_800).contains(&arrived.len()));
    assert!(!arrived.is_sorted_by_key(|(_, frame)| frame.cargo));
}

#[test]
fn a_queue_keeps_its_bytes_when_the_rate_changes() {
    let mut fabric = fabric(LINK);
    let frame = Frame {
        to: 1,
        bytes: 1000,
        ..Frame::default()
    };
    (0..10).for_each(|_| fabric.send(0, frame.clone()));
    let link = fabric.link_mut(0, Hop::FromHost(0));
    link.set_spec(2 * US, LinkSpec { mbps: 80, ..LINK });
    assert_eq!((link.depth(2 * US), link.wait(2 * US)), (8000, 800 * US));
}
