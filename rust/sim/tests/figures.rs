// SPDX-License-Identifier: GPL-2.0

//! The worked figures of the specification.

use metaroce_sim::endpoint::{request, write, Event, Local, Outgoing, Setup, TagSetup};
use metaroce_sim::experiments::with;
use metaroce_sim::script::{ack_of, acks_in, data_in, Script};
use metaroce_sim::time::{MS, US};
use metaroce_transport::{
    metaroce::wire::{Ack, AckStatus, Data},
    Operation, Settings, Status, Trailer,
};

fn setup(assignments: &str) -> Setup {
    let mut setup = Setup::new(with(
        &with(&Settings::DEFAULT, "cc=baseline sack=immediate"),
        assignments,
    ));
    setup.config.ordered_placement = false;
    setup
}

/// The FSNs that were sent again, and those that were sent for the first time.
fn fsns(sent: &[Outgoing]) -> [Vec<u16>; 2] {
    let data = data_in(sent);
    [true, false].map(|again| {
        let chosen = data.iter().filter(|data| data.retransmission == again);
        chosen.map(|data| data.fsn.0).collect()
    })
}

#[test]
fn figure_4_8() {
    let mut script = Script::plain(&setup("tx_flows=1 initial_window=10 fwnd_max=10"));
    let mut sent = script.post(0, write(100 * 4096));
    assert_eq!(fsns(&sent), [vec![], Vec::from_iter(0..10)]);

    // Each ack's cumulative FSN and vector, then what is sent again and what is new. The figure
    // sends 13 before it repairs 6. Here repairs come first, and 5 and 6 each cost a packet of window.
    let rows: [(u16, u64, &[u16], &[u16]); 6] = [
        (1, 0, &[], &[10, 11]),
        (1, 0b10, &[2], &[]),
        (1, 0b110, &[], &[12]),
        (1, 0b100110, &[5, 6], &[]),
        (1, 0b1100110, &[], &[]),
        (4, 0b11100, &[], &[13, 14]),
    ];
    // On so slow a path, packets leave one by one instead of waiting to form a burst.
    script.now += 10 * MS;
    for (cumulative, vector, again, new) in rows {
        let max = cumulative + (u64::BITS - vector.leading_zeros()) as u16;
        // The last ack answers the repair of 2.
        let cause = if cumulative == 4 { 2 } else { max };
        let latest = data_in(&sent).into_iter().rfind(|data| data.fsn.0 == cause);
        let answer = script.ack(0, &ack_of(&latest.unwrap(), cumulative, vector));
        assert_eq!(fsns(&answer), [again, new]);
        assert!(data_in(&answer)
            .iter()
            .all(|data| data.una.0 == cumulative + 1));
        sent.extend(answer);
    }
}

#[test]
fn figure_4_10() {
    let mut script = Script::plain(&setup("tx_flows=1 rto_burst=5 eager_tail=off lambda=0.125"));
    let first = script.post(0, write(16 * 4096));
    assert_eq!(fsns(&first)[1], Vec::from_iter(0..16));

    let burst = script.expire();
    assert_eq!(fsns(&burst), [vec![0, 1, 2, 3, 4], vec![]]);
    assert!(data_in(&burst).iter().all(|data| data.timeout));
    assert_ne!(burst[0].steering.port, first[0].steering.port);

    // The answer shows that 6 and 7 had arrived. The cursor goes on from 5, and skips them.
    script.now += 10 * US;
    let rest = script.ack(0, &ack_of(&data_in(&burst)[4], 4, 0b110));
    assert_eq!(fsns(&rest), [vec![5, 8, 9, 10, 11, 12, 13, 14, 15], vec![]]);
}

/// A sender and a receiver with three tags, of which the last has no receives, after the eight
/// sends of figure 4.12. Returns them with those packets and the last ack.
fn refusals() -> (Script, Script, Vec<Outgoing>, Outgoing) {
    let mut setup = setup("tx_flows=1");
    setup.tags = vec![TagSetup::default(); 3];
    for (tag, number) in setup.tags.iter_mut().zip(0..) {
        tag.config.tag = number;
    }
    let (mut sender, mut receiver) = (Script::plain(&setup), Script::plain(&setup.peer()));
    for (id, tag) in (0..).zip([0, 0, 0, 1, 1]) {
        let now = receiver.now;
        receiver
            .endpoint
            .post_receive(now, tag, Local::new(id, 64), false);
    }
    let send = request(Operation::Send(Trailer::None), 64);
    let tags = [0, 1, 2, 0, 2, 1, 0, 2].into_iter();
    let sent: Vec<_> = tags.flat_map(|tag| sender.post(tag, send)).collect();
    let acks = sent
        .iter()
        .flat_map(|sent| receiver.receive(sent.arrived()));
    let last = acks.last().unwrap();
    (sender, receiver, sent, last)
}

