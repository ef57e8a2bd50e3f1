// SPDX-License-Identifier: GPL-2.0
/* Every operation moves the right bytes, whatever the fabric does to packets. */
#include "harness.h"

#define ATOMICS 120

static void both_ways(enum ibv_wr_opcode opcode)
{
	connect_pair();
	transfer_edges(&a, &b, opcode);
	transfer_edges(&b, &a, opcode);
}

TEST(sends)
{
	both_ways(IBV_WR_SEND);
}

TEST(sends_with_immediate)
{
	both_ways(IBV_WR_SEND_WITH_IMM);
}

TEST(writes)
{
	both_ways(IBV_WR_RDMA_WRITE);
}

TEST(writes_with_immediate)
{
	both_ways(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(reads)
{
	both_ways(IBV_WR_RDMA_READ);
}

TEST(every_mtu)
{
	open_ends();
	for (setup.mtu = IBV_MTU_256; setup.mtu <= IBV_MTU_4096; setup.mtu++) {
		uint32_t mtu = mtu_bytes();
		uint32_t lengths[] = { mtu - 1, mtu, mtu + 1, 2 * mtu + 1 };

		reconnect();
		transfer(&a, &b, IBV_WR_SEND, lengths, ARRAY_SIZE(lengths));
		transfer(&a, &b, IBV_WR_RDMA_WRITE, lengths, ARRAY_SIZE(lengths));
		transfer(&a, &b, IBV_WR_RDMA_READ, lengths, ARRAY_SIZE(lengths));
	}
}

TEST(fetch_add_applies_once)
{
	const uint64_t start = 0xfffffff0, step = 0x100000001;

	connect_pair();
	*word(&b, 8) = start;
	for (int i = 0; i < ATOMICS; i++)
		POST(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i, .local = 8 * i,
		     .remote = 8, .length = 8, .compare_add = step);
	for (int i = 0; i < ATOMICS; i++) {
		CHECK_EQ(SENT(&a, i).opcode, IBV_WC_FETCH_ADD);
		CHECK_EQ(*word(&a, 8 * i), start + i * step);
	}
	CHECK(stays_empty(a.send_cq));
	CHECK_EQ(*word(&b, 8), start + ATOMICS * step);
}

/* Each swap is asked for twice, and only the first may find its value. */
TEST(compare_swap_applies_once)
{
	connect_pair();
	*word(&b, 0) = 0;
	for (int i = 0; i < ATOMICS; i++)
		POST(&a, IBV_WR_ATOMIC_CMP_AND_SWP, .id = i, .local = 8 * i,
		     .length = 8, .compare_add = i / 2,
		     .swap = i % 2 ? -1 : i / 2 + 1);
	for (int i = 0; i < ATOMICS; i++) {
		CHECK_EQ(SENT(&a, i).opcode, IBV_WC_COMP_SWAP);
		CHECK_EQ(*word(&a, 8 * i), (i + 1) / 2);
	}
	CHECK_EQ(*word(&b, 0), ATOMICS / 2);
}

TEST(two_queue_pairs_share_a_counter)
{
	struct end senders[2], receiver;
	bool seen[ATOMICS] = {};

	connect_pair();
	senders[0] = a;
	senders[1] = sibling(&a);
	receiver = sibling(&b);
	connect_ends(&senders[1], &receiver);
	*word(&b, 0) = 0;
	for (int i = 0; i < ATOMICS; i++)
		POST(&senders[i % 2], IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i,
		     .local = 8 * i, .length = 8, .compare_add = 1);
	for (int i = 0; i < ATOMICS; i++) {
		SENT(&senders[i % 2], i);
		CHECK(*word(&a, 8 * i) < ATOMICS && !seen[*word(&a, 8 * i)]);
		seen[*word(&a, 8 * i)] = true;
	}
	CHECK_EQ(*word(&b, 0), ATOMICS);
}

/* Cut `length` bytes into pieces of uneven size, laid out in falling order. */
static void scatter(const struct end *end, struct ibv_sge *list, uint32_t length,
		    uint32_t step)
{
	for (uint32_t i = 0; i < MAX_SGE; i++) {
		uint32_t piece = i < MAX_SGE - 1 ? 1 + i * step : length;

		list[i] = buffer(end, (MAX_SGE - i) * 8 * KIB + i, piece);
		length -= piece;
	}
}

static const uint8_t *gather(const struct ibv_sge *list)
{
	uint8_t *whole = malloc(setup.size), *next = whole;

	CHECK(whole);
	for (int i = 0; i < MAX_SGE; next += list[i++].length)
		memcpy(next, (void *)list[i].addr, list[i].length);
	return whole;
}

static void post_list(enum ibv_wr_opcode opcode, struct ibv_sge *list)
{
	struct ibv_send_wr wr = work_request(&a, (struct request){ .opcode = opcode });

	wr.sg_list = list;
	wr.num_sge = MAX_SGE;
	OK(post_wr(&a, &wr));
	SENT(&a, 0);
}

TEST(scatter_lists)
{
	struct ibv_sge ours[MAX_SGE], theirs[MAX_SGE];
	struct ibv_recv_wr *bad, receive = { 0, NULL, theirs, MAX_SGE };
	const uint32_t length = 16001;

	connect_pair();
	scatter(&a, ours, length, 131);
	scatter(&b, theirs, length, 97);
	OK(ibv_post_recv(b.qp, &receive, &bad));
	post_list(IBV_WR_SEND, ours);
	CHECK_EQ(RECEIVED(&b, 0).byte_len, length);
	CHECK_SAME(gather(theirs), gather(ours), length);

	post_list(IBV_WR_RDMA_WRITE, ours);
	CHECK_SAME(b.memory, gather(ours), length);

	fill(b.memory, length);
	post_list(IBV_WR_RDMA_READ, ours);
	CHECK_SAME(gather(ours), b.memory, length);
}

/* Inline data needs no key, and its buffer is free once the post returns. */
TEST(inline_data)
{
	const uint32_t lengths[] = { 1, 8, 63, 64, 65, 255, MAX_INLINE };
	uint8_t *sent;

	connect_pair();
	sent = snapshot(&a);
	a.lkey = 0;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		size_t offset = i * KIB;

		RECEIVE(&b, i, offset, KIB);
		POST(&a, IBV_WR_RDMA_WRITE, .local = offset, .length = lengths[i],
		     .remote = offset + 64 * KIB, .flags = IBV_SEND_INLINE,
		     .unsignalled = true);
		POST(&a, IBV_WR_SEND, .id = i, .local = offset,
		     .length = lengths[i], .flags = IBV_SEND_INLINE);
		fill(a.memory + offset, KIB);
	}
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		SENT(&a, i);
		CHECK_EQ(RECEIVED(&b, i).byte_len, lengths[i]);
		CHECK_SAME(b.memory + i * KIB, sent + i * KIB, lengths[i]);
		CHECK_SAME(b.memory + (64 + i) * KIB, sent + i * KIB, lengths[i]);
	}
}

