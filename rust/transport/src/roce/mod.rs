// SPDX-License-Identifier: GPL-2.0

//! RoCEv2: InfiniBand's RC, UC and UD transports, with DCQCN.
//!
//! ```text
//!   Endpoint --+-- Connection --+-- requester: requests, acks, retries, the window
//!              |                +-- responder: PSN checks, execution, replies
//!              |                `-- egress:    the path, the budget, dcqcn
//!              `-- datagrams                                all of them use: wire
//! ```
//!
//! The ICRC covers the IP header, so the host adds and checks it.
//!
//! A PSN is a free-running `u32` here, of which a packet carries the low 24 bits.

mod connection;
mod context;
mod dcqcn;
mod egress;
mod endpoint;
mod requester;
mod responder;
pub mod wire;

pub use endpoint::Endpoint;
