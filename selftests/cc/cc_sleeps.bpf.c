// SPDX-License-Identifier: GPL-2.0
/* The verifier must refuse this: a program that may sleep. */
#include <rdma/metaroce-cc.h>
#include <bpf/bpf_helpers.h>

SEC("struct_ops.s/bad_ack")
void bad_ack(__u64 *arguments __attribute__((unused)))
{
}

METAROCE_CC_ALGORITHM(bad, .ack = bad_ack);
