// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Queue pairs and their tags (spec 10.6), and the attributes that the RDMA core cannot carry. */
#include <config.h>

#include <stdlib.h>

#include "metaroce.h"

#define PSN_HIGH_SHIFT 24
#define PSN_LOW_MASK ((1u << PSN_HIGH_SHIFT) - 1)

static int check_init_attr(const struct ibv_qp_init_attr_ex *attr)
{
	if (!check_comp_mask(attr->comp_mask, IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
						      IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
	    !metaroce_opcodes(attr->qp_type))
		return EOPNOTSUPP;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    !check_comp_mask(attr->create_flags,
			     attr->qp_type == IBV_QPT_UD ? 0 : IBV_QP_CREATE_SOURCE_QPN))
		return EOPNOTSUPP;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    !metaroce_supports_send_ops(attr->qp_type, attr->send_ops_flags))
		return EOPNOTSUPP;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->send_cq || !attr->recv_cq)
		return EINVAL;
	return 0;
}

static int map_queues(struct metaroce_qp *qp, const struct ibv_qp_cap *cap,
		      const struct metaroce_create_qp_resp *resp)
{
	int err;

	qp->sq = (struct metaroce_wq){
		.max_sge = cap->max_send_sge,
		.context = qp->vqp.qp.context,
		.command = IB_USER_VERBS_CMD_POST_SEND,
		.handle = qp->vqp.qp.handle,
	};
	qp->rq = qp->sq;
	qp->rq.max_sge = cap->max_recv_sge;
	qp->rq.command = IB_USER_VERBS_CMD_POST_RECV;

	err = metaroce_wq_map(&qp->sq, &resp->send_ring);
	if (err)
		return err;

	err = metaroce_wq_map(&qp->rq, &resp->recv_ring);
	if (err)
		metaroce_wq_unmap(&qp->sq);
	return err;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				const struct metaroce_create_qp *options)
{
	struct metaroce_cmd_create_qp cmd = { .drv_payload = *options };
	struct metaroce_cmd_create_qp_resp resp = {};
	struct ibv_qp_init_attr_ex core_attr = {};
	struct metaroce_qp *qp;
	int err;

	err = check_init_attr(attr);
	if (err)
		return fail_with(err);

	/* The core knows SOURCE_QPN as a privileged feature of UD, so a tag goes round it. */
	memcpy(&core_attr, attr, sizeof(struct ibv_qp_init_attr));
	core_attr.comp_mask = IBV_QP_INIT_ATTR_PD;
	core_attr.pd = attr->pd;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    attr->create_flags & IBV_QP_CREATE_SOURCE_QPN) {
		cmd.flags |= METAROCE_CREATE_QP_TAG;
		cmd.source_qpn = attr->source_qpn;
	}

	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;

	err = ibv_cmd_create_qp_ex(context, &qp->vqp, &core_attr, &cmd.ibv_cmd, sizeof(cmd),
				   &resp.ibv_resp, sizeof(resp));
	if (err)
		goto err_free;

	err = map_queues(qp, &core_attr.cap, &resp.drv_payload);
	if (err)
		goto err_destroy;

	attr->cap = core_attr.cap;
	qp->vqp.qp.qp_num = resp.qp_num;
	qp->max_inline_data = attr->cap.max_inline_data;
	qp->opcodes = metaroce_opcodes(attr->qp_type);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
		metaroce_set_builders(&qp->vqp.qp_ex);
		qp->vqp.comp_mask |= VERBS_QP_EX;
	}
	return &qp->vqp.qp;

err_destroy:
	ibv_cmd_destroy_qp(&qp->vqp.qp);
err_free:
	free(qp);
	return fail_with(err);
}

static struct ibv_qp *metaroce_create_qp_ex(struct ibv_context *context,
					    struct ibv_qp_init_attr_ex *attr)
{
	return create_qp(context, attr, &(struct metaroce_create_qp){});
}

