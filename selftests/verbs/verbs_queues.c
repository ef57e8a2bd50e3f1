// SPDX-License-Identifier: GPL-2.0
/* Events, resizing, draining and the extended calls. */
#include "harness.h"

static void await_notification(struct end *end, struct ibv_cq *wanted)
{
	struct ibv_cq *cq;
	void *context;

	WAIT_FOR(!ibv_get_cq_event(end->channel, &cq, &context));
	CHECK(cq == wanted && context == end);
	ibv_ack_cq_events(cq, 1);
}

TEST(one_notification_for_each_arming)
{
	connect_pair();
	for (int round = 0; round < 2; round++) {
		exchange(&a, &b);
		CHECK(stays_unreadable(b.channel->fd));
		OK(ibv_req_notify_cq(b.recv_cq, 0));
		OK(ibv_req_notify_cq(a.send_cq, 0));
		exchange(&a, &b);
		await_notification(&b, b.recv_cq);
		await_notification(&a, a.send_cq);
	}
}

TEST(solicited_notification)
{
	connect_pair();
	OK(ibv_req_notify_cq(a.send_cq, 1));
	OK(ibv_req_notify_cq(b.recv_cq, 1));
	RECEIVE(&b, 0, 0, 8);
	POST(&a, IBV_WR_SEND, .length = 8, .flags = IBV_SEND_SOLICITED);
	await_notification(&b, b.recv_cq);
	SENT(&a, 0);
	CHECK(stays_unreadable(a.channel->fd));
	a.peer_rkey ^= 1;
	POST(&a, IBV_WR_RDMA_WRITE, .length = 8);
	await_notification(&a, a.send_cq);
}

TEST(only_a_solicited_message_wakes_a_solicited_wait)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
					       IBV_WR_RDMA_WRITE_WITH_IMM };

	connect_pair();
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		OK(ibv_req_notify_cq(b.recv_cq, 1));
		transfer(&a, &b, opcodes[i], (uint32_t[]){ 8, 3000 }, 2);
		CHECK(stays_unreadable(b.channel->fd));
		RECEIVE(&b, 0, 0, 3000);
		POST(&a, opcodes[i], .length = 3000, .flags = IBV_SEND_SOLICITED);
		await_notification(&b, b.recv_cq);
		RECEIVED(&b, 0);
		SENT(&a, 0);
	}
}

TEST(first_packet_in_rtr_establishes_communication)
{
	create_pair();
	connect_end(&a, &b);
	OK(modify(&b, qp_attr(&b, &a), IBV_QPS_INIT, INIT_MASK));
	OK(modify(&b, qp_attr(&b, &a), IBV_QPS_RTR, RTR_MASK));
	transfer_edges(&a, &b, IBV_WR_RDMA_READ);
	CHECK(EVENT(&b, IBV_EVENT_COMM_EST).element.qp == b.qp);
	exchange(&a, &b);
	CHECK(stays_unreadable(b.context->async_fd));
}

TEST(responder_hears_of_an_access_error)
{
	connect_pair();
	a.peer_rkey ^= 1;
	POST(&a, IBV_WR_RDMA_WRITE, .length = 8);
	CHECK(EVENT(&b, IBV_EVENT_QP_ACCESS_ERR).element.qp == b.qp);
}

