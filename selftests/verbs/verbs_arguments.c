// SPDX-License-Identifier: GPL-2.0
/* What the device claims, and the calls that it refuses on the spot. */
#include <fcntl.h>
#include <sys/mman.h>

#include "harness.h"

static struct ibv_device_attr_ex device;

static void query_device(void)
{
	open_ends();
	OK(ibv_query_device_ex(a.context, NULL, &device));
}

TEST(limits_satisfy_real_programs)
{
	const struct ibv_device_attr *attr = &device.orig_attr;
	struct ibv_port_attr port;

	query_device();
	CHECK(attr->max_sge >= 16 && attr->max_qp_wr >= 16 * KIB);
	/* libfabric asks for this much for an rdm endpoint. */
	CHECK(attr->max_cqe >= 256 * KIB && a.context->num_comp_vectors >= 1);
	CHECK(attr->max_qp_rd_atom >= 16 && attr->max_qp_init_rd_atom >= 16);
	CHECK(attr->atomic_cap != IBV_ATOMIC_NONE);
	CHECK(attr->node_guid);
	CHECK(attr->vendor_id && attr->vendor_id != 0xffffff);
	OK(ibv_query_port(a.context, 1, &port));
	CHECK_EQ(port.state, IBV_PORT_ACTIVE);
	CHECK_EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	CHECK_EQ(port.active_mtu, IBV_MTU_4096);
	CHECK_EQ(port.max_mtu, IBV_MTU_4096);
	CHECK(port.active_speed && port.active_width);
}

TEST(advertised_limits_can_be_reached)
{
	struct ibv_qp_init_attr_ex attr;

	query_device();
	CHECK(ibv_create_cq(a.context, device.orig_attr.max_cqe, NULL, NULL, 0));
	attr = qp_init_attr(&a);
	attr.cap.max_send_wr = attr.cap.max_recv_wr = device.orig_attr.max_qp_wr;
	attr.cap.max_send_sge = attr.cap.max_recv_sge = device.orig_attr.max_sge;
	CHECK(ibv_create_qp_ex(a.context, &attr));
}

