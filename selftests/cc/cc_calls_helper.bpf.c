// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: a helper that is not on the list. */
#include <rdma/metaroce-cc.h>
#include <bpf/bpf_helpers.h>

METAROCE_CC_EVENT(bad_ack)
{
	cc->control.window = bpf_get_current_pid_tgid();
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