TEST(send_queue_drains_and_resumes)
{
	struct ibv_qp_attr attr = { .en_sqd_async_notify = 1 };

	connect_pair();
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = setup.size);
	WAIT_FOR(__atomic_load_n(word(&b, 0), __ATOMIC_ACQUIRE) == *word(&a, 0));
	OK(modify(&a, attr, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	POST(&a, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
	CHECK(EVENT(&a, IBV_EVENT_SQ_DRAINED).element.qp == a.qp);
	SENT(&a, 1);
	CHECK(stays_empty(a.send_cq));
	exchange(&b, &a);
	move_to(&a, IBV_QPS_RTS);
	SENT(&a, 2);
}

TEST(resized_completion_queue_keeps_its_entries)
{
	open_ends();
	CHECK(b.recv_cq = ibv_create_cq(b.context, 8, NULL, NULL, 0));
	reconnect();
	for (int i = 0; i < 60; i++) {
		if (i == 6) {
			CHECK_EQ(ibv_resize_cq(b.recv_cq, 2), EINVAL);
			OK(ibv_resize_cq(b.recv_cq, 60));
			CHECK(b.recv_cq->cqe >= 60);
		}
		RECEIVE(&b, i, 0, 8);
		POST(&a, IBV_WR_SEND, .id = i, .length = 8);
		SENT(&a, i);
	}
	for (int i = 0; i < 60; i++)
		RECEIVED(&b, i);
}

static void send_one(uint64_t receive)
{
	POST(&a, IBV_WR_SEND, .length = 8);
	SENT(&a, 0);
	RECEIVED(&b, receive);
}

TEST(resized_shared_queue_keeps_its_entries)
{
	struct ibv_srq_attr attr = { .max_wr = 40 };

	setup.shared_receives = true;
	setup.depth = 4;
	connect_pair();
	for (int i = 0; i < 40; i++) {
		if (i == 3)
			OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR));
		RECEIVE(&b, i, 0, 8);
	}
	for (int i = 0; i < 40; i++)
		send_one(i);
}

/* More than the kernel flushes in one go, or copies under a lock. */
#define DEEP 3000

TEST(deep_queues_are_flushed_in_order_and_resized)
{
	setup.depth = DEEP;
	connect_pair();
	for (int i = 0; i < DEEP; i++) {
		RECEIVE(&a, i, 0, 8);
		POST(&a, IBV_WR_SEND, .id = i, .length = 8);
	}
	move_to(&a, IBV_QPS_ERR);
	OK(ibv_resize_cq(a.recv_cq, 4 * DEEP));
	for (int i = 0; i < DEEP; i++) {
		COMPLETES(a.send_cq, i, IBV_WC_WR_FLUSH_ERR);
		COMPLETES(a.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
	}
}

TEST(deep_shared_queue_is_resized_under_traffic)
{
	struct ibv_srq_attr attr = { .max_wr = 2 * DEEP };

	setup.shared_receives = true;
	setup.depth = DEEP;
	connect_pair();
	for (int i = 0; i < DEEP; i++)
		RECEIVE(&b, i, 0, 8);
	for (int i = 0; i < DEEP; i++) {
		POST(&a, IBV_WR_SEND, .id = i, .length = 8);
		if (i == DEEP / 10)
			OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR));
	}
	for (int i = 0; i < DEEP; i++)
		SENT(&a, i);
	/* Under reordering, the receives complete in any order. */
	for (uint64_t i = 0, sum = 0; i < DEEP; i++) {
		sum += NEXT(b.recv_cq).wr_id;
		CHECK(i < DEEP - 1 || sum == DEEP * (DEEP - 1) / 2);
	}
}

TEST(shared_queue_limit_fires_once)
{
	struct ibv_srq_attr attr = { .srq_limit = 3 };

	setup.shared_receives = true;
	connect_pair();
	for (int i = 0; i < 4; i++)
		RECEIVE(&b, i, 0, 8);
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_LIMIT));
	send_one(0);
	CHECK(stays_unreadable(b.context->async_fd));
	send_one(1);
	CHECK(EVENT(&b, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == b.srq);
	send_one(2);
	CHECK(stays_unreadable(b.context->async_fd));
	OK(ibv_query_srq(b.srq, &attr));
	CHECK_EQ(attr.srq_limit, 0);
}

