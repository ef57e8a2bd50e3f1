// SPDX-License-Identifier: GPL-2.0
/* Reducing atomics, which need no setting when both ends are metaroce. */
#include "harness.h"

#define COUNT 120

static uint64_t reduce(enum metarocedv_reduce_op op, uint64_t old, uint64_t operand)
{
	switch (op) {
	case METAROCEDV_REDUCE_MIN:
		return operand < old ? operand : old;
	case METAROCEDV_REDUCE_MAX:
		return operand > old ? operand : old;
	case METAROCEDV_REDUCE_AND:
		return old & operand;
	default:
		return old | operand;
	}
}

static void connect_reducing(void)
{
	setup.send_ops = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	connect_pair();
}

/* The operations take turns on one word, so a repeat would undo its successors. */
TEST(each_applies_once)
{
	uint64_t operands[COUNT], value;
	struct ibv_qp_ex *qp;

	connect_reducing();
	fill(operands, sizeof(operands));
	value = *word(&b, 0);
	qp = start_batch(&a);
	for (int i = 0; i < COUNT; i++) {
		qp->wr_id = i;
		metarocedv_wr_atomic_reduce(qp, i % 4, a.peer_rkey, a.peer_memory, operands[i]);
		ibv_wr_set_sge(qp, a.lkey, (uintptr_t)word(&a, 8 * i), 8);
	}
	OK(ibv_wr_complete(qp));
	for (int i = 0; i < COUNT; i++) {
		SENT(&a, i);
		CHECK_EQ(*word(&a, 8 * i), value);
		value = reduce(i % 4, value, operands[i]);
	}
	CHECK(stays_empty(a.send_cq));
	CHECK_EQ(*word(&b, 0), value);
}
