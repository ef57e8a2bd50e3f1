// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Send queues. ibv_post_send() and the ibv_wr_*() builders share the steps that build a request.
 * A step that fails records its error in the queue pair, and the steps after it do nothing.
 */
#include <config.h>

#include <ccan/array_size.h>
#include <util/compiler.h>

#include "metaroce.h"

#define OP(name) (1u << METAROCE_OP_##name)

enum {
	UD_OPCODES = OP(SEND) | OP(SEND_WITH_IMM),
	/* Those whose data flows to the peer, and so may be inline. */
	OUTBOUND_OPCODES = UD_OPCODES | OP(SEND_WITH_INV) | OP(WRITE) | OP(WRITE_WITH_IMM),
	LOCAL_OPCODES = OP(LOCAL_INV) | OP(BIND_MW),
	UC_OPCODES = OUTBOUND_OPCODES | LOCAL_OPCODES,
	RC_OPCODES = UC_OPCODES | OP(READ) | OP(READ_WITH_IMM) | OP(COMPARE_SWAP) | OP(FETCH_ADD) |
		     OP(FETCH_MIN) | OP(FETCH_MAX) | OP(FETCH_AND) | OP(FETCH_OR) |
		     OP(ATOMIC_WRITE) | OP(FLUSH),
	/* In no queue pair's set. */
	NO_OPCODE = 31,
};

uint32_t metaroce_opcodes(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_DRIVER:
		return RC_OPCODES;
	case IBV_QPT_UC:
		return UC_OPCODES;
	case IBV_QPT_UD:
		return UD_OPCODES;
	default:
		return 0;
	}
}

static uint8_t ring_opcode(enum ibv_wr_opcode opcode)
{
	static const uint8_t opcodes[] = {
		[IBV_WR_RDMA_WRITE] = METAROCE_OP_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = METAROCE_OP_WRITE_WITH_IMM,
		[IBV_WR_SEND] = METAROCE_OP_SEND,
		[IBV_WR_SEND_WITH_IMM] = METAROCE_OP_SEND_WITH_IMM,
		[IBV_WR_RDMA_READ] = METAROCE_OP_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = METAROCE_OP_COMPARE_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = METAROCE_OP_FETCH_ADD,
		[IBV_WR_LOCAL_INV] = METAROCE_OP_LOCAL_INV,
		[IBV_WR_BIND_MW] = METAROCE_OP_BIND_MW,
		[IBV_WR_SEND_WITH_INV] = METAROCE_OP_SEND_WITH_INV,
		[IBV_WR_TSO] = NO_OPCODE,
		[METAROCEDV_WR_RDMA_READ_WITH_IMM] = METAROCE_OP_READ_WITH_IMM,
	};

	return (size_t)opcode < ARRAY_SIZE(opcodes) ? opcodes[opcode] : NO_OPCODE;
}

bool metaroce_supports_send_ops(enum ibv_qp_type type, uint64_t send_ops_flags)
{
	uint64_t supported = 0;

	/* Up to this one, each IBV_QP_EX_WITH_* flag is the bit of its opcode's number. */
	for (int opcode = 0; opcode <= IBV_WR_SEND_WITH_INV; opcode++)
		if (metaroce_opcodes(type) & 1u << ring_opcode(opcode))
			supported |= 1u << opcode;
	if (metaroce_opcodes(type) & OP(FLUSH))
		supported |= IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
	return check_comp_mask(send_ops_flags, supported);
}

static inline uint16_t ring_flags(unsigned int flags)
{
	return (flags & IBV_SEND_FENCE ? METAROCE_WQE_FENCE : 0) |
	       (flags & IBV_SEND_SIGNALED ? METAROCE_WQE_SIGNALED : 0) |
	       (flags & IBV_SEND_SOLICITED ? METAROCE_WQE_SOLICITED : 0) |
	       (flags & METAROCEDV_WR_COMPLETION_FENCE ? METAROCE_WQE_COMPLETION_FENCE : 0);
}

/* The steps */