TEST(last_wqe_event_follows_the_last_completion)
{
	struct ibv_wc wc[16];
	int taken;

	setup.shared_receives = true;
	connect_pair();
	for (int i = 0; i < 9; i++)
		RECEIVE(&b, i, 0, 64 * KIB);
	for (int i = 0; i < 8; i++)
		POST(&a, IBV_WR_SEND, .length = 64 * KIB);
	OK(NEXT(b.recv_cq).status);
	move_to(&b, IBV_QPS_ERR);
	CHECK(EVENT(&b, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == b.qp);
	taken = 1 + ibv_poll_cq(b.recv_cq, ARRAY_SIZE(wc), wc);
	move_to(&b, IBV_QPS_ERR);
	CHECK(stays_empty(b.recv_cq));
	CHECK(stays_unreadable(b.context->async_fd));

	/* No receive is lost, and the rest serve another queue pair. */
	a = sibling(&a);
	create_qp(&b);
	connect_ends(&a, &b);
	send_one(taken);
}

static void connect_extended(void)
{
	setup.send_ops = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
			 IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	connect_pair();
}

TEST(work_request_calls)
{
	struct ibv_qp_ex *qp;

	connect_extended();
	*word(&b, 0) = 40;
	RECEIVE(&b, 0, 8 * KIB, KIB);
	qp = start_batch(&a);
	ibv_wr_atomic_fetch_add(qp, a.peer_rkey, a.peer_memory, 2);
	ibv_wr_set_sge(qp, a.lkey, (uintptr_t)a.memory, 8);
	qp->wr_id++;
	ibv_wr_rdma_write(qp, a.peer_rkey, a.peer_memory + KIB);
	ibv_wr_set_sge(qp, a.lkey, (uintptr_t)a.memory + KIB, 2 * KIB);
	qp->wr_id++;
	ibv_wr_rdma_read(qp, a.peer_rkey, a.peer_memory + 3 * KIB);
	ibv_wr_set_sge(qp, a.lkey, (uintptr_t)a.memory + 3 * KIB, 5 * KIB);
	qp->wr_id++;
	ibv_wr_send_imm(qp, 99);
	ibv_wr_set_inline_data(qp, a.memory + 8 * KIB, 100);
	OK(ibv_wr_complete(qp));
	for (int i = 0; i < 4; i++)
		SENT(&a, i);
	CHECK_EQ(RECEIVED(&b, 0).imm_data, 99);
	CHECK(*word(&a, 0) == 40 && *word(&b, 0) == 42);
	CHECK_SAME(b.memory + KIB, a.memory + KIB, 7 * KIB + 100);
}

TEST(aborted_or_bad_batch_posts_nothing)
{
	struct ibv_qp_ex *qp;

	connect_extended();
	qp = start_batch(&a);
	ibv_wr_rdma_write(qp, a.peer_rkey, a.peer_memory);
	ibv_wr_set_inline_data(qp, a.memory, 8);
	ibv_wr_abort(qp);
	qp = start_batch(&a);
	ibv_wr_rdma_write(qp, a.peer_rkey, a.peer_memory);
	ibv_wr_set_inline_data(qp, a.memory, 8);
	ibv_wr_rdma_write(qp, a.peer_rkey, a.peer_memory);
	ibv_wr_set_inline_data(qp, a.memory, 64 * KIB);
	CHECK(ibv_wr_complete(qp));
	CHECK(stays_empty(a.send_cq));
	exchange(&a, &b);
}

TEST(extended_completion_queue)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct ibv_poll_cq_attr poll = {};
	struct ibv_cq_ex *cq;

	open_ends();
	CHECK(cq = ibv_create_cq_ex(b.context, &attr));
	b.recv_cq = ibv_cq_ex_to_cq(cq);
	reconnect();
	CHECK_EQ(ibv_start_poll(cq, &poll), ENOENT);
	for (int i = 0; i < 3; i++) {
		RECEIVE(&b, i, 0, KIB);
		POST(&a, IBV_WR_SEND_WITH_IMM, .length = 10 + i, .immediate = 20 + i);
		SENT(&a, 0);
	}
	for (int i = 0; i < 3; i++) {
		OK(i ? ibv_next_poll(cq) : ibv_start_poll(cq, &poll));
		OK(cq->status);
		CHECK_EQ(cq->wr_id, i);
		CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
		CHECK_EQ(ibv_wc_read_byte_len(cq), 10 + i);
		CHECK_EQ(ibv_wc_read_imm_data(cq), 20 + i);
		CHECK_EQ(ibv_wc_read_qp_num(cq), b.qp->qp_num);
	}
	CHECK_EQ(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	CHECK_EQ(ibv_start_poll(cq, &poll), ENOENT);
}
