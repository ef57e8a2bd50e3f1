// SPDX-License-Identifier: GPL-2.0
/* UD queue pairs, on a fabric that loses nothing. */
#include <netinet/in.h>

#include "harness.h"

#define GRH 40

static void connect_datagrams(void)
{
	setup.type = IBV_QPT_UD;
	connect_pair();
}

static struct ibv_wc deliver(struct end *from, struct end *to, uint32_t length)
{
	struct ibv_wc wc;

	fill(from->memory + GRH, length);
	RECEIVE(to, 1, 0, GRH + length);
	POST(from, IBV_WR_SEND_WITH_IMM, .local = GRH, .length = length,
	     .immediate = 0x01020304);
	SENT(from, 0);
	wc = RECEIVED(to, 1);
	CHECK_EQ(wc.byte_len, GRH + length);
	CHECK_EQ(wc.src_qp, from->qp->qp_num);
	CHECK_EQ(wc.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
	CHECK_EQ(wc.imm_data, 0x01020304);
	CHECK_SAME(to->memory + GRH, from->memory + GRH, length);
	return wc;
}

TEST(every_size_up_to_the_mtu)
{
	const uint32_t lengths[] = { 0, 1, 2, 3, 4, 1025, 4095, 4096 };

	connect_datagrams();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		deliver(&a, &b, lengths[i]);
}

TEST(reply_to_the_address_in_the_header)
{
	struct ibv_wc wc;

	connect_datagrams();
	wc = deliver(&a, &b, 100);
	CHECK(b.ah = ibv_create_ah_from_wc(b.pd, &wc, (void *)b.memory, 1));
	deliver(&b, &a, 100);
}

/* UCX reads it there. */
TEST(service_level_tells_the_ip_version)
{
	connect_datagrams();
	CHECK_EQ(deliver(&a, &b, 8).sl,
		 IN6_IS_ADDR_V4MAPPED((struct in6_addr *)a.gid.raw) ? 2 : 1);
}

TEST(datagram_without_a_receive_is_dropped)
{
	connect_datagrams();
	POST(&a, IBV_WR_SEND, .length = 8);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
	deliver(&a, &b, 100);
}

TEST(wrong_qkey_is_dropped)
{
	connect_datagrams();
	OK(modify(&b, (struct ibv_qp_attr){ .qkey = QKEY + 1 }, 0, IBV_QP_QKEY));
	RECEIVE(&b, 1, 0, KIB);
	POST(&a, IBV_WR_SEND, .length = 8);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
}

TEST(datagram_longer_than_the_receive_is_dropped)
{
	uint8_t *before;

	connect_datagrams();
	before = snapshot(&b);
	RECEIVE(&b, 1, 0, GRH + 8);
	POST(&a, IBV_WR_SEND, .length = 9);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
	POST(&a, IBV_WR_SEND, .local = KIB, .length = 8);
	CHECK_EQ(RECEIVED(&b, 1).byte_len, GRH + 8);
	CHECK_SAME(b.memory + GRH, a.memory + KIB, 8);
	CHECK_SAME(b.memory + GRH + 8, before + GRH + 8, KIB);
}

TEST(only_sends_are_accepted)
{
	connect_datagrams();
	CHECK_EQ(TRY_POST(&a, IBV_WR_RDMA_WRITE, .length = 8), EINVAL);
	deliver(&a, &b, 8);
}

TEST(shared_receive_queue)
{
	setup.shared_receives = true;
	connect_datagrams();
	deliver(&a, &b, 100);
}

TEST(multicast_reaches_each_member)
{
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 9 } };
	struct ibv_ah_attr address;
	struct end second;

	connect_datagrams();
	if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)a.gid.raw))
		group = (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 1, 1, 9 } };
	second = sibling(&b);
	connect_end(&second, &a);
	OK(ibv_attach_mcast(b.qp, &group, 0));
	OK(ibv_attach_mcast(second.qp, &group, 0));
	address = qp_attr(&a, &b).ah_attr;
	address.grh.dgid = group;
	CHECK(a.ah = ibv_create_ah(a.pd, &address));
	a.peer_qpn = 0xffffff;

	RECEIVE(&second, 2, KIB, KIB);
	deliver(&a, &b, 100);
	RECEIVED(&second, 2);
	CHECK_SAME(b.memory + KIB + GRH, a.memory + GRH, 100);

	OK(ibv_detach_mcast(second.qp, &group, 0));
	RECEIVE(&second, 3, KIB, KIB);
	deliver(&a, &b, 100);
	CHECK(stays_empty(second.recv_cq));
}
