// SPDX-License-Identifier: GPL-2.0
/* Tags: work queues with an order of their own, inside one queue pair (spec 10.6). */
#include "harness.h"

#define TAGS 256

/* By tag. The entries of tag 0 are copies of a and b. */
static struct end ours[TAGS], theirs[TAGS];

static void add_tags(struct end *tags, const struct end *end, int count)
{
	tags[0] = *end;
	for (int tag = 1; tag < count; tag++) {
		tags[tag] = *end;
		make_cqs(&tags[tag]);
		CHECK(tags[tag].qp = create_tag(&tags[tag], end->qp->qp_num, tag));
		CHECK_EQ(tags[tag].qp->qp_num, (uint32_t)tag << 24 | end->qp->qp_num);
	}
}

/* Each tag starts at its own sequence numbers, just short of their wrap. */
static void set_psns(struct end *tags, int count, int mask)
{
	for (int tag = 1; tag < count; tag++) {
		uint32_t psn = -tag * 0x10001u;
		struct ibv_qp_attr attr = { .rq_psn = psn, .sq_psn = psn };

		OK(ibv_modify_qp(tags[tag].qp, &attr, mask));
	}
}

static void bring_up(struct end *tags, const struct end *peer, int count)
{
	struct ibv_qp_attr attr = qp_attr(tags, peer);

	for (int tag = 0; tag < count; tag++)
		set_remote(&tags[tag], peer);
	OK(modify(tags, attr, IBV_QPS_INIT, INIT_MASK));
	set_psns(tags, count, IBV_QP_RQ_PSN);
	OK(modify(tags, attr, IBV_QPS_RTR, RTR_MASK));
	set_psns(tags, count, IBV_QP_SQ_PSN);
	OK(modify(tags, attr, IBV_QPS_RTS, RTS_MASK));
}

static void connect_tags(int our_count, int their_count)
{
	setup.type = IBV_QPT_DRIVER;
	create_pair();
	add_tags(ours, &a, our_count);
	add_tags(theirs, &b, their_count);
	bring_up(ours, &b, our_count);
	bring_up(theirs, &a, their_count);
}

TEST(only_the_first_tag_takes_paths)
{
	setup.type = IBV_QPT_DRIVER;
	create_pair();
	add_tags(ours, &a, 2);
	OK(modify(ours, qp_attr(&a, &b), IBV_QPS_INIT, INIT_MASK));
	CHECK_EQ(metarocedv_add_path(ours[1].qp, &a.gid, &b.gid), EINVAL);
	OK(metarocedv_add_path(ours[0].qp, &a.gid, &b.gid));
}

TEST(every_operation_on_a_tag)
{
	connect_tags(3, 3);
	CHECK_EQ(state_of(&ours[2]), IBV_QPS_RTS);
	transfer_edges(&ours[2], &theirs[2], IBV_WR_SEND);
	transfer_edges(&theirs[1], &ours[1], IBV_WR_RDMA_WRITE_WITH_IMM);
	transfer_edges(&ours[1], &theirs[1], IBV_WR_RDMA_READ);
	*word(&b, 0) = 5;
	POST(&ours[2], IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 2);
	SENT(&ours[2], 0);
	CHECK(*word(&a, 0) == 5 && *word(&b, 0) == 7);
}

TEST(all_tags_at_once)
{
	struct metarocedv_device_attr device = {};

	setup.depth = 2;
	connect_tags(TAGS, TAGS);
	OK(metarocedv_query_device(a.context, &device, sizeof(device)));
	CHECK_EQ(device.max_tags, TAGS);
	for (int tag = 0; tag < TAGS; tag++) {
		RECEIVE(&theirs[tag], tag, tag * KIB, KIB);
		POST(&ours[tag], IBV_WR_SEND, .id = tag, .local = tag * KIB, .length = KIB);
	}
	for (int tag = 0; tag < TAGS; tag++) {
		CHECK_EQ(SENT(&ours[tag], tag).qp_num, ours[tag].qp->qp_num);
		CHECK_EQ(RECEIVED(&theirs[tag], tag).qp_num, theirs[tag].qp->qp_num);
	}
	CHECK_SAME(b.memory, a.memory, TAGS * KIB);
}

