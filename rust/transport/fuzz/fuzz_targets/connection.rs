// SPDX-License-Identifier: GPL-2.0

//! Feeds altered and forged packets to two live connections.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| metaroce_sim::tamper::run(input));
