/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
#ifndef METAROCE_H
#define METAROCE_H

#include <errno.h>
#include <pthread.h>

#include <infiniband/driver.h>

#include "metaroce-abi.h"
#include "metarocedv.h"
#include "ring.h"
#include "wq.h"

struct metaroce_context {
	struct verbs_context vctx;
	struct metaroce_alloc_context_resp caps;
};

struct metaroce_ah {
	struct ibv_ah ibah;
	uint32_t num;
};

struct metaroce_cq {
	struct verbs_cq vcq;
	/* Covers the ring and the current entry. */
	pthread_spinlock_t lock;
	/* Keeps the ring mapped while it is armed, which a program may do in mid-poll. */
	pthread_spinlock_t arm_lock;
	struct metaroce_ring ring;
	const struct metaroce_cqe *current;
	/* From a request for an event until that event is taken. */
	atomic_bool armed;
	/* One more than the handle of a queue pair whose sends the kernel may be holding back, or 0. */
	_Atomic(uint32_t) held;
	/* Held while a poll rings that doorbell, which would keep the queue pair from being destroyed. */
	pthread_mutex_t held_lock;
	/* The polls that have found nothing since that was set. */
	atomic_uint empty_polls;
};

struct metaroce_srq {
	struct ibv_srq ibsrq;
	struct metaroce_wq rq;
};

struct metaroce_qp {
	struct verbs_qp vqp;
	struct metaroce_wq sq;
	struct metaroce_wq rq;
	uint32_t max_inline_data;
	/* A bit for each enum metaroce_opcode that the queue pair's type allows. */
	uint32_t opcodes;
	/* The kernel's answer to a query lacks these. */
	uint8_t sq_psn_high;
	uint8_t rq_psn_high;

	/* Under sq.lock: the request that is being built, and the first error of its batch. */
	struct metaroce_send_wqe *wqe;
	int error;
};

static inline struct metaroce_context *to_mctx(struct ibv_context *context)
{
	return container_of(context, struct metaroce_context, vctx.context);
}

static inline struct metaroce_ah *to_mah(struct ibv_ah *ah)
{
	return container_of(ah, struct metaroce_ah, ibah);
}

static inline struct metaroce_cq *to_mcq(struct ibv_cq *cq)
{
	return container_of(cq, struct metaroce_cq, vcq.cq);
}

static inline struct metaroce_srq *to_msrq(struct ibv_srq *srq)
{
	return container_of(srq, struct metaroce_srq, ibsrq);
}

static inline struct metaroce_qp *to_mqp(struct ibv_qp *qp)
{
	return container_of(qp, struct metaroce_qp, vqp.qp);
}

/* How a verb that returns an object fails. */
static inline void *fail_with(int err)
{
	errno = err;
	return NULL;
}

/* Each file's share of the verbs. */
extern const struct verbs_context_ops metaroce_cq_ops;
extern const struct verbs_context_ops metaroce_memory_ops;
extern const struct verbs_context_ops metaroce_qp_ops;
extern const struct verbs_context_ops metaroce_recv_ops;
extern const struct verbs_context_ops metaroce_send_ops;

void metaroce_cq_drop_held(struct ibv_cq *ibcq);
void metaroce_cq_forget(struct ibv_cq *ibcq, uint32_t qp_num);
uint32_t metaroce_opcodes(enum ibv_qp_type type);
bool metaroce_supports_send_ops(enum ibv_qp_type type, uint64_t send_ops_flags);
void metaroce_set_builders(struct ibv_qp_ex *qp);

#endif /* METAROCE_H */
