// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: a function that it would follow only once. */
#include <rdma/metaroce-cc.h>

__attribute__((noinline)) int twice(int value)
{
	return 2 * value;
}

METAROCE_CC_EVENT(bad_ack)
{
	cc->control.window = twice(cc->qp.window);
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
