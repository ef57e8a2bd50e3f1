// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: the first byte after the context. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_EVENT(bad_ack)
{
	*(volatile char *)(cc + 1) = 1;
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
