// SPDX-License-Identifier: GPL-2.0
/* Writes random values to all that it may, and counts its events. */
#include <rdma/metaroce-cc.h>
#include <bpf/bpf_helpers.h>

__u64 starts, acks, losses, timeouts, flows, rounds;

static __attribute__((noinline)) __u64 any(void)
{
	__u64 bits = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();

	return bits & 3 ? bits >> (bits >> 2 & 63) : 0;
}

static void scramble(struct metaroce_cc *cc)
{
	__u64 *control = (__u64 *)&cc->control;

#pragma unroll
	for (unsigned int i = 0; i < sizeof(cc->control) / sizeof(__u64); i++)
		control[i] = any();
	/* The slowest pace would only make the test long. */
	if (cc->control.rate)
		cc->control.rate |= 1 << 25;
	cc->flow_state[METAROCE_CC_FLOW_STATE_WORDS - 1] = any();
	cc->state[METAROCE_CC_STATE_WORDS - 1] = any();
}

#define COUNTED(event, counter)				\
	METAROCE_CC_EVENT(chaos_##event)		\
	{						\
		__sync_fetch_and_add(&counter, 1);	\
		scramble(cc);				\
	}

COUNTED(start, starts)
COUNTED(ack, acks)
COUNTED(loss, losses)
COUNTED(timeout, timeouts)
COUNTED(flow, flows)
COUNTED(round, rounds)

METAROCE_CC_ALGORITHM(chaos,
	.start = chaos_start,
	.ack = chaos_ack,
	.loss = chaos_loss,
	.timeout = chaos_timeout,
	.flow = chaos_flow,
	.round = chaos_round);
