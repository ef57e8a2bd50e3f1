// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The provider's entry point: devices and contexts. */
#include <config.h>

#include <stdio.h>
#include <stdlib.h>

#include "metaroce.h"

static int metaroce_query_device(struct ibv_context *context,
				 const struct ibv_query_device_ex_input *input,
				 struct ibv_device_attr_ex *attr, size_t attr_size)
{
	struct ib_uverbs_ex_query_device_resp resp = {};
	size_t resp_size = sizeof(resp);
	unsigned long long version;
	int err;

	err = ibv_cmd_query_device_any(context, input, attr, attr_size, &resp, &resp_size);
	if (err)
		return err;

	version = resp.base.fw_ver;
	snprintf(attr->orig_attr.fw_ver, sizeof(attr->orig_attr.fw_ver), "%llu.%llu.%llu",
		 version >> 32, version >> 16 & 0xffff, version & 0xffff);
	return 0;
}

static int metaroce_query_port(struct ibv_context *context, uint8_t port,
			       struct ibv_port_attr *attr)
{
	struct ibv_query_port cmd;

	return ibv_cmd_query_port(context, port, attr, &cmd, sizeof(cmd));
}

static void metaroce_free_context(struct ibv_context *context)
{
	struct metaroce_context *ctx = to_mctx(context);

	verbs_uninit_context(&ctx->vctx);
	free(ctx);
}

static const struct verbs_context_ops metaroce_context_ops = {
	.free_context = metaroce_free_context,
	.query_device_ex = metaroce_query_device,
	.query_port = metaroce_query_port,
};

static int get_context(struct metaroce_context *ctx)
{
	struct metaroce_cmd_alloc_context_resp resp = {};
	struct ibv_get_context cmd;
	int err;

#if IBVERBS_PABI_VERSION >= 57
	err = ibv_cmd_get_context(&ctx->vctx, &cmd, sizeof(cmd), NULL, &resp.ibv_resp,
				  sizeof(resp));
#else
	err = ibv_cmd_get_context(&ctx->vctx, &cmd, sizeof(cmd), &resp.ibv_resp, sizeof(resp));
#endif
	ctx->caps = resp.drv_payload;
	return err;
}

static struct verbs_context *metaroce_alloc_context(struct ibv_device *device, int cmd_fd,
						    void *private_data)
{
	struct metaroce_context *ctx;
	int err;

	ctx = verbs_init_and_alloc_context(device, cmd_fd, ctx, vctx, METAROCE_DRIVER_ID);
	if (!ctx)
		return NULL;

	err = get_context(ctx);
	if (err) {
		metaroce_free_context(&ctx->vctx.context);
		return fail_with(err);
	}

	verbs_set_ops(&ctx->vctx, &metaroce_context_ops);
	verbs_set_ops(&ctx->vctx, &metaroce_cq_ops);
	verbs_set_ops(&ctx->vctx, &metaroce_memory_ops);
	verbs_set_ops(&ctx->vctx, &metaroce_qp_ops);
	verbs_set_ops(&ctx->vctx, &metaroce_recv_ops);
	verbs_set_ops(&ctx->vctx, &metaroce_send_ops);
	return &ctx->vctx;
}

static struct verbs_device *metaroce_alloc_device(struct verbs_sysfs_dev *sysfs_dev)
{
	return calloc(1, sizeof(struct verbs_device));
}

static void metaroce_uninit_device(struct verbs_device *device)
{
	free(device);
}

static const struct verbs_match_ent metaroce_match_table[] = {
	VERBS_DRIVER_ID(METAROCE_DRIVER_ID),
	{},
};

static const struct verbs_device_ops metaroce_device_ops = {
	.name = "metaroce",
	.match_min_abi_version = METAROCE_ABI_VERSION,
	.match_max_abi_version = METAROCE_ABI_VERSION,
	.match_table = metaroce_match_table,
	.alloc_device = metaroce_alloc_device,
	.uninit_device = metaroce_uninit_device,
	.alloc_context = metaroce_alloc_context,
};
PROVIDER_DRIVER(metaroce, metaroce_device_ops);

bool metarocedv_is_supported(struct ibv_device *device)
{
	return verbs_get_device(device)->ops == &metaroce_device_ops;
}

int metarocedv_query_device(struct ibv_context *context, struct metarocedv_device_attr *attr,
			    uint32_t inlen)
{
	const struct metaroce_alloc_context_resp *caps;

	if (!metarocedv_is_supported(context->device))
		return EOPNOTSUPP;
	if (inlen < sizeof(*attr))
		return EINVAL;

	caps = &to_mctx(context)->caps;
	memset(attr, 0, inlen);
	attr->max_tags = caps->max_tags;
	attr->max_paths = caps->max_paths;
	attr->max_inline_data = caps->max_inline_data;
	return 0;
}
