// SPDX-License-Identifier: GPL-2.0
/* Traffic whose doorbells and acks the device holds back, so that packets share bursts. */
#include "harness.h"

#define QPS 24
#define ROUNDS 40
#define EXCHANGES 300
#define LENGTH 32

static struct end senders[QPS], receivers[QPS];

/* The senders all have the CQs of a. */
static void connect_many(void)
{
	open_ends();
	for (int i = 0; i < QPS; i++) {
		senders[i] = a;
		receivers[i] = b;
		create_qp(&senders[i]);
		create_qp(&receivers[i]);
		connect_ends(&senders[i], &receivers[i]);
	}
}

static void write_on_each(uint32_t length)
{
	fill(a.memory, QPS * length);
	for (int i = 0; i < QPS; i++)
		POST(&senders[i], IBV_WR_RDMA_WRITE, .local = i * length, .remote = i * length,
		     .length = length);
}

static void check_writes(int queue_pairs, uint32_t length)
{
	for (int i = 0; i < queue_pairs; i++)
		SENT(&a, 0);
	CHECK_SAME(b.memory, a.memory, queue_pairs * length);
}

TEST(short_writes_on_many_queue_pairs)
{
	connect_many();
	for (int round = 0; round < ROUNDS; round++) {
		write_on_each(LENGTH);
		check_writes(QPS, LENGTH);
	}
}

TEST(short_and_long_writes_alternate)
{
	connect_many();
	for (int round = 0; round < ROUNDS / 2; round++) {
		uint32_t length = round % 4 == 3 ? 5 * KIB : LENGTH;

		/* An empty poll of an armed queue ends the wait of the doorbells. */
		OK(ibv_req_notify_cq(a.send_cq, 0));
		write_on_each(length);
		check_writes(QPS, length);
	}
}

TEST(queue_pair_is_destroyed_while_its_doorbell_waits)
{
	connect_many();
	for (int round = 0; round < ROUNDS / 4; round++) {
		write_on_each(LENGTH);
		check_writes(QPS, LENGTH);
	}
	OK(ibv_req_notify_cq(a.send_cq, 0));
	write_on_each(LENGTH);
	OK(ibv_destroy_qp(senders[QPS - 1].qp));
	check_writes(QPS - 1, LENGTH);
}

static void pass(struct end *from, struct end *to)
{
	fill(from->memory, LENGTH);
	RECEIVE(to, 0, 0, LENGTH);
	POST(from, IBV_WR_SEND, .length = LENGTH);
	RECEIVED(to, 0);
	CHECK_SAME(to->memory, from->memory, LENGTH);
}

/* Leaves a message of a's that b has received, and has not answered. */
static void ping_pong(void)
{
	connect_pair();
	pass(&a, &b);
	for (int i = 0; i < EXCHANGES; i++) {
		pass(&b, &a);
		SENT(&a, 0);
		pass(&a, &b);
		SENT(&b, 0);
	}
}

TEST(unanswered_message_completes)
{
	ping_pong();
	SENT(&a, 0);
}

TEST(message_completes_when_its_receiver_is_destroyed)
{
	ping_pong();
	OK(ibv_destroy_qp(b.qp));
	SENT(&a, 0);
}
