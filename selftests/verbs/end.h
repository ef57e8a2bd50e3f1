/* SPDX-License-Identifier: GPL-2.0 */
/* Both ends of a connection, held by one process. */
#ifndef END_H
#define END_H

#include <infiniband/verbs.h>

#include "harness.h"

#define KIB 1024
#define MIB (1024 * KIB)
#define MAX_SGE 16
#define MAX_INLINE 256
#define QKEY 0x11223344
#define REMOTE_ACCESS                                       \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE_ACCESS)

#define INIT_MASK \
	(IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_MASK                                                        \
	(IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | \
	 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_MASK                                                              \
	(IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | \
	 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* How ends are made. A case changes what it needs before it makes them. */
struct setup {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	size_t size;
	uint32_t depth;
	uint32_t psn;
	unsigned int qp_access;
	uint8_t timeout;
	uint8_t rnr_retry;
	bool shared_receives;
	/* For the ibv_wr_*() calls. */
	uint64_t send_ops;
	/* Makes the queue pair; ibv_create_qp_ex() by default. */
	struct ibv_qp *(*create)(struct ibv_context *context,
				 struct ibv_qp_init_attr_ex *attr);
};

struct end {
	struct ibv_context *context;
	int gid_index;
	union ibv_gid gid;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	/* Registered, and full of bytes that differ from every other end's. */
	uint8_t *memory;
	/* What requests carry. */
	uint32_t lkey, peer_rkey, peer_qpn;
	uint64_t peer_memory;
	struct ibv_ah *ah;
};

extern struct setup setup;
/* The ends at the first and the second place. */
extern struct end a, b;

void fill(void *memory, size_t length);
void *snapshot(const struct end *end);
uint64_t *word(const struct end *end, size_t offset);
uint32_t mtu_bytes(void);

/* Make everything but the queue pair. */
void open_end(struct end *end, const struct place *place);
void open_ends(void);
void make_cqs(struct end *end);
struct ibv_qp_init_attr_ex qp_init_attr(const struct end *end);
void create_qp(struct end *end);
/* An end with a queue pair and CQs of its own, sharing the rest. */
struct end sibling(const struct end *end);
void create_pair(void);

/* Attributes for every step from RESET to RTS, and the steps. */
struct ibv_qp_attr qp_attr(const struct end *end, const struct end *peer);
int modify(const struct end *end, struct ibv_qp_attr attr,
	   enum ibv_qp_state state, int mask);
void aim(struct end *end, const struct end *peer);
void connect_end(struct end *end, const struct end *peer);
void connect_ends(struct end *one, struct end *other);
/* Give a and b new queue pairs, and connect them. */
void reconnect(void);
void connect_pair(void);
void move_to(const struct end *end, enum ibv_qp_state state);
enum ibv_qp_state state_of(const struct end *end);

#endif
