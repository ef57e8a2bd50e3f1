// SPDX-License-Identifier: GPL-2.0
/* On-demand regions, whose pages are taken away during traffic. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "odp.h"

#define ROUNDS 6
#define CANARY 0xcc
#define PAYLOAD 0x5a

static void (*disturbance)(struct end *end);
static atomic_bool finished;
static atomic_long disturbances;

static void *disturb(void *unused)
{
	while (!finished) {
		disturbance(below(2) ? &a : &b);
		disturbances++;
		pause_for(below(8000) * 1e-6);
	}
	return unused;
}

/* Repeat `round` while another thread keeps doing `what` to the ends. */
static void race(void (*round)(struct end *, struct end *), void (*what)(struct end *))
{
	long before;
	pthread_t thread;

	/* Whatever faults after this was taken away. */
	round(&a, &b);
	before = faults(&a) + faults(&b);
	disturbance = what;
	OK(pthread_create(&thread, NULL, disturb, NULL));
	for (long i = 0; i < scaled(ROUNDS) || disturbances < scaled(5 * ROUNDS); i++)
		round(&a, &b);
	finished = true;
	OK(pthread_join(thread, NULL));
	before = faults(&a) + faults(&b) - before;
	printf("# %ld faults from %ld disturbances\n", before, disturbances);
	CHECK(before >= ROUNDS);
}

static void fork_and_exit(struct end *end)
{
	pid_t child = fork();

	CHECK(child >= 0);
	if (!child) {
		/* Its own copy, which the parent must never see. */
		memset(end->memory, CANARY, setup.size);
		_exit(EXIT_SUCCESS);
	}
	reap(child);
}

TEST(forking)
{
	connect_on_demand();
	race(mixed_round, fork_and_exit);
}

static void page_out(struct end *end)
{
	OK(madvise(end->memory, setup.size, MADV_PAGEOUT));
}

/* This needs swap. */
TEST(reclaim)
{
	connect_on_demand();
	race(mixed_round, page_out);
}

/* Copy the pages into a huge one, and break that up again. */
static void migrate(struct end *end)
{
	/* It fails while the device looks a page up. */
	madvise(end->memory, setup.size, MADV_COLLAPSE);
	OK(madvise(end->memory, PAGE, MADV_COLD));
}

TEST(migration)
{
	setup.size = 2 * MIB;
	setup.mtu = IBV_MTU_4096;
	open_ends();
	for (struct end **end = (struct end *[]){ &a, &b, NULL }; *end; end++) {
		uint8_t *memory = map(NULL, 2 * setup.size, PROT_NONE);

		(*end)->memory = map(memory + -(uintptr_t)memory % setup.size, setup.size, READ_WRITE);
		fill((*end)->memory, setup.size);
		page_on_demand(*end);
	}
	reconnect();
	race(mixed_round, migrate);
}

static int files[2];

/* Unmap the memory, and map the same contents again. */
static void remap(struct end *end)
{
	if (below(2))
		OK(madvise(end->memory, setup.size, MADV_DONTNEED));
	else
		CHECK(mmap(end->memory, setup.size, READ_WRITE, MAP_SHARED | MAP_FIXED,
			   files[end == &b], 0) == end->memory);
}

TEST(remapping)
{
	connect_on_demand();
	for (int i = 0; i < 2; i++) {
		uint8_t *memory = i ? b.memory : a.memory;

		CHECK((files[i] = memfd_create("odp", 0)) >= 0);
		OK(ftruncate(files[i], setup.size));
		CHECK(mmap(memory, setup.size, READ_WRITE, MAP_SHARED | MAP_FIXED, files[i], 0) ==
		      memory);
	}
	race(mixed_round, remap);
}

static void check_bytes(const volatile uint8_t *memory, size_t length, uint8_t one, uint8_t other)
{
	for (size_t i = 0; i < length; i += 256) {
		uint8_t byte = memory[i];

		if (byte != one && byte != other)
			FAIL("byte %zu is %#x", i, byte);
	}
}

