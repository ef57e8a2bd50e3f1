// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: the offset of an output, in another structure. */
#include <rdma/metaroce-cc.h>
#include <bpf/bpf_helpers.h>

struct task_struct {
	struct metaroce_cc alike;
};

struct task_struct *bpf_task_from_pid(int pid) __ksym;
void bpf_task_release(struct task_struct *task) __ksym;

METAROCE_CC_EVENT(bad_ack)
{
	struct task_struct *task = bpf_task_from_pid(1);

	if (!task)
		return;
	task->alike.control.window = 1;
	bpf_task_release(task);
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
