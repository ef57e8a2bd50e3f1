// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Protection domains, and what they hold besides queues: regions, windows and address handles. */
#include <config.h>

#include <stdlib.h>

#include "metaroce.h"

/* Returns a new object, or frees it if the kernel refused to create it. */
static void *created(void *object, int err)
{
	if (!err)
		return object;
	free(object);
	return fail_with(err);
}

/* Frees an object, unless the kernel refused to destroy it. */
static int destroyed(void *object, int err)
{
	if (!err)
		free(object);
	return err;
}

static struct ibv_pd *metaroce_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));
	struct ib_uverbs_alloc_pd_resp resp;
	struct ibv_alloc_pd cmd;

	if (!pd)
		return NULL;
	return created(pd, ibv_cmd_alloc_pd(context, pd, &cmd, sizeof(cmd), &resp, sizeof(resp)));
}

static int metaroce_dealloc_pd(struct ibv_pd *pd)
{
	return destroyed(pd, ibv_cmd_dealloc_pd(pd));
}

static struct ibv_mr *metaroce_reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	struct verbs_mr *mr = calloc(1, sizeof(*mr));
	struct ib_uverbs_reg_mr_resp resp;
	struct ibv_reg_mr cmd;

	if (!mr)
		return NULL;
	return created(mr, ibv_cmd_reg_mr(pd, addr, length, iova, access, mr, &cmd, sizeof(cmd),
					  &resp, sizeof(resp)));
}

static int metaroce_rereg_mr(struct verbs_mr *mr, int flags, struct ibv_pd *pd, void *addr,
			     size_t length, int access)
{
	struct ib_uverbs_rereg_mr_resp resp;
	struct ibv_rereg_mr cmd;

	return ibv_cmd_rereg_mr(mr, flags, addr, length, (uintptr_t)addr, access, pd, &cmd,
				sizeof(cmd), &resp, sizeof(resp));
}

static int metaroce_dereg_mr(struct verbs_mr *mr)
{
	return destroyed(mr, ibv_cmd_dereg_mr(mr));
}

static struct ibv_mw *metaroce_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *mw = calloc(1, sizeof(*mw));
	struct ib_uverbs_alloc_mw_resp resp;
	struct ibv_alloc_mw cmd;

	if (!mw)
		return NULL;
	return created(mw, ibv_cmd_alloc_mw(pd, type, mw, &cmd, sizeof(cmd), &resp, sizeof(resp)));
}

static int metaroce_dealloc_mw(struct ibv_mw *mw)
{
	return destroyed(mw, ibv_cmd_dealloc_mw(mw));
}

static struct ibv_ah *metaroce_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct metaroce_ah *ah = calloc(1, sizeof(*ah));
	struct metaroce_cmd_create_ah_resp resp = {};
	int err;

	if (!ah)
		return NULL;
	err = ibv_cmd_create_ah(pd, &ah->ibah, attr, &resp.ibv_resp, sizeof(resp));
	ah->num = resp.ah_num;
	return created(ah, err);
}

static int metaroce_destroy_ah(struct ibv_ah *ah)
{
	return destroyed(to_mah(ah), ibv_cmd_destroy_ah(ah));
}

const struct verbs_context_ops metaroce_memory_ops = {
	.advise_mr = ibv_cmd_advise_mr,
	.alloc_mw = metaroce_alloc_mw,
	.alloc_pd = metaroce_alloc_pd,
	.create_ah = metaroce_create_ah,
	.dealloc_mw = metaroce_dealloc_mw,
	.dealloc_pd = metaroce_dealloc_pd,
	.dereg_mr = metaroce_dereg_mr,
	.destroy_ah = metaroce_destroy_ah,
	.reg_mr = metaroce_reg_mr,
	.rereg_mr = metaroce_rereg_mr,
};
