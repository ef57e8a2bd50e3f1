// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Completion queues. Polling and arming one work on its ring. */
#include <config.h>

#include <stdlib.h>

#include <ccan/array_size.h>

#include "metaroce.h"

#define SPINNING_POLLS 16

static enum ibv_wc_opcode wc_opcode(const struct metaroce_cqe *cqe)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[METAROCE_CQE_SEND] = IBV_WC_SEND,
		[METAROCE_CQE_WRITE] = IBV_WC_RDMA_WRITE,
		[METAROCE_CQE_READ] = IBV_WC_RDMA_READ,
		[METAROCE_CQE_COMPARE_SWAP] = IBV_WC_COMP_SWAP,
		[METAROCE_CQE_FETCH] = IBV_WC_FETCH_ADD,
		[METAROCE_CQE_BIND_MW] = IBV_WC_BIND_MW,
		[METAROCE_CQE_LOCAL_INV] = IBV_WC_LOCAL_INV,
		[METAROCE_CQE_RECV] = IBV_WC_RECV,
		[METAROCE_CQE_RECV_WRITE_WITH_IMM] = IBV_WC_RECV_RDMA_WITH_IMM,
		[METAROCE_CQE_RECV_READ_WITH_IMM] = METAROCEDV_WC_RECV_RDMA_READ_WITH_IMM,
		[METAROCE_CQE_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
		[METAROCE_CQE_FLUSH] = IBV_WC_FLUSH,
	};

	/* Only a peer can cause a completion that is newer than this provider: a receive. */
	return cqe->opcode < ARRAY_SIZE(opcodes) ? opcodes[cqe->opcode] : IBV_WC_RECV;
}

static unsigned int wc_flags(const struct metaroce_cqe *cqe)
{
	return (cqe->flags & METAROCE_CQE_GRH ? IBV_WC_GRH : 0) |
	       (cqe->flags & METAROCE_CQE_WITH_IMM ? IBV_WC_WITH_IMM : 0) |
	       (cqe->flags & METAROCE_CQE_WITH_INV ? IBV_WC_WITH_INV : 0);
}

/* Whether no completion is left and none will come. The order of the two tests matters. */
static bool is_finished(const struct metaroce_ring *ring)
{
	return ring_has_flag(ring, METAROCE_RING_BROKEN) &&
	       ring->index == ring_load(&ring->header->producer);
}

/*
 * A program that finds an armed queue empty is about to sleep, and one that keeps finding a queue empty
 * is spinning. Either way the kernel need not wait for more of its sends, and a doorbell says so.
 */
static void finish_polling(struct metaroce_cq *cq)
{
	struct metaroce_wq sq;

	if (!atomic_load_explicit(&cq->held, memory_order_relaxed))
		return;
	if (!atomic_load_explicit(&cq->armed, memory_order_relaxed) &&
	    atomic_fetch_add_explicit(&cq->empty_polls, 1, memory_order_relaxed) < SPINNING_POLLS)
		return;

	sq = (struct metaroce_wq){ .context = cq->vcq.cq.context,
				   .command = IB_USER_VERBS_CMD_POST_SEND };
	if (pthread_mutex_trylock(&cq->held_lock))
		return;
	sq.handle = atomic_exchange_explicit(&cq->held, 0, memory_order_relaxed);
	if (sq.handle--)
		metaroce_wq_doorbell(&sq);
	pthread_mutex_unlock(&cq->held_lock);
}

/* Keeps polls from ringing the doorbell of a queue pair that is about to be destroyed. */
void metaroce_cq_drop_held(struct ibv_cq *ibcq)
{
	struct metaroce_cq *cq = to_mcq(ibcq);

	pthread_mutex_lock(&cq->held_lock);
	atomic_store_explicit(&cq->held, 0, memory_order_relaxed);
	pthread_mutex_unlock(&cq->held_lock);
}

