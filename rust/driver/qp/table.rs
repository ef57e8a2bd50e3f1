// SPDX-License-Identifier: GPL-2.0

//! What the queue pairs of a device share.

use super::{multicast::Groups, pair::Pair, split_number, strangers::Allowance, turns::Turns};
use crate::net::Egress;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};
use metaroce_abstractions::{alloc::Account, sync::RcuTable};
use metaroce_transport::{self as transport, Settings};

/// What a held packet costs beside its bytes.
const HELD_OVERHEAD: usize = 64;

/// The queue pairs of a device.
#[pin_data]
pub(crate) struct QueuePairs {
    /// By number. A tag other than zero only reserves the number by which the core knows it.
    #[pin]
    pub(super) table: RcuTable<Pair>,
    pub(super) transport: transport::Device,
    #[pin]
    pub(super) turns: Turns,
    #[pin]
    pub(super) groups: Groups,
    /// For the answers that no queue pair sends.
    #[pin]
    pub(super) egress: Egress,
    pub(super) allowance: Allowance,
    /// The bytes of the packets that are held, and the most that there may be.
    held: Arc<Atomic<usize>>,
    hold_limit: Atomic<usize>,
    datagram_dscp: Atomic<u32>,
}

impl QueuePairs {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            table <- RcuTable::new(),
            transport: transport::Device::new(),
            turns <- Turns::new(),
            groups <- Groups::new(),
            egress <- Egress::new(),
            allowance: Allowance::new(),
            held: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            hold_limit: Atomic::new(0),
            datagram_dscp: Atomic::new(0),
        })
        .pin_chain(|qps| {
            qps.configure(&Settings::DEFAULT);
            Ok(())
        })
    }

    /// Takes on the device's settings.
    pub(crate) fn configure(&self, settings: &Settings) {
        self.hold_limit.store(
            (settings.device_hold_mib as usize).saturating_mul(1 << 20),
            Relaxed,
        );
        self.datagram_dscp.store(settings.data_dscp, Relaxed);
    }

    pub(super) fn datagram_dscp(&self) -> u32 {
        self.datagram_dscp.load(Relaxed)
    }

    /// Tells the tag `number` that its shared queue has a receive again. Works in any context.
    pub(crate) fn receive_posted(&self, number: u32) {
        if let Some(pair) = self.table.get(split_number(number).0, &rcu::read_lock()) {
            pair.kick();
        }
    }

    /// Copies `payload`, unless the device holds all that it may.
    pub(super) fn hold(&self, payload: &[u8], account: &Account) -> Option<Held> {
        // The allocator rounds up.
        let cost = payload.len().next_power_of_two() + HELD_OVERHEAD;
        let before = self.held.fetch_add(cost, Relaxed);
        let mut held = Held {
            bytes: KVec::new(),
            cost,
            total: self.held.clone(),
        };
        (before.saturating_add(cost) <= self.hold_limit.load(Relaxed)).then_some(())?;
        account
            .charge(|flags| held.bytes.extend_from_slice(payload, flags))
            .ok()?;
        Some(held)
    }
}

/// The payload of a packet that waits for earlier ones, counted against the device's limit.
pub(super) struct Held {
    bytes: KVec<u8>,
    cost: usize,
    total: Arc<Atomic<usize>>,
}

impl Held {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.add(self.cost.wrapping_neg(), Relaxed);
    }
}
