// SPDX-License-Identifier: GPL-2.0

//! The module's tracepoints, which work in any context.
//!
//! C header: `helpers/metaroce_trace.h`

use crate::bindings;

/// Records that `packets` of a flow, whose oldest unacknowledged FSN is `fsn`, were found missing.
pub fn loss(qpn: u32, flow: u16, fsn: u16, packets: u32) {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::trace_metaroce_loss(qpn, flow, fsn, packets) };
}

/// Records that a flow's retransmission timer expired after `rto_ns`.
pub fn timeout(qpn: u32, flow: u16, fsn: u16, rto_ns: u64) {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::trace_metaroce_timeout(qpn, flow, fsn, rto_ns) };
}

/// Records that a flow moved to `path` and the source port `port`.
pub fn path_change(qpn: u32, flow: u16, path: u8, port: u16) {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::trace_metaroce_path_change(qpn, flow, path, port) };
}
