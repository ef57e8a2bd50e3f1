// SPDX-License-Identifier: GPL-2.0
/* UC completes when sent, drops a damaged message whole, and resumes at the next. */
#include "harness.h"

/* Three packets, of which test_unreliable.py can tell the last by its size. */
#define DAMAGED (2 * KIB + 700)
#define STREAM_LENGTH (2 * KIB + 100)
#define STREAM_BATCH 32

static void connect_unreliable(void)
{
	setup.type = IBV_QPT_UC;
	connect_pair();
}

/* Show that the receive with id 1 is still there, and that nothing has failed. */
static void expect_receive_reused(void)
{
	struct ibv_wc wc;

	CHECK(stays_empty(b.recv_cq));
	fill(a.memory, 100);
	POST(&a, IBV_WR_SEND, .id = 9, .length = 100);
	SENT(&a, 9);
	wc = RECEIVED(&b, 1);
	CHECK_EQ(wc.opcode, IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, 100);
	CHECK(!(wc.wc_flags & IBV_WC_WITH_IMM));
	CHECK_SAME(b.memory, a.memory, 100);
	CHECK_EQ(state_of(&a), IBV_QPS_RTS);
	CHECK_EQ(state_of(&b), IBV_QPS_RTS);
}

static void expect_write_dropped(size_t remote, uint32_t length)
{
	uint8_t *before = snapshot(&b);

	RECEIVE(&b, 1, 0, 100);
	POST(&a, IBV_WR_RDMA_WRITE, .remote = remote, .length = length);
	POST(&a, IBV_WR_RDMA_WRITE_WITH_IMM, .remote = remote, .length = length);
	SENT(&a, 0);
	SENT(&a, 0);
	expect_receive_reused();
	CHECK_SAME(b.memory + 100, before + 100, setup.size - 100);
	free(before);
}

TEST(every_operation)
{
	connect_unreliable();
	transfer_edges(&a, &b, IBV_WR_SEND);
	transfer_edges(&b, &a, IBV_WR_SEND_WITH_IMM);
	transfer_edges(&a, &b, IBV_WR_RDMA_WRITE_WITH_IMM);
	CHECK_EQ(TRY_POST(&a, IBV_WR_RDMA_READ, .length = 8), EINVAL);
}

TEST(write_is_placed_before_a_later_send)
{
	const uint32_t length = 96 * KIB + 5;

	connect_unreliable();
	RECEIVE(&b, 1, 0, 0);
	POST(&a, IBV_WR_RDMA_WRITE, .unsignalled = true);
	POST(&a, IBV_WR_RDMA_WRITE, .local = 3, .remote = 7, .length = length, .unsignalled = true);
	POST(&a, IBV_WR_SEND, .id = 2);
	SENT(&a, 2);
	RECEIVED(&b, 1);
	CHECK_SAME(b.memory + 7, a.memory + 3, length);
}

TEST(message_without_a_receive_is_dropped)
{
	connect_unreliable();
	POST(&a, IBV_WR_SEND, .length = 3000);
	POST(&a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 8);
	SENT(&a, 0);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
	RECEIVE(&b, 1, 0, 3000);
	expect_receive_reused();
}

TEST(completes_without_a_peer)
{
	connect_unreliable();
	OK(ibv_destroy_qp(b.qp));
	for (int id = 0; id < 20; id++) {
		POST(&a, IBV_WR_SEND, .id = id, .length = 20 * KIB);
		SENT(&a, id);
	}
	CHECK(stays_empty(a.send_cq));
	CHECK_EQ(state_of(&a), IBV_QPS_RTS);
}

TEST(any_psn_will_do)
{
	static const uint32_t psns[] = { 0x200000, 0x100, 0xfffffe, 0x100 };

	connect_unreliable();
	for (size_t i = 0; i < ARRAY_SIZE(psns); i++) {
		move_to(&a, IBV_QPS_RESET);
		setup.psn = psns[i];
		connect_end(&a, &b);
		exchange(&a, &b);
	}
}

TEST(send_too_long_is_dropped)
{
	uint8_t *before;

	connect_unreliable();
	before = snapshot(&b);
	RECEIVE(&b, 1, 0, 2 * KIB);
	POST(&a, IBV_WR_SEND, .length = 2 * KIB + 1);
	SENT(&a, 0);
	expect_receive_reused();
	CHECK_SAME(b.memory + 2 * KIB, before + 2 * KIB, KIB);
	free(before);
}

TEST(send_too_long_uses_up_a_shared_receive)
{
	setup.shared_receives = true;
	connect_unreliable();
	RECEIVE(&b, 5, 0, 100);
	RECEIVE(&b, 1, 0, 100);
	POST(&a, IBV_WR_SEND, .length = 101);
	SENT(&a, 0);
	COMPLETES(b.recv_cq, 5, IBV_WC_REM_INV_REQ_ERR);
	expect_receive_reused();
}

TEST(write_with_a_wrong_key_is_dropped)
{
	connect_unreliable();
	a.peer_rkey = ibv_inc_rkey(a.peer_rkey);
	expect_write_dropped(KIB, 3000);
}

