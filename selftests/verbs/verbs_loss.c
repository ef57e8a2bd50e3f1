// SPDX-License-Identifier: GPL-2.0
/* Verbs called while certain packets are being lost. -x starts the loss, and the next -x ends it. */
#include <poll.h>

#include "harness.h"

#define LONG 1000

static void connect_and_lose(void)
{
	connect_pair();
	exchange(&a, &b);
	disrupt();
}

/* In these, -x drops the acks toward a. */

static void deliver_unacknowledged(void)
{
	setup.timeout = 18;
	connect_and_lose();
	fill(a.memory, 3000);
	RECEIVE(&b, 1, 0, 3000);
	POST(&a, IBV_WR_SEND, .id = 2, .length = 3000);
	RECEIVED(&b, 1);
	CHECK_SAME(b.memory, a.memory, 3000);
}

static void expect_late_ack(void)
{
	struct ibv_wc wc;

	CHECK_EQ(ibv_poll_cq(a.send_cq, 1, &wc), 0);
	disrupt();
	SENT(&a, 2);
}

TEST(destroyed_receiver_still_acks)
{
	deliver_unacknowledged();
	OK(ibv_destroy_qp(b.qp));
	expect_late_ack();
}

TEST(reset_receiver_still_acks)
{
	deliver_unacknowledged();
	move_to(&b, IBV_QPS_RESET);
	expect_late_ack();
}

TEST(destroyed_reader_still_acks)
{
	struct pollfd events = { .events = POLLIN };
	struct ibv_async_event event;
	double until;

	setup.timeout = 16;
	connect_and_lose();
	fill(a.memory, 3000);
	POST(&b, IBV_WR_RDMA_READ, .length = 3000);
	SENT(&b, 0);
	OK(ibv_destroy_qp(b.qp));
	CHECK_SAME(b.memory, a.memory, 3000);
	/* By then a responder that hears nothing has given up. */
	until = now() + 1.5 * 4.096e-6 * (1 << setup.timeout) * (7 + 1);
	disrupt();
	events.fd = a.context->async_fd;
	while (now() < until) {
		if (poll(&events, 1, 100) && !ibv_get_async_event(a.context, &event) &&
		    event.event_type != IBV_EVENT_GID_CHANGE)
			FAIL("event: %s", ibv_event_type_str(event.event_type));
	}
	CHECK_EQ(state_of(&a), IBV_QPS_RTS);
}

/* In these, -x drops the packets toward b that carry LONG bytes. */

TEST(region_deregistered_under_a_held_write)
{
	struct ibv_mr *mr;
	uint64_t held, last;

	setup.timeout = 17;
	connect_and_lose();
	held = counter(&b, "held");
	fill(a.memory, 2 * LONG);
	mr = register_part(&b, LONG, 8, FULL_ACCESS);
	POST(&a, IBV_WR_RDMA_WRITE, .length = LONG);
	a.peer_rkey = mr->rkey;
	POST(&a, IBV_WR_RDMA_WRITE, .local = LONG, .remote = LONG, .length = 8);
	WAIT_FOR(counter(&b, "held") > held);
	OK(ibv_dereg_mr(mr));
	last = *word(&b, LONG);
	disrupt();
	if (!NEXT(a.send_cq).status)
		CHECK_SAME(b.memory, a.memory, LONG);
	if (!NEXT(a.send_cq).status)
		CHECK_SAME(b.memory + LONG, a.memory + LONG, 8);
	CHECK_EQ(*word(&b, LONG), last);
}

/*
 * In order, the second send would find its receive. Programs such as fio allow no RNR retry, and
 * count on that.
 */
TEST(send_that_overtakes_uses_no_rnr_retry)
{
	setup.rnr_retry = 0;
	setup.timeout = 17;
	connect_and_lose();
	fill(a.memory, 2 * LONG);
	RECEIVE(&b, 1, 0, LONG);
	POST(&a, IBV_WR_SEND, .id = 1, .length = LONG);
	POST(&a, IBV_WR_SEND, .id = 2, .local = LONG, .length = 8);
	CHECK(stays_empty(a.send_cq));
	RECEIVE(&b, 2, LONG, 8);
	disrupt();
	for (int id = 1; id <= 2; id++) {
		SENT(&a, id);
		RECEIVED(&b, id);
	}
	CHECK_SAME(b.memory, a.memory, LONG + 8);
}
