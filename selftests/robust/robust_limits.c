// SPDX-License-Identifier: GPL-2.0
/* Limits on the number and size of objects: each can be met, and is refused when passed. */
#include <sys/mman.h>

#include "harness.h"

/* The kernel's queue pair 1 has one each of some objects. */
#define KERNELS_OWN 1

static struct ibv_device_attr device;

static void set_up(void)
{
	setup.size = 4 * KIB;
	setup.depth = 1;
	create_pair();
	OK(ibv_query_device(a.context, &device));
}

/* `create` works `room` times, then gives ENOMEM, and works again after one `destroy`. */
#define FILLS_UP(room, create, destroy)           \
	do {                                      \
		typeof(create) last_ = NULL;      \
		for (int i_ = room; i_; i_--)     \
			CHECK(last_ = create);    \
		REFUSED(create, ENOMEM);          \
		OK(destroy(last_));               \
		CHECK(create);                    \
	} while (0)

static void still_works(void)
{
	connect_ends(&a, &b);
	exchange(&a, &b);
}

TEST(domains)
{
	set_up();
	FILLS_UP(device.max_pd - KERNELS_OWN - 1, ibv_alloc_pd(a.context), ibv_dealloc_pd);
	still_works();
}

TEST(address_handles)
{
	struct ibv_qp_attr attr;

	set_up();
	attr = qp_attr(&a, &b);
	FILLS_UP(device.max_ah, ibv_create_ah(a.pd, &attr.ah_attr), ibv_destroy_ah);
	still_works();
}

TEST(regions)
{
	set_up();
	FILLS_UP(device.max_mr - 1, ibv_reg_mr(a.pd, a.memory, 1, 0), ibv_dereg_mr);
	still_works();
}

TEST(windows)
{
	set_up();
	FILLS_UP(device.max_mw, ibv_alloc_mw(a.pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
	still_works();
}

TEST(completion_queues)
{
	set_up();
	FILLS_UP(device.max_cq - KERNELS_OWN - 2, ibv_create_cq(a.context, 1, NULL, NULL, 0),
		 ibv_destroy_cq);
	still_works();
}

TEST(shared_receive_queues)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 1, .max_sge = 1 } };

	set_up();
	FILLS_UP(device.max_srq, ibv_create_srq(a.pd, &attr), ibv_destroy_srq);
	still_works();
}

TEST(queue_pairs)
{
	struct ibv_qp_init_attr_ex attr;

	set_up();
	attr = qp_init_attr(&a);
	FILLS_UP(device.max_qp - KERNELS_OWN - 1, ibv_create_qp_ex(a.context, &attr), ibv_destroy_qp);
	still_works();
}

static int attach(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x0e, [14] = group >> 8, group } };

	return ibv_attach_mcast(qp, &gid, 0);
}

TEST(multicast_groups_and_members)
{
	setup.type = IBV_QPT_UD;
	set_up();
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_INIT,
		  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	for (int group = 1; group <= device.max_mcast_grp; group++)
		OK(attach(a.qp, group));
	CHECK_EQ(attach(a.qp, device.max_mcast_grp + 1), ENOMEM);
	for (int member = 1; member <= device.max_mcast_qp_attach; member++) {
		create_qp(&a);
		connect_end(&a, &b);
		CHECK_EQ(attach(a.qp, 1), member < device.max_mcast_qp_attach ? 0 : ENOMEM);
	}
}

TEST(address_pairs)
{
	struct metarocedv_device_attr limits = {};
	union ibv_gid peer;

	setup.type = IBV_QPT_DRIVER;
	set_up();
	OK(metarocedv_query_device(a.context, &limits, sizeof(limits)));
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_INIT, INIT_MASK));
	peer = b.gid;
	for (uint32_t path = 0; path <= limits.max_paths; path++, peer.raw[15]++)
		CHECK_EQ(metarocedv_add_path(a.qp, &a.gid, &peer), path < limits.max_paths ? 0 : ENOSPC);
}

TEST(deepest_queues_fill_and_complete)
{
	set_up();
	setup.depth = device.max_qp_wr;
	make_cqs(&a);
	make_cqs(&b);
	reconnect();
	for (uint32_t i = 0; i < setup.depth; i++)
		POST(&a, IBV_WR_SEND, .id = i, .length = 1);
	CHECK_EQ(TRY_POST(&a, IBV_WR_SEND, .length = 1), ENOMEM);
	for (uint32_t i = 0; i < setup.depth; i++)
		RECEIVE(&b, i, 0, 1);
	for (uint32_t i = 0; i < setup.depth; i++) {
		SENT(&a, i);
		RECEIVED(&b, i);
	}
}

