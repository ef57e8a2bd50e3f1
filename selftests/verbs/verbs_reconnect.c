// SPDX-License-Identifier: GPL-2.0
/* Packets that outlive their connection. Run these with a round trip of 20 ms. */
#include "harness.h"

#define MESSAGES 200
#define LENGTH 8
/* Where the earlier connection's request points, at both ends. */
#define OLD (MESSAGES * LENGTH)
#define OLD_PSN 5000
#define ATTEMPTS 20

/* The pauses place each event among the packets in flight. No result depends on them. */
struct scenario {
	enum ibv_wr_opcode opcode;
	uint32_t psn;
	/* Seconds from the old request to the resets, and from connecting to the new requests. */
	double flight, idle;
	/* This end connects 30 ms after the other. */
	struct end *late;
};

static void prepare(enum ibv_wr_opcode opcode, uint32_t psn)
{
	setup.depth = MESSAGES;
	setup.psn = psn;
	connect_pair();
	if (opcode == IBV_WR_SEND)
		RECEIVE(&b, MESSAGES, OLD, LENGTH);
}

static void post_old(enum ibv_wr_opcode opcode)
{
	POST(&a, opcode, .id = MESSAGES, .local = OLD, .remote = OLD, .length = LENGTH);
}

static void post_receives(enum ibv_wr_opcode opcode)
{
	for (int i = 0; i < MESSAGES && opcode == IBV_WR_SEND; i++)
		RECEIVE(&b, i, i * LENGTH, LENGTH);
}

static void post_messages(enum ibv_wr_opcode opcode)
{
	for (int i = 0; i < MESSAGES; i++)
		POST(&a, opcode, .id = i, .local = i * LENGTH, .remote = i * LENGTH, .length = LENGTH);
}

static bool arrived(size_t offset)
{
	return !memcmp(a.memory + offset, b.memory + offset, LENGTH);
}

static void expect_messages(enum ibv_wr_opcode opcode)
{
	for (int i = 0; i < MESSAGES; i++) {
		SENT(&a, i);
		if (!arrived(i * LENGTH))
			FAIL("message %d succeeded without its data", i);
	}
	for (int i = 0; i < MESSAGES && opcode == IBV_WR_SEND; i++)
		CHECK_EQ(RECEIVED(&b, i).byte_len, LENGTH);
	CHECK(stays_empty(a.send_cq) && !drain(b.recv_cq));
	CHECK(state_of(&a) == IBV_QPS_RTS && state_of(&b) == IBV_QPS_RTS);
}

static void run(struct scenario scenario)
{
	struct end *late = scenario.late ?: &a, *early = late == &a ? &b : &a;
	bool reading = scenario.opcode == IBV_WR_RDMA_READ;
	uint8_t *ours, *theirs;

	/* On a slow machine the old request may arrive before the resets, and then proves nothing. */
	for (int attempt = 0; !attempt || arrived(OLD); attempt++) {
		if (attempt == ATTEMPTS)
			skip("this machine cannot reset a queue pair while a packet is in flight");
		prepare(scenario.opcode, OLD_PSN);
		ours = snapshot(&a);
		theirs = snapshot(&b);
		post_old(scenario.opcode);
		pause_for(scenario.flight);
		move_to(&a, IBV_QPS_RESET);
		move_to(&b, IBV_QPS_RESET);
	}
	setup.psn = scenario.psn;
	connect_end(early, late);
	if (early == &b)
		post_receives(scenario.opcode);
	if (scenario.late)
		pause_for(30e-3);
	connect_end(late, early);
	if (late == &b)
		post_receives(scenario.opcode);
	pause_for(scenario.idle);
	post_messages(scenario.opcode);
	expect_messages(scenario.opcode);
	memcpy(reading ? ours : theirs, reading ? theirs : ours, OLD);
	CHECK_SAME(a.memory, ours, setup.size);
	CHECK_SAME(b.memory, theirs, setup.size);
}

