// SPDX-License-Identifier: GPL-2.0

//! Encryption with PSP. `Documentation/encryption.rst` gives the protocol.
//!
//! ```text
//!   addresses --> Tenant --> Keyring --> MasterKey --> Session --> our SPI, and a stream to each peer
//!                                                              `-> peers' SPIs, and their streams
//! ```
//!
//! The data path follows those links under RCU. A packet from a known SPI is decrypted where it
//! arrives. Making a cipher sleeps, so any other waits for the [worker], which also sends the
//! challenges and forgets what is idle. Nothing is kept for a packet that is not authentic.
//!
//! Lock order: [`Psp::changing`], then a table of streams, then the [`Reports`], a [`TxQueue`] or a
//! CPU's cache.

mod inbound;
mod keys;
mod packets;
mod receive;
mod reports;
mod send;
mod session;
mod table;
mod tenant;
mod worker;

pub(crate) use self::tenant::{
    Clearance,
    TenantId, //
};

use self::{
    packets::Budget,
    reports::Reports,
    tenant::Tenants,
    worker::Backlog, //
};
use super::{
    Ports,
    TxQueue, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    }, //
};
use metaroce_abstractions::{
    new_bh_lock,
    snapshot::Snapshots,
    sync::BhLock,
    timer::Timer,
    work::{
        Context,
        Work, //
    }, //
};
use metaroce_transport::settings::Cipher;

/// The memory for packets that wait for the worker. Strangers can fill it.
const BACKLOG_BYTES: usize = 32 << 20;

/// The memory for authentic packets that wait for the answer to a challenge.
const HELD_BYTES: usize = 64 << 20;

/// A device's keys, and all that it knows under them. It must be dropped in process context.
#[pin_data]
pub(crate) struct Psp {
    /// Held across any change to the tenants, their keys or their sessions. It has the setting `cipher`.
    #[pin]
    changing: Mutex<Cipher>,
    #[pin]
    tenants: Tenants,
    snapshots: Arc<Snapshots>,
    #[pin]
    backlog: BhLock<Backlog>,
    backlog_budget: Budget,
    held_budget: Budget,
    #[pin]
    pub(crate) reports: Reports,
    /// For the packets that the device sends for itself.
    tx_queue: Arc<TxQueue>,
    #[pin]
    work: Work<Ports>,
    #[pin]
    timer: Timer<Ports>,
}

impl Psp {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            changing <- new_mutex!(Cipher::default(), "Psp::changing"),
            tenants <- Tenants::new(),
            snapshots: Arc::pin_init(Snapshots::new(), GFP_KERNEL)?,
            backlog <- new_bh_lock!(Backlog::default(), "Psp::backlog"),
            backlog_budget: Budget::new(BACKLOG_BYTES)?,
            held_budget: Budget::new(HELD_BYTES)?,
            reports <- Reports::new(),
            tx_queue: TxQueue::new()?,
            work <- Work::new(Context::Process),
            timer <- Timer::new(),
        })
    }

    /// Lets the worker run, until [`Self::stop`]. `ports` has this as its field.
    pub(super) fn start(&self, ports: &Arc<Ports>) -> Result {
        self.work.attach(ports.clone(), worker::run)?;
        (self.timer).attach(ports.clone(), |ports| ports.psp.work.schedule())
    }

    /// Waits for the worker, and wipes the keys.
    pub(super) fn stop(&self) {
        self.timer.shutdown();
        self.work.shutdown();
        let _changing = self.changing.lock();
        self.tenants.clear();
    }
}
