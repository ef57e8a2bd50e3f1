// SPDX-License-Identifier: GPL-2.0
/* On-demand regions, whose memory changes only between requests. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "odp.h"

#define GRH 40
#define GIB (1024ul * MIB)

/* Take both ends' pages from their devices, and keep their contents. */
static void evict(void)
{
	for (struct end **end = (struct end *[]){ &a, &b, NULL }; *end; end++) {
		OK(mprotect((*end)->memory, setup.size, PROT_NONE));
		OK(mprotect((*end)->memory, setup.size, READ_WRITE));
	}
}

/* Require that a statement meets a missing page at both ends. */
#define FAULTING(...)                                            \
	do {                                                     \
		long at_a = faults(&a), at_b = faults(&b);       \
		evict();                                         \
		__VA_ARGS__;                                     \
		CHECK(faults(&a) > at_a && faults(&b) > at_b);   \
	} while (0)

static void move(enum ibv_wr_opcode opcode, uint32_t length)
{
	transfer(&a, &b, opcode, &length, 1);
}

static int advise(const struct end *end, enum ibv_advise_mr_advice advice, uint32_t flags)
{
	return ibv_advise_mr(end->pd, advice, flags,
			     (struct ibv_sge[]){ buffer(end, 0, setup.size) }, 1);
}

static size_t resident_pages(const struct end *end)
{
	unsigned char flags[setup.size / PAGE];
	size_t count = 0;

	OK(mincore(end->memory, setup.size, flags));
	for (size_t i = 0; i < sizeof(flags); i++)
		count += flags[i] & 1;
	return count;
}

TEST(capabilities)
{
	uint32_t rc = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV |
		      IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_device_attr_ex device;

	open_ends();
	OK(ibv_query_device_ex(a.context, NULL, &device));
	CHECK_EQ(device.odp_caps.general_caps, IBV_ODP_SUPPORT);
	CHECK_EQ(device.odp_caps.per_transport_caps.rc_odp_caps & rc, rc);
	CHECK_EQ(device.odp_caps.per_transport_caps.uc_odp_caps, IBV_ODP_SUPPORT_SEND);
	CHECK_EQ(device.odp_caps.per_transport_caps.ud_odp_caps, IBV_ODP_SUPPORT_SEND);
	/* An implicit region, an empty one, one that wraps, and one at a tagged address. */
	REFUSED(ibv_reg_mr(a.pd, NULL, SIZE_MAX, ON_DEMAND), EINVAL);
	REFUSED(ibv_reg_mr(a.pd, a.memory, 0, ON_DEMAND), EINVAL);
	REFUSED(ibv_reg_mr(a.pd, a.memory, SIZE_MAX - KIB, ON_DEMAND), EINVAL);
	REFUSED(ibv_reg_mr(a.pd, a.memory + (1ul << 57), KIB, ON_DEMAND), EINVAL);
}

TEST(sends_writes_and_reads)
{
	connect_on_demand();
	FAULTING(transfer_edges(&a, &b, IBV_WR_SEND));
	FAULTING(transfer_edges(&a, &b, IBV_WR_SEND_WITH_IMM));
	FAULTING(transfer_edges(&a, &b, IBV_WR_RDMA_WRITE));
	FAULTING(transfer_edges(&a, &b, IBV_WR_RDMA_WRITE_WITH_IMM));
	FAULTING(transfer_edges(&a, &b, IBV_WR_RDMA_READ));
}

TEST(shared_receives)
{
	setup.shared_receives = true;
	connect_on_demand();
	FAULTING(move(IBV_WR_SEND, 100 * KIB));
}

TEST(direct_verbs)
{
	setup.type = IBV_QPT_DRIVER;
	connect_on_demand();
	FAULTING(transfer_edges(&a, &b, IBV_WR_SEND));
	FAULTING(transfer_edges(&a, &b, IBV_WR_RDMA_WRITE_WITH_IMM));
	FAULTING(transfer_edges(&a, &b, METAROCEDV_WR_RDMA_READ_WITH_IMM));
}

TEST(atomics_apply_once)
{
	uint64_t start;

	connect_on_demand();
	start = *word(&b, 0);
	FAULTING(POST(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 5); SENT(&a, 0));
	CHECK_EQ(*word(&a, 0), start);
	FAULTING(POST(&a, IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .compare_add = start + 5,
		      .swap = 7);
		 SENT(&a, 0));
	CHECK_EQ(*word(&a, 0), start + 5);
	CHECK_EQ(*word(&b, 0), 7);
}