/* Ends a batch. If the kernel leaves it in the ring for now, the CQ must know: see finish_polling(). */
static int submit(struct metaroce_qp *qp)
{
	struct metaroce_cq *cq = to_mcq(qp->vqp.qp.send_cq);
	int err = metaroce_wq_submit(&qp->sq);

	if (!ring_has_flag(&qp->sq.ring, METAROCE_RING_DOORBELL)) {
		atomic_store_explicit(&cq->held, qp->sq.handle + 1, memory_order_relaxed);
		atomic_store_explicit(&cq->empty_polls, 0, memory_order_relaxed);
	}
	return err;
}

static void start_batch(struct metaroce_qp *qp)
{
	pthread_spin_lock(&qp->sq.lock);
	qp->wqe = NULL;
	qp->error = ring_has_flag(&qp->sq.ring, METAROCE_RING_CLOSED) ? EINVAL : 0;
}

/* Whether the batch is still good, given that it needs the condition to hold. */
static inline bool require(struct metaroce_qp *qp, bool condition, int err)
{
	if (!condition && !qp->error)
		qp->error = err;
	return !qp->error;
}

/* Whether there is a request to add to, with one of these opcodes. */
static inline bool require_request(struct metaroce_qp *qp, uint32_t opcodes)
{
	return require(qp, qp->wqe && opcodes & 1u << qp->wqe->opcode, EINVAL);
}

/* Takes the next slot for a request. */
static inline void add_request(struct metaroce_qp *qp, const struct metaroce_send_wqe *request)
{
	qp->wqe = ring_vacant_slot(&qp->sq.ring);
	if (require(qp, qp->opcodes & 1u << request->opcode, EINVAL) &&
	    require(qp, qp->wqe, ENOMEM)) {
		*qp->wqe = *request;
		qp->sq.ring.index++;
	}
}

/* A local operation has no data, and ignores a scatter list. */
static inline void set_sges(struct metaroce_qp *qp, const struct ibv_sge *sges, size_t count)
{
	if (!require_request(qp, RC_OPCODES) || 1u << qp->wqe->opcode & LOCAL_OPCODES)
		return;

	if (require(qp, count <= qp->sq.max_sge, EINVAL)) {
		qp->wqe->num_sge = count;
		copy_sges(qp->wqe + 1, sges, count);
	}
}

static void append_inline(struct metaroce_qp *qp, const void *data, size_t length)
{
	struct metaroce_send_wqe *wqe = qp->wqe;

	if (!require_request(qp, OUTBOUND_OPCODES | OP(ATOMIC_WRITE)) ||
	    !require(qp, length <= qp->max_inline_data - wqe->inline_length, EINVAL) || !length)
		return;

	memcpy((uint8_t *)(wqe + 1) + wqe->inline_length, data, length);
	wqe->inline_length += length;
	wqe->flags |= METAROCE_WQE_INLINE;
}

static void set_destination(struct metaroce_qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (require_request(qp, UD_OPCODES) && require(qp, ah, EINVAL)) {
		qp->wqe->ah_num = to_mah(ah)->num;
		qp->wqe->remote_qpn = qpn;
		qp->wqe->remote_qkey = qkey;
	}
}

static void set_binding(struct metaroce_qp *qp, const struct ibv_mw *mw, uint32_t rkey,
			const struct ibv_mw_bind_info *info)
{
	if (!require(qp, mw && (info->mr || !info->length), EINVAL))
		return;

	qp->wqe->rkey = mw->rkey;
	*(struct metaroce_bind *)(qp->wqe + 1) = (struct metaroce_bind){
		.addr = info->addr,
		.length = info->length,
		.mr_lkey = info->mr ? info->mr->lkey : 0,
		.new_rkey = rkey,
		.access = info->mw_access_flags,
	};
}

/* ibv_post_send() */