#define SCENARIO(name, ...)                            \
	TEST(name)                                     \
	{                                              \
		run((struct scenario){ __VA_ARGS__ }); \
	}

SCENARIO(old_write_lower_psn, IBV_WR_RDMA_WRITE, 4900, 0.5e-3, 50e-3, NULL)
SCENARIO(old_write_equal_psn, IBV_WR_RDMA_WRITE, OLD_PSN, 0.5e-3, 50e-3, NULL)
SCENARIO(old_write_higher_psn, IBV_WR_RDMA_WRITE, 5100, 0.5e-3, 50e-3, NULL)
SCENARIO(old_write_new_ones_at_once, IBV_WR_RDMA_WRITE, OLD_PSN, 0.5e-3, 0, NULL)
SCENARIO(old_write_late_requester, IBV_WR_RDMA_WRITE, 4900, 0.5e-3, 50e-3, &a)
SCENARIO(old_write_late_requester_equal_psn, IBV_WR_RDMA_WRITE, OLD_PSN, 0.5e-3, 0, &a)
SCENARIO(old_write_late_responder, IBV_WR_RDMA_WRITE, 4900, 0.5e-3, 0, &b)
SCENARIO(old_send_lower_psn, IBV_WR_SEND, 4900, 0.5e-3, 50e-3, NULL)
SCENARIO(old_send_equal_psn, IBV_WR_SEND, OLD_PSN, 0.5e-3, 50e-3, NULL)
SCENARIO(old_read_lower_psn, IBV_WR_RDMA_READ, 4900, 0.5e-3, 50e-3, NULL)
SCENARIO(old_read_equal_psn, IBV_WR_RDMA_READ, OLD_PSN, 0.5e-3, 50e-3, NULL)
SCENARIO(old_read_response, IBV_WR_RDMA_READ, OLD_PSN, 12e-3, 0, NULL)

/* The old write's ack names the first new one, which has not arrived. */
TEST(old_ack)
{
	prepare(IBV_WR_RDMA_WRITE, OLD_PSN);
	post_old(IBV_WR_RDMA_WRITE);
	WAIT_FOR(arrived(OLD));
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	connect_ends(&a, &b);
	post_messages(IBV_WR_RDMA_WRITE);
	expect_messages(IBV_WR_RDMA_WRITE);
}

/* The new requests meet the old connection, which must not answer for the new one. */
TEST(responder_stays_in_the_old_connection)
{
	prepare(IBV_WR_RDMA_WRITE, OLD_PSN);
	post_old(IBV_WR_RDMA_WRITE);
	SENT(&a, MESSAGES);
	setup.psn = 4900;
	move_to(&a, IBV_QPS_RESET);
	connect_end(&a, &b);
	post_messages(IBV_WR_RDMA_WRITE);
	pause_for(30e-3);
	move_to(&b, IBV_QPS_RESET);
	connect_end(&b, &a);
	expect_messages(IBV_WR_RDMA_WRITE);
}

/* Such a connection may work, stall or fail. */
TEST(psns_that_disagree_give_no_success_without_the_data)
{
	const int offsets[] = { -100, -1, 1, 100, 0x10000 };

	setup.depth = MESSAGES;
	open_ends();
	for (size_t i = 0; i < 2 * ARRAY_SIZE(offsets); i++) {
		enum ibv_wr_opcode opcode = i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;

		fill(a.memory, OLD);
		create_qp(&a);
		create_qp(&b);
		setup.psn = OLD_PSN;
		connect_end(&b, &a);
		setup.psn += offsets[i / 2];
		connect_end(&a, &b);
		post_receives(opcode);
		post_messages(opcode);
		pause_for(QUIET_SECONDS);
		move_to(&a, IBV_QPS_ERR);
		for (int id = 0; id < MESSAGES; id++)
			if (!NEXT(a.send_cq).status && !arrived(id * LENGTH))
				FAIL("with PSNs %d apart, message %d succeeded without its data",
				     offsets[i / 2], id);
		destroy_queues(&a);
		destroy_queues(&b);
	}
}
