// SPDX-License-Identifier: GPL-2.0
/* Windows, invalidation, and the life of pinned pages. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "harness.h"

#define WINDOW (8 * KIB)

/* Open the start of b's memory to a, for writing only. */
static struct ibv_mw *bind_window(enum ibv_mw_type type)
{
	struct ibv_mw_bind_info range = { b.mr, (uintptr_t)b.memory, WINDOW,
					  IBV_ACCESS_REMOTE_WRITE };
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, type);

	CHECK(mw);
	if (type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { 0, IBV_SEND_SIGNALED, range };

		OK(ibv_bind_mw(b.qp, mw, &bind));
		a.peer_rkey = mw->rkey;
	} else {
		CHECK(a.peer_rkey = post_bind(&b, mw, WINDOW, range.mw_access_flags));
	}
	CHECK_EQ(SENT(&b, 0).opcode, IBV_WC_BIND_MW);
	transfer(&a, &b, IBV_WR_RDMA_WRITE, &(uint32_t){ WINDOW / 2 }, 1);
	return mw;
}

static void denied(enum ibv_wr_opcode opcode, uint32_t length)
{
	uint8_t *before = snapshot(&b);

	POST(&a, opcode, .length = length);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
	CHECK_SAME(b.memory, before, setup.size);
}

TEST(window_limits_the_range)
{
	connect_pair();
	bind_window(IBV_MW_TYPE_1);
	denied(IBV_WR_RDMA_WRITE, WINDOW + 1);
}

TEST(window_limits_the_rights)
{
	connect_pair();
	bind_window(IBV_MW_TYPE_2);
	denied(IBV_WR_RDMA_READ, 8);
}

TEST(freed_window_closes)
{
	connect_pair();
	OK(ibv_dealloc_mw(bind_window(IBV_MW_TYPE_1)));
	denied(IBV_WR_RDMA_WRITE, 8);
}

TEST(local_invalidate_closes_a_window)
{
	connect_pair();
	bind_window(IBV_MW_TYPE_2);
	POST(&b, IBV_WR_LOCAL_INV, .immediate = a.peer_rkey);
	CHECK_EQ(SENT(&b, 0).opcode, IBV_WC_LOCAL_INV);
	denied(IBV_WR_RDMA_WRITE, 8);
}

/* Bind a window to b's queue pair, and connect two others. */
static void connect_others(struct end *other_a, struct end *other_b)
{
	connect_pair();
	bind_window(IBV_MW_TYPE_2);
	*other_a = sibling(&a);
	*other_b = sibling(&b);
	connect_ends(other_a, other_b);
}

TEST(local_invalidate_from_another_queue_pair_fails)
{
	struct end other_a, other_b;

	connect_others(&other_a, &other_b);
	POST(&other_b, IBV_WR_LOCAL_INV, .immediate = a.peer_rkey);
	CHECK(NEXT(other_b.send_cq).status != IBV_WC_SUCCESS);
	transfer(&a, &b, IBV_WR_RDMA_WRITE, &(uint32_t){ WINDOW / 2 }, 1);
}

TEST(send_with_invalidate_to_another_queue_pair_fails)
{
	struct end other_a, other_b;

	connect_others(&other_a, &other_b);
	RECEIVE(&other_b, 1, WINDOW, 8);
	POST(&other_a, IBV_WR_SEND_WITH_INV, .length = 8, .immediate = a.peer_rkey);
	CHECK(NEXT(other_b.recv_cq).status != IBV_WC_SUCCESS);
	CHECK(NEXT(other_a.send_cq).status != IBV_WC_SUCCESS);
	transfer(&a, &b, IBV_WR_RDMA_WRITE, &(uint32_t){ WINDOW / 2 }, 1);
}