static struct ibv_qp *metaroce_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex attr_ex = {};
	struct ibv_qp *qp;

	memcpy(&attr_ex, attr, sizeof(*attr));
	attr_ex.comp_mask = IBV_QP_INIT_ATTR_PD;
	attr_ex.pd = pd;

	qp = metaroce_create_qp_ex(pd->context, &attr_ex);
	attr->cap = attr_ex.cap;
	return qp;
}

struct ibv_qp *metarocedv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				    const struct metarocedv_qp_init_attr *dv_attr, uint32_t inlen)
{
	struct metaroce_create_qp options = {};

	if (!metarocedv_is_supported(context->device))
		return fail_with(EOPNOTSUPP);
	if (inlen < sizeof(*dv_attr))
		return fail_with(EINVAL);
	if (dv_attr->comp_mask ||
	    !check_comp_mask(dv_attr->flags,
			     METAROCEDV_QP_UNORDERED_SEND | METAROCEDV_QP_UNORDERED_RECV))
		return fail_with(EOPNOTSUPP);

	if (dv_attr->flags & METAROCEDV_QP_UNORDERED_SEND)
		options.flags |= METAROCE_CREATE_QP_UNORDERED_SEND;
	if (dv_attr->flags & METAROCEDV_QP_UNORDERED_RECV)
		options.flags |= METAROCE_CREATE_QP_UNORDERED_RECV;
	if (dv_attr->profile) {
		size_t length = strlen(dv_attr->profile);

		if (length > sizeof(options.profile))
			return fail_with(ENAMETOOLONG);
		memcpy(options.profile, dv_attr->profile, length);
	}
	return create_qp(context, attr, &options);
}

/* Spec 10.8.1. */
static enum metaroce_address_kind address_kind(const struct ibv_ah_attr *av)
{
	const union ibv_gid *dgid = &av->grh.dgid;

	if (av->port_num == UINT8_MAX && av->grh.sgid_index == UINT8_MAX)
		return METAROCE_ADDRESS_DESTINATION_POOL;
	if ((dgid->global.subnet_prefix & dgid->global.interface_id) == (__force __be64)UINT64_MAX)
		return METAROCE_ADDRESS_SOURCE_POOL;
	return METAROCE_ADDRESS_PAIR;
}

static bool appends_address(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int attr_mask)
{
	enum ibv_qp_state state = attr_mask & IBV_QP_STATE ? attr->qp_state : qp->state;

	return attr_mask & IBV_QP_AV && attr->ah_attr.is_global &&
	       (state <= IBV_QPS_INIT || address_kind(&attr->ah_attr) != METAROCE_ADDRESS_PAIR);
}

static void set_address(struct metaroce_address *address, const struct ibv_ah_attr *av)
{
	memcpy(address->dgid, av->grh.dgid.raw, sizeof(address->dgid));
	address->kind = address_kind(av);
	address->port_num = av->port_num;
	address->sgid_index = av->grh.sgid_index;
	address->hop_limit = av->grh.hop_limit;
	address->traffic_class = av->grh.traffic_class;
}

static int execute_modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			  struct metaroce_cmd_modify_qp *cmd)
{
	struct ib_uverbs_ex_modify_qp_resp resp = {};

	return ibv_cmd_modify_qp_ex(qp, attr, attr_mask, &cmd->ibv_cmd, sizeof(*cmd), &resp,
				    sizeof(resp));
}

