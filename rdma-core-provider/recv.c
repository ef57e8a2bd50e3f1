// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Receive queues, private and shared. */
#include <config.h>

#include <stdlib.h>

#include "metaroce.h"

static int put_recv(struct metaroce_wq *rq, const struct ibv_recv_wr *wr, uint16_t flags)
{
	struct metaroce_recv_wqe *wqe;

	if ((uint32_t)wr->num_sge > rq->max_sge || ring_has_flag(&rq->ring, METAROCE_RING_CLOSED))
		return EINVAL;

	wqe = ring_vacant_slot(&rq->ring);
	if (!wqe)
		return ENOMEM;

	*wqe = (struct metaroce_recv_wqe){
		.wr_id = wr->wr_id,
		.num_sge = wr->num_sge,
		.flags = flags,
	};
	copy_sges(wqe + 1, wr->sg_list, wr->num_sge);
	rq->ring.index++;
	return 0;
}

static int post_recv(struct metaroce_wq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		     uint16_t flags)
{
	struct ibv_recv_wr *next;
	int err = 0, doorbell_err;

	pthread_spin_lock(&rq->lock);
	for (next = wr; next; next = next->next) {
		err = put_recv(rq, next, flags);
		if (err) {
			*bad_wr = next;
			break;
		}
	}

	doorbell_err = metaroce_wq_submit(rq);
	if (doorbell_err)
		*bad_wr = wr;
	return doorbell_err ?: err;
}

int metarocedv_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
			 unsigned int flags)
{
	int err;

	if (!metarocedv_is_supported(qp->context->device))
		err = EOPNOTSUPP;
	else if (qp->srq || !check_comp_mask(flags, METAROCEDV_WR_COMPLETION_FENCE))
		err = EINVAL;
	else
		return post_recv(&to_mqp(qp)->rq, wr, bad_wr,
				 flags ? METAROCE_WQE_COMPLETION_FENCE : 0);
	*bad_wr = wr;
	return err;
}

static int metaroce_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
			      struct ibv_recv_wr **bad_wr)
{
	if (qp->srq) {
		*bad_wr = wr;
		return EINVAL;
	}
	return post_recv(&to_mqp(qp)->rq, wr, bad_wr, 0);
}

static int metaroce_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				  struct ibv_recv_wr **bad_wr)
{
	return post_recv(&to_msrq(srq)->rq, wr, bad_wr, 0);
}

static struct ibv_srq *metaroce_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct metaroce_srq *srq = calloc(1, sizeof(*srq));
	struct metaroce_cmd_create_srq_resp resp = {};
	struct ibv_create_srq cmd;
	int err;

	if (!srq)
		return NULL;

	err = ibv_cmd_create_srq(pd, &srq->ibsrq, attr, &cmd, sizeof(cmd), &resp.ibv_resp,
				 sizeof(resp));
	if (err)
		goto err_free;

	srq->rq = (struct metaroce_wq){
		.max_sge = attr->attr.max_sge,
		.context = pd->context,
		.command = IB_USER_VERBS_CMD_POST_SRQ_RECV,
		.handle = srq->ibsrq.handle,
	};
	err = metaroce_wq_map(&srq->rq, &resp.ring);
	if (err)
		goto err_destroy;
	return &srq->ibsrq;

err_destroy:
	ibv_cmd_destroy_srq(&srq->ibsrq);
err_free:
	free(srq);
	return fail_with(err);
}

static struct ibv_srq *metaroce_create_srq_ex(struct ibv_context *context,
					      struct ibv_srq_init_attr_ex *attr)
{
	if (!check_comp_mask(attr->comp_mask, IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD) ||
	    (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC))
		return fail_with(EOPNOTSUPP);
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD))
		return fail_with(EINVAL);

	/* The extended attributes begin with the plain ones. */
	return ibv_create_srq(attr->pd, (struct ibv_srq_init_attr *)attr);
}

static int metaroce_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int attr_mask)
{
	struct metaroce_wq *rq = &to_msrq(ibsrq)->rq;
	struct ibv_modify_srq cmd;
	int err;

	pthread_spin_lock(&rq->lock);
	err = ibv_cmd_modify_srq(ibsrq, attr, attr_mask, &cmd, sizeof(cmd));
	if (!err)
		err = metaroce_ring_follow(&rq->ring, ibsrq->context);
	if (!err && attr_mask & IBV_SRQ_MAX_WR)
		attr->max_wr = rq->ring.mask + 1;
	pthread_spin_unlock(&rq->lock);
	return err;
}

static int metaroce_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct ibv_query_srq cmd;

	return ibv_cmd_query_srq(srq, attr, &cmd, sizeof(cmd));
}

static int metaroce_destroy_srq(struct ibv_srq *ibsrq)
{
	struct metaroce_srq *srq = to_msrq(ibsrq);
	int err = ibv_cmd_destroy_srq(ibsrq);

	if (err)
		return err;

	metaroce_wq_unmap(&srq->rq);
	free(srq);
	return 0;
}

const struct verbs_context_ops metaroce_recv_ops = {
	.create_srq = metaroce_create_srq,
	.create_srq_ex = metaroce_create_srq_ex,
	.destroy_srq = metaroce_destroy_srq,
	.modify_srq = metaroce_modify_srq,
	.post_recv = metaroce_post_recv,
	.post_srq_recv = metaroce_post_srq_recv,
	.query_srq = metaroce_query_srq,
};