static inline void set_operands(struct metaroce_qp *qp, const struct ibv_send_wr *wr)
{
	struct metaroce_send_wqe *wqe = qp->wqe;

	switch (wqe->opcode) {
	case METAROCE_OP_WRITE_WITH_IMM:
	case METAROCE_OP_READ_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		SWITCH_FALLTHROUGH;
	case METAROCE_OP_WRITE:
	case METAROCE_OP_READ:
		wqe->remote_addr = wr->wr.rdma.remote_addr;
		wqe->rkey = wr->wr.rdma.rkey;
		break;
	case METAROCE_OP_COMPARE_SWAP:
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->compare = wr->wr.atomic.compare_add;
		wqe->operand = wr->wr.atomic.swap;
		break;
	case METAROCE_OP_FETCH_ADD:
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->operand = wr->wr.atomic.compare_add;
		break;
	case METAROCE_OP_SEND_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		break;
	case METAROCE_OP_SEND_WITH_INV:
	case METAROCE_OP_LOCAL_INV:
		wqe->rkey = wr->invalidate_rkey;
		break;
	case METAROCE_OP_BIND_MW:
		set_binding(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		break;
	}
}

static inline void set_data(struct metaroce_qp *qp, const struct ibv_send_wr *wr)
{
	uint32_t opcode = 1u << qp->wqe->opcode;

	if (!(wr->send_flags & IBV_SEND_INLINE && opcode & OUTBOUND_OPCODES)) {
		set_sges(qp, wr->sg_list, wr->num_sge);
		return;
	}

	require(qp, wr->num_sge >= 0, EINVAL);
	for (int i = 0; i < wr->num_sge && !qp->error; i++)
		append_inline(qp, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
}

static int put_send(struct metaroce_qp *qp, const struct ibv_send_wr *wr)
{
	struct metaroce_send_wqe request = {
		.wr_id = wr->wr_id,
		.opcode = ring_opcode(wr->opcode),
		.flags = ring_flags(wr->send_flags),
	};

	add_request(qp, &request);
	if (qp->error)
		return qp->error;

	set_operands(qp, wr);
	set_data(qp, wr);
	if (qp->vqp.qp.qp_type == IBV_QPT_UD)
		set_destination(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (qp->error)
		qp->sq.ring.index--;
	return qp->error;
}

static int metaroce_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr,
			      struct ibv_send_wr **bad_wr)
{
	struct metaroce_qp *qp = to_mqp(ibqp);
	struct ibv_send_wr *next;
	int err = 0, doorbell_err;

	start_batch(qp);
	for (next = wr; next; next = next->next) {
		err = put_send(qp, next);
		if (err) {
			*bad_wr = next;
			break;
		}
	}

	doorbell_err = submit(qp);
	if (doorbell_err)
		*bad_wr = wr;
	return doorbell_err ?: err;
}

static int metaroce_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad_wr, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = {
			.mw = mw,
			.rkey = ibv_inc_rkey(mw->rkey),
			.bind_info = bind->bind_info,
		},
	};
	int err;

	/* Only a window of type 2 can be zero-based. */
	if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return EINVAL;

	err = metaroce_post_send(qp, &wr, &bad_wr);
	if (!err)
		mw->rkey = wr.bind_mw.rkey;
	return err;
}

const struct verbs_context_ops metaroce_send_ops = {
	.bind_mw = metaroce_bind_mw,
	.post_send = metaroce_post_send,
};

/* ibv_wr_*() */

static struct metaroce_qp *from_ex(struct ibv_qp_ex *qp)
{
	return to_mqp(&qp->qp_base);
}

/* Adds a request that has these fields of struct metaroce_send_wqe. */
#define BUILD(qp, ...)                                                                   \
	add_request(from_ex(qp), &(struct metaroce_send_wqe){ .wr_id = (qp)->wr_id,      \
					 .flags = ring_flags((qp)->wr_flags), __VA_ARGS__ })

