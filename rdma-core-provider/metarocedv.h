/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Direct verbs: the parts of MetaRoCE that libibverbs cannot express. See metarocedv(7). */
#ifndef __METAROCEDV_H__
#define __METAROCEDV_H__

#include <stdbool.h>
#include <stdint.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For ibv_qp_attr.path_mtu. */
#define METAROCEDV_MTU_8192 ((enum ibv_mtu)6)

/* A read with immediate, and the receive completion that it causes. */
#define METAROCEDV_WR_RDMA_READ_WITH_IMM IBV_WR_DRIVER1
#define METAROCEDV_WC_RECV_RDMA_READ_WITH_IMM IBV_WC_DRIVER1

enum metarocedv_wr_flags {
	/* For send_flags, wr_flags and metarocedv_post_recv(). */
	METAROCEDV_WR_COMPLETION_FENCE = 1 << 30,
};

/* The number of a tag: its ibv_qp.qp_num, and the source_qpn that creates it. */
static inline uint32_t metarocedv_tag_qp_num(uint32_t qp_num, uint8_t tag)
{
	return (uint32_t)tag << 24 | (qp_num & 0xffffff);
}

static inline uint8_t metarocedv_qp_num_tag(uint32_t qp_num)
{
	return qp_num >> 24;
}

bool metarocedv_is_supported(struct ibv_device *device);

struct metarocedv_device_attr {
	uint64_t comp_mask;
	uint32_t max_tags;
	uint32_t max_paths;
	uint32_t max_inline_data;
	uint32_t reserved;
};

int metarocedv_query_device(struct ibv_context *context, struct metarocedv_device_attr *attr,
			    uint32_t inlen);

enum metarocedv_qp_flags {
	METAROCEDV_QP_UNORDERED_SEND = 1 << 0,
	METAROCEDV_QP_UNORDERED_RECV = 1 << 1,
};

struct metarocedv_qp_init_attr {
	uint64_t comp_mask;
	uint64_t flags; /* enum metarocedv_qp_flags */
	const char *profile; /* or NULL, to choose by destination prefix */
};

struct ibv_qp *metarocedv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				    const struct metarocedv_qp_init_attr *dv_attr, uint32_t inlen);

int metarocedv_add_path(struct ibv_qp *qp, const union ibv_gid *sgid, const union ibv_gid *dgid);

int metarocedv_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
			 unsigned int flags);

enum metarocedv_reduce_op {
	METAROCEDV_REDUCE_MIN,
	METAROCEDV_REDUCE_MAX,
	METAROCEDV_REDUCE_AND,
	METAROCEDV_REDUCE_OR,
};

/* Builders, for use between ibv_wr_start() and ibv_wr_complete(). */
void metarocedv_wr_atomic_reduce(struct ibv_qp_ex *qp, enum metarocedv_reduce_op op, uint32_t rkey,
				 uint64_t remote_addr, uint64_t operand);
void metarocedv_wr_rdma_read_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
				 __be32 imm_data);

#ifdef __cplusplus
}
#endif

#endif /* __METAROCEDV_H__ */
