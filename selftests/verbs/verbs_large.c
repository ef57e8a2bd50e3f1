// SPDX-License-Identifier: GPL-2.0
/* Requests of more packets than one message on the wire can number. */
#include "harness.h"

#define WIRE_LIMIT (65536 * 256)

static void connect_large(void)
{
	setup.mtu = IBV_MTU_256;
	setup.size = WIRE_LIMIT + 64 * KIB;
	connect_pair();
}

static void split(enum ibv_wr_opcode opcode)
{
	const uint32_t lengths[] = { WIRE_LIMIT + 1001, 100 };

	connect_large();
	transfer(&a, &b, opcode, lengths, ARRAY_SIZE(lengths));
	CHECK(stays_empty(a.send_cq));
}

TEST(long_write_completes_once)
{
	split(IBV_WR_RDMA_WRITE);
}

TEST(long_write_with_immediate_completes_once)
{
	connect_large();
	RECEIVE(&b, 1, 0, 0);
	RECEIVE(&b, 2, 0, 0);
	POST(&a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = setup.size, .immediate = 7);
	CHECK_EQ(RECEIVED(&b, 1).imm_data, 7);
	CHECK_SAME(b.memory, a.memory, setup.size);
	SENT(&a, 0);
	CHECK(stays_empty(b.recv_cq));
}

TEST(long_read_completes_once)
{
	split(IBV_WR_RDMA_READ);
}

TEST(longest_send_arrives)
{
	connect_large();
	transfer(&a, &b, IBV_WR_SEND, &(uint32_t){ WIRE_LIMIT }, 1);
}

TEST(longer_send_is_a_length_error)
{
	connect_large();
	RECEIVE(&b, 0, 0, setup.size);
	POST(&a, IBV_WR_SEND, .length = WIRE_LIMIT + 1);
	COMPLETES(a.send_cq, 0, IBV_WC_LOC_LEN_ERR);
}
