// SPDX-License-Identifier: GPL-2.0
/* Requests that fail once they are posted, and the states that follow. */
#include "harness.h"

/*
 * Post `request` on a, and a good write behind it. It must fail with `status`,
 * flush the write and change no memory.
 */
static void fails(struct request request, enum ibv_wc_status status)
{
	uint8_t *ours = snapshot(&a), *theirs = snapshot(&b);

	OK(post_request(&a, request));
	CHECK_EQ(COMPLETES(a.send_cq, 0, status).qp_num, a.qp->qp_num);
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8, .unsignalled = true);
	COMPLETES(a.send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&a), IBV_QPS_ERR);
	CHECK_SAME(a.memory, ours, setup.size);
	CHECK_SAME(b.memory, theirs, setup.size);
}

#define FAILS(status, ...) fails((struct request){ .opcode = __VA_ARGS__ }, status)

/* Write, read and add on fresh connections, each after `spoil` has run. */
static void each_access_fails(void (*spoil)(unsigned int right))
{
	static const struct {
		enum ibv_wr_opcode opcode;
		unsigned int right;
		uint32_t length;
	} accesses[] = {
		{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, 3000 },
		{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, 3000 },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC, 8 },
	};

	open_ends();
	for (size_t i = 0; i < ARRAY_SIZE(accesses); i++) {
		reconnect();
		spoil(accesses[i].right);
		FAILS(IBV_WC_REM_ACCESS_ERR, accesses[i].opcode,
		      .length = accesses[i].length, .compare_add = 1);
	}
}

static struct ibv_mr *use_remote_region(struct ibv_pd *pd, size_t length, unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, b.memory, length, access);

	CHECK(mr);
	a.peer_rkey = mr->rkey;
	return mr;
}

