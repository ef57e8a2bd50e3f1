// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: a kfunc that the kernel offers to any struct_ops. */
#include <rdma/metaroce-cc.h>
#include <bpf/bpf_helpers.h>

void bpf_rcu_read_lock(void) __ksym;
void bpf_rcu_read_unlock(void) __ksym;

METAROCE_CC_EVENT(bad_ack)
{
	bpf_rcu_read_lock();
	bpf_rcu_read_unlock();
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
