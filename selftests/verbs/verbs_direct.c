// SPDX-License-Identifier: GPL-2.0
/* What only MetaRoCE offers. Run these on a fabric that reorders and carries 8 KiB. */
#include "harness.h"

#define MESSAGES 100
#define LENGTH 2000
#define FENCE_EVERY 10

TEST(driver_queue_pair_with_full_sequence_numbers)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	setup.type = IBV_QPT_DRIVER;
	setup.psn = 0xfffafff8;
	connect_pair();
	OK(ibv_query_qp(a.qp, &attr, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init));
	CHECK(attr.sq_psn == setup.psn && attr.rq_psn == setup.psn);
	CHECK_EQ(init.qp_type, IBV_QPT_DRIVER);
	transfer_edges(&a, &b, IBV_WR_SEND);
	transfer_edges(&a, &b, IBV_WR_RDMA_WRITE);
	transfer_edges(&b, &a, IBV_WR_RDMA_WRITE_WITH_IMM);
	transfer_edges(&b, &a, IBV_WR_RDMA_READ);
}

TEST(mtu_8192)
{
	setup.mtu = METAROCEDV_MTU_8192;
	connect_pair();
	transfer_edges(&a, &b, IBV_WR_SEND);
	transfer_edges(&a, &b, IBV_WR_RDMA_WRITE);
	transfer_edges(&a, &b, IBV_WR_RDMA_READ);
}

TEST(read_with_immediate)
{
	connect_pair();
	transfer_edges(&a, &b, METAROCEDV_WR_RDMA_READ_WITH_IMM);
}

/* Spec 10.7: the responder may reuse the buffer once its receive completes. */
TEST(read_with_immediate_waits_for_its_receive_and_frees_the_buffer)
{
	const uint32_t length = 64 * KIB;
	uint8_t *wanted;

	connect_pair();
	wanted = snapshot(&b);
	POST(&a, METAROCEDV_WR_RDMA_READ_WITH_IMM, .length = length);
	CHECK(stays_empty(a.send_cq));
	RECEIVE(&b, 0, 0, 0);
	RECEIVED(&b, 0);
	fill(b.memory, length);
	CHECK_SAME(a.memory, wanted, length);
	SENT(&a, 0);
	CHECK_SAME(a.memory, wanted, length);
}

static uint64_t unordered;

static struct ibv_qp *create_unordered(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr)
{
	struct metarocedv_qp_init_attr dv = { .flags = unordered };

	return metarocedv_create_qp(context, attr, &dv, sizeof(dv));
}

static unsigned int fence_flag(int message)
{
	return message % FENCE_EVERY == FENCE_EVERY - 1 ? METAROCEDV_WR_COMPLETION_FENCE : 0;
}

/* Take every message's completion once, and count those that overtook another. */
static int overtakers(struct ibv_cq *cq)
{
	bool done[MESSAGES + 1] = {};
	uint64_t oldest = 0;
	int count = 0;

	while (oldest < MESSAGES) {
		struct ibv_wc wc = NEXT(cq);

		OK(wc.status);
		CHECK(wc.wr_id < MESSAGES && !done[wc.wr_id]);
		CHECK(wc.wr_id == oldest || !fence_flag(wc.wr_id));
		CHECK_SAME(b.memory + wc.wr_id * LENGTH, a.memory + wc.wr_id * LENGTH, LENGTH);
		count += wc.wr_id != oldest;
		done[wc.wr_id] = true;
		while (done[oldest])
			oldest++;
	}
	return count;
}

static void complete_out_of_order(uint64_t queues)
{
	unordered = queues;
	setup.type = IBV_QPT_DRIVER;
	setup.create = create_unordered;
	connect_pair();
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_sge sge = buffer(&b, i * LENGTH, LENGTH);
		struct ibv_recv_wr *bad, wr = { i, NULL, &sge, 1 };

		OK(metarocedv_post_recv(b.qp, &wr, &bad, fence_flag(i)));
	}
	for (int i = 0; i < MESSAGES; i++)
		POST(&a, IBV_WR_SEND, .id = i, .local = i * LENGTH, .length = LENGTH,
		     .flags = fence_flag(i));
	CHECK_EQ(!overtakers(b.recv_cq), !(queues & METAROCEDV_QP_UNORDERED_RECV));
	CHECK_EQ(!overtakers(a.send_cq), !(queues & METAROCEDV_QP_UNORDERED_SEND));
}

TEST(unordered_sends_with_fences)
{
	complete_out_of_order(METAROCEDV_QP_UNORDERED_SEND);
}

TEST(unordered_receives_with_fences)
{
	complete_out_of_order(METAROCEDV_QP_UNORDERED_RECV);
}

TEST(unknown_flag_or_profile_is_refused)
{
	struct metarocedv_qp_init_attr dv = { .flags = 1ull << 40 };
	struct ibv_qp_init_attr_ex attr;

	open_ends();
	CHECK(metarocedv_is_supported(a.context->device));
	attr = qp_init_attr(&a);
	REFUSED(metarocedv_create_qp(a.context, &attr, &dv, sizeof(dv)), EOPNOTSUPP);
	dv = (struct metarocedv_qp_init_attr){ .profile = "absent" };
	REFUSED(metarocedv_create_qp(a.context, &attr, &dv, sizeof(dv)), ENOENT);
}
