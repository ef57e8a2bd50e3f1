// SPDX-License-Identifier: GPL-2.0
/*
 * Connections, peers and devices that come and go. Each case needs a fabric of
 * its own, and most need the -x command that their comment describes.
 */
#include "harness.h"

static void churn(int rounds)
{
	uint32_t previous = 0;

	setup.size = 4 * KIB;
	setup.depth = 4;
	open_ends();
	for (int round = 0; round < rounds; round++) {
		setup.psn = round * 7919 & 0xffffff;
		create_qp(&a);
		create_qp(&b);
		CHECK(a.qp->qp_num != previous);
		previous = a.qp->qp_num;
		connect_ends(&a, &b);
		exchange(&a, &b);
		OK(ibv_destroy_qp(a.qp));
		OK(ibv_destroy_qp(b.qp));
	}
}

TEST(a_hundred_connections)
{
	churn(100);
}

TEST(thousands_of_connections)
{
	churn(3000);
}

/* Keep writing until a write fails, and disrupt once the first have landed. */
static enum ibv_wc_status write_through_disruption(void)
{
	struct ibv_wc wc;
	double until;

	connect_pair();
	for (int i = 0; i < 16; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	SENT(&a, 0);
	disrupt();
	until = now() + PATIENCE_SECONDS;
	while ((wc = NEXT(a.send_cq)).status == IBV_WC_SUCCESS) {
		CHECK(now() < until);
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	}
	return wc.status;
}

/* -x deletes the peer's namespace. */
TEST(peer_is_deleted)
{
	enum ibv_wc_status status;

	setup.timeout = 16;
	status = write_through_disruption();
	/* The peer may still answer while its objects are being destroyed. */
	CHECK(status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_REM_OP_ERR ||
	      status == IBV_WC_REM_ACCESS_ERR);
	OK(ibv_destroy_qp(a.qp));
	OK(ibv_dereg_mr(a.mr));
}

/* -x makes the fabric drop everything. Spec 10.4 gives the bound. */
TEST(peer_falls_silent)
{
	const double bound = 4.096e-6 * (1 << 16) * (7 + 1);
	double start;

	setup.timeout = 16;
	connect_pair();
	exchange(&a, &b);
	disrupt();
	start = now();
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = setup.size);
	POST(&a, IBV_WR_SEND, .id = 2, .length = 8);
	COMPLETES(a.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	CHECK(now() - start > 0.9 * bound && now() - start < 5 * bound);
	COMPLETES(a.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&a), IBV_QPS_ERR);
}

/* -x removes the first device, and must return although it is open. */
TEST(device_is_removed)
{
	connect_pair();
	for (int i = 0; i < 64; i++) {
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
		POST(&b, IBV_WR_RDMA_READ, .length = setup.size);
	}
	SENT(&a, 0);
	disrupt();
	for (struct ibv_async_event event = {};
	     event.event_type != IBV_EVENT_DEVICE_FATAL; ibv_ack_async_event(&event))
		WAIT_FOR(!ibv_get_async_event(a.context, &event));
	CHECK(!ibv_alloc_pd(a.context));
	/* The rings are gone. Whatever these return, they must not crash. */
	ibv_poll_cq(a.send_cq, 1, &(struct ibv_wc){});
	TRY_POST(&a, IBV_WR_SEND, .length = 8);
	OK(ibv_close_device(a.context));
}

/* -x takes the first device's link down if it is up, and up if it is down. */
TEST(port_follows_the_link)
{
	struct ibv_port_attr port;

	open_ends();
	disrupt();
	CHECK_EQ(EVENT(&a, IBV_EVENT_PORT_ERR).element.port_num, 1);
	OK(ibv_query_port(a.context, 1, &port));
	CHECK_EQ(port.state, IBV_PORT_DOWN);
	disrupt();
	CHECK_EQ(EVENT(&a, IBV_EVENT_PORT_ACTIVE).element.port_num, 1);
	OK(ibv_query_port(a.context, 1, &port));
	CHECK_EQ(port.state, IBV_PORT_ACTIVE);
}