/* Write to all of the peer's memory, and read it back. It is the payload, or new and empty. */
static void write_and_read(struct end *from, struct end *to)
{
	(void)to;
	memset(from->memory, PAYLOAD, setup.size);
	POST(from, IBV_WR_RDMA_WRITE, .length = setup.size);
	POST(from, IBV_WR_RDMA_READ, .length = setup.size, .flags = IBV_SEND_FENCE);
	SENT(from, 0);
	SENT(from, 0);
	check_bytes(from->memory, setup.size, PAYLOAD, 0);
}

/* Free b's pages. The kernel gives them to the next mapping, where no packet may reach them. */
static void free_and_reuse(struct end *end)
{
	uint8_t *next = map(NULL, setup.size, READ_WRITE);

	(void)end;
	if (below(2))
		OK(madvise(b.memory, setup.size, MADV_DONTNEED));
	else
		map(b.memory, setup.size, READ_WRITE);
	memset(next, CANARY, setup.size);
	pause_for(0.005);
	check_bytes(next, setup.size, CANARY, CANARY);
	OK(munmap(next, setup.size));
}

TEST(freed_pages_are_out_of_reach)
{
	connect_on_demand();
	race(write_and_read, free_and_reuse);
}

/* Keep writes going to b, with all of its pages missing. */
static void start_faulting(void)
{
	map(b.memory, setup.size, READ_WRITE);
	for (int i = 0; i < 8; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	pause_for(below(20000) * 1e-6);
}

/* The writes each end, and once one has failed the rest do. */
static void await_writes(void)
{
	bool failed = false;

	for (int i = 0; i < 8; i++) {
		enum ibv_wc_status status = NEXT(a.send_cq).status;

		if (failed || status != IBV_WC_SUCCESS)
			CHECK_EQ(status, failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_REM_ACCESS_ERR);
		failed = status != IBV_WC_SUCCESS;
	}
}

TEST(unmapping)
{
	setup.size = MIB;
	connect_on_demand();
	for (long i = 0; i < scaled(ROUNDS); i++) {
		start_faulting();
		OK(munmap(b.memory, setup.size));
		await_writes();
		/* New queues might be mapped in the hole. */
		map(b.memory, setup.size, PROT_NONE);
		reconnect();
	}
}

TEST(deregistration)
{
	setup.size = MIB;
	connect_on_demand();
	for (long i = 0; i < scaled(ROUNDS); i++) {
		uint8_t *after;

		start_faulting();
		OK(ibv_dereg_mr(b.mr));
		after = snapshot(&b);
		await_writes();
		CHECK_SAME(b.memory, after, setup.size);
		free(after);
		b.mr = register_part(&b, 0, setup.size, ON_DEMAND);
		reconnect();
	}
}

/* The caller checks that nothing is left. */
TEST(exiting)
{
	setup.size = MIB;
	for (long i = 0; i < scaled(ROUNDS); i++) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (!child) {
			connect_on_demand();
			start_faulting();
			if (i % 2)
				OK(ibv_destroy_qp(b.qp));
			_exit(EXIT_SUCCESS);
		}
		reap(child);
	}
}

/* -x removes the second device. The memory stays the program's. */
TEST(device_removal)
{
	pthread_t thread;

	setup.size = 4 * MIB;
	connect_on_demand();
	for (uint32_t i = 0; i < setup.depth; i++)
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	disturbance = free_and_reuse;
	OK(pthread_create(&thread, NULL, disturb, NULL));
	WAIT_FOR(disturbances > 1);
	disrupt();
	for (struct ibv_async_event event = {}; event.event_type != IBV_EVENT_DEVICE_FATAL;
	     ibv_ack_async_event(&event))
		WAIT_FOR(!ibv_get_async_event(b.context, &event));
	for (long seen = disturbances; disturbances < seen + 2;)
		pause_for(0.01);
	finished = true;
	OK(pthread_join(thread, NULL));
	check_bytes(b.memory, setup.size, 0, 0);
}
