// SPDX-License-Identifier: GPL-2.0
#include "harness.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>

struct setup setup = {
	.type = IBV_QPT_RC,
	.mtu = IBV_MTU_1024,
	.size = 256 * KIB,
	.depth = 128,
	.psn = 0x123456,
	.qp_access = REMOTE_ACCESS,
	.timeout = 20,
	.rnr_retry = 7,
};

struct port ports[2];
struct end a, b;

/* Continue one xorshift sequence, so that no two fills are alike. */
void fill(void *memory, size_t length)
{
	static uint64_t state = 0x9e3779b97f4a7c15;

	for (size_t done = 0; done < length; done += sizeof(state)) {
		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
		if (length - done >= sizeof(state))
			memcpy(memory + done, &state, sizeof(state));
		else
			memcpy(memory + done, &state, length - done);
	}
}

void *snapshot(const struct end *end)
{
	void *copy = malloc(setup.size);

	CHECK(copy);
	return memcpy(copy, end->memory, setup.size);
}

uint64_t *word(const struct end *end, size_t offset)
{
	return (uint64_t *)(end->memory + offset);
}

uint32_t mtu_bytes(void)
{
	return 128 << setup.mtu;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	CHECK(devices);
	for (struct ibv_device **device = devices; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			context = ibv_open_device(*device);
	ibv_free_device_list(devices);
	if (!context)
		FAIL("cannot open %s (errno %d)", name, errno);
	return context;
}

static void find_gid(struct end *end, const char *address)
{
	union ibv_gid wanted = { .raw = { [10] = 0xff, [11] = 0xff } };
	struct ibv_gid_entry table[128];
	ssize_t count;

	CHECK(inet_pton(AF_INET, address, &wanted.raw[12]) ||
	      inet_pton(AF_INET6, address, wanted.raw));
	count = ibv_query_gid_table(end->context, table, ARRAY_SIZE(table), 0);
	for (ssize_t i = 0; i < count; i++) {
		if (!memcmp(&table[i].gid, &wanted, sizeof(wanted))) {
			end->gid = wanted;
			end->gid_index = table[i].gid_index;
			return;
		}
	}
	FAIL("no GID for %s", address);
}

void make_cqs(struct end *end)
{
	end->send_cq = ibv_create_cq(end->context, 2 * setup.depth, end,
				     end->channel, 0);
	end->recv_cq = ibv_create_cq(end->context, 2 * setup.depth, end,
				     end->channel, 0);
	CHECK(end->send_cq && end->recv_cq);
}

void make_srq(struct end *end)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = setup.depth, .max_sge = 1 } };

	CHECK(end->srq = ibv_create_srq(end->pd, &attr));
}

struct ibv_mr *register_part(const struct end *end, size_t offset, size_t length,
			     unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, end->memory + offset, length, access);

	CHECK(mr);
	return mr;
}

void open_end(struct end *end, const struct port *port)
{
	*end = (struct end){ .context = open_device(port->device) };
	find_gid(end, port->address);
	CHECK(end->pd = ibv_alloc_pd(end->context));
	CHECK(end->channel = ibv_create_comp_channel(end->context));
	OK(fcntl(end->channel->fd, F_SETFL, O_NONBLOCK));
	OK(fcntl(end->context->async_fd, F_SETFL, O_NONBLOCK));
	make_cqs(end);
	if (setup.shared_receives)
		make_srq(end);

	end->memory = mmap(NULL, setup.size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	CHECK(end->memory != MAP_FAILED);
	fill(end->memory, setup.size);
	end->mr = register_part(end, 0, setup.size, FULL_ACCESS);
	end->lkey = end->mr->lkey;
}

void open_ends(void)
{
	open_end(&a, &ports[0]);
	open_end(&b, &ports[1]);
}

struct ibv_qp_init_attr_ex qp_init_attr(const struct end *end)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.srq = end->srq,
		.cap = { .max_send_wr = setup.depth,
			 .max_recv_wr = setup.depth,
			 .max_send_sge = MAX_SGE,
			 .max_recv_sge = MAX_SGE,
			 .max_inline_data = MAX_INLINE },
		.qp_type = setup.type,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (setup.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = end->pd,
		.send_ops_flags = setup.send_ops,
	};
}

