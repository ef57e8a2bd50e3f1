// SPDX-License-Identifier: GPL-2.0

//! The rules of spec 9.1 that need an exact clock, or a view of the windows. One connection runs
//! against a script. `selftests/wire` does the same to the module for all other rules.

mod acks;
mod algorithms;
mod bench;
mod growth;
mod held;
mod loaded;
mod messages;
mod ports;
mod rates;
mod timing;
mod turns;