/// A packet's FSN, tag, MSN and POSN.
fn binding(data: &Data) -> (u16, u8, u16, u16) {
    (data.fsn.0, data.tag, data.msn.0, data.posn)
}

/// An ack's cumulative and max FSN, and the first words of its vectors.
fn report(ack: &Ack) -> (u16, u16, u64, u64) {
    (
        ack.cumulative.0,
        ack.max.0,
        ack.received.0[0],
        ack.refused.0[0],
    )
}

#[test]
fn figure_4_12() {
    let (_, _, sent, last) = refusals();
    let scoreboard = [
        (0, 0),
        (1, 0),
        (2, 0),
        (0, 1),
        (2, 1),
        (1, 1),
        (0, 2),
        (2, 2),
    ];
    let expected = (0..)
        .zip(scoreboard)
        .map(|(fsn, (tag, msn))| (fsn, tag, msn, 0));
    assert!(data_in(&sent).iter().map(binding).eq(expected));

    let ack = acks_in(&[last])[0];
    assert!(matches!(ack.status, AckStatus::Brnr(_)));
    assert_eq!(report(&ack), (1, 7, 0b011010, 0b100101));
}

#[test]
fn figure_4_13() {
    let (mut sender, mut receiver, _, last) = refusals();
    sender.now += 10 * US;
    assert!(sender.receive(last.arrived()).is_empty());
    // The RNR-Cancel that this causes is lost.
    for id in 0..3 {
        let now = receiver.now;
        receiver
            .endpoint
            .post_receive(now, 2, Local::new(id, 64), false);
    }
    receiver.flush();

    let probe = std::iter::repeat_with(|| sender.expire()).find(|sent| !sent.is_empty());
    let probe = probe.unwrap();
    let [data] = data_in(&probe)[..] else {
        panic!("one packet probes: {probe:?}");
    };
    assert_eq!((binding(&data), data.una.0), ((8, 2, 0, 0), 8));
    assert!(!data.retransmission && !data.timeout);

    let answer = receiver.receive(probe[0].arrived());
    assert_eq!(report(&acks_in(&answer)[0]), (8, 8, 0, 0));
    let rest = sender.receive(answer[0].arrived());
    let bindings = data_in(&rest)
        .iter()
        .map(|d| (binding(d), d.una.0))
        .collect::<Vec<_>>();
    assert_eq!(bindings, [((9, 2, 1, 0), 9), ((10, 2, 2, 0), 9)]);

    for ack in rest
        .iter()
        .flat_map(|sent| receiver.receive(sent.arrived()))
    {
        sender.receive(ack.arrived());
    }
    let succeeded = |event: &&Event| matches!(event, Event::RequestDone(_, _, Status::Success));
    assert_eq!(sender.events.iter().filter(succeeded).count(), 8);
}

/// The packets of a 42-packet write in fast start, as rows of POSNs by FSN and flow, and the path
/// of each flow.
fn fast_start(ports: u16) -> (Vec<Vec<u16>>, [u8; 8]) {
    let mut setup = setup("fast_start_burst=4 initial_window=64");
    setup.config.settings.tx_flows = 8 / ports.count_ones();
    setup.link.ports = ports;
    let mut sent = Script::plain(&setup).post(0, write(42 * 4096));
    sent.sort_by_key(|sent| sent.steering.flow);
    let (mut rows, mut paths) = (vec![Vec::new(); 6], [0; 8]);
    for (sent, data) in sent.iter().zip(data_in(&sent)) {
        rows[usize::from(data.fsn.0)].push(data.posn);
        paths[usize::from(sent.steering.flow)] = sent.steering.path;
    }
    (rows, paths)
}

#[test]
fn figure_6_2() {
    let figure: [&[u16]; 6] = [
        &[0, 4, 8, 12, 16, 20, 24, 28],
        &[1, 5, 9, 13, 17, 21, 25, 29],
        &[2, 6, 10, 14, 18, 22, 26, 30],
        &[3, 7, 11, 15, 19, 23, 27, 31],
        &[32, 33, 34, 35, 36, 37, 38, 39],
        &[40, 41],
    ];
    assert_eq!(fast_start(0b1).0, figure);
}

#[test]
fn figure_6_3() {
    let figure: [&[u16]; 6] = [
        &[0, 1, 8, 9, 16, 17, 24, 25],
        &[2, 3, 10, 11, 18, 19, 26, 27],
        &[4, 5, 12, 13, 20, 21, 28, 29],
        &[6, 7, 14, 15, 22, 23, 30, 31],
        &[32, 33, 34, 35, 36, 37, 38, 39],
        &[40, 41],
    ];
    let (rows, paths) = fast_start(0b11);
    assert_eq!(rows, figure);
    assert_eq!(paths.map(|path| path ^ paths[0]), [0, 1, 0, 1, 0, 1, 0, 1]);
}
