// SPDX-License-Identifier: GPL-2.0

//! MetaRoCE 1.0.
//!
//! ```text
//!   Endpoint --+-- Connection --+-- reliability: flows, acks, windows, paths
//!              |                `-- message:     tags, requesters, responders
//!              |-- unreliable: a UC queue pair's connection
//!              `-- stateless replies, datagrams          all of them use: wire
//! ```
//!
//! A new opcode goes in `wire::DataKind`. `message::requester` then makes it from an
//! [`Operation`](crate::Operation), and `message::responder` carries it out. If it is a new verb too,
//! the driver's `queue::request` makes that operation from the provider's work request.

mod addresses;
mod connection;
mod context;
mod endpoint;
mod message;
mod peer;
mod reliability;
mod stateless;
mod unreliable;
pub mod wire;

pub use endpoint::Endpoint;
pub(crate) use reliability::retry_bound;
