// SPDX-License-Identifier: GPL-2.0
/* The smallest algorithm: a window of four packets, whatever happens. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_EVENT(fixed_start)
{
	cc->control.window = 4;
}

METAROCE_CC_ALGORITHM(fixed, .start = fixed_start);
