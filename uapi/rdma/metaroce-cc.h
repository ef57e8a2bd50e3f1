/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB */
/*
 * The interface of a congestion control algorithm.
 *
 * An algorithm is a function for each event that it wants. The function reads signals from a
 * struct metaroce_cc, and may write the members from `control` on. Each queue pair has its own.
 *
 *	METAROCE_CC_EVENT(fixed_start)
 *	{
 *		cc->control.window = 4;
 *	}
 *
 *	METAROCE_CC_ALGORITHM(fixed, .start = fixed_start);
 *
 * Times are in nanoseconds, rates in bits of payload per second, and windows and counts in packets.
 * A signal that is not yet known is zero. Numbers in parentheses are sections of the MetaRoCE
 * specification. Documentation/algorithms.rst has the rest.
 */
#ifndef METAROCE_CC_H
#define METAROCE_CC_H

#include <linux/types.h>

/* "MRCC" and a number that changes with any structure here. An object for another is refused. */
#define METAROCE_CC_VERSION 0x4d52434300000001ULL

#define METAROCE_CC_NAME_SIZE 16
#define METAROCE_CC_STATE_WORDS 16
#define METAROCE_CC_FLOW_STATE_WORDS 4

/* One, in the members that are in thousandths. */
#define METAROCE_CC_UNIT 1000

/* The queue pair's settings, which never change. */
struct metaroce_cc_settings {
	__u64 mtu;		/* the payload of a full packet, in bytes */
	__u64 target_delay;	/* target_delay_us */
	__u64 initial_window;
	__u64 min_window;	/* qwnd_min */
	__u64 max_flow_window;	/* fwnd_max */
	__u64 epsilon;		/* these three are the first values of those in the control */
	__u64 beta;
	__u64 lambda;
};

/* The queue pair. A round is the time in which a window of packets is delivered or lost. */
struct metaroce_cc_qp {
	__u64 now;
	__u64 number;
	__u64 flows;		/* those that it may use, numbered from zero */
	__u64 paths;		/* its planes or source routes, over which the flows are dealt */
	__u64 link_rate;	/* of this device's ports together */
	__u64 rate_hint;	/* the peer's latest (6.3), at most link_rate */

	__u64 window;		/* QWND */
	__u64 max_window;	/* the most that the flows and the rate hint allow */
	__u64 least_flow_window; /* of the flows that have one; only in `flow` and `round` */
	__u64 in_flight;	/* not yet acknowledged */
	__u64 backlog;		/* waiting to be sent, of the requests that have been taken up */
	__u64 burst;		/* what a flow should send at once, for its host to be efficient */
	__u64 limited;		/* 1 if the window has been holding data back */

	__u64 srtt;		/* the smoothed round trip */
	__u64 rtt_deviation;	/* its mean deviation */
	__u64 min_rtt;		/* the least since the queue pair was last idle */

	/* This round so far. */
	__u64 elapsed;
	__u64 best_rtt;
	__u64 delivered;
	__u64 marked;		/* by ECN, or trimmed */
	__u64 lost;		/* sent again, less those that prove to have been only late */
	__u64 timed_out;	/* sent again for a timeout */
};

enum metaroce_cc_cause {
	METAROCE_CC_LOSS_GAP = 1,	/* an ack showed later packets */
	METAROCE_CC_LOSS_TIMEOUT = 2,
	METAROCE_CC_LOSS_PROBE = 3,	/* a flow's last packet was sent again in vain */
	METAROCE_CC_LOSS_TRIM = 4,	/* a switch cut off the payload */
};

/* What has just happened. The counts of the round include it. */
struct metaroce_cc_event {
	__u64 packets;		/* ack: newly delivered. loss: 1 */
	__u64 marks;		/* ack: those of them that ECN had marked */
	__u64 rtt;		/* ack: the round trip that it measures */
	__u64 cause;		/* loss: an enum metaroce_cc_cause */
};

/* The flow of the event. It is all zeros in `start` and `round`. */
struct metaroce_cc_flow {
	__u64 number;
	__u64 path;
	__u64 window;		/* FWND, which is zero if the flow is not in use */
	__u64 in_flight;
	__u64 srtt;
	__u64 rtt_deviation;

	/* This round so far. */
	__u64 delivered;
	__u64 marked;
	__u64 resent;		/* for any cause */
	__u64 timed_out;
};

/*
 * What an algorithm decides. A value holds until it is changed. The transport clamps each to the
 * range given here, so none is wrong.
 */
