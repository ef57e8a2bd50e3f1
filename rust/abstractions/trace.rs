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

/// Records that a flow's window is now `window` packets, and its queue pair's `qp_window`.
pub fn window(qpn: u32, flow: u16, window: u32, qp_window: u32) {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::trace_metaroce_window(qpn, flow, window, qp_window) };
}

/// Records a round trip of a flow, and the smoothed one that results.
pub fn rtt(qpn: u32, flow: u16, rtt_ns: u64, srtt_ns: u64) {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::trace_metaroce_rtt(qpn, flow, rtt_ns, srtt_ns) };
}

/// Whether the tracepoint of [`window`] or that of [`rtt`] is enabled.
///
/// It tests their static keys, so while both are disabled it is two no-op instructions.
#[cfg(CONFIG_TRACEPOINTS)]
#[inline(always)]
pub fn is_congestion_traced() -> bool {
    // The kernel's `declare_trace!` finds only tracepoints that are in its own bindings.
    use kernel::{
        bindings::tracepoint,
        jump_label::static_branch_unlikely, //
    };

    #[allow(
        improper_ctypes,
        reason = "some configurations leave members of it empty"
    )]
    extern "C" {
        static mut __tracepoint_metaroce_window: tracepoint;
        static mut __tracepoint_metaroce_rtt: tracepoint;
    }

    // SAFETY: `helpers/trace.c` defines both tracepoints, and the `key` of each is a static key.
    unsafe {
        static_branch_unlikely!(__tracepoint_metaroce_window, tracepoint, key)
            || static_branch_unlikely!(__tracepoint_metaroce_rtt, tracepoint, key)
    }
}

/// Whether the tracepoint of [`window`] or that of [`rtt`] is enabled. This kernel has neither.
#[cfg(not(CONFIG_TRACEPOINTS))]
#[inline(always)]
pub fn is_congestion_traced() -> bool {
    false
}
