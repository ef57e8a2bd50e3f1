// SPDX-License-Identifier: GPL-2.0
/* One end of one-way UD traffic, and a connection that names a profile. See datagrams.py. */
#include <arpa/inet.h>

#include "harness.h"

#define GRH 40
#define SLOT 128

static union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	CHECK(inet_pton(AF_INET, address, &gid.raw[12]) || inet_pton(AF_INET6, address, gid.raw));
	return gid;
}

static const char *argument(const char *name)
{
	CHECK(getenv(name));
	return getenv(name);
}

static void open_datagrams(struct end *end, const struct port *port)
{
	setup.type = IBV_QPT_UD;
	setup.depth = setup.size / SLOT;
	open_end(end, port);
	create_qp(end);
}

/* Print the text of each datagram for b, or for the multicast GROUP. */
TEST(listen_for_ever)
{
	struct ibv_wc wc;

	open_datagrams(&b, &ports[1]);
	connect_end(&b, &b);
	if (getenv("GROUP")) {
		union ibv_gid group = gid_of(getenv("GROUP"));

		OK(ibv_attach_mcast(b.qp, &group, 0));
	}
	for (uint32_t slot = 0; slot < setup.depth; slot++)
		RECEIVE(&b, slot, slot * SLOT, SLOT);
	printf("# qpn %u\n", b.qp->qp_num);
	for (;;) {
		if (ibv_poll_cq(b.recv_cq, 1, &wc) < 1) {
			pause_for(0.005);
			continue;
		}
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		printf("# got %.*s\n", (int)wc.byte_len - GRH, b.memory + wc.wr_id * SLOT + GRH);
		RECEIVE(&b, wc.wr_id, wc.wr_id * SLOT, SLOT);
	}
}

/* Send COUNT datagrams, each TEXT and its number, to QPN at the second address. */
TEST(say)
{
	int count = atoi(argument("COUNT"));
	struct end peer;

	open_datagrams(&a, &ports[0]);
	peer = a;
	peer.gid = gid_of(ports[1].address);
	connect_end(&a, &peer);
	a.peer_qpn = atoi(argument("QPN"));
	for (int number = 0; number < count; number++) {
		int length = snprintf((char *)a.memory, SLOT - GRH, "%s%d", argument("TEXT"), number);

		POST(&a, IBV_WR_SEND, .length = length);
		SENT(&a, 0);
		pause_for(0.002);
	}
}

static struct ibv_qp *create_with_profile(struct ibv_context *context,
					  struct ibv_qp_init_attr_ex *attr)
{
	struct metarocedv_qp_init_attr more = { .profile = argument("PROFILE") };

	return metarocedv_create_qp(context, attr, &more, sizeof(more));
}

/* Print what comes of taking a to RTR, as nobody, perhaps with a PROFILE. */
TEST(connect_as_nobody)
{
	struct ibv_qp_attr attr;
	struct end peer;

	if (getenv("PROFILE"))
		setup.create = create_with_profile;
	open_end(&a, &ports[0]);
	become_nobody();
	create_qp(&a);
	peer = a;
	peer.gid = gid_of(ports[1].address);
	attr = qp_attr(&a, &peer);
	OK(modify(&a, attr, IBV_QPS_INIT, INIT_MASK));
	printf("# error %d\n", modify(&a, attr, IBV_QPS_RTR, RTR_MASK));
}
