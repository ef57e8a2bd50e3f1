// SPDX-License-Identifier: GPL-2.0
/* An unprivileged process that ignores the provider's rules. It may harm only itself. */
#include <rdma/ib_user_verbs.h>
#include <rdma/metaroce-abi.h>
#include <sys/mman.h>

#include "harness.h"

#define PAGE getpagesize()
#define MAX_RINGS 16
/* Of the memory, only the middle is registered in the queue pairs' domain. */
#define OPEN (16 * KIB)

struct ring {
	struct metaroce_ring_header *header;
	size_t size;
	off_t offset;
};

/* List the mappings of the device files. */
static size_t find_rings(struct ring *rings)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t count = 0;
	char line[256];

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start, end, offset;

		if (!strstr(line, "/uverbs"))
			continue;
		CHECK_EQ(sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset), 3);
		CHECK(count < MAX_RINGS);
		rings[count++] = (struct ring){ (void *)start, end - start, offset };
	}
	fclose(maps);
	return count;
}

/* Give the kernel a command directly. Returns zero or an error number. */
static int command(const struct end *end, uint32_t number, const void *body, size_t size,
		   const void *driver_data, size_t driver_size)
{
	static uint64_t response[32];
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint8_t body[512];
	} message = { .header = { number, (sizeof(message.header) + size + driver_size) / 4,
				  sizeof(response) / 4 } };

	memcpy(message.body, body, size);
	memcpy(message.body + size, driver_data, driver_size);
	if (number != IB_USER_VERBS_CMD_MODIFY_QP)
		memcpy(message.body, &(void *){ response }, sizeof(void *));
	return write(end->context->cmd_fd, &message, message.header.in_words * 4) < 0 ? errno : 0;
}

static void ring_doorbells(const struct end *end)
{
	struct ib_uverbs_post_send post = { .qp_handle = end->qp->handle,
					    .wqe_size = sizeof(struct ib_uverbs_send_wr) };

	command(end, IB_USER_VERBS_CMD_POST_SEND, &post, sizeof(post), "", 0);
	if (end->srq)
		post.qp_handle = end->srq->handle;
	command(end, end->srq ? IB_USER_VERBS_CMD_POST_SRQ_RECV : IB_USER_VERBS_CMD_POST_RECV,
		&post, sizeof(post), "", 0);
}

/* Leave a valid request in every slot. */
static void fill_rings(void)
{
	for (uint32_t i = 0; i < setup.depth; i++) {
		enum ibv_wr_opcode opcode = below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
		uint32_t length = below(2) ? below(MAX_INLINE) : below(mtu_bytes());

		if (setup.type == IBV_QPT_UD)
			opcode = IBV_WR_SEND;
		RECEIVE(&b, i, OPEN, OPEN);
		POST(&a, opcode, .id = i, .local = OPEN, .remote = OPEN + 8 * below(KIB),
		     .length = opcode > IBV_WR_RDMA_READ ? 8 : length,
		     .flags = opcode < IBV_WR_RDMA_READ && length < MAX_INLINE ? IBV_SEND_INLINE : 0);
		SENT(&a, i);
	}
}

static void scribble(const struct ring *ring)
{
	uint64_t *words = (uint64_t *)ring->header;
	size_t count = ring->size / sizeof(*words);

	/* Most of a ring is unused. Aim at the words that are not, and their neighbours. */
	for (int hits = below(4), tries = 0; hits && tries < 1000; tries++) {
		size_t at = below(count - 1);

		if (words[at]) {
			mutate(&words[at], 2 * sizeof(*words), false);
			hits--;
		}
	}
	if (!below(16))
		mutate(ring->header, sizeof(*ring->header), false);
	if (!below(200))
		fill(ring->header, ring->size);
	/* Offer the old entries again. */
	ring->header->producer += below(setup.depth / 2);
}

