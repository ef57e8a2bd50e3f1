// SPDX-License-Identifier: GPL-2.0

//! A software RDMA device that speaks MetaRoCE.
//!
//! This crate joins the transport, which knows the protocol, to the abstractions, which know the
//! kernel. `Documentation/architecture.rst` describes the whole, and gives the lock order.
//!
//! Each folder uses only those to its right:
//!
//! ```text
//!   verbs --> qp --> engine --+--> queue  --> memory
//!                             `--> config --> net, cc
//! ```

mod cc;
mod config;
mod counters;
mod engine;
mod limits;
mod memory;
mod net;
mod qp;
mod queue;
mod verbs;

use kernel::prelude::*;
use metaroce_abstractions::rdma;

module! {
    type: MetaRoce,
    name: "metaroce",
    description: "Software RDMA over MetaRoCE",
    license: "GPL",
    alias: ["rdma-link-metaroce"],
}

struct MetaRoce {
    _links: rdma::Registration<verbs::Links>,
    _algorithms: cc::Algorithms,
}

impl kernel::Module for MetaRoce {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _algorithms: cc::Algorithms::new(module)?,
            _links: rdma::Registration::new(verbs::Links::new(module)?)?,
        })
    }
}
