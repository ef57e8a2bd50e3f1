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

static void split(enum ibv_wr_opcode opcode, uint32_t excess)
{
	const uint32_t lengths[] = { WIRE_LIMIT + excess, 100 };

	connect_large();
	transfer(&a, &b, opcode, lengths, ARRAY_SIZE(lengths));
	CHECK(stays_empty(a.send_cq) && stays_empty(b.recv_cq));
}

TEST(long_write_completes_once)
{
	split(IBV_WR_RDMA_WRITE, 1001);
}

TEST(long_write_with_immediate_reports_its_whole_length)
{
	split(IBV_WR_RDMA_WRITE_WITH_IMM, 4 * KIB);
}

TEST(long_read_completes_once)
{
	split(IBV_WR_RDMA_READ, 1001);
}

TEST(send_of_one_whole_message_arrives)
{
	split(IBV_WR_SEND, 0);
}

TEST(long_send_takes_one_receive)
{
	split(IBV_WR_SEND, 4 * KIB);
}

TEST(long_send_into_a_shorter_receive_is_a_length_error)
{
	const uint32_t room = WIRE_LIMIT + KIB;
	uint8_t *before;

	connect_large();
	before = snapshot(&b);
	RECEIVE(&b, 0, 0, room);
	POST(&a, IBV_WR_SEND_WITH_IMM, .length = room + 1);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
	COMPLETES(b.recv_cq, 0, IBV_WC_LOC_LEN_ERR);
	CHECK_SAME(b.memory + room, before + room, setup.size - room);
}
