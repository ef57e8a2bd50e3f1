// SPDX-License-Identifier: GPL-2.0

#include <linux/bpf.h>
#include <linux/bpf_verifier.h>
#include <linux/btf.h>
#include <rdma/metaroce-cc.h>

/* Never called. The kernel takes each event's prototype from its BTF, and its CFI hash. */
static void metaroce_cc_event_stub(struct metaroce_cc *cc)
{
}

static struct metaroce_cc_ops metaroce_cc_stubs = {
	.start = metaroce_cc_event_stub,
	.ack = metaroce_cc_event_stub,
	.loss = metaroce_cc_event_stub,
	.timeout = metaroce_cc_event_stub,
	.flow = metaroce_cc_event_stub,
	.round = metaroce_cc_event_stub,
};

void *rust_helper_metaroce_cc_cfi_stubs(void)
{
	return &metaroce_cc_stubs;
}

int rust_helper_register_metaroce_cc_ops(struct bpf_struct_ops *st_ops)
{
	return register_bpf_struct_ops(st_ops, metaroce_cc_ops);
}

bool rust_helper_bpf_tracing_btf_ctx_access(int off, int size, enum bpf_access_type type,
					    const struct bpf_prog *prog,
					    struct bpf_insn_access_aux *info)
{
	return bpf_tracing_btf_ctx_access(off, size, type, prog, info);
}

const struct btf_type *rust_helper_bpf_access_type_of(const struct bpf_insn_access_aux *info)
{
	return btf_type_by_id(info->btf, info->btf_id);
}

const struct btf_type *rust_helper_bpf_reg_type_of(const struct bpf_reg_state *reg)
{
	return btf_type_by_id(reg->btf, reg->btf_id);
}

bool rust_helper_bpf_prog_is_sleepable(const struct bpf_prog *prog)
{
	return prog->sleepable;
}

const struct bpf_insn *rust_helper_bpf_prog_insns(const struct bpf_prog *prog, u32 *count)
{
	*count = prog->len;
	return prog->insnsi;
}

const struct bpf_func_info_aux *rust_helper_bpf_prog_functions(const struct bpf_prog *prog,
							       u32 *count)
{
	*count = prog->aux->func_info_cnt;
	return prog->aux->func_info_aux;
}

void rust_helper_bpf_log_line(struct bpf_verifier_log *log, const char *line)
{
	bpf_log(log, "%s\n", line);
}
