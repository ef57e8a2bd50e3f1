// SPDX-License-Identifier: GPL-2.0
/* Traffic for the scripts to disturb. A case prints "running", and goes on until SIGTERM. */
#include "harness.h"

static void until_stopped(void (*round)(void))
{
	long rounds = 1;

	alarm(0);
	round();
	puts("# running");
	for (; !stopping; rounds++)
		round();
	printf("# %ld rounds\n", rounds);
}

static void both_ways(void)
{
	mixed_round(&a, &b);
	mixed_round(&b, &a);
}

TEST(small_packets)
{
	setup.size = 64 * KIB;
	setup.mtu = IBV_MTU_256;
	connect_pair();
	until_stopped(both_ways);
}

TEST(large_packets_to_a_shared_queue)
{
	setup.size = MIB;
	setup.mtu = IBV_MTU_4096;
	setup.shared_receives = true;
	connect_pair();
	until_stopped(both_ways);
}

static void on_a_new_connection(void)
{
	setup.psn = below(1 << 24);
	reconnect();
	both_ways();
	OK(ibv_destroy_qp(a.qp));
	OK(ibv_destroy_qp(b.qp));
}

TEST(short_connections)
{
	setup.size = 32 * KIB;
	open_ends();
	until_stopped(on_a_new_connection);
}

/* Lists too long to be kept inside a request. */
static void gather_and_scatter(void)
{
	struct ibv_sge from[MAX_SGE], to[MAX_SGE];
	struct ibv_send_wr send = work_request(&a, (struct request){ .opcode = IBV_WR_SEND });
	struct ibv_recv_wr *bad, receive = { .sg_list = to, .num_sge = MAX_SGE };

	fill(a.memory, setup.size);
	for (int i = 0; i < MAX_SGE; i++) {
		from[i] = buffer(&a, i * KIB, KIB);
		to[i] = buffer(&b, i * KIB, KIB);
	}
	send.sg_list = from;
	send.num_sge = MAX_SGE;
	OK(ibv_post_recv(b.qp, &receive, &bad));
	OK(post_wr(&a, &send));
	SENT(&a, 0);
	RECEIVED(&b, 0);
	CHECK_SAME(b.memory, a.memory, setup.size);
}

TEST(long_lists)
{
	setup.size = MAX_SGE * KIB;
	connect_pair();
	until_stopped(gather_and_scatter);
}

/* Make the objects that a connection does not need, and leave them in use. */
static void hold_one_of_each(const struct end *end, const struct end *peer)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 7 } };
	struct ibv_mw *window = ibv_alloc_mw(end->pd, IBV_MW_TYPE_2);
	struct end other;

	CHECK(window && post_bind(end, window, KIB, REMOTE_ACCESS));
	SENT(end, 0);
	setup.type = IBV_QPT_UD;
	other = sibling(end);
	connect_end(&other, peer);
	OK(ibv_attach_mcast(other.qp, &group, 0));
	setup.type = IBV_QPT_DRIVER;
	other = sibling(end);
	CHECK(create_tag(&other, other.qp->qp_num, 1));
}

/* Replace the requests that have completed. Returns how many, or -1 if `end` has failed. */
static int keep_busy(struct end *end, enum ibv_wr_opcode opcode)
{
	struct ibv_async_event event;
	struct ibv_wc wc;
	int polled;

	if (!ibv_get_async_event(end->context, &event)) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_DEVICE_FATAL)
			return -1;
	}
	polled = ibv_poll_cq(end->send_cq, 1, &wc);
	if (polled == 1 && (wc.status || TRY_POST(end, opcode, .length = setup.size)))
		return -1;
	return polled;
}

/*
 * Holds every kind of object, and never lets go. Prints "failed" when it learns that the first
 * device has stopped working, and "moving" now and then until it does.
 */
TEST(holder)
{
	long done = 0;
	int polled;

	setup.shared_receives = true;
	setup.timeout = 17;
	connect_pair();
	hold_one_of_each(&a, &b);
	hold_one_of_each(&b, &a);
	for (int i = 0; i < 4; i++) {
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
		POST(&b, IBV_WR_RDMA_READ, .length = setup.size);
	}
	puts("# running");
	while (!stopping && (polled = keep_busy(&a, IBV_WR_RDMA_WRITE)) >= 0) {
		if (polled && done++ % 4 == 0)
			puts("# moving");
		keep_busy(&b, IBV_WR_RDMA_READ);
		pause_for(500e-6);
	}
	if (!stopping)
		puts("# failed");
	while (!stopping)
		pause_for(0.01);
	/* Whatever has become of the device, these must not crash. */
	drain(a.send_cq);
	TRY_POST(&a, IBV_WR_SEND, .length = 8);
	OK(ibv_close_device(a.context));
}
