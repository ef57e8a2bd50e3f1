// SPDX-License-Identifier: GPL-2.0

//! RoCEv2's rules, as chapter 9 of the InfiniBand specification and the DCQCN paper give them.

mod bench;
mod dcqcn;
mod requester;
mod responder;
#[path = "../scenarios/mod.rs"]
mod scenario;
