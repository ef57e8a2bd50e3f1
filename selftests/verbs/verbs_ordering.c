// SPDX-License-Identifier: GPL-2.0
/* What programs assume of an RC queue pair. Run these on a fabric that reorders. */
#include "harness.h"

#define ROUNDS 16
#define LENGTH (12 * KIB + 8)

static bool arrived(size_t offset)
{
	return __atomic_load_n(b.memory + offset, __ATOMIC_ACQUIRE) == a.memory[offset];
}

/* Give a fresh bytes, none of which is at b yet. */
static void renew(size_t length)
{
	fill(a.memory, length);
	for (size_t i = 0; i < length; i++)
		b.memory[i] = ~a.memory[i];
}

TEST(last_byte_lands_last)
{
	connect_pair();
	for (int round = 0; round < ROUNDS; round++) {
		renew(LENGTH);
		POST(&a, IBV_WR_RDMA_WRITE, .length = LENGTH);
		WAIT_FOR(arrived(LENGTH - 1));
		CHECK_SAME(b.memory, a.memory, LENGTH);
		SENT(&a, 0);
	}
}

/* Write data, then `signal` it; once `await` returns, the data must be there. */
static void data_precedes(struct request signal, void (*await)(void))
{
	signal.local = signal.remote = LENGTH;
	signal.length = 8;
	connect_pair();
	for (int round = 0; round < ROUNDS; round++) {
		renew(LENGTH + 8);
		*word(&b, LENGTH) = 0;
		*word(&a, LENGTH) = 1;
		RECEIVE(&b, 0, LENGTH, 8);
		POST(&a, IBV_WR_RDMA_WRITE, .length = LENGTH, .unsignalled = true);
		OK(post_request(&a, signal));
		await();
		CHECK_SAME(b.memory, a.memory, LENGTH);
		SENT(&a, 0);
	}
}

static void await_flag(void)
{
	WAIT_FOR(__atomic_load_n(word(&b, LENGTH), __ATOMIC_ACQUIRE));
}

static void await_receive(void)
{
	RECEIVED(&b, 0);
}

TEST(flag_follows_data)
{
	data_precedes((struct request){ .opcode = IBV_WR_RDMA_WRITE }, await_flag);
}

TEST(atomic_follows_data)
{
	data_precedes((struct request){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					.compare_add = 1 },
		      await_flag);
}

TEST(receive_follows_data)
{
	data_precedes((struct request){ .opcode = IBV_WR_SEND }, await_receive);
}

/* The writes overlap in part, with their packets cut at different places. */
TEST(later_write_wins)
{
	uint8_t *wanted;

	connect_pair();
	wanted = snapshot(&b);
	for (int round = 0; round < ROUNDS; round++) {
		fill(a.memory, 8 * LENGTH);
		for (int i = 0; i < 8; i++) {
			size_t offset = round % 2 * i * 300;
			uint32_t length = (1 + (i + round) % 4) * 1500;

			POST(&a, IBV_WR_RDMA_WRITE, .local = i * LENGTH,
			     .remote = offset, .length = length,
			     .unsignalled = i < 7);
			memcpy(wanted + offset, a.memory + i * LENGTH, length);
		}
		SENT(&a, 0);
		CHECK_SAME(b.memory, wanted, LENGTH);
	}
}

TEST(read_sees_earlier_write)
{
	connect_pair();
	for (int round = 0; round < ROUNDS; round++) {
		renew(LENGTH);
		POST(&a, IBV_WR_RDMA_WRITE, .length = LENGTH, .unsignalled = true);
		POST(&a, IBV_WR_RDMA_READ, .local = LENGTH, .length = LENGTH);
		SENT(&a, 0);
		CHECK_SAME(a.memory + LENGTH, a.memory, LENGTH);
	}
}

/* Storage clients do this. The data's ack may be lost, and its source is gone. */
TEST(region_may_go_once_the_reader_has_finished)
{
	connect_pair();
	for (int round = 0; round < 4 * ROUNDS; round++) {
		struct ibv_mr *mr = ibv_reg_mr(b.pd, b.memory, LENGTH, FULL_ACCESS);

		CHECK(mr);
		a.peer_rkey = mr->rkey;
		POST(&a, IBV_WR_RDMA_READ, .length = LENGTH);
		SENT(&a, 0);
		OK(ibv_dereg_mr(mr));
	}
	CHECK(stays_unreadable(b.context->async_fd));
	exchange(&b, &a);
}

/* UCX flushes like this. */
TEST(empty_write_needs_no_key_and_flushes)
{
	struct end keyless;

	connect_pair();
	keyless = a;
	keyless.peer_rkey = 0;
	keyless.peer_memory = 0;
	for (int round = 0; round < ROUNDS; round++) {
		renew(LENGTH);
		POST(&a, IBV_WR_RDMA_WRITE, .length = LENGTH, .unsignalled = true);
		POST(&keyless, IBV_WR_RDMA_WRITE, .id = 1);
		CHECK_EQ(SENT(&a, 1).opcode, IBV_WC_RDMA_WRITE);
		CHECK_SAME(b.memory, a.memory, LENGTH);
	}
}

