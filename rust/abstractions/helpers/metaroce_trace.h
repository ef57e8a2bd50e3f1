/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM metaroce

#if !defined(METAROCE_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define METAROCE_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(metaroce_loss,
	TP_PROTO(u32 qpn, u16 flow, u16 fsn, u32 packets),
	TP_ARGS(qpn, flow, fsn, packets),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u16, flow)
		__field(u16, fsn)
		__field(u32, packets)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__entry->flow = flow;
		__entry->fsn = fsn;
		__entry->packets = packets;
	),
	TP_printk("qpn=%u flow=%u fsn=%u packets=%u",
		  __entry->qpn, __entry->flow, __entry->fsn, __entry->packets)
);

TRACE_EVENT(metaroce_timeout,
	TP_PROTO(u32 qpn, u16 flow, u16 fsn, u64 rto_ns),
	TP_ARGS(qpn, flow, fsn, rto_ns),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u16, flow)
		__field(u16, fsn)
		__field(u64, rto_ns)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__entry->flow = flow;
		__entry->fsn = fsn;
		__entry->rto_ns = rto_ns;
	),
	TP_printk("qpn=%u flow=%u fsn=%u rto_ns=%llu",
		  __entry->qpn, __entry->flow, __entry->fsn, __entry->rto_ns)
);

TRACE_EVENT(metaroce_path_change,
	TP_PROTO(u32 qpn, u16 flow, u8 path, u16 port),
	TP_ARGS(qpn, flow, path, port),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u16, flow)
		__field(u16, port)
		__field(u8, path)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__entry->flow = flow;
		__entry->port = port;
		__entry->path = path;
	),
	TP_printk("qpn=%u flow=%u path=%u port=%u",
		  __entry->qpn, __entry->flow, __entry->path, __entry->port)
);

TRACE_EVENT(metaroce_window,
	TP_PROTO(u32 qpn, u16 flow, u32 window, u32 qp_window),
	TP_ARGS(qpn, flow, window, qp_window),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u16, flow)
		__field(u32, window)
		__field(u32, qp_window)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__entry->flow = flow;
		__entry->window = window;
		__entry->qp_window = qp_window;
	),
	TP_printk("qpn=%u flow=%u window=%u qp_window=%u",
		  __entry->qpn, __entry->flow, __entry->window, __entry->qp_window)
);

TRACE_EVENT(metaroce_rtt,
	TP_PROTO(u32 qpn, u16 flow, u64 rtt_ns, u64 srtt_ns),
	TP_ARGS(qpn, flow, rtt_ns, srtt_ns),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u16, flow)
		__field(u64, rtt_ns)
		__field(u64, srtt_ns)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__entry->flow = flow;
		__entry->rtt_ns = rtt_ns;
		__entry->srtt_ns = srtt_ns;
	),
	TP_printk("qpn=%u flow=%u rtt_ns=%llu srtt_ns=%llu",
		  __entry->qpn, __entry->flow, __entry->rtt_ns, __entry->srtt_ns)
);

#endif /* METAROCE_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE metaroce_trace
#include <trace/define_trace.h>