/* The stalled message is larger than any window, so it must hold none of it. */
TEST(tag_without_a_receive_does_not_block_its_neighbour)
{
	setup.size = MIB;
	connect_tags(2, 2);
	POST(&ours[1], IBV_WR_SEND, .length = setup.size);
	transfer_edges(&ours[0], &theirs[0], IBV_WR_SEND);
	CHECK(stays_empty(ours[1].send_cq));
	RECEIVE(&theirs[1], 0, 0, setup.size);
	SENT(&ours[1], 0);
	RECEIVED(&theirs[1], 0);
	CHECK_SAME(b.memory + 128 * KIB, a.memory + 128 * KIB, setup.size - 128 * KIB);
}

static void only_tag_1_has_failed(enum ibv_wc_status status)
{
	COMPLETES(ours[1].send_cq, 0, status);
	POST(&ours[1], IBV_WR_SEND, .id = 1, .length = 8);
	COMPLETES(ours[1].send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&ours[1]), IBV_QPS_ERR);
	CHECK_EQ(state_of(&ours[0]), IBV_QPS_RTS);
	transfer_edges(&ours[0], &theirs[0], IBV_WR_SEND);
	transfer_edges(&theirs[0], &ours[0], IBV_WR_RDMA_READ);
}

TEST(remote_error_stays_in_its_tag)
{
	connect_tags(2, 2);
	ours[1].peer_rkey ^= 1;
	POST(&ours[1], IBV_WR_RDMA_WRITE, .length = 50 * KIB);
	only_tag_1_has_failed(IBV_WC_REM_ACCESS_ERR);
}

TEST(local_error_stays_in_its_tag)
{
	connect_tags(2, 2);
	ours[1].lkey ^= 1;
	POST(&ours[1], IBV_WR_RDMA_WRITE, .length = 8);
	only_tag_1_has_failed(IBV_WC_LOC_PROT_ERR);
}

TEST(tag_that_the_peer_lacks_is_not_ready)
{
	setup.rnr_retry = 2;
	connect_tags(2, 1);
	POST(&ours[1], IBV_WR_RDMA_WRITE, .length = 8);
	only_tag_1_has_failed(IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(queue_pair_error_flushes_every_tag)
{
	connect_tags(3, 3);
	for (int tag = 0; tag < 3; tag++)
		RECEIVE(&ours[tag], tag, 0, 8);
	move_to(&a, IBV_QPS_ERR);
	for (int tag = 0; tag < 3; tag++)
		COMPLETES(ours[tag].recv_cq, tag, IBV_WC_WR_FLUSH_ERR);
}

TEST(queue_pair_lives_while_a_tag_does)
{
	connect_tags(3, 3);
	POST(&ours[1], IBV_WR_RDMA_WRITE, .remote = 128 * KIB, .length = 0);
	OK(ibv_destroy_qp(ours[1].qp));
	OK(ibv_destroy_qp(a.qp));
	OK(ibv_destroy_qp(b.qp));
	transfer_edges(&ours[2], &theirs[2], IBV_WR_SEND);
}

TEST(tags_mix_shared_and_private_receive_queues)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 16, .max_sge = 1 } };

	setup.type = IBV_QPT_DRIVER;
	create_pair();
	add_tags(ours, &a, 2);
	theirs[0] = theirs[1] = b;
	CHECK(theirs[1].srq = ibv_create_srq(b.pd, &srq));
	CHECK(theirs[1].qp = create_tag(&theirs[1], b.qp->qp_num, 1));
	bring_up(ours, &b, 2);
	bring_up(theirs, &a, 2);
	exchange(&ours[1], &theirs[1]);
	exchange(&ours[0], &theirs[0]);
}

TEST(bad_tags_are_refused)
{
	struct end stranger;

	setup.type = IBV_QPT_DRIVER;
	create_pair();
	stranger = a;
	CHECK(stranger.pd = ibv_alloc_pd(a.context));
	CHECK(!create_tag(&stranger, a.qp->qp_num, 1));
	CHECK(!create_tag(&a, a.qp->qp_num ^ 0x800000, 1));
	CHECK(!create_tag(&a, a.qp->qp_num, 0));
	CHECK(create_tag(&a, a.qp->qp_num, 1));
	CHECK(!create_tag(&a, a.qp->qp_num, 1));
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_INIT, INIT_MASK));
	CHECK(!create_tag(&a, a.qp->qp_num, 2));
	move_to(&a, IBV_QPS_RESET);
	CHECK(create_tag(&a, a.qp->qp_num, 2));
}