TEST(unsupported_features_are_absent)
{
	struct ibv_xrcd_init_attr xrcd = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	query_device();
	CHECK_EQ(device.orig_attr.device_cap_flags & IBV_DEVICE_XRC, 0);
	REFUSED(ibv_open_xrcd(a.context, &xrcd), EOPNOTSUPP);
	REFUSED(ibv_reg_dmabuf_mr(a.pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
	setup.type = IBV_QPT_RAW_PACKET;
	REFUSED(ibv_create_qp_ex(a.context, (struct ibv_qp_init_attr_ex[]){ qp_init_attr(&a) }),
		EOPNOTSUPP);
}

#define QP_REFUSED(field, value)                                     \
	do {                                                         \
		struct ibv_qp_init_attr_ex attr = qp_init_attr(&a);  \
		attr.cap.field = (value);                            \
		REFUSED(ibv_create_qp_ex(a.context, &attr), EINVAL); \
	} while (0)

TEST(oversize_queues)
{
	const struct ibv_device_attr *limit = &device.orig_attr;
	struct ibv_srq_init_attr srq = { .attr.max_sge = 1 };

	query_device();
	QP_REFUSED(max_send_wr, limit->max_qp_wr + 1);
	QP_REFUSED(max_recv_wr, limit->max_qp_wr + 1);
	QP_REFUSED(max_send_wr, UINT32_MAX);
	QP_REFUSED(max_send_sge, limit->max_sge + 1);
	QP_REFUSED(max_recv_sge, limit->max_sge + 1);
	QP_REFUSED(max_inline_data, MIB);
	QP_REFUSED(max_inline_data, UINT32_MAX);
	REFUSED(ibv_create_cq(a.context, limit->max_cqe + 1, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(a.context, 0, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(a.context, 1, NULL, NULL, a.context->num_comp_vectors),
		EINVAL);
	srq.attr.max_wr = limit->max_srq_wr + 1;
	REFUSED(ibv_create_srq(a.pd, &srq), EINVAL);
}

TEST(bad_regions)
{
	open_ends();
	REFUSED(ibv_reg_mr(a.pd, a.memory, KIB, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_reg_mr(a.pd, a.memory, SIZE_MAX, 0), EINVAL);
	OK(mprotect(b.memory, 4 * KIB, PROT_READ));
	REFUSED(ibv_reg_mr(a.pd, b.memory, KIB, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	OK(munmap(b.memory, setup.size));
	REFUSED(ibv_reg_mr(a.pd, b.memory, KIB, 0), EFAULT);
}

TEST(objects_in_use_stay)
{
	setup.shared_receives = true;
	connect_pair();
	CHECK_EQ(ibv_dealloc_pd(b.pd), EBUSY);
	CHECK_EQ(ibv_destroy_cq(b.recv_cq), EBUSY);
	CHECK_EQ(ibv_destroy_srq(b.srq), EBUSY);
	exchange(&a, &b);
}

TEST(illegal_transitions)
{
	struct ibv_qp_attr attr;

	create_pair();
	attr = qp_attr(&a, &b);
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTR, RTR_MASK), EINVAL);
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTS, RTS_MASK), EINVAL);
	CHECK_EQ(modify(&a, attr, IBV_QPS_INIT, INIT_MASK & ~IBV_QP_PORT), EINVAL);
	CHECK_EQ(state_of(&a), IBV_QPS_RESET);
	OK(modify(&a, attr, IBV_QPS_INIT, INIT_MASK));
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTS, RTS_MASK), EINVAL);
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTR, RTR_MASK & ~IBV_QP_RQ_PSN), EINVAL);
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTR, RTR_MASK | IBV_QP_QKEY), EINVAL);
	move_to(&a, IBV_QPS_ERR);
	CHECK_EQ(modify(&a, attr, IBV_QPS_RTS, RTS_MASK), EINVAL);
}

#define VALUE_REFUSED(state, field, value)                                  \
	do {                                                                \
		struct ibv_qp_attr attr = qp_attr(&a, &b);                  \
		attr.field = (value);                                       \
		CHECK_EQ(modify(&a, attr, IBV_QPS_##state, state##_MASK),   \
			 EINVAL);                                           \
	} while (0)

TEST(attributes_out_of_range_change_nothing)
{
	create_pair();
	VALUE_REFUSED(INIT, port_num, 2);
	VALUE_REFUSED(INIT, pkey_index, 1000);
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_INIT, INIT_MASK));
	VALUE_REFUSED(RTR, path_mtu, 0);
	VALUE_REFUSED(RTR, path_mtu, 7);
	VALUE_REFUSED(RTR, max_dest_rd_atomic, 255);
	VALUE_REFUSED(RTR, min_rnr_timer, 32);
	VALUE_REFUSED(RTR, ah_attr.is_global, 0);
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_RTR, RTR_MASK));
	VALUE_REFUSED(RTS, timeout, 32);
	VALUE_REFUSED(RTS, retry_cnt, 8);
	VALUE_REFUSED(RTS, rnr_retry, 8);
	VALUE_REFUSED(RTS, max_rd_atomic, 255);
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_RTS, RTS_MASK));
	connect_end(&b, &a);
	exchange(&a, &b);
}