TEST(atomic_write_follows_data_and_flush_follows_both)
{
	const uint64_t flag = 0x0102030405060708;
	struct ibv_qp_ex *qp;

	setup.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH;
	setup.qp_access |= IBV_ACCESS_FLUSH_GLOBAL;
	connect_pair();
	a.peer_rkey = register_part(&b, 0, setup.size, FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL)->rkey;
	for (int round = 0; round < ROUNDS; round++) {
		renew(LENGTH);
		*word(&b, LENGTH) = 0;
		POST(&a, IBV_WR_RDMA_WRITE, .length = LENGTH, .unsignalled = true);
		qp = start_batch(&a);
		ibv_wr_atomic_write(qp, a.peer_rkey, a.peer_memory + LENGTH, &flag);
		ibv_wr_flush(qp, a.peer_rkey, a.peer_memory, LENGTH, IBV_FLUSH_GLOBAL,
			     IBV_FLUSH_RANGE);
		OK(ibv_wr_complete(qp));
		await_flag();
		CHECK_EQ(*word(&b, LENGTH), flag);
		CHECK_SAME(b.memory, a.memory, LENGTH);
		CHECK_EQ(SENT(&a, 0).opcode, IBV_WC_ATOMIC_WRITE);
		CHECK_EQ(SENT(&a, 0).opcode, IBV_WC_FLUSH);
	}
	qp = start_batch(&a);
	ibv_wr_atomic_write(qp, a.peer_rkey, a.peer_memory + 4, &flag);
	CHECK_EQ(ibv_wr_complete(qp), EINVAL);
	qp = start_batch(&a);
	ibv_wr_flush(qp, a.peer_rkey, a.peer_memory, 8, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	OK(ibv_wr_complete(qp));
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

/* NCCL clears a record as soon as it has seen it, and trusts it to stay clear. */
TEST(no_packet_is_placed_twice)
{
	static const uint8_t zeros[100 * 64];

	connect_pair();
	memset(b.memory, 0, sizeof(zeros));
	memset(a.memory, 1, sizeof(zeros));
	for (size_t at = 0; at < sizeof(zeros); at += 64) {
		POST(&a, IBV_WR_RDMA_WRITE, .id = at, .remote = at, .length = 64);
		WAIT_FOR(arrived(at + 63));
		memset(b.memory + at, 0, 64);
	}
	for (size_t at = 0; at < sizeof(zeros); at += 64)
		SENT(&a, at);
	CHECK(stays_empty(a.send_cq));
	CHECK_SAME(b.memory, zeros, sizeof(zeros));
}

/* Every word of write n repeats the byte n. Watch them while they change. */
TEST(packet_lands_in_ascending_whole_words)
{
	const uint64_t ones = 0x0101010101010101;
	const int writes = 100;
	double until = now() + PATIENCE_SECONDS;
	uint64_t lowest = 0;

	connect_pair();
	memset(b.memory, 0, KIB);
	for (int n = 1; n <= writes; n++) {
		memset(a.memory + n * KIB + 3, n, KIB);
		POST(&a, IBV_WR_RDMA_WRITE, .local = n * KIB + 3, .length = KIB);
	}
	while (lowest != writes * ones) {
		lowest = 0;
		for (int at = KIB - 8; at >= 0; at -= 8) {
			uint64_t seen = __atomic_load_n(word(&b, at), __ATOMIC_ACQUIRE);

			CHECK_EQ(seen, (uint8_t)seen * ones);
			CHECK(seen >= lowest);
			lowest = seen;
		}
		CHECK(now() < until);
	}
}

/*
 * The request fails, and no byte goes to a wrong place. A receive that does
 * not succeed may hold anything, as verbs say, but only inside its buffer.
 */
static void mismatch(enum ibv_wr_opcode opcode, enum ibv_mtu ours, enum ibv_mtu theirs)
{
	struct end *source = opcode == IBV_WR_RDMA_READ ? &b : &a;
	struct end *sink = opcode == IBV_WR_RDMA_READ ? &a : &b;
	size_t undefined = opcode == IBV_WR_SEND ? 8 * LENGTH : 0;
	uint8_t *before;

	fill(source->memory, LENGTH);
	before = snapshot(sink);
	create_qp(&a);
	create_qp(&b);
	setup.mtu = ours;
	connect_end(&a, &b);
	setup.mtu = theirs;
	connect_end(&b, &a);
	RECEIVE(&b, 0, 0, undefined);
	POST(&a, opcode, .length = LENGTH);
	CHECK(NEXT(a.send_cq).status != IBV_WC_SUCCESS);
	move_to(&b, IBV_QPS_ERR);
	CHECK(NEXT(b.recv_cq).status != IBV_WC_SUCCESS);
	OK(ibv_destroy_qp(a.qp));
	OK(ibv_destroy_qp(b.qp));
	for (size_t i = undefined; i < setup.size; i++)
		if (sink->memory[i] != before[i])
			CHECK(i < LENGTH && sink->memory[i] == source->memory[i]);
}

static void mismatch_both_ways(enum ibv_wr_opcode opcode)
{
	setup.timeout = 16;
	open_ends();
	mismatch(opcode, IBV_MTU_1024, IBV_MTU_2048);
	mismatch(opcode, IBV_MTU_2048, IBV_MTU_1024);
}

TEST(mtu_mismatch_fails_a_write)
{
	mismatch_both_ways(IBV_WR_RDMA_WRITE);
}

TEST(mtu_mismatch_fails_a_read)
{
	mismatch_both_ways(IBV_WR_RDMA_READ);
}

TEST(mtu_mismatch_fails_a_send)
{
	mismatch_both_ways(IBV_WR_SEND);
}
