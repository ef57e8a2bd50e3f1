/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB */
/*
 * The interface between metaroce.ko and its libibverbs provider.
 *
 * It only ever grows:
 *  - Commands and responses gain fields at their end. A field that one side does not know reads as
 *    zero, and the kernel refuses a command that sets a flag or byte that it does not know.
 *  - Ring entries gain fields in their reserved bytes, or at their end if nothing follows them.
 *    The kernel reports each ring's geometry, so user space never derives it.
 *  - A new opcode or flag comes with a bit in metaroce_alloc_context_resp.features.
 *
 * No structure has padding or depends on the word size.
 */
#ifndef METAROCE_ABI_USER_H
#define METAROCE_ABI_USER_H

#include <linux/types.h>

/* Above 2, so that rxe's provider, which also matches by name, never claims a device. */
#define METAROCE_ABI_VERSION 3

/* Far from the values that enum rdma_driver_id hands out. */
#define METAROCE_DRIVER_ID 0x4d52

#define METAROCE_PROFILE_NAME_SIZE 32

/*
 * Rings
 *
 * A ring is a header and a power of two of slots. Its indices run freely and wrap at 2^32: entry
 * i lies at slots_offset + (i & (slots - 1)) * slot_size. Every word of the header has one writer,
 * which stores it with release ordering; the other side loads it with acquire ordering. The data of
 * a request is in place before its completion. The kernel never reads back a word that it writes.
 */

struct metaroce_ring_info {
	__aligned_u64 mmap_offset;
	__u32 mmap_size;		/* whole pages, or zero if there is no ring */
	__u32 slots_offset;
	__u32 slots;
	__u32 slot_size;
};

enum metaroce_ring_flags {
	/*
	 * The kernel will not look at this work queue again unless it is told to. Store the
	 * producer index, issue a full barrier, and test this flag. The doorbell is the command
	 * POST_SEND, POST_RECV or POST_SRQ_RECV with no work requests.
	 */
	METAROCE_RING_DOORBELL = 1 << 0,
	/* The queue overflowed or its device is gone. Completions already in it are valid. */
	METAROCE_RING_BROKEN = 1 << 1,
	/* The queue pair's state does not allow posting to this work queue. */
	METAROCE_RING_CLOSED = 1 << 2,
};

struct metaroce_ring_header {
	__u32 producer;
	__u32 reserved0[15];

	/* On a send queue, this counts the requests that have completed. */
	__u32 consumer;
	__u32 reserved1[15];

	/* Written by the kernel: enum metaroce_ring_flags. */
	__u32 flags;
	__u32 reserved2[15];

	/*
	 * Written by user space, on a completion queue. Incrementing one of them, followed by a
	 * full barrier, asks for one event at the next completion, or the next solicited one.
	 */
	__u32 arm_next;
	__u32 arm_solicited;
	/* Written by the kernel: the ring to which RESIZE_CQ or MODIFY_SRQ moved the entries. */
	struct metaroce_ring_info successor;
	__u32 reserved3[8];
};

/* Work queues */

struct metaroce_sge {
	__aligned_u64 addr;
	__u32 length;
	__u32 lkey;
};

enum metaroce_opcode {
	METAROCE_OP_SEND = 0,
	METAROCE_OP_SEND_WITH_IMM = 1,
	METAROCE_OP_SEND_WITH_INV = 2,
	METAROCE_OP_WRITE = 3,
	METAROCE_OP_WRITE_WITH_IMM = 4,
	METAROCE_OP_READ = 5,
	METAROCE_OP_READ_WITH_IMM = 6,
	METAROCE_OP_COMPARE_SWAP = 7,
	METAROCE_OP_FETCH_ADD = 8,
	METAROCE_OP_FETCH_MIN = 9,
	METAROCE_OP_FETCH_MAX = 10,
	METAROCE_OP_FETCH_AND = 11,
	METAROCE_OP_FETCH_OR = 12,
	METAROCE_OP_LOCAL_INV = 13,
	METAROCE_OP_BIND_MW = 14,
	METAROCE_OP_ATOMIC_WRITE = 15,	/* eight inline bytes, to an aligned address */
	/* No data. operand is an enum metaroce_flush_type, and compare the length, or 0 for all. */
	METAROCE_OP_FLUSH = 16,
};

enum metaroce_flush_type {
	METAROCE_FLUSH_GLOBAL = 1 << 0,
	/* No region grants this, so it fails with a remote access error. */
	METAROCE_FLUSH_PERSISTENT = 1 << 1,
};

enum metaroce_wqe_flags {
	METAROCE_WQE_FENCE = 1 << 0,
	METAROCE_WQE_SIGNALED = 1 << 1,
	METAROCE_WQE_SOLICITED = 1 << 2,
	METAROCE_WQE_INLINE = 1 << 3,
	/* Complete only after all earlier requests. The one flag that a receive may carry. */
	METAROCE_WQE_COMPLETION_FENCE = 1 << 4,
};

/*
 * Followed by inline_length bytes if METAROCE_WQE_INLINE is set, by struct metaroce_bind for
 * METAROCE_OP_BIND_MW, and by num_sge of struct metaroce_sge otherwise.
 */