TEST(atomic_write_and_flush)
{
	uint64_t value = 0x0123456789abcdef;
	struct ibv_qp_ex *qp;

	setup.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH;
	setup.qp_access |= IBV_ACCESS_FLUSH_GLOBAL;
	connect_on_demand();
	qp = start_batch(&a);
	ibv_wr_atomic_write(qp, a.peer_rkey, a.peer_memory, &value);
	ibv_wr_flush(qp, a.peer_rkey, a.peer_memory, setup.size, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	OK(ibv_wr_complete(qp));
	SENT(&a, 0);
	SENT(&a, 0);
	CHECK_EQ(*word(&b, 0), value);
}

/* One packet takes its bytes from a pinned region and from several on-demand ones. */
TEST(list_of_mixed_regions)
{
	struct ibv_send_wr wr;
	struct ibv_sge list[8];

	connect_on_demand();
	for (size_t i = 0; i < ARRAY_SIZE(list); i++) {
		size_t offset = (i + 1) * 16 * KIB - 50;

		list[i] = buffer(&a, offset, 100);
		list[i].lkey = register_part(&a, offset, 100, i % 4 ? ON_DEMAND : 0)->lkey;
	}
	wr = work_request(&a, (struct request){ .opcode = IBV_WR_RDMA_WRITE });
	wr.sg_list = list;
	wr.num_sge = ARRAY_SIZE(list);
	OK(post_wr(&a, &wr));
	SENT(&a, 0);
	for (size_t i = 0; i < ARRAY_SIZE(list); i++)
		CHECK_SAME(b.memory + 100 * i, (void *)list[i].addr, 100);
}

TEST(faults_fetch_ahead)
{
	long before;

	setup.size = 8 * MIB;
	setup.mtu = IBV_MTU_4096;
	connect_on_demand();
	before = faults(&a);
	FAULTING(move(IBV_WR_RDMA_WRITE, setup.size - KIB));
	/* 256 KiB at a time would take 32. */
	CHECK(faults(&a) - before < 16);
}

TEST(huge_region_needs_no_locked_memory)
{
	size_t size = 256 * GIB;
	uint8_t *memory = map(NULL, size, PROT_NONE);
	struct ibv_mr *mr;

	become_nobody();
	connect_pair();
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){}));
	CHECK(mr = ibv_reg_mr(b.pd, memory, size, ON_DEMAND));
	a.peer_rkey = mr->rkey;
	a.peer_memory = (uintptr_t)memory;
	for (size_t offset = 0; offset < size; offset += size / 4 + PAGE) {
		map(memory + offset, PAGE, READ_WRITE);
		POST(&a, IBV_WR_RDMA_WRITE, .remote = offset, .length = PAGE);
		SENT(&a, 0);
		CHECK_SAME(memory + offset, a.memory, PAGE);
	}
}

TEST(region_follows_a_new_mapping)
{
	uint8_t *old, *before;

	connect_on_demand();
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	before = snapshot(&b);
	old = map(NULL, setup.size, PROT_NONE);
	CHECK(mremap(b.memory, setup.size, setup.size, MREMAP_MAYMOVE | MREMAP_FIXED, old) == old);
	map(b.memory, setup.size, READ_WRITE);
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	CHECK_SAME(old, before, setup.size);
}

/* Reading first leaves the device with the page of zeroes that all programs share. */
TEST(write_after_a_read_gets_its_own_page)
{
	uint8_t *zeroes = map(NULL, setup.size, PROT_READ);

	connect_on_demand();
	map(b.memory, setup.size, READ_WRITE);
	POST(&a, IBV_WR_RDMA_READ, .length = setup.size);
	SENT(&a, 0);
	CHECK_SAME(a.memory, zeroes, setup.size);
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	for (size_t i = 0; i < PAGE; i++)
		CHECK_EQ(zeroes[i], 0);
}

TEST(child_keeps_its_copy)
{
	uint8_t *before;
	int gate[2];
	pid_t child;

	connect_on_demand();
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	before = snapshot(&b);
	OK(pipe(gate));
	CHECK((child = fork()) >= 0);
	close(gate[child ? 0 : 1]);
	if (!child) {
		OK(read(gate[0], &(char){ 0 }, 1));
		CHECK_SAME(b.memory, before, setup.size);
		_exit(EXIT_SUCCESS);
	}
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	close(gate[1]);
	reap(child);
}

