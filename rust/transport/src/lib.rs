// SPDX-License-Identifier: GPL-2.0

//! The RDMA transport, as state machines with no I/O, clock or lock.
//!
//! An [`Engine`] is a protocol's end of one queue pair; [`metaroce`] and [`roce`] have one each.
//! Its [`Host`] feeds it [`Input`]s and the time, and does for it whatever touches memory, queues or
//! the network. The kernel module, the simulator, the tests and the fuzzer all run this same code.
//!
//! Numbers in parentheses, like (4.2.3), are sections of the MetaRoCE specification.
//!
//! The lints below leave no way to panic. Nothing is allocated per packet: queues grow to what
//! the traffic needs, and are freed when it stops.

#![no_std]
#![forbid(unsafe_code)]
#![deny(
    missing_docs,
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod auto;
pub mod cc;
mod config;
mod counters;
pub mod device;
mod engine;
pub mod framing;
mod header;
mod host;
pub mod icrc;
pub mod metaroce;
pub mod psp;
mod reachability;
pub mod roce;
pub mod settings;
mod status;
mod util;
mod verbs;

pub use config::{Config, Limits, Path, TagConfig, MAX_PATHS};
pub use counters::Counter;
pub use engine::{DeviceHost, Engine, Host, Input, Stop};
pub use header::Header;
pub use host::{
    Address, Allocator, Class, Fault, Frame, Link, Location, Lock, Memory, Observer, Outer,
    Payload, Platform, Reception, Run, Source, Steering, Target, Trace, Transmission, WorkQueues,
};
pub use reachability::{Probe, ProbeWait, Reachability};
pub use settings::Settings;
pub use status::{ConnectionStatus, FlowStatus};
pub use util::{Bitmap, Nanos, Serial};
pub use verbs::{
    Access, Arrival, ArrivalKind, Atomic, AtomicOp, Datagram, Event, Operation, Rdma, Receive,
    Request, Reth, Status, Trailer,
};