TEST(query_returns_what_was_set)
{
	struct ibv_qp_attr set, got;
	struct ibv_qp_init_attr init;

	connect_pair();
	set = qp_attr(&a, &b);
	OK(ibv_query_qp(a.qp, &got, INIT_MASK | RTR_MASK | RTS_MASK | IBV_QP_CAP, &init));
	CHECK_EQ(got.qp_state, IBV_QPS_RTS);
	CHECK_EQ(got.qp_access_flags, set.qp_access_flags);
	CHECK_EQ(got.path_mtu, set.path_mtu);
	CHECK_EQ(got.dest_qp_num, set.dest_qp_num);
	CHECK_EQ(got.sq_psn, set.sq_psn);
	CHECK_EQ(got.rq_psn, set.rq_psn);
	CHECK_EQ(got.timeout, set.timeout);
	CHECK_EQ(got.retry_cnt, set.retry_cnt);
	CHECK_EQ(got.rnr_retry, set.rnr_retry);
	CHECK_EQ(got.min_rnr_timer, set.min_rnr_timer);
	CHECK_EQ(got.max_rd_atomic, set.max_rd_atomic);
	CHECK_EQ(got.max_dest_rd_atomic, set.max_dest_rd_atomic);
	CHECK_SAME(got.ah_attr.grh.dgid.raw, b.gid.raw, sizeof(b.gid));
	CHECK(init.cap.max_send_wr >= setup.depth);
	CHECK(init.cap.max_inline_data >= MAX_INLINE);
}

TEST(posts_before_the_queue_pair_is_ready)
{
	create_pair();
	CHECK_EQ(post_receive(&a, 0, 0, 8), EINVAL);
	CHECK_EQ(TRY_POST(&a, IBV_WR_SEND, .length = 8), EINVAL);
	OK(modify(&a, qp_attr(&a, &b), IBV_QPS_INIT, INIT_MASK));
	RECEIVE(&a, 0, 0, 8);
	CHECK_EQ(TRY_POST(&a, IBV_WR_SEND, .length = 8), EINVAL);
}

TEST(malformed_requests)
{
	struct ibv_sge list[256] = {};
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .sg_list = list };
	struct ibv_recv_wr *bad, receive = { 0, NULL, list, ARRAY_SIZE(list) };

	connect_pair();
	send.num_sge = ARRAY_SIZE(list);
	CHECK_EQ(post_wr(&a, &send), EINVAL);
	send.num_sge = -1;
	CHECK_EQ(post_wr(&a, &send), EINVAL);
	CHECK_EQ(ibv_post_recv(b.qp, &receive, &bad), EINVAL);
	CHECK(bad == &receive);
	CHECK_EQ(TRY_POST(&a, IBV_WR_TSO, .length = 8), EINVAL);
	CHECK_EQ(TRY_POST(&a, 200, .length = 8), EINVAL);
	CHECK_EQ(TRY_POST(&a, IBV_WR_SEND, .length = 64 * KIB, .flags = IBV_SEND_INLINE),
		 EINVAL);
	exchange(&a, &b);
}

TEST(list_is_posted_up_to_its_bad_request)
{
	struct ibv_send_wr list[3], *bad;

	connect_pair();
	for (int i = 0; i < 3; i++) {
		list[i] = work_request(&a, (struct request){ IBV_WR_RDMA_READ, .id = i });
		list[i].next = i < 2 ? &list[i + 1] : NULL;
	}
	list[1].num_sge = 256;
	CHECK_EQ(ibv_post_send(a.qp, list, &bad), EINVAL);
	CHECK(bad == &list[1]);
	SENT(&a, 0);
	CHECK(stays_empty(a.send_cq));
}

/* Nothing leaves a's queues: b posts no receive and sends nothing. */
TEST(full_queues)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	setup.depth = 5;
	connect_pair();
	OK(ibv_query_qp(a.qp, &attr, IBV_QP_CAP, &init));
	for (uint32_t i = 0; i < init.cap.max_send_wr; i++)
		POST(&a, IBV_WR_SEND, .length = 8);
	CHECK_EQ(TRY_POST(&a, IBV_WR_SEND, .length = 8), ENOMEM);
	for (uint32_t i = 0; i < init.cap.max_recv_wr; i++)
		RECEIVE(&a, i, 0, 8);
	CHECK_EQ(post_receive(&a, 0, 0, 8), ENOMEM);
}
