// SPDX-License-Identifier: GPL-2.0

//! Runs the transport, unchanged, on a seeded discrete-event fabric.
//!
//! A [`world`] joins [`endpoint`]s to a [`fabric`]. A [`trial`] fills one at random and has the
//! [`check`]ers watch it, and the [`experiments`] fill one from a scenario and measure it. A
//! [`script`] drives a single endpoint packet by packet, and the fuzzer is left to [`tamper`] with two.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

pub mod check;
pub mod endpoint;
pub mod experiments;
pub mod fabric;
pub mod roce;
pub mod script;
pub mod tamper;
pub mod tcp;
pub mod time;
pub mod trial;
pub mod world;
