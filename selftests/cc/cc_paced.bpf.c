// SPDX-License-Identifier: GPL-2.0
/* Sends 8 Mb/s, whatever the window would allow. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_EVENT(paced_start)
{
	cc->control.window = 64;
	cc->control.rate = 8000000;
}

METAROCE_CC_ALGORITHM(paced, .start = paced_start);
