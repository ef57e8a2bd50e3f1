// SPDX-License-Identifier: GPL-2.0
/* Each end sends every opcode of RoCEv2, in few packets. test_wire.py knows the numbers here. */
#include "harness.h"

#define GRH 40

static const uint32_t lengths[] = { 5, 6 * KIB + 1 };

static void both_ways(void (*use)(struct end *from, struct end *to))
{
	connect_pair();
	use(&a, &b);
	use(&b, &a);
}

static void messages(struct end *from, struct end *to)
{
	int last = setup.type == IBV_QPT_RC ? IBV_WR_RDMA_READ : IBV_WR_SEND_WITH_IMM;

	/* On UC, a write's completion does not tell that it has landed. A later message does. */
	if (setup.type == IBV_QPT_UC) {
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
			POST(from, IBV_WR_RDMA_WRITE, .length = lengths[i], .unsignalled = true);
		RECEIVE(to, 0, 0, 0);
		POST(from, IBV_WR_SEND);
		SENT(from, 0);
		RECEIVED(to, 0);
		CHECK_SAME(to->memory, from->memory, lengths[1]);
	}
	for (int opcode = setup.type == IBV_QPT_UC; opcode <= last; opcode++)
		transfer(from, to, opcode, lengths, ARRAY_SIZE(lengths));
}

TEST(reliable_messages)
{
	both_ways(messages);
}

TEST(unreliable_messages)
{
	setup.type = IBV_QPT_UC;
	both_ways(messages);
}

static void atomics(struct end *from, struct end *to)
{
	*word(to, 0) = 100;
	POST(from, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 8, .length = 8, .compare_add = 11);
	POST(from, IBV_WR_ATOMIC_CMP_AND_SWP, .local = 16, .length = 8, .compare_add = 111,
	     .swap = 22);
	SENT(from, 0);
	SENT(from, 0);
	CHECK_EQ(*word(from, 8), 100);
	CHECK_EQ(*word(from, 16), 111);
	CHECK_EQ(*word(to, 0), 22);
}

TEST(atomic_operations)
{
	both_ways(atomics);
}

static void invalidations(struct end *from, struct end *to)
{
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct ibv_mw *window = ibv_alloc_mw(to->pd, IBV_MW_TYPE_2);
		uint32_t key;

		CHECK(window && (key = post_bind(to, window, KIB, REMOTE_ACCESS)));
		SENT(to, 0);
		fill(from->memory, lengths[i]);
		RECEIVE(to, 0, 0, lengths[i]);
		POST(from, IBV_WR_SEND_WITH_INV, .length = lengths[i], .immediate = key);
		SENT(from, 0);
		CHECK_EQ(RECEIVED(to, 0).invalidated_rkey, key);
		CHECK_SAME(to->memory, from->memory, lengths[i]);
	}
}

TEST(sends_with_invalidate)
{
	both_ways(invalidations);
}

static void atomic_write(struct end *from, struct end *to)
{
	const uint64_t value = 0x0102030405060708;
	struct ibv_qp_ex *qp = start_batch(from);

	ibv_wr_atomic_write(qp, from->peer_rkey, from->peer_memory, &value);
	OK(ibv_wr_complete(qp));
	CHECK_EQ(SENT(from, 0).opcode, IBV_WC_ATOMIC_WRITE);
	CHECK_EQ(*word(to, 0), value);
}

TEST(atomic_writes)
{
	setup.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE;
	both_ways(atomic_write);
}

static void flush(struct end *from, struct end *to)
{
	uint32_t key = register_part(to, 0, KIB, FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL)->rkey;
	struct ibv_qp_ex *qp = start_batch(from);

	ibv_wr_flush(qp, key, from->peer_memory, 8, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	OK(ibv_wr_complete(qp));
	CHECK_EQ(SENT(from, 0).opcode, IBV_WC_FLUSH);
}

TEST(flushes)
{
	setup.send_ops = IBV_QP_EX_WITH_FLUSH;
	setup.qp_access |= IBV_ACCESS_FLUSH_GLOBAL;
	both_ways(flush);
}

static void datagrams(struct end *from, struct end *to)
{
	for (int opcode = IBV_WR_SEND; opcode <= IBV_WR_SEND_WITH_IMM; opcode++) {
		fill(from->memory + GRH, lengths[0]);
		RECEIVE(to, 0, 0, GRH + lengths[0]);
		POST(from, opcode, .local = GRH, .length = lengths[0]);
		SENT(from, 0);
		CHECK_EQ(RECEIVED(to, 0).src_qp, from->qp->qp_num);
		CHECK_SAME(to->memory + GRH, from->memory + GRH, lengths[0]);
	}
}

TEST(unreliable_datagrams)
{
	setup.type = IBV_QPT_UD;
	both_ways(datagrams);
}