static void wr_start(struct ibv_qp_ex *qp)
{
	start_batch(from_ex(qp));
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	struct metaroce_wq *sq = &from_ex(qp)->sq;

	ring_roll_back(&sq->ring);
	pthread_spin_unlock(&sq->lock);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	int err = from_ex(qp)->error;

	if (!err)
		return submit(from_ex(qp));
	wr_abort(qp);
	return err;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	BUILD(qp, .opcode = METAROCE_OP_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm_data)
{
	BUILD(qp, .opcode = METAROCE_OP_SEND_WITH_IMM, .imm_data = imm_data);
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	BUILD(qp, .opcode = METAROCE_OP_SEND_WITH_INV, .rkey = rkey);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	BUILD(qp, .opcode = METAROCE_OP_WRITE, .rkey = rkey, .remote_addr = addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, __be32 imm_data)
{
	BUILD(qp, .opcode = METAROCE_OP_WRITE_WITH_IMM, .rkey = rkey, .remote_addr = addr,
	      .imm_data = imm_data);
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	BUILD(qp, .opcode = METAROCE_OP_READ, .rkey = rkey, .remote_addr = addr);
}

void metarocedv_wr_rdma_read_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
				 __be32 imm_data)
{
	BUILD(qp, .opcode = METAROCE_OP_READ_WITH_IMM, .rkey = rkey, .remote_addr = remote_addr,
	      .imm_data = imm_data);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t compare,
			      uint64_t swap)
{
	BUILD(qp, .opcode = METAROCE_OP_COMPARE_SWAP, .rkey = rkey, .remote_addr = addr,
	      .compare = compare, .operand = swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t add)
{
	BUILD(qp, .opcode = METAROCE_OP_FETCH_ADD, .rkey = rkey, .remote_addr = addr,
	      .operand = add);
}

void metarocedv_wr_atomic_reduce(struct ibv_qp_ex *qp, enum metarocedv_reduce_op op, uint32_t rkey,
				 uint64_t remote_addr, uint64_t operand)
{
	static const uint8_t opcodes[] = {
		[METAROCEDV_REDUCE_MIN] = METAROCE_OP_FETCH_MIN,
		[METAROCEDV_REDUCE_MAX] = METAROCE_OP_FETCH_MAX,
		[METAROCEDV_REDUCE_AND] = METAROCE_OP_FETCH_AND,
		[METAROCEDV_REDUCE_OR] = METAROCE_OP_FETCH_OR,
	};

	BUILD(qp, .opcode = (size_t)op < ARRAY_SIZE(opcodes) ? opcodes[op] : NO_OPCODE,
	      .rkey = rkey, .remote_addr = remote_addr, .operand = operand);
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, const void *value)
{
	require(from_ex(qp), addr % sizeof(uint64_t) == 0, EINVAL);
	BUILD(qp, .opcode = METAROCE_OP_ATOMIC_WRITE, .rkey = rkey, .remote_addr = addr);
	append_inline(from_ex(qp), value, sizeof(uint64_t));
}

/* The peer checks the range, and flushes every earlier write. */
static void wr_flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, size_t length,
		     uint8_t type, uint8_t level)
{
	require(from_ex(qp),
		type && check_comp_mask(type, IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT) &&
			level <= IBV_FLUSH_MR,
		EINVAL);
	BUILD(qp, .opcode = METAROCE_OP_FLUSH, .rkey = rkey, .remote_addr = addr,
	      .compare = level == IBV_FLUSH_MR ? 0 : length,
	      .operand = type == IBV_FLUSH_GLOBAL ? METAROCE_FLUSH_GLOBAL :
						    METAROCE_FLUSH_PERSISTENT);
	if (!from_ex(qp)->error)
		from_ex(qp)->wqe->flags |= METAROCE_WQE_COMPLETION_FENCE;
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	BUILD(qp, .opcode = METAROCE_OP_LOCAL_INV, .rkey = rkey);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	BUILD(qp, .opcode = METAROCE_OP_BIND_MW);
	set_binding(from_ex(qp), mw, rkey, info);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	set_sges(from_ex(qp), &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey }, 1);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	set_sges(from_ex(qp), sges, count);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *addr, size_t length)
{
	append_inline(from_ex(qp), addr, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *buffers)
{
	for (size_t i = 0; i < count; i++)
		append_inline(from_ex(qp), buffers[i].addr, buffers[i].length);
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	set_destination(from_ex(qp), ah, qpn, qkey);
}

void metaroce_set_builders(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_atomic_write = wr_atomic_write;
	qp->wr_flush = wr_flush;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
	qp->wr_set_ud_addr = wr_set_ud_addr;
}