static int metaroce_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct metaroce_qp *qp = to_mqp(ibqp);
	struct metaroce_cmd_modify_qp cmd = {};
	struct ibv_qp_attr core_attr = {};
	int err;

	if (attr_mask & IBV_QP_RATE_LIMIT)
		return EOPNOTSUPP;

	/* An old program's structure ends before the rate limit. */
	memcpy(&core_attr, attr, offsetof(struct ibv_qp_attr, rate_limit));
	core_attr.sq_psn &= PSN_LOW_MASK;
	core_attr.rq_psn &= PSN_LOW_MASK;
	if (attr_mask & IBV_QP_SQ_PSN)
		cmd.sq_psn_high = attr->sq_psn >> PSN_HIGH_SHIFT;
	if (attr_mask & IBV_QP_RQ_PSN)
		cmd.rq_psn_high = attr->rq_psn >> PSN_HIGH_SHIFT;

	/* A tag may name its peer by that tag's number, which has no place on the wire. */
	if (metarocedv_qp_num_tag(attr->dest_qp_num) == metarocedv_qp_num_tag(ibqp->qp_num))
		core_attr.dest_qp_num = metarocedv_tag_qp_num(attr->dest_qp_num, 0);

	if (appends_address(ibqp, attr, attr_mask)) {
		set_address(&cmd.address, &attr->ah_attr);
		attr_mask &= ~IBV_QP_AV;
	}

	err = execute_modify(ibqp, &core_attr, attr_mask, &cmd);
	if (err)
		return err;

	if (attr_mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		qp->sq_psn_high = qp->rq_psn_high = 0;
		/* As on hardware. A tag cannot reset its queue pair. */
		if (!metarocedv_qp_num_tag(ibqp->qp_num)) {
			metaroce_cq_forget(ibqp->send_cq, ibqp->qp_num);
			metaroce_cq_forget(ibqp->recv_cq, ibqp->qp_num);
		}
	}
	if (attr_mask & IBV_QP_SQ_PSN)
		qp->sq_psn_high = cmd.sq_psn_high;
	if (attr_mask & IBV_QP_RQ_PSN)
		qp->rq_psn_high = cmd.rq_psn_high;
	return 0;
}

int metarocedv_add_path(struct ibv_qp *qp, const union ibv_gid *sgid, const union ibv_gid *dgid)
{
	struct metaroce_cmd_modify_qp cmd = {};

	if (!metarocedv_is_supported(qp->context->device))
		return EOPNOTSUPP;
	if (!sgid && !dgid)
		return EINVAL;

	cmd.address.kind = !dgid ? METAROCE_ADDRESS_SOURCE_POOL :
			   !sgid ? METAROCE_ADDRESS_DESTINATION_POOL :
				   METAROCE_ADDRESS_PAIR;
	if (sgid)
		memcpy(cmd.address.sgid, sgid->raw, sizeof(cmd.address.sgid));
	if (dgid)
		memcpy(cmd.address.dgid, dgid->raw, sizeof(cmd.address.dgid));
	return execute_modify(qp, &(struct ibv_qp_attr){}, 0, &cmd);
}

static int metaroce_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask,
			     struct ibv_qp_init_attr *init_attr)
{
	struct metaroce_qp *qp = to_mqp(ibqp);
	struct ibv_query_qp cmd;
	int err;

	err = ibv_cmd_query_qp(ibqp, attr, attr_mask, init_attr, &cmd, sizeof(cmd));
	if (err)
		return err;

	attr->sq_psn |= (uint32_t)qp->sq_psn_high << PSN_HIGH_SHIFT;
	attr->rq_psn |= (uint32_t)qp->rq_psn_high << PSN_HIGH_SHIFT;
	return 0;
}

static int metaroce_destroy_qp(struct ibv_qp *ibqp)
{
	struct metaroce_qp *qp = to_mqp(ibqp);
	int err;

	metaroce_cq_drop_held(ibqp->send_cq);
	err = ibv_cmd_destroy_qp(ibqp);
	if (err)
		return err;

	metaroce_wq_unmap(&qp->rq);
	metaroce_wq_unmap(&qp->sq);
	free(qp);
	return 0;
}

const struct verbs_context_ops metaroce_qp_ops = {
	.attach_mcast = ibv_cmd_attach_mcast,
	.create_qp = metaroce_create_qp,
	.create_qp_ex = metaroce_create_qp_ex,
	.destroy_qp = metaroce_destroy_qp,
	.detach_mcast = ibv_cmd_detach_mcast,
	.modify_qp = metaroce_modify_qp,
	.query_qp = metaroce_query_qp,
};