void create_qp(struct end *end)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr(end);

	end->qp = setup.create ? setup.create(end->context, &attr) :
				 ibv_create_qp_ex(end->context, &attr);
	CHECK(end->qp);
}

struct ibv_qp *create_tag(const struct end *end, uint32_t qp_num, uint8_t tag)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr(end);

	attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	attr.create_flags = IBV_QP_CREATE_SOURCE_QPN;
	attr.source_qpn = metarocedv_tag_qp_num(qp_num, tag);
	return ibv_create_qp_ex(end->context, &attr);
}

void destroy_queues(struct end *end)
{
	OK(ibv_destroy_qp(end->qp));
	end->qp = NULL;
	OK(ibv_destroy_cq(end->send_cq));
	OK(ibv_destroy_cq(end->recv_cq));
	if (end->ah)
		OK(ibv_destroy_ah(end->ah));
	if (end->srq) {
		OK(ibv_destroy_srq(end->srq));
		make_srq(end);
	}
	make_cqs(end);
}

struct end sibling(const struct end *end)
{
	struct end other = *end;

	make_cqs(&other);
	create_qp(&other);
	return other;
}

void create_pair(void)
{
	open_ends();
	create_qp(&a);
	create_qp(&b);
}

struct ibv_qp_attr qp_attr(const struct end *end, const struct end *peer)
{
	return (struct ibv_qp_attr){
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = setup.qp_access,
		.path_mtu = setup.mtu,
		.dest_qp_num = peer->qp->qp_num,
		.rq_psn = setup.psn,
		.sq_psn = setup.psn,
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 18,
		.timeout = setup.timeout,
		.retry_cnt = 7,
		.rnr_retry = setup.rnr_retry,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .dgid = peer->gid,
				      .sgid_index = end->gid_index,
				      .hop_limit = 64 } },
	};
}

int modify(const struct end *end, struct ibv_qp_attr attr,
	   enum ibv_qp_state state, int mask)
{
	attr.qp_state = state;
	return ibv_modify_qp(end->qp, &attr, mask);
}

void set_remote(struct end *end, const struct end *peer)
{
	end->peer_rkey = peer->mr->rkey;
	end->peer_memory = (uintptr_t)peer->memory;
	end->peer_qpn = peer->qp->qp_num;
}

void connect_end(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = qp_attr(end, peer);
	int init = INIT_MASK, rtr = RTR_MASK, rts = RTS_MASK;

	set_remote(end, peer);
	if (setup.type == IBV_QPT_UD) {
		init ^= IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
		rtr = IBV_QP_STATE;
		rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
		CHECK(end->ah = ibv_create_ah(end->pd, &attr.ah_attr));
	} else if (setup.type == IBV_QPT_UC) {
		rtr &= ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
		rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
	}
	OK(modify(end, attr, IBV_QPS_INIT, init));
	OK(modify(end, attr, IBV_QPS_RTR, rtr));
	OK(modify(end, attr, IBV_QPS_RTS, rts));
}

void connect_ends(struct end *one, struct end *other)
{
	connect_end(one, other);
	connect_end(other, one);
}

void reconnect(void)
{
	create_qp(&a);
	create_qp(&b);
	connect_ends(&a, &b);
}

void connect_pair(void)
{
	open_ends();
	reconnect();
}

void move_to(const struct end *end, enum ibv_qp_state state)
{
	OK(modify(end, (struct ibv_qp_attr){}, state, IBV_QP_STATE));
}

enum ibv_qp_state state_of(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}
