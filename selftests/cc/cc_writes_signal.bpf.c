// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: the last word that is not an output. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_EVENT(bad_ack)
{
	cc->flow.timed_out = 1;
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
