// SPDX-License-Identifier: GPL-2.0

/* bindgen reads every helper as one file, where this would define other headers' events too. */
#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include "metaroce_trace.h"

void rust_helper_trace_metaroce_loss(u32 qpn, u16 flow, u16 fsn, u32 packets)
{
	trace_metaroce_loss(qpn, flow, fsn, packets);
}

void rust_helper_trace_metaroce_timeout(u32 qpn, u16 flow, u16 fsn, u64 rto_ns)
{
	trace_metaroce_timeout(qpn, flow, fsn, rto_ns);
}

void rust_helper_trace_metaroce_path_change(u32 qpn, u16 flow, u8 path, u16 port)
{
	trace_metaroce_path_change(qpn, flow, path, port);
}

void rust_helper_trace_metaroce_window(u32 qpn, u16 flow, u32 window, u32 qp_window)
{
	trace_metaroce_window(qpn, flow, window, qp_window);
}

void rust_helper_trace_metaroce_rtt(u32 qpn, u16 flow, u64 rtt_ns, u64 srtt_ns)
{
	trace_metaroce_rtt(qpn, flow, rtt_ns, srtt_ns);
}