#define ACCESS_TEST(name)                                                     \
	static void spoil_##name(unsigned int right);                         \
	TEST(name)                                                            \
	{                                                                     \
		each_access_fails(spoil_##name);                              \
	}                                                                     \
	static void spoil_##name(__attribute__((unused)) unsigned int right)

ACCESS_TEST(wrong_remote_key)
{
	a.peer_rkey ^= 1;
}

ACCESS_TEST(region_lacks_the_right)
{
	use_remote_region(b.pd, setup.size, FULL_ACCESS & ~right);
}

ACCESS_TEST(region_in_another_domain)
{
	use_remote_region(ibv_alloc_pd(b.context), setup.size, FULL_ACCESS);
}

ACCESS_TEST(region_deregistered)
{
	OK(ibv_dereg_mr(use_remote_region(b.pd, setup.size, FULL_ACCESS)));
}

ACCESS_TEST(range_ends_one_byte_past_the_region)
{
	use_remote_region(b.pd, right == IBV_ACCESS_REMOTE_ATOMIC ? 7 : 2999, FULL_ACCESS);
}

ACCESS_TEST(range_starts_before_the_region)
{
	a.peer_memory -= 8;
}

ACCESS_TEST(range_wraps_around)
{
	a.peer_memory = -8;
}

TEST(queue_pair_lacks_the_right)
{
	uint8_t *before;

	setup.qp_access = IBV_ACCESS_REMOTE_READ;
	connect_pair();
	before = snapshot(&b);
	POST(&a, IBV_WR_RDMA_WRITE, .length = 8);
	CHECK(NEXT(a.send_cq).status != IBV_WC_SUCCESS);
	CHECK_SAME(b.memory, before, setup.size);
}

/* Flush a range of a region of 4 KiB, on a fresh connection. */
static enum ibv_wc_status flush(unsigned int access, uint32_t key_error, int offset, size_t length,
				uint8_t level)
{
	struct ibv_qp_ex *qp;

	setup.send_ops = IBV_QP_EX_WITH_FLUSH;
	setup.qp_access |= IBV_ACCESS_FLUSH_GLOBAL;
	connect_pair();
	use_remote_region(b.pd, 4 * KIB, access);
	qp = start_batch(&a);
	ibv_wr_flush(qp, a.peer_rkey ^ key_error, a.peer_memory + offset, length, IBV_FLUSH_GLOBAL,
		     level);
	OK(ibv_wr_complete(qp));
	return NEXT(a.send_cq).status;
}

TEST(flush_checks_its_key_range_and_right)
{
	const unsigned int access = FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL;

	CHECK_EQ(flush(access, 0, 0, 4 * KIB, IBV_FLUSH_RANGE), IBV_WC_SUCCESS);
	CHECK_EQ(flush(access, 0, 8 * KIB, 8, IBV_FLUSH_MR), IBV_WC_SUCCESS);
	CHECK_EQ(flush(access, 1, 0, 8, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(flush(access, 1, 0, 8, IBV_FLUSH_MR), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(flush(access, 0, 1, 4 * KIB, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(flush(access, 0, -1, 8, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(flush(FULL_ACCESS, 0, 0, 8, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
}

TEST(misaligned_atomic)
{
	connect_pair();
	FAILS(IBV_WC_REM_INV_REQ_ERR, IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 4,
	      .length = 8, .compare_add = 1);
}

TEST(wrong_local_key)
{
	connect_pair();
	a.lkey ^= 1;
	FAILS(IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .length = 8);
}

TEST(local_range_past_the_region)
{
	connect_pair();
	FAILS(IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .local = setup.size - 7,
	      .length = 8);
}

static void make_read_only(struct end *end)
{
	end->lkey = register_part(end, 0, setup.size, 0)->lkey;
}

TEST(read_into_a_read_only_region)
{
	connect_pair();
	make_read_only(&a);
	FAILS(IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_READ, .length = 8);
}

TEST(receive_into_a_read_only_region)
{
	connect_pair();
	make_read_only(&b);
	RECEIVE(&b, 5, 0, 8);
	FAILS(IBV_WC_REM_OP_ERR, IBV_WR_SEND, .length = 8);
	COMPLETES(b.recv_cq, 5, IBV_WC_LOC_PROT_ERR);
}

TEST(send_longer_than_the_receive)
{
	uint8_t *before;

	connect_pair();
	before = snapshot(&b);
	RECEIVE(&b, 5, 0, 2000);
	POST(&a, IBV_WR_SEND, .length = 2004);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
	COMPLETES(b.recv_cq, 5, IBV_WC_LOC_LEN_ERR);
	CHECK_SAME(b.memory + 2000, before + 2000, setup.size - 2000);
}

/* The excess would fit in the padding of the last word. */
TEST(send_a_few_bytes_longer_than_the_receive)
{
	const uint32_t lengths[][2] = { { 64, 63 }, { 4, 1 }, { 3, 2 }, { 2048, 2045 }, { 1, 0 } };

	open_ends();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		uint32_t room = lengths[i][1];
		uint8_t *before = snapshot(&b);

		reconnect();
		RECEIVE(&b, 5, 0, room);
		POST(&a, IBV_WR_SEND, .length = lengths[i][0]);
		COMPLETES(a.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
		COMPLETES(b.recv_cq, 5, IBV_WC_LOC_LEN_ERR);
		CHECK_SAME(b.memory + room, before + room, setup.size - room);
	}
}

TEST(requests_before_a_failure_succeed)
{
	connect_pair();
	POST(&a, IBV_WR_RDMA_WRITE, .id = 0, .length = 40 * KIB);
	a.lkey ^= 1;
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8);
	SENT(&a, 0);
	COMPLETES(a.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	CHECK_SAME(b.memory, a.memory, 40 * KIB);
}

TEST(failure_spares_other_queue_pairs)
{
	struct end sender, receiver;

	connect_pair();
	sender = sibling(&a);
	receiver = sibling(&b);
	connect_ends(&sender, &receiver);
	a.peer_rkey ^= 1;
	FAILS(IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8);
	exchange(&sender, &receiver);
}

TEST(late_receive_is_filled_once)
{
	connect_pair();
	POST(&a, IBV_WR_SEND, .length = 3000);
	pause_for(2);
	CHECK(stays_empty(a.send_cq));
	RECEIVE(&b, 1, 0, 3000);
	RECEIVE(&b, 2, 0, 3000);
	SENT(&a, 0);
	RECEIVED(&b, 1);
	CHECK_SAME(b.memory, a.memory, 3000);
	CHECK(stays_empty(b.recv_cq));
}

TEST(missing_receive_exhausts_rnr_retries)
{
	open_ends();
	for (setup.rnr_retry = 0; setup.rnr_retry < 7; setup.rnr_retry += 3) {
		reconnect();
		FAILS(IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND, .length = 8);
	}
}

TEST(rnr_timer_can_change_in_rts)
{
	double start;

	setup.rnr_retry = 2;
	connect_pair();
	OK(modify(&b, (struct ibv_qp_attr){ .min_rnr_timer = 28 }, IBV_QPS_RTS,
		  IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER));
	start = now();
	FAILS(IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND, .length = 8);
	CHECK(now() - start > 2 * 0.16);
}

TEST(error_state_flushes_what_was_posted)
{
	connect_pair();
	for (int i = 0; i < 5; i++) {
		RECEIVE(&a, i, 0, 8);
		POST(&a, IBV_WR_SEND, .id = i, .length = 8, .unsignalled = i % 2);
	}
	move_to(&a, IBV_QPS_ERR);
	for (int i = 0; i < 5; i++) {
		COMPLETES(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
		COMPLETES(a.send_cq, i, IBV_WC_WR_FLUSH_ERR);
	}
}

TEST(error_state_flushes_new_posts)
{
	connect_pair();
	move_to(&a, IBV_QPS_ERR);
	POST(&a, IBV_WR_SEND, .id = 1, .length = 8);
	COMPLETES(a.send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	RECEIVE(&a, 2, 0, 8);
	COMPLETES(a.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	POST(&a, IBV_WR_RDMA_WRITE, .id = 3);
	COMPLETES(a.send_cq, 3, IBV_WC_WR_FLUSH_ERR);
}

TEST(reset_after_an_error_connects_again)
{
	connect_pair();
	exchange(&a, &b);
	RECEIVE(&b, 9, 0, 8);
	a.peer_rkey ^= 1;
	FAILS(IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8);
	move_to(&b, IBV_QPS_ERR);
	COMPLETES(b.recv_cq, 9, IBV_WC_WR_FLUSH_ERR);
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	setup.psn = 77;
	connect_ends(&a, &b);
	transfer_edges(&a, &b, IBV_WR_SEND);
	transfer_edges(&b, &a, IBV_WR_RDMA_READ);
}

TEST(reset_discards_posted_work)
{
	connect_pair();
	RECEIVE(&a, 9, 0, 8);
	move_to(&a, IBV_QPS_RESET);
	connect_end(&a, &b);
	exchange(&b, &a);
}

TEST(peer_that_connects_late_gets_the_data)
{
	create_pair();
	connect_end(&a, &b);
	POST(&a, IBV_WR_RDMA_WRITE, .length = 3000);
	CHECK(stays_empty(a.send_cq));
	connect_end(&b, &a);
	SENT(&a, 0);
	CHECK_SAME(b.memory, a.memory, 3000);
}

TEST(full_completion_queue_raises_an_event)
{
	open_ends();
	CHECK(a.send_cq = ibv_create_cq(a.context, 1, NULL, NULL, 0));
	reconnect();
	for (int i = 0; i < a.send_cq->cqe + 2; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = 8);
	CHECK(EVENT(&a, IBV_EVENT_CQ_ERR).element.cq == a.send_cq);
}

TEST(reset_discards_completions)
{
	struct end other;

	connect_pair();
	other = a;
	create_qp(&other);
	move_to(&a, IBV_QPS_ERR);
	connect_end(&other, &b);
	move_to(&other, IBV_QPS_ERR);
	for (int i = 0; i < 6; i++)
		RECEIVE(i % 2 ? &a : &other, i, 0, 8);
	move_to(&a, IBV_QPS_RESET);
	for (int i = 0; i < 6; i += 2)
		COMPLETES(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
	CHECK(stays_empty(a.recv_cq));
}
