// SPDX-License-Identifier: GPL-2.0

//! The path between a device and the network stack. Its unit of work is the batch.
//!
//! ```text
//!            TxBatch -> TxQueue --> seal  ------> route or link
//!   device                                                        network
//!            Client <-- Batch  <-- Demux      <-- GRO socket or link
//! ```
//!
//! A device has one [`Ports`], with up to 16 planes. It sends and receives on those and on
//! the netdevs above them. The netdevs of a namespace share its sockets, and each CPU's routes.
//!
//! Lock order: RTNL, the registry, a queue pair's lock, then a [`TxQueue`] or a CPU's cache.

mod burst;
mod demux;
mod exits;
mod flow;
mod interfaces;
mod neighbours;
mod network;
mod pages;
mod ports;
mod prefix;
mod psp;
mod registry;
mod routes;
mod rx;
mod seal;
mod source_routes;
mod tx;

pub(crate) use self::{
    flow::{
        mac_address,
        Encapsulation,
        Flow,
        Origin, //
    },
    ports::{
        Client,
        Ports,
        MAX_PLANES, //
    },
    prefix::Prefix,
    psp::{
        Clearance,
        TenantId, //
    },
    registry::Stack, //
    rx::Batch,
    tx::{
        PacketWriter,
        TxBatch,
        TxPart,
        TxQueue, //
    },
};
pub(crate) use metaroce_abstractions::net::Membership;
