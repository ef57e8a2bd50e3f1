/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
#ifndef METAROCE_ABI_H
#define METAROCE_ABI_H

#include <infiniband/kern-abi.h>
#include <kernel-abi/metaroce-abi.h>
#include <rdma/metaroce-abi.h>

DECLARE_DRV_CMD(metaroce_cmd_alloc_context, IB_USER_VERBS_CMD_GET_CONTEXT, empty,
		metaroce_alloc_context_resp);
DECLARE_DRV_CMD(metaroce_cmd_create_ah, IB_USER_VERBS_CMD_CREATE_AH, empty,
		metaroce_create_ah_resp);
DECLARE_DRV_CMD(metaroce_cmd_create_cq, IB_USER_VERBS_CMD_CREATE_CQ, empty,
		metaroce_create_cq_resp);
DECLARE_DRV_CMD(metaroce_cmd_create_srq, IB_USER_VERBS_CMD_CREATE_SRQ, empty,
		metaroce_create_srq_resp);
DECLARE_DRV_CMD(metaroce_cmd_create_qp, IB_USER_VERBS_CMD_CREATE_QP, metaroce_create_qp,
		metaroce_create_qp_resp);
DECLARE_DRV_CMD(metaroce_cmd_modify_qp, IB_USER_VERBS_EX_CMD_MODIFY_QP, metaroce_modify_qp, empty);

#endif /* METAROCE_ABI_H */
