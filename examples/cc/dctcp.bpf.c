// SPDX-License-Identifier: GPL-2.0
/*
 * DCTCP (RFC 8257): the window yields in proportion to the share of its packets that ECN marks.
 * A switch that marks at a short queue thus keeps it short, and the link stays busy.
 */
#include <rdma/metaroce-cc.h>

/* Windows and shares are fixed-point numbers. */
#define ONE (1ULL << 20)

#define FIRST_WINDOW (10 * ONE)
#define LEAST_WINDOW (2 * ONE)
/* The average takes in one part in this many of each round. */
#define GAIN 16

struct dctcp {
	__u64 window;
	/* Below this it is in slow start. */
	__u64 threshold;
	/* The average share of packets that are marked. */
	__u64 alpha;
	/* The packets in flight from before the last reduction. Their marks say nothing new. */
	__u64 stale;
};

static struct dctcp *state(struct metaroce_cc *cc)
{
	return METAROCE_CC_STATE(cc->state, struct dctcp);
}

static void set_window(struct metaroce_cc *cc, __u64 window)
{
	if (window > cc->qp.max_window * ONE)
		window = cc->qp.max_window * ONE;
	if (window < LEAST_WINDOW)
		window = LEAST_WINDOW;
	state(cc)->window = window;
	cc->control.window = window / ONE;
}

/* Takes half of `share` off the window, at most once in a round trip. */
static void reduce(struct metaroce_cc *cc, __u64 share)
{
	struct dctcp *dctcp = state(cc);

	if (dctcp->stale)
		return;
	set_window(cc, dctcp->window - dctcp->window * share / ONE / 2);
	dctcp->threshold = dctcp->window;
	dctcp->stale = cc->qp.in_flight;
}

METAROCE_CC_EVENT(dctcp_start)
{
	state(cc)->threshold = ~0ULL;
	state(cc)->alpha = ONE;
	set_window(cc, FIRST_WINDOW);
}

METAROCE_CC_EVENT(dctcp_ack)
{
	struct dctcp *dctcp = state(cc);
	__u64 acked = cc->event.packets;

	if (dctcp->stale)
		dctcp->stale -= acked < dctcp->stale ? acked : dctcp->stale;
	else if (cc->event.marks)
		reduce(cc, dctcp->alpha);
	else if (cc->qp.limited && dctcp->window < dctcp->threshold)
		set_window(cc, dctcp->window + acked * ONE);
	else if (cc->qp.limited)
		set_window(cc, dctcp->window + acked * ONE * ONE / dctcp->window);
}

METAROCE_CC_EVENT(dctcp_loss)
{
	reduce(cc, ONE);
}

METAROCE_CC_EVENT(dctcp_timeout)
{
	reduce(cc, ONE);
	set_window(cc, LEAST_WINDOW);
}

METAROCE_CC_EVENT(dctcp_round)
{
	struct dctcp *dctcp = state(cc);
	__u64 marked = ONE;

	if (!cc->qp.delivered)
		return;
	if (cc->qp.marked < cc->qp.delivered)
		marked = cc->qp.marked * ONE / cc->qp.delivered;
	dctcp->alpha = (dctcp->alpha * (GAIN - 1) + marked) / GAIN;
}

METAROCE_CC_ALGORITHM(dctcp,
	.start = dctcp_start,
	.ack = dctcp_ack,
	.loss = dctcp_loss,
	.timeout = dctcp_timeout,
	.round = dctcp_round);
