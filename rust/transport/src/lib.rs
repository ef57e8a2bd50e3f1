// SPDX-License-Identifier: GPL-2.0

//! MetaRoCE 1.0, as state machines with no I/O, clock or lock.
//!
//! A [`Connection`] is one end of a queue pair. Its [`Host`] feeds it packets and the time, and
//! does for it whatever touches memory, queues or the network. The kernel module, the simulator,
//! the tests and the fuzzer all run this same code.
//!
//! Numbers in parentheses, like (4.2.3), are sections of the specification.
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

mod bitmap;
mod config;
mod congestion;
mod connection;
mod context;
mod counters;
mod device;
mod flow;
mod host;
mod outbound;
mod receiver;
mod requester;
mod responder;
mod ring;
mod rtt;
mod sender;
mod serial;
pub mod settings;
mod status;
mod tags;
pub mod wire;
mod work;

pub use bitmap::Bitmap;
pub use config::{Config, Limits, Path, TagConfig, MAX_PATHS};
pub use connection::{Connection, Stop};
pub use counters::Counter;
pub use device::Device;
pub use host::{
    Access, Class, Envelope, Event, Fault, Host, Link, Location, Payload, Platform, Run, Source,
    Target, Trace,
};
pub use receiver::Followers;
pub use serial::Serial;
pub use settings::Settings;
pub use status::{ConnectionStatus, FlowStatus};
pub use work::{Arrival, ArrivalKind, Operation, Rdma, Receive, Request, Status};

/// A time or a duration in nanoseconds. Times come from any clock that does not run backwards.
pub type Nanos = u64;
