// SPDX-License-Identifier: GPL-2.0
/*
 * After TIMELY (Mittal and others, SIGCOMM 2015): a pacing rate that follows the gradient of the
 * round trip. It needs no ECN. The window only bounds what is in flight when the acks stop.
 *
 * The paper's thresholds are for one fabric. These count from the least round trip: the high one is
 * target_delay_us, and the low one a quarter of that.
 */
#include <rdma/metaroce-cc.h>

#define ONE METAROCE_CC_UNIT
#define SECOND 1000000000ULL

#define FIRST_WINDOW 10
/* The most that one step takes off the rate. */
#define BETA (ONE / 2)
/* After this many steps up in a row, each is that many times as large. */
#define CALM_STEPS 5

struct timely {
	/* The time and the round trip of the last step, and the packets delivered since. */
	__u64 time;
	__u64 rtt;
	__u64 delivered;
	/* The average change of the round trip from step to step. */
	__s64 slope;
	__u64 steps_up;
	/* Until the first queue, each step adds half. */
	__u64 started;
};

static __u64 min(__u64 a, __u64 b)
{
	return a < b ? a : b;
}

/* The rate at which `packets` take `time`. */
static __u64 rate_of(const struct metaroce_cc *cc, __u64 packets, __u64 time)
{
	return packets * cc->settings.mtu * 8 * SECOND / time;
}

static __u64 next_rate(const struct metaroce_cc *cc, struct timely *timely)
{
	__u64 rate = cc->control.rate, high = cc->settings.target_delay;
	__u64 rtt = cc->event.rtt, queue = rtt - cc->qp.min_rtt;
	__u64 excess;

	if (queue < high / 4 && !timely->started)
		return rate + rate / 2;
	timely->started = 1;
	if (queue < high / 4 || (queue <= high && timely->slope <= 0)) {
		__u64 step = rate_of(cc, 1, rtt) / 8;

		return rate + (++timely->steps_up > CALM_STEPS ? CALM_STEPS : 1) * step;
	}
	timely->steps_up = 0;
	excess = queue > high ? queue - high : (__u64)timely->slope;
	return rate - rate * (BETA * min(excess, rtt) / rtt) / ONE;
}

METAROCE_CC_EVENT(timely_start)
{
	cc->control.window = FIRST_WINDOW;
}

METAROCE_CC_EVENT(timely_ack)
{
	struct timely *timely = METAROCE_CC_STATE(cc->state, struct timely);
	__u64 rtt = cc->event.rtt, elapsed = cc->qp.now - timely->time;
	__u64 rate, longest;

	timely->delivered += cc->event.packets;
	if (!cc->control.rate) {
		rate = rate_of(cc, FIRST_WINDOW, rtt);
	} else if (elapsed >= rtt && timely->delivered) {
		/* BPF has no signed division. */
		timely->slope = (timely->slope + (__s64)(rtt - timely->rtt)) >> 1;
		/* A rate that is not being used must not run away. */
		rate = min(next_rate(cc, timely), 2 * rate_of(cc, timely->delivered, elapsed));
	} else {
		return;
	}
	timely->time = cc->qp.now;
	timely->rtt = rtt;
	timely->delivered = 0;

	longest = cc->qp.min_rtt + 2 * cc->settings.target_delay;
	cc->control.rate = rate + 1;
	cc->control.window = 4 + 2 * rate / rate_of(cc, 1, longest);
}

METAROCE_CC_EVENT(timely_timeout)
{
	cc->control.rate -= cc->control.rate / 2;
}

METAROCE_CC_ALGORITHM(timely,
	.start = timely_start,
	.ack = timely_ack,
	.timeout = timely_timeout);