/* $ODP_DIRECTORY is on a block device. The second write finds pages that were cleaned. */
TEST(writes_reach_a_file)
{
	int file = open(getenv("ODP_DIRECTORY"), O_TMPFILE | O_RDWR, 0600);

	CHECK(file >= 0);
	connect_on_demand();
	OK(ftruncate(file, setup.size));
	CHECK(mmap(b.memory, setup.size, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == b.memory);
	for (int round = 0; round < 2; round++) {
		fill(a.memory, setup.size);
		POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
		SENT(&a, 0);
		OK(fsync(file));
	}
	OK(madvise(b.memory, setup.size, MADV_DONTNEED));
	OK(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
	CHECK(resident_pages(&b) < setup.size / PAGE);
	CHECK_SAME(b.memory, a.memory, setup.size);
}

/* The file system keeps half of its blocks for root, as which the kernel's threads run. */
TEST(faults_have_the_rights_of_the_program)
{
	int file = open(getenv("ODP_DIRECTORY"), O_TMPFILE | O_RDWR, 0600);
	off_t end = setup.size;

	CHECK(file >= 0);
	become_nobody();
	connect_on_demand();
	while (!fallocate(file, 0, end, 16 * KIB))
		end += 16 * KIB;
	CHECK_EQ(errno, ENOSPC);
	CHECK(mmap(b.memory, setup.size, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == b.memory);
	POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

static void reset_and_connect(void)
{
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	setup.psn += 0x10000;
	connect_ends(&a, &b);
}

/* A request fails if its last page has `protection`, or is unmapped. Later it succeeds. */
static void refused(enum ibv_wr_opcode opcode, struct end *end, int protection,
		    enum ibv_wc_status status)
{
	bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct request request = { .opcode = opcode, .length = atomic ? 8 : 3 * PAGE };
	uint8_t *page = end->memory + (atomic ? 0 : 2 * PAGE);
	long errors = device_counter(end, "page_fault_errors");

	for (int bad = 1; bad >= 0; bad--) {
		if (bad && protection == PROT_NONE)
			OK(munmap(page, PAGE));
		else
			map(page, PAGE, bad ? protection : READ_WRITE);
		if (opcode == IBV_WR_SEND)
			RECEIVE(&b, 0, 0, request.length);
		OK(post_request(&a, request));
		COMPLETES(a.send_cq, 0, bad ? status : IBV_WC_SUCCESS);
		if (opcode == IBV_WR_SEND && end == &b)
			COMPLETES(b.recv_cq, 0, bad ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
		if (bad)
			reset_and_connect();
		drain(b.recv_cq);
	}
	CHECK(device_counter(end, "page_fault_errors") > errors);
}

TEST(bad_remote_page_fails_the_request)
{
	connect_on_demand();
	refused(IBV_WR_RDMA_WRITE, &b, PROT_NONE, IBV_WC_REM_ACCESS_ERR);
	refused(IBV_WR_RDMA_WRITE, &b, PROT_READ, IBV_WC_REM_ACCESS_ERR);
	refused(IBV_WR_RDMA_READ, &b, PROT_NONE, IBV_WC_REM_ACCESS_ERR);
	refused(IBV_WR_ATOMIC_FETCH_AND_ADD, &b, PROT_READ, IBV_WC_REM_ACCESS_ERR);
	refused(IBV_WR_SEND, &b, PROT_NONE, IBV_WC_REM_OP_ERR);
}

TEST(bad_local_page_fails_the_request)
{
	connect_on_demand();
	refused(IBV_WR_RDMA_WRITE, &a, PROT_NONE, IBV_WC_LOC_PROT_ERR);
	refused(IBV_WR_RDMA_READ, &a, PROT_READ, IBV_WC_LOC_PROT_ERR);
	refused(IBV_WR_ATOMIC_FETCH_AND_ADD, &a, PROT_NONE, IBV_WC_LOC_PROT_ERR);
}

TEST(long_write_to_nothing_fails)
{
	setup.size = 4 * MIB;
	connect_on_demand();
	map(b.memory, setup.size, PROT_NONE);
	POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

/* A child shares the open device, so its region outlives it. */
TEST(region_of_a_dead_process_is_refused)
{
	uint32_t *key = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child;

	CHECK(key != MAP_FAILED);
	connect_on_demand();
	CHECK((child = fork()) >= 0);
	if (!child) {
		*key = b.lkey = register_part(&b, 0, setup.size, ON_DEMAND)->rkey;
		OK(advise(&b, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH));
		_exit(EXIT_SUCCESS);
	}
	reap(child);
	a.peer_rkey = *key;
	POST(&a, IBV_WR_RDMA_WRITE, .length = 8);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

TEST(secret_memory_is_refused)
{
	int file = syscall(SYS_memfd_secret, 0);

	if (file < 0)
		skip("the kernel has no secret memory");
	connect_on_demand();
	OK(ftruncate(file, PAGE));
	CHECK(mmap(b.memory, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == b.memory);
	b.memory[0] = 1;
	POST(&a, IBV_WR_RDMA_READ, .length = 8);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

TEST(prefetch_prevents_faults)
{
	long before;

	connect_on_demand();
	before = faults(&a) + faults(&b);
	OK(advise(&a, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH));
	OK(advise(&b, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH));
	POST(&a, IBV_WR_RDMA_WRITE, .length = setup.size);
	SENT(&a, 0);
	CHECK_SAME(b.memory, a.memory, setup.size);
	CHECK_EQ(faults(&a) + faults(&b), before);
}

TEST(prefetch_in_the_background)
{
	setup.size = 10 * MIB;
	open_end(&b, &ports[1]);
	page_on_demand(&b);
	map(b.memory, setup.size, READ_WRITE);
	OK(resident_pages(&b));
	OK(advise(&b, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0));
	WAIT_FOR(resident_pages(&b) == setup.size / PAGE);
	/* Deregistration ends those that wait. */
	map(b.memory, setup.size, READ_WRITE);
	for (int i = 0; i < 2000; i++)
		OK(advise(&b, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0));
	OK(ibv_dereg_mr(b.mr));
}

TEST(prefetch_without_faults_takes_what_is_there)
{
	long before;

	connect_pair();
	page_on_demand(&b);
	set_remote(&a, &b);
	OK(madvise(b.memory, PAGE, MADV_DONTNEED));
	before = faults(&b);
	OK(advise(&b, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, IBV_ADVISE_MR_FLAG_FLUSH));
	CHECK_EQ(resident_pages(&b), setup.size / PAGE - 1);
	POST(&a, IBV_WR_RDMA_WRITE, .remote = PAGE, .length = setup.size - PAGE);
	SENT(&a, 0);
	CHECK_EQ(faults(&b), before);
}

TEST(bad_advice_is_refused)
{
	enum ibv_advise_mr_advice write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	open_ends();
	CHECK_EQ(advise(&a, write, 0), EINVAL);
	page_on_demand(&a);
	CHECK_EQ(advise(&a, 99, 0), EOPNOTSUPP);
	CHECK_EQ(advise(&a, write, 2), EINVAL);
	OK(munmap(a.memory + PAGE, PAGE));
	CHECK_EQ(advise(&a, write, IBV_ADVISE_MR_FLAG_FLUSH), EFAULT);
	a.lkey ^= 1;
	CHECK_EQ(advise(&a, write, 0), EFAULT);
	a.lkey = register_part(&a, 0, setup.size - 1, ON_DEMAND)->lkey;
	CHECK_EQ(advise(&a, write, 0), EFAULT);
	a.lkey = register_part(&a, 0, setup.size, IBV_ACCESS_ON_DEMAND)->lkey;
	CHECK_EQ(advise(&a, write, 0), EPERM);
}

TEST(window)
{
	struct ibv_mw *mw;

	connect_on_demand();
	CHECK(mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2));
	CHECK(a.peer_rkey = post_bind(&b, mw, 128 * KIB, REMOTE_ACCESS));
	SENT(&b, 0);
	FAULTING(move(IBV_WR_RDMA_WRITE, 100 * KIB));
	FAULTING(move(IBV_WR_RDMA_READ, 100 * KIB));
}

TEST(reregistration)
{
	int rights = IBV_REREG_MR_CHANGE_ACCESS, both = rights | IBV_REREG_MR_CHANGE_TRANSLATION;
	long before;

	connect_on_demand();
	/* Only a new translation changes the kind of region. */
	CHECK_EQ(ibv_rereg_mr(b.mr, rights, NULL, NULL, 0, FULL_ACCESS), IBV_REREG_MR_ERR_CMD);
	OK(ibv_rereg_mr(b.mr, both, NULL, b.memory, setup.size, FULL_ACCESS));
	before = faults(&b);
	move(IBV_WR_RDMA_WRITE, 100 * KIB);
	CHECK_EQ(faults(&b), before);
	OK(ibv_rereg_mr(b.mr, both, NULL, b.memory, setup.size, IBV_ACCESS_ON_DEMAND));
	OK(ibv_rereg_mr(b.mr, rights, NULL, NULL, 0, ON_DEMAND));
	FAULTING(move(IBV_WR_RDMA_WRITE, 100 * KIB));
}

/* The sender waits for its pages, and keeps the order of its messages. */
static void send_unreliably(enum ibv_qp_type type, uint32_t header, uint32_t length)
{
	long before;

	setup.type = type;
	setup.size = 2 * MIB;
	connect_pair();
	page_on_demand(&a);
	before = faults(&a);
	for (int i = 0; i < 4; i++) {
		RECEIVE(&b, i, i * 512 * KIB, header + length);
		POST(&a, IBV_WR_SEND, .id = i, .local = (3 - i) * 512 * KIB, .length = length);
	}
	for (int i = 0; i < 4; i++) {
		SENT(&a, i);
		RECEIVED(&b, i);
		CHECK_SAME(b.memory + i * 512 * KIB + header, a.memory + (3 - i) * 512 * KIB, length);
	}
	CHECK(faults(&a) > before);
	map(a.memory, PAGE, PROT_NONE);
	POST(&a, IBV_WR_SEND, .length = length);
	COMPLETES(a.send_cq, 0, IBV_WC_LOC_PROT_ERR);
}

/* The first message is lost, and its receive is kept for the second. */
static void receive_unreliably(enum ibv_qp_type type, uint32_t header)
{
	long before;

	setup.type = type;
	connect_pair();
	page_on_demand(&b);
	before = faults(&b);
	RECEIVE(&b, 1, 0, KIB);
	POST(&a, IBV_WR_SEND, .length = 100);
	SENT(&a, 0);
	WAIT_FOR(faults(&b) > before);
	CHECK(stays_empty(b.recv_cq));
	POST(&a, IBV_WR_SEND, .local = 100, .length = 200);
	CHECK_EQ(RECEIVED(&b, 1).byte_len, header + 200);
	CHECK_SAME(b.memory + header, a.memory + 100, 200);

	evict();
	RECEIVE(&b, 2, 0, KIB);
	before = faults(&b);
	POST(&a, IBV_WR_SEND, .length = 100);
	WAIT_FOR(faults(&b) > before);
	move_to(&b, IBV_QPS_ERR);
	COMPLETES(b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

TEST(ud_sends)
{
	send_unreliably(IBV_QPT_UD, GRH, 1000);
}

TEST(ud_receives)
{
	receive_unreliably(IBV_QPT_UD, GRH);
}

TEST(uc_sends)
{
	send_unreliably(IBV_QPT_UC, 0, 10000);
}

TEST(uc_receives)
{
	receive_unreliably(IBV_QPT_UC, 0);
}

/* The unreclaimable slab memory of $ODP_CGROUP. */
static long charged(void)
{
	char name[64] = "";
	FILE *file;
	long bytes;

	CHECK(file = fopen("memory.stat", "r"));
	while (strcmp(name, "slab_unreclaimable"))
		CHECK_EQ(fscanf(file, "%63s %ld", name, &bytes), 2);
	fclose(file);
	return bytes;
}

/* A thread of the kernel builds the table, and the program pays. */
TEST(page_table_is_charged_and_freed)
{
	long before, table = GIB / PAGE * sizeof(long);
	FILE *members;

	OK(chdir(getenv("ODP_CGROUP")));
	CHECK(members = fopen("cgroup.procs", "w"));
	CHECK(fputs("0", members) >= 0);
	OK(fclose(members));
	open_end(&a, &ports[0]);
	before = charged();
	setup.size = GIB;
	a.memory = map(NULL, setup.size, PROT_READ);
	page_on_demand(&a);
	CHECK(charged() < before + table / 2);
	OK(advise(&a, IBV_ADVISE_MR_ADVICE_PREFETCH, 0));
	WAIT_FOR(charged() >= before + table);
	OK(munmap(a.memory, setup.size));
	WAIT_FOR(charged() < before + table / 2);
}