/* Storage targets reply like this, right behind their data. */
TEST(send_with_invalidate_waits_for_earlier_writes)
{
	struct ibv_wc wc;

	connect_pair();
	for (int round = 0; round < 8; round++) {
		bind_window(IBV_MW_TYPE_2);
		fill(a.memory, WINDOW);
		RECEIVE(&b, 1, WINDOW, 8);
		POST(&a, IBV_WR_RDMA_WRITE, .length = WINDOW, .unsignalled = true);
		POST(&a, IBV_WR_SEND_WITH_INV, .local = WINDOW, .length = 8,
		     .immediate = a.peer_rkey);
		wc = RECEIVED(&b, 1);
		CHECK_EQ(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
		CHECK_EQ(wc.invalidated_rkey, a.peer_rkey);
		CHECK_SAME(b.memory, a.memory, WINDOW + 8);
		CHECK_EQ(SENT(&a, 0).opcode, IBV_WC_SEND);
	}
	denied(IBV_WR_RDMA_WRITE, 8);
}

TEST(send_with_invalidate_of_a_wrong_key)
{
	connect_pair();
	RECEIVE(&b, 1, 0, 8);
	POST(&a, IBV_WR_SEND_WITH_INV, .length = 8, .immediate = a.peer_rkey ^ 1);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
	CHECK(NEXT(b.recv_cq).status != IBV_WC_SUCCESS);
}

TEST(region_with_its_own_addresses)
{
	const uint64_t iova = 0x7000000000 + 100;
	struct ibv_mr *mr;

	connect_pair();
	CHECK(mr = ibv_reg_mr_iova(b.pd, b.memory + 100, 9000, iova, FULL_ACCESS));
	a.peer_rkey = mr->rkey;
	a.peer_memory = iova;
	POST(&a, IBV_WR_RDMA_WRITE, .length = 9000);
	SENT(&a, 0);
	CHECK_SAME(b.memory + 100, a.memory, 9000);
}

TEST(deregistration_stops_writes_in_flight)
{
	uint8_t *after;

	connect_pair();
	for (int i = 0; i < 64; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	SENT(&a, 0);
	OK(ibv_dereg_mr(b.mr));
	fill(b.memory, setup.size);
	after = snapshot(&b);
	for (int i = 1; i < 64; i++)
		NEXT(a.send_cq);
	CHECK_SAME(b.memory, after, setup.size);
}

TEST(forked_child_leaves_transfers_intact)
{
	uint8_t *before;
	pid_t child;
	int status;

	connect_pair();
	before = snapshot(&a);
	child = fork();
	if (!child) {
		memset(a.memory, 0, setup.size);
		memset(b.memory, 0, setup.size);
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	CHECK_SAME(a.memory, before, setup.size);
	transfer_edges(&a, &b, IBV_WR_RDMA_WRITE);
	transfer_edges(&a, &b, IBV_WR_RDMA_READ);
}

/* The number after `label` in a file of /proc. */
static long figure(const char *path, const char *label)
{
	FILE *file = fopen(path, "r");
	char line[256];
	long value = -1;

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, label, strlen(label)))
			value = atol(line + strlen(label));
	fclose(file);
	CHECK(value >= 0);
	return value;
}

static long pinned_pages(void)
{
	/* Each CPU keeps a part of the counts to itself until it is asked. */
	int refresh = open("/proc/sys/vm/stat_refresh", O_WRONLY);

	CHECK_EQ(write(refresh, "1", 1), 1);
	close(refresh);
	return figure("/proc/vmstat", "nr_foll_pin_acquired") -
	       figure("/proc/vmstat", "nr_foll_pin_released");
}

static void exceed_the_limit_and_stop(void)
{
	const struct rlimit limit = { 3 * setup.size, 3 * setup.size };

	open_ends();
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	OK(setuid(NOBODY));
	CHECK(ibv_reg_mr(a.pd, a.memory, setup.size / 2, FULL_ACCESS));
	REFUSED(ibv_reg_mr(a.pd, a.memory, setup.size, FULL_ACCESS), ENOMEM);
	CHECK_EQ(figure("/proc/self/status", "VmPin:") * KIB, 5 * setup.size / 2);
	reconnect();
	for (int i = 0; i < 64; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	raise(SIGSTOP);
}

TEST(memlock_limit_holds_and_a_kill_unpins)
{
	long before = pinned_pages();
	pid_t child;
	int status;

	child = fork();
	if (!child)
		exceed_the_limit_and_stop();
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	CHECK(pinned_pages() > before);
	OK(kill(child, SIGKILL));
	CHECK_EQ(waitpid(child, &status, 0), child);
	WAIT_FOR(pinned_pages() == before);
}