static int metaroce_poll_cq(struct ibv_cq *ibcq, int max, struct ibv_wc *wc)
{
	struct metaroce_cq *cq = to_mcq(ibcq);
	const struct metaroce_cqe *cqe;
	int polled = 0;

	pthread_spin_lock(&cq->lock);
	while (polled < max && (cqe = ring_consume(&cq->ring)))
		wc[polled++] = (struct ibv_wc){
			.wr_id = cqe->wr_id,
			.status = cqe->status,
			.opcode = wc_opcode(cqe),
			.vendor_err = cqe->vendor_err,
			.byte_len = cqe->byte_len,
			.invalidated_rkey = cqe->data, /* also imm_data */
			.qp_num = cqe->qp_num,
			.src_qp = cqe->src_qp,
			.wc_flags = wc_flags(cqe),
			.sl = cqe->sl,
		};
	if (polled)
		ring_release(&cq->ring);
	else if (is_finished(&cq->ring))
		polled = -EIO;
	pthread_spin_unlock(&cq->lock);
	if (!polled)
		finish_polling(cq);
	return polled;
}

/* Drops a queue pair's completions. The others move up, in slots that the kernel has handed over. */
void metaroce_cq_forget(struct ibv_cq *ibcq, uint32_t qp_num)
{
	struct metaroce_cq *cq = to_mcq(ibcq);
	struct metaroce_ring *ring = &cq->ring;
	uint32_t oldest_kept;

	pthread_spin_lock(&cq->lock);
	oldest_kept = ring_load(&ring->header->producer);
	for (uint32_t index = oldest_kept; index != ring->index;) {
		const struct metaroce_cqe *cqe = ring_slot(ring, --index);

		if (cqe->qp_num != qp_num)
			*(struct metaroce_cqe *)ring_slot(ring, --oldest_kept) = *cqe;
	}
	ring->index = oldest_kept;
	ring_release(ring);
	pthread_spin_unlock(&cq->lock);
}

static int metaroce_req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	struct metaroce_cq *cq = to_mcq(ibcq);
	__u32 *counter;

	pthread_spin_lock(&cq->arm_lock);
	counter = solicited_only ? &cq->ring.header->arm_solicited : &cq->ring.header->arm_next;
	ring_store_fenced(counter, *counter + 1);
	pthread_spin_unlock(&cq->arm_lock);
	atomic_store_explicit(&cq->armed, true, memory_order_relaxed);
	return 0;
}

static void metaroce_cq_event(struct ibv_cq *ibcq)
{
	atomic_store_explicit(&to_mcq(ibcq)->armed, false, memory_order_relaxed);
}

static struct metaroce_cq *from_ex(struct ibv_cq_ex *ibcq)
{
	return to_mcq(ibv_cq_ex_to_cq(ibcq));
}

static int next_poll(struct ibv_cq_ex *ibcq)
{
	struct metaroce_cq *cq = from_ex(ibcq);

	ring_release(&cq->ring);
	cq->current = ring_consume(&cq->ring);
	if (!cq->current)
		return is_finished(&cq->ring) ? EIO : ENOENT;

	ibcq->wr_id = cq->current->wr_id;
	ibcq->status = cq->current->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ibcq, struct ibv_poll_cq_attr *attr)
{
	struct metaroce_cq *cq = from_ex(ibcq);
	int err;

	if (attr && attr->comp_mask)
		return EINVAL;

	pthread_spin_lock(&cq->lock);
	err = next_poll(ibcq);
	if (err)
		pthread_spin_unlock(&cq->lock);
	if (err == ENOENT)
		finish_polling(cq);
	return err;
}

static void end_poll(struct ibv_cq_ex *ibcq)
{
	struct metaroce_cq *cq = from_ex(ibcq);

	ring_release(&cq->ring);
	pthread_spin_unlock(&cq->lock);
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return wc_opcode(from_ex(cq)->current);
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cq)
{
	return wc_flags(from_ex(cq)->current);
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq)
{
	return from_ex(cq)->current->vendor_err;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return from_ex(cq)->current->byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *cq)
{
	return (__force __be32)from_ex(cq)->current->data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return from_ex(cq)->current->qp_num;
}

