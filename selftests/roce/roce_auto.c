// SPDX-License-Identifier: GPL-2.0
/* What a program sees while its device chooses a protocol. Each case names what disrupt() does. */
#include "harness.h"

#define GRH 40
#define ROUNDS 20

TEST(rc_first_end_sends)
{
	connect_pair();
	exchange(&a, &b);
	transfer_edges(&b, &a, IBV_WR_RDMA_READ);
}

TEST(rc_first_end_only_responds)
{
	connect_pair();
	transfer_edges(&b, &a, IBV_WR_RDMA_READ);
	transfer_edges(&b, &a, IBV_WR_RDMA_WRITE);
}

TEST(rc_peer_is_ready_late)
{
	create_pair();
	connect_end(&a, &b);
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = 3000);
	CHECK(stays_empty(a.send_cq));
	connect_end(&b, &a);
	SENT(&a, 1);
	CHECK_SAME(b.memory, a.memory, 3000);
}

TEST(rc_connects_again_after_reset)
{
	connect_pair();
	exchange(&a, &b);
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	setup.psn = 0x654321;
	connect_ends(&a, &b);
	exchange(&a, &b);
}

TEST(uc_loses_no_message)
{
	setup.type = IBV_QPT_UC;
	connect_pair();
	exchange(&a, &b);
	exchange(&b, &a);
}

static void deliver_once(struct end *from, struct end *to)
{
	for (int i = 0; i < 2 * ROUNDS; i++)
		RECEIVE(to, i, KIB, KIB);
	for (int i = 0; i < ROUNDS; i++) {
		POST(from, IBV_WR_SEND, .length = i);
		SENT(from, 0);
		CHECK_EQ(RECEIVED(to, i).byte_len, GRH + i);
	}
	CHECK(stays_empty(to->recv_cq));
}

TEST(datagrams_arrive_once)
{
	setup.type = IBV_QPT_UD;
	connect_pair();
	deliver_once(&a, &b);
	deliver_once(&b, &a);
}

TEST(multicast_arrives_once)
{
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 1, 9 } };
	struct ibv_ah_attr address;

	setup.type = IBV_QPT_UD;
	connect_pair();
	OK(ibv_attach_mcast(b.qp, &group, 0));
	address = qp_attr(&a, &b).ah_attr;
	address.grh.dgid = group;
	CHECK(a.ah = ibv_create_ah(a.pd, &address));
	a.peer_qpn = 0xffffff;
	deliver_once(&a, &b);
}

TEST(window_is_bound_with_no_peer)
{
	struct ibv_mw *mw;

	setup.timeout = 0;
	create_pair();
	connect_end(&a, &b);
	CHECK(mw = ibv_alloc_mw(a.pd, IBV_MW_TYPE_2));
	CHECK(post_bind(&a, mw, KIB, IBV_ACCESS_REMOTE_READ));
	CHECK_EQ(NEXT(a.send_cq).status, IBV_WC_SUCCESS);
}

TEST(silent_peer_exceeds_the_retries)
{
	setup.timeout = 10;
	create_pair();
	connect_end(&a, &b);
	POST(&a, IBV_WR_SEND, .id = 1, .length = 8);
	COMPLETES(a.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
}

TEST(waiting_requests_are_flushed)
{
	create_pair();
	connect_end(&a, &b);
	POST(&a, IBV_WR_SEND, .id = 1, .length = 8);
	move_to(&a, IBV_QPS_ERR);
	COMPLETES(a.send_cq, 1, IBV_WC_WR_FLUSH_ERR);
}

/* MetaRoCE's packets are lost until disrupt(). */
TEST(rc_outlasts_lost_probes)
{
	connect_pair();
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .length = 3000);
	POST(&b, IBV_WR_RDMA_WRITE, .id = 2, .local = 4 * KIB, .remote = 4 * KIB, .length = 3000);
	CHECK(stays_empty(a.send_cq));
	disrupt();
	SENT(&a, 1);
	SENT(&b, 2);
	CHECK_SAME(b.memory, a.memory, 3000);
	CHECK_SAME(b.memory + 4 * KIB, a.memory + 4 * KIB, 3000);
}

/* MetaRoCE's packets are lost for good. */
TEST(rc_falls_back)
{
	setup.timeout = 14;
	connect_pair();
	exchange(&a, &b);
	exchange(&b, &a);
}

/* Send until a message arrives. */
static void get_through(void)
{
	struct ibv_wc wc;

	RECEIVE(&b, 1, KIB, KIB);
	for (double until = now() + PATIENCE_SECONDS; !ibv_poll_cq(b.recv_cq, 1, &wc);) {
		CHECK(now() < until);
		POST(&a, IBV_WR_SEND, .length = 8);
		SENT(&a, 0);
		pause_for(0.02);
	}
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

/* MetaRoCE's packets are lost until disrupt(). */
TEST(uc_corrects_its_guess)
{
	setup.type = IBV_QPT_UC;
	connect_pair();
	POST(&a, IBV_WR_SEND, .length = 8);
	SENT(&a, 0);
	disrupt();
	get_through();
}

/* disrupt() changes b's protocol. */
TEST(peer_changes_its_protocol)
{
	setup.type = IBV_QPT_UD;
	connect_pair();
	get_through();
	disrupt();
	get_through();
	setup.type = IBV_QPT_RC;
	reconnect();
	exchange(&a, &b);
}

TEST(driver_qp_is_refused)
{
	struct ibv_qp_attr attr;

	setup.type = IBV_QPT_DRIVER;
	create_pair();
	attr = qp_attr(&a, &b);
	OK(modify(&a, attr, IBV_QPS_INIT, INIT_MASK));
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTR, RTR_MASK), EOPNOTSUPP);
	CHECK_EQ(state_of(&a), IBV_QPS_INIT);
}

TEST(driver_qp_works)
{
	setup.type = IBV_QPT_DRIVER;
	connect_pair();
	exchange(&a, &b);
}
