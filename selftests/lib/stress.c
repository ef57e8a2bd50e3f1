// SPDX-License-Identifier: GPL-2.0
#include "harness.h"

#include <endian.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define BATCH 6

volatile sig_atomic_t stopping;

static void stop(int number)
{
	stopping = number;
}

__attribute__((constructor)) static void catch_sigterm(void)
{
	signal(SIGTERM, stop);
}

static long setting(const char *name)
{
	const char *value = getenv(name);

	return value ? atol(value) : 1;
}

long scaled(long count)
{
	return count * setting("ROBUST_EFFORT");
}

/* SplitMix64. */
uint64_t random64(void)
{
	static _Atomic uint64_t threads;
	static __thread uint64_t state;
	uint64_t z;

	if (!state)
		state = setting("ROBUST_SEED") + (++threads << 32);
	z = state += 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

uint32_t below(uint32_t bound)
{
	return random64() % bound;
}

static uint64_t mutated(uint64_t value, unsigned int bits)
{
	switch (below(6)) {
	case 0:
		return value ^ 1ull << below(bits);
	case 1:
		return value + below(9) - 4;
	case 2:
		return value + (1ull << below(bits)) - below(2);
	case 3:
		return -(uint64_t)below(3);
	case 4:
		return (1ull << below(bits)) - below(2);
	default:
		return random64();
	}
}

void mutate(void *memory, size_t length, bool big_endian)
{
	size_t width = 1 << below(4), step = width < 4 ? width : 4;
	unsigned int spare = 64 - 8 * width;
	uint64_t value = 0;

	if (width > length)
		return;
	memory += below((length - width) / step + 1) * step;
	memcpy(&value, memory, width);
	value = mutated(big_endian ? be64toh(value) >> spare : le64toh(value), 8 * width);
	value = big_endian ? htobe64(value << spare) : htole64(value);
	memcpy(memory, &value, width);
}

/* The additions must each apply once, and in order. */
static void checked_atomics(struct end *from, struct end *to)
{
	uint64_t start = *word(to, 0);

	for (int i = 0; i < BATCH; i++)
		POST(from, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i, .local = 8 * i, .length = 8,
		     .compare_add = 1);
	for (int i = 0; i < BATCH; i++) {
		SENT(from, i);
		CHECK_EQ(*word(from, 8 * i), start + i);
	}
	POST(from, IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .compare_add = start + BATCH,
	     .swap = ~start);
	SENT(from, 0);
	CHECK_EQ(*word(to, 0), ~start);
}

void mixed_round(struct end *from, struct end *to)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
	};
	uint32_t lengths[BATCH];

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		bool takes_receive = opcodes[i] != IBV_WR_RDMA_WRITE && opcodes[i] != IBV_WR_RDMA_READ;

		for (int j = 0; j < BATCH; j++)
			lengths[j] = below(setup.size / (BATCH + 1)) >> below(3) * 3;
		/* A shared queue gives its receives to messages in the order that they arrive. */
		transfer(from, to, opcodes[i], lengths, to->srq && takes_receive ? 1 : BATCH);
	}
	checked_atomics(from, to);
}

struct bystander *start_bystander(void)
{
	struct bystander *bystander = mmap(NULL, sizeof(*bystander), PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid;

	CHECK(bystander != MAP_FAILED);
	pid = fork();
	CHECK(pid >= 0);
	if (pid) {
		bystander->pid = pid;
		WAIT_FOR(bystander->rounds);
		return bystander;
	}
	/* The same user as an unprivileged test, which may then signal it. */
	become_nobody();
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	setup.size = 16 * KIB;
	connect_pair();
	bystander->qp_num = b.qp->qp_num;
	bystander->key = b.mr->rkey;
	bystander->memory = (uintptr_t)b.memory;
	while (!stopping) {
		uint8_t *idle;

		mixed_round(&a, &b);
		bystander->rounds++;
		idle = snapshot(&b);
		pause_for(0.1);
		CHECK_SAME(b.memory, idle, setup.size);
		free(idle);
	}
	_exit(EXIT_SUCCESS);
}

void finish_bystander(struct bystander *bystander)
{
	long rounds = bystander->rounds;
	int status;

	WAIT_FOR(bystander->rounds > rounds + 1);
	OK(kill(bystander->pid, SIGTERM));
	CHECK_EQ(waitpid(bystander->pid, &status, 0), bystander->pid);
	OK(status);
}

void become_nobody(void)
{
	OK(setgid(NOBODY));
	OK(setuid(NOBODY));
	/* A change of user would otherwise close /proc/self. */
	OK(prctl(PR_SET_DUMPABLE, 1));
}

uint64_t counter(const struct end *end, const char *name)
{
	const char *device = ibv_get_device_name(end->context->device);
	char command[256], word[64] = "";
	uint64_t value;
	FILE *output;

	snprintf(command, sizeof(command), "/sys/class/infiniband/%s/hw_counters/%s", device, name);
	if ((output = fopen(command, "r"))) {
		CHECK_EQ(fscanf(output, "%lu", &value), 1);
		fclose(output);
		return value;
	}
	/* Netlink shows the port's also inside a namespace, whose own sysfs has no counters. */
	snprintf(command, sizeof(command), "rdma statistic show link %s/1", device);
	CHECK(output = popen(command, "r"));
	while (strcmp(word, name))
		CHECK_EQ(fscanf(output, "%63s", word), 1);
	CHECK_EQ(fscanf(output, "%lu", &value), 1);
	pclose(output);
	return value;
}
