// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Tags and read with immediate, on a queue pair that is connected to itself.
 *
 *   cc direct_verbs.c -lmetaroce -libverbs && ./a.out DEVICE GID_INDEX
 *
 * Tag 0 sends a message for which no receive is posted. While that waits, tag 1 reads.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/metarocedv.h>

#define TAGS 2
#define RETRY_FOR_EVER 7

static struct {
	char message[32], received[32];
	char offered[32], fetched[32];
} memory = { .message = "sent on tag 0", .offered = "read on tag 1" };

static struct ibv_cq *cq;
static struct ibv_mr *mr;

/* Exits unless a verb returned zero. */
#define TRY(call)                             \
	do {                                  \
		if ((errno = (call)))         \
			err(1, "%s", #call);  \
	} while (0)

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "cannot make %s", what);
	return object;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **device = made(ibv_get_device_list(NULL), "a list of devices");

	for (; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name) && metarocedv_is_supported(*device))
			return made(ibv_open_device(*device), "a context");
	errx(1, "%s is not a metaroce device", name);
}

/* Creates a queue pair, which is its own tag 0, or adds a tag to `parent`. */
static struct ibv_qp *create_tag(struct ibv_pd *pd, struct ibv_qp *parent, uint8_t tag)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_DRIVER,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
		.sq_sig_all = 1,
	};

	if (parent) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
		attr.create_flags = IBV_QP_CREATE_SOURCE_QPN;
		attr.source_qpn = metarocedv_tag_qp_num(parent->qp_num, tag);
	}
	return made(ibv_create_qp_ex(pd->context, &attr), "a tag");
}

/* Moving tag 0 moves them all. A real program would have its peer's number and GID here. */
static void connect_to_self(struct ibv_qp *qp, int gid_index)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .sgid_index = gid_index, .hop_limit = 64 } },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = RETRY_FOR_EVER,
	};

	if (ibv_query_gid(qp->context, 1, gid_index, &attr.ah_attr.grh.dgid))
		errx(1, "there is no GID %d", gid_index);

	attr.qp_state = IBV_QPS_INIT;
	TRY(ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	TRY(ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	TRY(ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void post_receive(struct ibv_qp *qp, char *buffer, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)buffer, length, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = length ? 1 : 0 };

	TRY(ibv_post_recv(qp, &wr, &bad));
}

/* Waits for both ends of one operation. */
static void complete_both_ends(void)
{
	struct ibv_wc wc;

	for (int ends = 0; ends < 2; ends++) {
		int polled;

		while (!(polled = ibv_poll_cq(cq, 1, &wc)))
			;
		if (polled < 0 || wc.status)
			errx(1, "%s", polled < 0 ? "the CQ failed" : ibv_wc_status_str(wc.status));
		if (wc.opcode == METAROCEDV_WC_RECV_RDMA_READ_WITH_IMM)
			printf("tag %d: the peer has read buffer %u\n",
			       metarocedv_qp_num_tag(wc.qp_num), ntohl(wc.imm_data));
	}
}

int main(int argc, char **argv)
{
	struct ibv_qp_ex *sender, *reader;
	struct ibv_context *context;
	struct ibv_qp *tags[TAGS];
	struct ibv_pd *pd;

	if (argc != 3)
		errx(2, "give a device and the index of one of its GIDs");

	context = open_device(argv[1]);
	pd = made(ibv_alloc_pd(context), "a domain");
	cq = made(ibv_create_cq(context, 2 * TAGS, NULL, NULL, 0), "a CQ");
	mr = made(ibv_reg_mr(pd, &memory, sizeof(memory),
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ),
		  "a region");
	tags[0] = create_tag(pd, NULL, 0);
	tags[1] = create_tag(pd, tags[0], 1);
	connect_to_self(tags[0], atoi(argv[2]));

	sender = ibv_qp_to_qp_ex(tags[0]);
	ibv_wr_start(sender);
	ibv_wr_send(sender);
	ibv_wr_set_sge(sender, mr->lkey, (uintptr_t)memory.message, sizeof(memory.message));
	TRY(ibv_wr_complete(sender));

	/* The immediate takes a receive, which tells the owner that its buffer is free again. */
	post_receive(tags[1], NULL, 0);
	reader = ibv_qp_to_qp_ex(tags[1]);
	ibv_wr_start(reader);
	metarocedv_wr_rdma_read_imm(reader, mr->rkey, (uintptr_t)memory.offered, htonl(42));
	ibv_wr_set_sge(reader, mr->lkey, (uintptr_t)memory.fetched, sizeof(memory.fetched));
	TRY(ibv_wr_complete(reader));
	complete_both_ends();
	puts(memory.fetched);

	post_receive(tags[0], memory.received, sizeof(memory.received));
	complete_both_ends();
	puts(memory.received);
	return 0;
}
