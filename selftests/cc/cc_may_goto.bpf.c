// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: may_goto, whose loops it does not follow to their end. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_EVENT(bad_ack)
{
	asm volatile(".byte 0xe5, 0, 0, 0, 0, 0, 0, 0");
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