/* Move the region of all the memory to another domain, and open only the middle. */
static void narrow(struct end *end)
{
	OK(ibv_rereg_mr(end->mr, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(end->context), NULL, 0, 0));
	end->mr = register_part(end, OPEN, OPEN, FULL_ACCESS);
	end->lkey = end->mr->lkey;
}

static void check_closed_parts(const struct end *end, const uint8_t *before)
{
	CHECK_SAME(end->memory, before, OPEN);
	CHECK_SAME(end->memory + 2 * OPEN, before + 2 * OPEN, OPEN);
}

static void scribble_on_rings(enum ibv_qp_type type, bool shared_receives)
{
	struct bystander *bystander = start_bystander();
	uint8_t *before_a, *before_b;
	uint64_t provoked = 0;

	become_nobody();
	setup.type = type;
	setup.shared_receives = shared_receives;
	setup.size = 3 * OPEN;
	setup.depth = 8;
	open_ends();
	narrow(&a);
	narrow(&b);
	before_a = snapshot(&a);
	before_b = snapshot(&b);
	for (long round = 0; round < scaled(5); round++) {
		struct ring rings[MAX_RINGS];
		size_t count;

		reconnect();
		fill_rings();
		CHECK((count = find_rings(rings)) >= 8);
		for (int step = 0; step < 12; step++) {
			for (size_t i = 0; i < count; i++)
				scribble(&rings[i]);
			ring_doorbells(&b);
			ring_doorbells(&a);
		}
		provoked += state_of(&a) != IBV_QPS_RTS;
		destroy_queues(&a);
		destroy_queues(&b);
	}
	CHECK(provoked);
	check_closed_parts(&a, before_a);
	check_closed_parts(&b, before_b);
	finish_bystander(bystander);
}

TEST(scribbled_connection)
{
	scribble_on_rings(IBV_QPT_RC, false);
}

TEST(scribbled_shared_queue)
{
	scribble_on_rings(IBV_QPT_DRIVER, true);
}

TEST(scribbled_datagram_queues)
{
	scribble_on_rings(IBV_QPT_UD, false);
}

TEST(nonsense_in_driver_data)
{
	struct bystander *bystander = start_bystander();
	long accepted = 0, tries = scaled(60);

	become_nobody();
	setup.type = IBV_QPT_DRIVER;
	setup.depth = 1;
	create_pair();
	for (long i = 0; i < tries; i++) {
		struct ib_uverbs_create_qp create = {
			.pd_handle = b.pd->handle, .send_cq_handle = b.send_cq->handle,
			.recv_cq_handle = b.recv_cq->handle, .qp_type = IBV_QPT_DRIVER,
		};
		struct ib_uverbs_modify_qp change = {
			.qp_handle = b.qp->handle, .qp_state = IBV_QPS_INIT, .port_num = 1,
			.attr_mask = INIT_MASK,
		};
		struct metaroce_create_qp create_data[2] = {
			{ .flags = below(8), .source_qpn = below(256) << 24 | b.qp->qp_num },
		};
		struct metaroce_modify_qp change_data[2] = {
			{ .address = { .kind = below(4), .port_num = 1, .sgid_index = b.gid_index } },
		};

		memcpy(change_data->address.dgid, &a.gid, sizeof(a.gid));
		mutate(create_data, sizeof(create_data), false);
		mutate(change_data, sizeof(change_data), false);
		accepted += !command(&b, IB_USER_VERBS_CMD_CREATE_QP, &create, sizeof(create),
				     create_data, below(sizeof(create_data) / 4 + 1) * 4);
		accepted += !command(&b, IB_USER_VERBS_CMD_MODIFY_QP, &change, sizeof(change),
				     change_data, below(sizeof(change_data) / 4 + 1) * 4);
		if (!below(20))
			move_to(&b, IBV_QPS_RESET);
	}
	CHECK(accepted > 0 && accepted < 2 * tries);
	finish_bystander(bystander);
}