struct metaroce_cc_control {
	/*
	 * QWND, from settings.min_window to qp.max_window. While it is zero, as at first, fast
	 * start and the baseline (6.1) move the window instead.
	 */
	__u64 window;
	/* The pacing rate of new data, or zero for none. A packet waits at most 50 ms. */
	__u64 rate;
	/*
	 * How many flows share `window`, as far as it and settings.max_flow_window allow. Zero
	 * leaves that to the transport.
	 */
	__u64 flows;
	/*
	 * The share of `window` that the event's flow gets: METAROCE_CC_UNIT at first, and at most
	 * 65535. Zero takes the flow out of use, unless all have zero.
	 */
	__u64 flow_weight;
	/*
	 * Set this to give the event's flow another source port, and so another way through the
	 * switches. The flow waits for its packets in flight first. It is zero again at each event.
	 */
	__u64 flow_reroute;
	/*
	 * If `start` sets this, the destination's aggregate window applies from the second queue
	 * pair or the first congestive loss on, and not only beyond 48 queue pairs.
	 */
	__u64 aggregate;

	/* The rate hint allows a window of gamma * rate_hint * (srtt + omega). */
	__u64 gamma;		/* in thousandths, from 1000 to 2000 */
	__u64 omega;		/* up to 100 ms */

	/* The rest steers the baseline, and has no effect while `window` is set. */
	__u64 epsilon;		/* growth in a round trip, in thousandths; at most the window */
	__u64 beta;		/* reduction for each mark, in thousandths; at most 1000 */
	__u64 lambda;		/* the same for each loss */
	__u64 delay_limit;	/* a longer round trip shrinks the window; zero is none */
	__u64 delay_floor;	/* but not below this */
	__u64 balance;		/* if set, slow flows give window to fast ones and try other ports */
};

struct metaroce_cc {
	struct metaroce_cc_settings settings;
	struct metaroce_cc_qp qp;
	struct metaroce_cc_event event;
	struct metaroce_cc_flow flow;

	struct metaroce_cc_control control;
	/* The algorithm's own, for the event's flow and for the queue pair. Zeros at `start`. */
	__u64 flow_state[METAROCE_CC_FLOW_STATE_WORDS];
	__u64 state[METAROCE_CC_STATE_WORDS];
};

#ifdef __bpf__
/* A BPF program gets its arguments in an array. */
typedef void (*metaroce_cc_event_fn)(__u64 *arguments);
#else
typedef void (*metaroce_cc_event_fn)(struct metaroce_cc *cc);
#endif

/* An algorithm. Any event may be left out, but one function cannot serve two. */
struct metaroce_cc_ops {
	char name[METAROCE_CC_NAME_SIZE];
	__u64 version;
	/* A loader sets this to have it take the place of one of its name, with no gap. */
	__u64 replace;

	/* The queue pair connects, or has been idle for fast_start_idle_ms. */
	metaroce_cc_event_fn start;
	/* An ack has come, outside fast start. It may cover many packets, or none. */
	metaroce_cc_event_fn ack;
	/* A packet is sent again because it is taken to be lost, or a switch has trimmed it. */
	metaroce_cc_event_fn loss;
	/* A flow's retransmission timer has expired. A `loss` follows for what it sends again. */
	metaroce_cc_event_fn timeout;
	/* A round is over: first `flow` for each flow in order, and then `round`. */
	metaroce_cc_event_fn flow;
	metaroce_cc_event_fn round;
};

#ifdef __bpf__

/* Begins the function for an event. Its argument is `struct metaroce_cc *cc`. */
#define METAROCE_CC_EVENT(function)						\
	static void function##_body(struct metaroce_cc *cc);			\
	__attribute__((section("struct_ops/" #function), used))			\
	void function(__u64 *arguments)						\
	{									\
		function##_body((struct metaroce_cc *)arguments[0]);		\
	}									\
	static inline __attribute__((always_inline))				\
	void function##_body(struct metaroce_cc *cc __attribute__((unused)))

/* Defines the algorithm that `cc=NAME` chooses. The kernel takes only programs under the GPL. */
#define METAROCE_CC_ALGORITHM(NAME, ...)					\
	_Static_assert(sizeof(#NAME) <= METAROCE_CC_NAME_SIZE,			\
		       "the name is too long");					\
	__attribute__((section("license"), used))				\
	char metaroce_cc_license[] = "GPL";					\
	__attribute__((section(".struct_ops"), used))				\
	struct metaroce_cc_ops NAME = {						\
		.name = #NAME,							\
		.version = METAROCE_CC_VERSION,					\
		__VA_ARGS__							\
	}

/* cc->state or cc->flow_state, as a pointer to a structure of the algorithm's. */
#define METAROCE_CC_STATE(words, type)						\
	({									\
		_Static_assert(sizeof(type) <= sizeof(words),			\
			       "the state is too large");			\
		(type *)(words);						\
	})

#endif /* __bpf__ */
#endif /* METAROCE_CC_H */