TEST(write_beyond_its_region_is_dropped)
{
	connect_unreliable();
	expect_write_dropped(setup.size - 2999, 3000);
}

TEST(write_without_the_right_is_dropped)
{
	setup.qp_access = 0;
	connect_unreliable();
	expect_write_dropped(KIB, 3000);
}

TEST(wrong_local_key_fails_the_sender)
{
	connect_unreliable();
	RECEIVE(&a, 3, 0, 8);
	a.lkey = ibv_inc_rkey(a.lkey);
	POST(&a, IBV_WR_SEND, .id = 1, .length = 3000);
	POST(&a, IBV_WR_SEND, .id = 2);
	COMPLETES(a.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	COMPLETES(a.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	COMPLETES(a.recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&b), IBV_QPS_RTS);
}

TEST(wrong_local_key_fails_the_receiver)
{
	connect_unreliable();
	b.lkey = ibv_inc_rkey(b.lkey);
	RECEIVE(&b, 1, 0, 3000);
	RECEIVE(&b, 2, 0, 3000);
	POST(&a, IBV_WR_SEND, .length = 3000);
	SENT(&a, 0);
	COMPLETES(b.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	COMPLETES(b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&a), IBV_QPS_RTS);
}

TEST(kept_receive_is_flushed)
{
	connect_unreliable();
	RECEIVE(&b, 1, 0, 100);
	RECEIVE(&b, 2, 0, 100);
	POST(&a, IBV_WR_SEND, .length = 101);
	CHECK(stays_empty(b.recv_cq));
	move_to(&b, IBV_QPS_ERR);
	COMPLETES(b.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	COMPLETES(b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

/* -x starts the loss of some packets of DAMAGED bytes, or of all, and the next -x ends it. */
TEST(damaged_message_is_dropped_whole)
{
	const size_t target = 8 * KIB;
	uint8_t last;

	connect_unreliable();
	exchange(&a, &b);
	last = b.memory[target + DAMAGED - 1];
	a.memory[DAMAGED - 1] = ~last;
	RECEIVE(&b, 1, 0, DAMAGED);
	disrupt();
	POST(&a, IBV_WR_RDMA_WRITE_WITH_IMM, .remote = target, .length = DAMAGED);
	POST(&a, IBV_WR_SEND_WITH_IMM, .length = DAMAGED);
	SENT(&a, 0);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
	disrupt();
	expect_receive_reused();
	CHECK_EQ(b.memory[target + DAMAGED - 1], last);
}

static void spell(uint8_t *message, uint32_t number)
{
	for (size_t i = 0; i < STREAM_LENGTH; i++)
		message[i] = number * 7 + i % 251;
}

/* Send a batch of numbered messages. Returns how many have come, all of them intact and in order. */
static int stream_batch(void)
{
	static uint32_t sent, newest, posted;
	uint8_t wanted[STREAM_LENGTH];
	struct ibv_wc wc;
	int received = 0;

	for (; posted < 2 * STREAM_BATCH; posted++)
		RECEIVE(&b, posted, posted * STREAM_LENGTH, STREAM_LENGTH);
	for (int i = 0; i < STREAM_BATCH; i++) {
		spell(a.memory, ++sent);
		POST(&a, IBV_WR_SEND_WITH_IMM, .length = STREAM_LENGTH, .immediate = sent);
		SENT(&a, 0);
	}
	pause_for(5e-3);
	for (; ibv_poll_cq(b.recv_cq, 1, &wc) == 1; received++) {
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_EQ(wc.byte_len, STREAM_LENGTH);
		CHECK(wc.imm_data > newest);
		newest = wc.imm_data;
		spell(wanted, newest);
		CHECK_SAME(b.memory + wc.wr_id * STREAM_LENGTH, wanted, STREAM_LENGTH);
		RECEIVE(&b, wc.wr_id, wc.wr_id * STREAM_LENGTH, STREAM_LENGTH);
	}
	return received;
}

TEST(stream_on_a_hostile_link)
{
	const int batches = 20;
	int received = 0;

	connect_unreliable();
	for (int i = 0; i < batches; i++)
		received += stream_batch();
	CHECK(received > 0);
	CHECK(received < batches * STREAM_BATCH);
}

/* -x breaks the path that is in use. */
TEST(stream_moves_to_another_path)
{
	connect_unreliable();
	WAIT_FOR(stream_batch() >= STREAM_BATCH);
	disrupt();
	/* This takes what came before. */
	stream_batch();
	WAIT_FOR(stream_batch() >= STREAM_BATCH);
}

/* The sender's own link is slow, and its queue is shorter than these messages. */
TEST(slow_link_holds_the_sender_back)
{
	const uint32_t lengths[] = { 900 * KIB, 900 * KIB };

	setup.size = 2 * MIB;
	connect_unreliable();
	transfer(&a, &b, IBV_WR_SEND, lengths, ARRAY_SIZE(lengths));
}
