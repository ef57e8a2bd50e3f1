// SPDX-License-Identifier: GPL-2.0

//! The path between a device and the network stack. Its unit of work is the batch.
//!
//! ```text
//!            Outbox --> Egress --> GSO buffer --> route or link
//!   device                                                        network
//!            Client <-- Batch  <-- Demux      <-- GRO socket or link
//! ```
//!
//! A device has one [`Ports`], with up to 16 planes. The planes of a namespace share its sockets,
//! and each CPU's pages and routes.
//!
//! Lock order: RTNL, the registry, a queue pair's lock, then an [`Egress`] or a CPU's cache.

mod batch;
mod burst;
mod demux;
mod flow;
mod network;
mod outbox;
mod pages;
mod ports;
mod registry;
mod routes;
mod source_routes;

pub(crate) use self::{
    batch::{
        Batch,
        Frame, //
    },
    flow::{
        Encapsulation,
        Flow,
        Origin, //
    },
    outbox::{
        Egress,
        Outbox,
        Train, //
    },
    ports::{
        Client,
        Ports,
        MAX_PLANES, //
    },
    registry::Stack, //
};
pub(crate) use metaroce_abstractions::net::Membership;