/* The core would pass these on with addresses of the program's choosing, as if from the kernel. */
TEST(request_inside_a_command_is_refused)
{
	struct ib_uverbs_post_send post = { .wr_count = 1,
					    .wqe_size = sizeof(struct ib_uverbs_send_wr) };
	struct ib_uverbs_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };

	connect_pair();
	post.qp_handle = a.qp->handle;
	CHECK_EQ(command(&a, IB_USER_VERBS_CMD_POST_SEND, &post, sizeof(post), &wr, sizeof(wr)),
		 EINVAL);
	CHECK_EQ(command(&a, IB_USER_VERBS_CMD_POST_RECV, &post, sizeof(post), &wr, sizeof(wr)),
		 EINVAL);
	exchange(&b, &a);
}

TEST(keys_and_queue_pairs_of_another_process)
{
	struct bystander *bystander = start_bystander();

	become_nobody();
	setup.type = IBV_QPT_DRIVER;
	connect_pair();
	CHECK(!create_tag(&b, bystander->qp_num, 1));

	a.peer_rkey = bystander->key;
	a.peer_memory = bystander->memory;
	POST(&a, IBV_WR_RDMA_WRITE, .length = KIB);
	COMPLETES(a.send_cq, 0, IBV_WC_REM_ACCESS_ERR);

	reconnect();
	b.lkey = bystander->key;
	b.memory = (uint8_t *)bystander->memory;
	POST(&b, IBV_WR_RDMA_READ, .length = KIB);
	COMPLETES(b.send_cq, 0, IBV_WC_LOC_PROT_ERR);
	finish_bystander(bystander);
}

static bool can_map(struct ibv_context *context, size_t size, int flags, off_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, context->cmd_fd, offset);

	return memory != MAP_FAILED && !munmap(memory, size);
}

TEST(rings_map_only_whole_and_in_their_own_context)
{
	struct ring rings[MAX_RINGS];
	struct ibv_context *other;
	size_t count;

	open_end(&a, &ports[0]);
	create_qp(&a);
	CHECK(other = ibv_open_device(a.context->device));
	CHECK_EQ(count = find_rings(rings), 4);
	for (struct ring *ring = rings; ring < rings + count; ring++) {
		CHECK(can_map(a.context, ring->size, MAP_SHARED, ring->offset));
		CHECK(!can_map(other, ring->size, MAP_SHARED, ring->offset));
		CHECK(!can_map(a.context, ring->size + PAGE, MAP_SHARED, ring->offset));
		CHECK(!can_map(a.context, ring->size, MAP_PRIVATE, ring->offset));
		CHECK(mremap(ring->header, ring->size, ring->size + PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
	}
}

TEST(new_rings_hold_nothing_old)
{
	open_end(&a, &ports[0]);
	for (int round = 0; round < 3; round++) {
		struct ring rings[MAX_RINGS];
		size_t count;

		create_qp(&a);
		CHECK_EQ(count = find_rings(rings), 4);
		for (struct ring *ring = rings; ring < rings + count; ring++) {
			CHECK(!memchr(ring->header, 0xdb, ring->size));
			memset(ring->header, 0xdb, ring->size);
		}
		destroy_queues(&a);
	}
}

/* A mapping may outlive its queue. The kernel must not use those pages again. */
TEST(ring_that_stays_mapped_is_not_reused)
{
	struct ring rings[MAX_RINGS];
	uint8_t *kept, *wanted;

	open_end(&a, &ports[0]);
	create_qp(&a);
	find_rings(rings);
	kept = mmap(NULL, rings->size, PROT_READ | PROT_WRITE, MAP_SHARED, a.context->cmd_fd,
		    rings->offset);
	CHECK(kept != MAP_FAILED);
	destroy_queues(&a);
	fill(kept, rings->size);
	CHECK(wanted = malloc(rings->size));
	memcpy(wanted, kept, rings->size);
	connect_pair();
	mixed_round(&a, &b);
	CHECK_SAME(kept, wanted, rings->size);
}