struct metaroce_send_wqe {
	__aligned_u64 wr_id;
	__u8 opcode;			/* enum metaroce_opcode */
	__u8 num_sge;
	__u16 flags;			/* enum metaroce_wqe_flags */
	__u32 inline_length;
	__be32 imm_data;
	__u32 rkey;			/* to access, to invalidate, or of the window to bind */
	__aligned_u64 remote_addr;
	__aligned_u64 operand;		/* of an atomic; the new value of a compare-and-swap */
	__aligned_u64 compare;
	__u32 ah_num;			/* this and the next two: UD only */
	__u32 remote_qpn;
	__u32 remote_qkey;
	__u32 reserved;
};

struct metaroce_bind {
	__aligned_u64 addr;
	__aligned_u64 length;
	__u32 mr_lkey;
	__u32 new_rkey;
	__u32 access;			/* enum ib_uverbs_access_flags */
	__u32 reserved;
};

/* Followed by num_sge of struct metaroce_sge. */
struct metaroce_recv_wqe {
	__aligned_u64 wr_id;
	__u16 num_sge;
	__u16 flags;			/* enum metaroce_wqe_flags */
	__u32 reserved;
};

/* Completion queues */

enum metaroce_cqe_opcode {
	METAROCE_CQE_SEND = 0,
	METAROCE_CQE_WRITE = 1,
	METAROCE_CQE_READ = 2,
	METAROCE_CQE_COMPARE_SWAP = 3,
	METAROCE_CQE_FETCH = 4,		/* add, min, max, and, or */
	METAROCE_CQE_BIND_MW = 5,
	METAROCE_CQE_LOCAL_INV = 6,
	METAROCE_CQE_RECV = 7,
	METAROCE_CQE_RECV_WRITE_WITH_IMM = 8,
	METAROCE_CQE_RECV_READ_WITH_IMM = 9,
	METAROCE_CQE_ATOMIC_WRITE = 10,
	METAROCE_CQE_FLUSH = 11,
};

enum metaroce_cqe_flags {
	METAROCE_CQE_GRH = 1 << 0,
	METAROCE_CQE_WITH_IMM = 1 << 1,
	METAROCE_CQE_WITH_INV = 1 << 2,
};

struct metaroce_cqe {
	__aligned_u64 wr_id;
	__u8 status;			/* as in struct ib_uverbs_wc */
	__u8 opcode;			/* enum metaroce_cqe_opcode */
	__u8 flags;			/* enum metaroce_cqe_flags */
	__u8 sl;
	__u32 byte_len;
	__u32 data;			/* the immediate, in network order, or the invalidated key */
	__u32 qp_num;			/* with the tag in its top byte */
	__u32 src_qp;
	__u32 vendor_err;
};

/* Commands */

struct metaroce_alloc_context_resp {
	__aligned_u64 features;		/* none yet: all of this header is always present */
	__u32 max_tags;
	__u32 max_paths;
	__u32 max_inline_data;
	__u32 reserved;
};

struct metaroce_create_ah_resp {
	__u32 ah_num;
	__u32 reserved;
};

struct metaroce_create_cq_resp {
	struct metaroce_ring_info ring;
};

struct metaroce_create_srq_resp {
	struct metaroce_ring_info ring;
};

enum metaroce_create_qp_flags {
	/* Add the tag (source_qpn >> 24) to the queue pair (source_qpn & 0xffffff). */
	METAROCE_CREATE_QP_TAG = 1 << 0,
	/* The requests, or the receives, complete as soon as they are delivered. */
	METAROCE_CREATE_QP_UNORDERED_SEND = 1 << 1,
	METAROCE_CREATE_QP_UNORDERED_RECV = 1 << 2,
};

struct metaroce_create_qp {
	__u32 flags;			/* enum metaroce_create_qp_flags */
	__u32 source_qpn;
	/* Padded with NULs. If empty, the destination's prefix chooses the profile. */
	__u8 profile[METAROCE_PROFILE_NAME_SIZE];
};

struct metaroce_create_qp_resp {
	struct metaroce_ring_info send_ring;
	struct metaroce_ring_info recv_ring;
	/* With the tag in its top byte. The RDMA core knows a tag by another number. */
	__u32 qp_num;
	__u32 reserved;
};

enum metaroce_address_kind {
	METAROCE_ADDRESS_NONE = 0,
	METAROCE_ADDRESS_PAIR = 1,
	METAROCE_ADDRESS_SOURCE_POOL = 2,
	METAROCE_ADDRESS_DESTINATION_POOL = 3,
};

/* An address pair, or half of one, to add to a queue pair in the INIT state. */
struct metaroce_address {
	__u8 sgid[16];			/* if zero, port_num and sgid_index name the source */
	__u8 dgid[16];
	__u8 kind;			/* enum metaroce_address_kind */
	__u8 port_num;
	__u8 sgid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	__u8 reserved[3];
};

/*
 * What the RDMA core would truncate or refuse. The address vector of a transition to RTR travels
 * as usual, unless it names a pool. Any other that is given in the INIT state travels here
 * instead, without IB_QP_AV: the core would insist on reaching it through the first plane.
 */
struct metaroce_modify_qp {
	__u32 flags;			/* none yet */
	__u8 sq_psn_high;		/* bits 24 to 31, with IB_QP_SQ_PSN */
	__u8 rq_psn_high;		/* bits 24 to 31, with IB_QP_RQ_PSN */
	__u8 reserved[2];
	struct metaroce_address address;
};

#endif /* METAROCE_ABI_USER_H */