static uint32_t read_src_qp(struct ibv_cq_ex *cq)
{
	return from_ex(cq)->current->src_qp;
}

static uint8_t read_sl(struct ibv_cq_ex *cq)
{
	return from_ex(cq)->current->sl;
}

/* Ethernet has no LIDs. */
static uint32_t read_slid(struct ibv_cq_ex *cq)
{
	return 0;
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *cq)
{
	return 0;
}

static void set_readers(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_wc_flags = read_wc_flags;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_sl = read_sl;
	cq->read_slid = read_slid;
	cq->read_dlid_path_bits = read_dlid_path_bits;
}

static struct ibv_cq *metaroce_create_cq(struct ibv_context *context, int cqe,
					 struct ibv_comp_channel *channel, int comp_vector)
{
	struct metaroce_cq *cq = calloc(1, sizeof(*cq));
	struct metaroce_cmd_create_cq_resp resp = {};
	struct ibv_create_cq cmd;
	int err;

	if (!cq)
		return NULL;

	err = ibv_cmd_create_cq(context, cqe, channel, comp_vector, &cq->vcq.cq, &cmd, sizeof(cmd),
				&resp.ibv_resp, sizeof(resp));
	if (err)
		goto err_free;

	err = metaroce_ring_map(&cq->ring, context, &resp.ring);
	if (err)
		goto err_destroy;

	pthread_spin_init(&cq->lock, PTHREAD_PROCESS_PRIVATE);
	pthread_spin_init(&cq->arm_lock, PTHREAD_PROCESS_PRIVATE);
	pthread_mutex_init(&cq->held_lock, NULL);
	return &cq->vcq.cq;

err_destroy:
	ibv_cmd_destroy_cq(&cq->vcq.cq);
err_free:
	free(cq);
	return fail_with(err);
}

static struct ibv_cq_ex *metaroce_create_cq_ex(struct ibv_context *context,
					       struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct ibv_cq *cq;

	if (!check_comp_mask(attr->comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS) ||
	    !check_comp_mask(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
	    !check_comp_mask(attr->wc_flags, IBV_WC_STANDARD_FLAGS))
		return fail_with(EOPNOTSUPP);

	cq = metaroce_create_cq(context, attr->cqe, attr->channel, attr->comp_vector);
	if (!cq)
		return NULL;

	set_readers(&to_mcq(cq)->vcq.cq_ex);
	return &to_mcq(cq)->vcq.cq_ex;
}

static int metaroce_resize_cq(struct ibv_cq *ibcq, int cqe)
{
	struct metaroce_cq *cq = to_mcq(ibcq);
	struct ib_uverbs_resize_cq_resp resp;
	struct ibv_resize_cq cmd;
	int err;

	pthread_spin_lock(&cq->lock);
	pthread_spin_lock(&cq->arm_lock);
	err = ibv_cmd_resize_cq(ibcq, cqe, &cmd, sizeof(cmd), &resp, sizeof(resp));
	if (!err)
		err = metaroce_ring_follow(&cq->ring, ibcq->context);
	pthread_spin_unlock(&cq->arm_lock);
	pthread_spin_unlock(&cq->lock);
	return err;
}

static int metaroce_destroy_cq(struct ibv_cq *ibcq)
{
	struct metaroce_cq *cq = to_mcq(ibcq);
	int err = ibv_cmd_destroy_cq(ibcq);

	if (err)
		return err;

	metaroce_ring_unmap(&cq->ring);
	pthread_mutex_destroy(&cq->held_lock);
	pthread_spin_destroy(&cq->arm_lock);
	pthread_spin_destroy(&cq->lock);
	free(cq);
	return 0;
}

const struct verbs_context_ops metaroce_cq_ops = {
	.cq_event = metaroce_cq_event,
	.create_cq = metaroce_create_cq,
	.create_cq_ex = metaroce_create_cq_ex,
	.destroy_cq = metaroce_destroy_cq,
	.poll_cq = metaroce_poll_cq,
	.req_notify_cq = metaroce_req_notify_cq,
	.resize_cq = metaroce_resize_cq,
};
