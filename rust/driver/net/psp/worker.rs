// SPDX-License-Identifier: GPL-2.0

//! The work that may sleep, or that time makes due.

use super::{
    packets::{
        Arrival,
        Packet,
        Packets, //
    },
    table::Table,
    Psp, //
};
use crate::net::{
    Ports,
    TxBatch, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        rcu,
        ArcBorrow, //
    }, //
};
use metaroce_abstractions::{
    crypto::Gcm,
    sync::SoftirqsOff,
    timer, //
};
use metaroce_transport::{psp::Message, Counter, Nanos};

const SWEEP_INTERVAL: Nanos = 5_000_000_000;

/// What waits for the worker.
#[derive(Default)]
pub(super) struct Backlog {
    /// Packets with an unknown SPI, in the order of their arrival.
    packets: Table<usize, Packet>,
    next_sweep: Nanos,
}

impl Psp {
    /// Takes the current packet, and leaves a copy for the worker.
    #[cold]
    pub(super) fn defer(
        &self,
        arrival: &Arrival,
        packets: &mut Packets<'_>,
    ) -> Result<(), Counter> {
        if packets.has_waited() {
            // The keys have changed meanwhile.
            return Err(Counter::DropWrongKey);
        }
        let copy = self.backlog_budget.packet(arrival, packets.current_len());
        let mut copy = copy.ok_or(Counter::DropPspLimit)?;
        packets
            .copy_to(&mut copy.bytes)
            .ok_or(Counter::DropPspHeader)?;
        let mut backlog = self.backlog.lock();
        let place = backlog.packets.len();
        backlog
            .packets
            .insert(place, copy)
            .ok_or(Counter::DropPspLimit)?;
        drop(backlog);
        self.work.schedule();
        packets.advance();
        Ok(())
    }
}

/// Keeps the key of the SPI of `packet`, if that authenticates it. `spare` saves a cipher for the next.
fn learn_spi(ports: &Ports, packet: &Packet, spare: &mut Option<Gcm>) -> Result<(), Counter> {
    let header = Packets::waited(&packet.bytes).header();
    let header = header.ok_or(Counter::DropPspHeader)?;
    let association = header.association;
    let tenant = packet
        .arrival
        .origin
        .tenant()
        .and_then(|id| ports.psp.tenants.get(id));
    let keys = tenant
        .and_then(|it| it.keyring())
        .ok_or(Counter::DropNoKey)?;
    let key = keys.of(association.spi).ok_or(Counter::DropWrongKey)?;
    let session = key.current_session().ok_or(Counter::DropPspLimit)?;
    if (session.peers.get(association.index(), &rcu::read_lock())).is_some() {
        return Ok(());
    }

    let mut learn = || -> Result<bool> {
        let mut gcm = spare.take().map_or_else(Gcm::new, Ok)?;
        key.derive(association, &mut gcm)?;
        let mut text = KVec::from_elem(0, packet.bytes.len(), GFP_KERNEL)?;
        let (nonce, associated) = (header.nonce(), header.associated_len());
        let opened = gcm
            .request()?
            .open(nonce, associated, Some(&packet.bytes), &mut text);
        match opened {
            Ok(()) => session.add_peer(association, gcm)?,
            Err(_) => *spare = Some(gcm),
        }
        Ok(opened.is_ok())
    };
    let is_authentic = learn().or(Err(Counter::DropPspLimit))?;
    is_authentic.then_some(()).ok_or(Counter::DropWrongKey)
}

/// Notes who sent a packet under a key that this device lacks, and lets it know.
fn report_wrong_key(ports: &Ports, packet: &Packet) {
    let (psp, arrival) = (&ports.psp, &packet.arrival);
    // Other tenants' groups are no fault.
    if arrival.is_for_group() {
        return;
    }
    psp.reports.mismatch(&arrival.origin.flow);
    if Message::may_report(packet.bytes.len()) && psp.reports.may_notify() {
        psp.reply(&mut TxBatch::new(ports), arrival, Message::WrongKey);
    }
}

fn take_backlog(ports: &Ports) {
    let packets = mem::take(&mut ports.psp.backlog.lock().packets);
    let mut spare = None;
    for packet in packets.into_values() {
        match learn_spi(ports, &packet, &mut spare) {
            Ok(()) => {
                let (_softirqs, rcu) = (SoftirqsOff::new(), rcu::read_lock());
                ports.open(packet.arrival, &mut Packets::waited(&packet.bytes), &rcu);
            }
            Err(reason) => {
                ports.counters.inc(reason);
                if reason == Counter::DropWrongKey {
                    report_wrong_key(ports, &packet);
                }
            }
        }
        kernel::task::might_sleep();
    }
}

pub(super) fn run(ports: ArcBorrow<'_, Ports>) {
    let psp = &ports.psp;
    psp.renew_sessions();
    // The second time is for the packets that came before the first had learned their SPI. They
    // must be held before the challenge goes out, or later ones could overtake them.
    take_backlog(&ports);
    take_backlog(&ports);

    let now = timer::since_boot();
    let (must_sweep, mut next) = {
        let mut backlog = psp.backlog.lock();
        let is_due = backlog.next_sweep <= now;
        if is_due {
            backlog.next_sweep = now.saturating_add(SWEEP_INTERVAL);
        }
        (is_due, backlog.next_sweep)
    };
    for session in psp.master_keys().filter_map(|key| key.current_session()) {
        for table in session.inbound_tables() {
            let mut batch = TxBatch::new(&ports);
            let send = |arrival: &Arrival, challenge| psp.reply(&mut batch, arrival, challenge);
            let due = table.lock().poll(now, &ports.counters, &psp.reports, send);
            next = next.min(due);
        }
        if must_sweep {
            session.sweep(now);
        }
    }
    if psp.has_key() {
        (psp.timer).arm(timer::now().saturating_add(next.saturating_sub(now)));
    }
}
