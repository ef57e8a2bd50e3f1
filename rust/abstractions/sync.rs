// SPDX-License-Identifier: GPL-2.0

//! Synchronisation that [`kernel::sync`] lacks: spinlocks that mask interrupts, and lookups under
//! RCU.

pub mod barrier;
mod rcu;
mod readers;
mod softirq;
mod spinlock;

pub use self::{
    rcu::{
        RcuCell,
        RcuTable,
        Retired, //
    },
    readers::{
        BatchGuard,
        Counted,
        CountedGuard,
        ReadGuard, //
    },
    softirq::SoftirqsOff,
    spinlock::{
        BhBackend,
        BhGuard,
        BhLock,
        IrqBackend,
        IrqLock, //
    }, //
};