TEST(reads_in_flight)
{
	struct ibv_qp_attr attr;

	set_up();
	setup.depth = 2 * device.max_qp_rd_atom;
	make_cqs(&a);
	create_qp(&a);
	for (struct end *end = &a; end; end = end == &a ? &b : NULL) {
		attr = qp_attr(end, end == &a ? &b : &a);
		OK(modify(end, attr, IBV_QPS_INIT, INIT_MASK));
		attr.max_rd_atomic = attr.max_dest_rd_atomic = device.max_qp_rd_atom + 1;
		CHECK_EQ(modify(end, attr, IBV_QPS_RTR, RTR_MASK), EINVAL);
		attr.max_dest_rd_atomic--;
		OK(modify(end, attr, IBV_QPS_RTR, RTR_MASK));
		CHECK_EQ(modify(end, attr, IBV_QPS_RTS, RTS_MASK), EINVAL);
		attr.max_rd_atomic--;
		OK(modify(end, attr, IBV_QPS_RTS, RTS_MASK));
	}
	set_remote(&a, &b);
	for (uint32_t i = 0; i < setup.depth; i++)
		POST(&a, IBV_WR_RDMA_READ, .id = i, .local = i, .remote = i, .length = 1);
	for (uint32_t i = 0; i < setup.depth; i++)
		SENT(&a, i);
	CHECK_SAME(a.memory, b.memory, setup.depth);
}

/* Give `end` a region of `length` bytes that shows the same few pages over and over. */
static void map_repeating(struct end *end, size_t length)
{
	int file = memfd_create("pages", 0);

	OK(ftruncate(file, setup.size));
	end->memory = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t at = 0; at < length; at += setup.size)
		CHECK(mmap(end->memory + at, setup.size, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
	fill(end->memory, setup.size);
	end->mr = register_part(end, 0, length, FULL_ACCESS);
	end->lkey = end->mr->lkey;
}

TEST(longest_message)
{
	struct ibv_port_attr port;
	struct ibv_wc wc;

	setup.size = 16 * MIB;
	setup.mtu = IBV_MTU_4096;
	open_ends();
	OK(ibv_query_port(a.context, 1, &port));
	map_repeating(&a, port.max_msg_sz + setup.size);
	map_repeating(&b, port.max_msg_sz + setup.size);
	reconnect();
	POST(&a, IBV_WR_RDMA_WRITE, .length = port.max_msg_sz);
	/* This takes longer than the harness waits. */
	while (!ibv_poll_cq(a.send_cq, 1, &wc))
		pause_for(0.1);
	OK(wc.status);
	CHECK(counter(&b, "rx_bytes") > port.max_msg_sz);
	CHECK_SAME(b.memory, a.memory, setup.size);
	if (!TRY_POST(&a, IBV_WR_RDMA_WRITE, .length = port.max_msg_sz + 1))
		COMPLETES(a.send_cq, 0, IBV_WC_LOC_LEN_ERR);
}

static long cgroup_value(const char *name)
{
	char path[256];
	FILE *file;
	long value;

	snprintf(path, sizeof(path), "%s/%s", getenv("ROBUST_CGROUP"), name);
	CHECK(file = fopen(path, "r"));
	CHECK_EQ(fscanf(file, "%ld", &value), 1);
	fclose(file);
	return value;
}

/* Run this in the cgroup $ROBUST_CGROUP. */
TEST(rings_are_charged_to_the_cgroup)
{
	struct ibv_qp_init_attr_ex attr;
	long before;

	set_up();
	attr = qp_init_attr(&a);
	attr.cap.max_send_wr = attr.cap.max_recv_wr = device.max_qp_wr;
	before = cgroup_value("memory.current");
	CHECK(ibv_create_qp_ex(a.context, &attr));
	CHECK(cgroup_value("memory.current") - before >
	      2l * device.max_qp_wr * MAX_SGE * (long)sizeof(struct ibv_sge));
	before = cgroup_value("memory.current");
	CHECK(ibv_create_cq(a.context, device.max_cqe / 8, NULL, NULL, 0));
	CHECK(cgroup_value("memory.current") - before > device.max_cqe / 8 * 24l);
}

TEST(keys_are_unrelated)
{
	enum { KEYS = 128 };
	uint32_t previous = 0;
	int changed[32] = {};

	set_up();
	for (int i = 0; i < KEYS; i++) {
		struct ibv_mr *mr = register_part(&a, 0, 1, 0);

		for (int bit = 0; bit < 32; bit++)
			changed[bit] += (mr->rkey ^ previous) >> bit & 1;
		previous = mr->rkey;
		OK(ibv_dereg_mr(mr));
	}
	/* Seven standard deviations. */
	for (int bit = 0; bit < 32; bit++)
		CHECK(abs(changed[bit] - KEYS / 2) < 40);
}