/* The send queue is small, so this also shows that their slots come back. */
TEST(unsignalled_requests)
{
	setup.depth = 8;
	connect_pair();
	for (int i = 0; i < 80; i++) {
		bool last = i % 8 == 7;

		POST(&a, IBV_WR_RDMA_WRITE, .id = i, .local = i * 100,
		     .remote = i * 100, .length = 100, .unsignalled = !last);
		if (last)
			SENT(&a, i);
	}
	CHECK_SAME(b.memory, a.memory, 8000);
	CHECK(stays_empty(a.send_cq));
}

TEST(fence_waits_for_a_read)
{
	const uint32_t length = 20 * KIB;

	connect_pair();
	POST(&a, IBV_WR_RDMA_READ, .id = 0, .length = length);
	POST(&a, IBV_WR_RDMA_WRITE, .id = 1, .remote = length, .length = length,
	     .flags = IBV_SEND_FENCE);
	SENT(&a, 0);
	SENT(&a, 1);
	CHECK_SAME(b.memory + length, b.memory, length);
}

/* Both ends post every kind of request at once, across the wrap of the MSN. */
TEST(mixed_requests_in_both_directions)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM,
	};
	const size_t slot = 2500, count = 100;
	struct end *ends[] = { &a, &b };

	setup.psn = 0xffffe8;
	connect_pair();
	for (size_t i = 0; i < count; i++) {
		enum ibv_wr_opcode opcode = opcodes[i % ARRAY_SIZE(opcodes)];

		if (opcode != IBV_WR_RDMA_READ && opcode != IBV_WR_RDMA_WRITE)
			RECEIVE(ends[!(i % 2)], i, i * slot, slot);
		POST(ends[i % 2], opcode, .id = i, .local = i * slot,
		     .remote = i * slot, .length = slot);
	}
	for (size_t i = 0; i < count; i++) {
		enum ibv_wr_opcode opcode = opcodes[i % ARRAY_SIZE(opcodes)];

		SENT(ends[i % 2], i);
		if (opcode != IBV_WR_RDMA_READ && opcode != IBV_WR_RDMA_WRITE)
			RECEIVED(ends[!(i % 2)], i);
	}
	CHECK_SAME(a.memory, b.memory, count * slot);
}

/* Three buffers, each posted again when it completes, serve two connections. */
TEST(small_shared_queue_cannot_deadlock)
{
	const size_t length = 2100, count = 40;
	struct end senders[2], receiver;
	size_t next[2] = { 0, 1 };

	setup.shared_receives = true;
	connect_pair();
	senders[0] = a;
	senders[1] = sibling(&a);
	receiver = b;
	create_qp(&receiver);
	connect_ends(&senders[1], &receiver);
	for (int i = 0; i < 3; i++)
		RECEIVE(&b, i, i * length, length);
	for (size_t i = 0; i < count; i++)
		POST(&senders[i % 2], IBV_WR_SEND, .id = i, .local = i * length,
		     .length = length);
	for (size_t i = 0; i < count; i++) {
		struct ibv_wc wc = NEXT(b.recv_cq);
		size_t *message = &next[wc.qp_num == receiver.qp->qp_num];

		OK(wc.status);
		CHECK_SAME(b.memory + wc.wr_id * length,
			   a.memory + *message * length, length);
		*message += 2;
		RECEIVE(&b, wc.wr_id, wc.wr_id * length, length);
	}
	for (size_t i = 0; i < count; i++)
		SENT(&senders[i % 2], i);
}

TEST(only_24_bits_of_a_psn_count)
{
	create_pair();
	setup.psn = 0xab123456;
	connect_end(&a, &b);
	setup.psn = 0x123456;
	connect_end(&b, &a);
	transfer_edges(&a, &b, IBV_WR_SEND);
	transfer_edges(&b, &a, IBV_WR_SEND);
	transfer_edges(&a, &b, IBV_WR_RDMA_READ);
}

TEST(many_small_reads)
{
	uint32_t lengths[100];

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		lengths[i] = 1 + i;
	connect_pair();
	transfer(&a, &b, IBV_WR_RDMA_READ, lengths, ARRAY_SIZE(lengths));
}
