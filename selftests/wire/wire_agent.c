// SPDX-License-Identifier: GPL-2.0
/*
 * The device's end of the scripted peer: makes the verbs calls that it reads from standard input.
 *
 * A request is a line with a command and its numbers. The reply is a line with an errno value and
 * the results. Objects are known by their index. Only standard verbs are used, as chapter 10 of the
 * specification describes them.
 */
#include <endian.h>
#include <errno.h>
#include <error.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#define MEMORY_SIZE (1 << 20)
#define MAX_OBJECTS 64
#define MAX_ARGS 20
#define QUEUE_DEPTH 128
#define GID_TABLE_SIZE 64

enum kind { KIND_MR, KIND_MW, KIND_CQ, KIND_SRQ, KIND_QP };

static struct ibv_context *context;
static struct ibv_pd *pd;
static uint8_t memory[MEMORY_SIZE] __attribute__((aligned(4096)));

static struct {
	enum kind kind;
	void *handle;
} objects[MAX_OBJECTS];
static size_t object_count;

/* The current request's numbers, and the text that follows them. */
static uint64_t args[MAX_ARGS];
static size_t args_taken;
static const char *text;

static uint64_t next(void)
{
	return args[args_taken++];
}

/* Index 0 stands for no object. */
static void *next_object(enum kind kind)
{
	uint64_t index = next();

	if (index && (index > object_count || objects[index - 1].kind != kind))
		error(1, 0, "no such object: %" PRIu64, index);
	return index ? objects[index - 1].handle : NULL;
}

static struct ibv_sge next_span(void)
{
	uint64_t offset = next(), length = next();

	if (offset > MEMORY_SIZE || length > MEMORY_SIZE - offset)
		error(1, 0, "span outside the memory");
	return (struct ibv_sge){ .addr = (uintptr_t)memory + offset, .length = length };
}

static union ibv_gid next_gid(void)
{
	union ibv_gid gid;

	gid.global.subnet_prefix = htobe64(next());
	gid.global.interface_id = htobe64(next());
	return gid;
}

/* Keeps a new object, and starts the reply if there is one. */
static int keep(enum kind kind, void *handle)
{
	if (!handle) {
		printf("%d", errno);
		return 0;
	}
	if (object_count == MAX_OBJECTS)
		error(1, 0, "too many objects");
	objects[object_count].kind = kind;
	objects[object_count].handle = handle;
	printf("0 %zu", ++object_count);
	return 1;
}

static int destroy(enum kind kind, void *handle)
{
	switch (kind) {
	case KIND_MR:
		return ibv_dereg_mr(handle);
	case KIND_MW:
		return ibv_dealloc_mw(handle);
	case KIND_CQ:
		return ibv_destroy_cq(handle);
	case KIND_SRQ:
		return ibv_destroy_srq(handle);
	case KIND_QP:
		return ibv_destroy_qp(handle);
	}
	return EINVAL;
}

static int destroy_newest(void)
{
	if (!object_count--)
		error(1, 0, "no object");
	return destroy(objects[object_count].kind, objects[object_count].handle);
}

static void do_reset(void)
{
	int err = 0;

	while (object_count)
		err = destroy_newest() ?: err;
	printf("%d", err);
}

static void do_drop(void)
{
	printf("%d", destroy_newest());
}

static void do_gid(void)
{
	struct ibv_gid_entry table[GID_TABLE_SIZE];
	ssize_t count = ibv_query_gid_table(context, table, GID_TABLE_SIZE, 0);
	union ibv_gid gid = next_gid();

	for (ssize_t i = 0; i < count; i++) {
		if (table[i].gid_type != IBV_GID_TYPE_ROCE_V1 &&
		    !memcmp(&table[i].gid, &gid, sizeof(gid))) {
			printf("0 %u", table[i].gid_index);
			return;
		}
	}
	printf("%d", EADDRNOTAVAIL);
}

static void do_store(void)
{
	struct ibv_sge span = next_span();
	size_t period = strlen(text) / 2;
	uint8_t *bytes = (uint8_t *)span.addr;

	/* The text, in hexadecimal, is repeated to fill the span. */
	for (size_t i = 0; period && i < span.length; i++)
		bytes[i] = i >= period ? bytes[i - period] :
			   strtoul((char[]){ text[2 * i], text[2 * i + 1], 0 }, NULL, 16);
	printf("0");
}

static void do_load(void)
{
	static const char digits[] = "0123456789abcdef";
	struct ibv_sge span = next_span();
	const uint8_t *bytes = (uint8_t *)span.addr;

	printf("0 ");
	for (size_t i = 0; i < span.length; i++) {
		putchar(digits[bytes[i] >> 4]);
		putchar(digits[bytes[i] & 15]);
	}
}

static void do_mr(void)
{
	struct ibv_sge span = next_span();
	struct ibv_mr *mr = ibv_reg_mr(pd, (void *)span.addr, span.length, (unsigned int)next());

	if (keep(KIND_MR, mr))
		printf(" %" PRIu64 " %u %u", (uint64_t)span.addr, mr->lkey, mr->rkey);
}

static void do_cq(void)
{
	keep(KIND_CQ, ibv_create_cq(context, next(), NULL, NULL, 0));
}

static void do_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };

	keep(KIND_SRQ, ibv_create_srq(pd, &init));
}

static void do_qp(void)
{
	struct ibv_qp_init_attr_ex init = {
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp;

	init.qp_type = next();
	init.send_cq = init.recv_cq = next_object(KIND_CQ);
	init.srq = next_object(KIND_SRQ);
	init.source_qpn = next();
	if (init.source_qpn) {
		init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
		init.create_flags = IBV_QP_CREATE_SOURCE_QPN;
	}
	qp = ibv_create_qp_ex(context, &init);
	if (keep(KIND_QP, qp))
		printf(" %u", qp->qp_num);
}

static void do_modify(void)
{
	struct ibv_qp *qp = next_object(KIND_QP);
	int mask = next();
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				   IBV_ACCESS_REMOTE_ATOMIC,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	attr.qp_state = next();
	attr.path_mtu = next();
	attr.dest_qp_num = next();
	attr.rq_psn = next();
	attr.sq_psn = next();
	attr.timeout = next();
	attr.retry_cnt = next();
	attr.rnr_retry = next();
	attr.min_rnr_timer = next();
	attr.max_rd_atomic = attr.max_dest_rd_atomic = next();
	attr.ah_attr.grh.hop_limit = next();
	attr.ah_attr.grh.sgid_index = next();
	attr.ah_attr.grh.dgid = next_gid();
	printf("%d", ibv_modify_qp(qp, &attr, mask));
}

static void do_state(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = {};
	int err = ibv_query_qp(next_object(KIND_QP), &attr, IBV_QP_STATE, &init);

	printf("%d %d", err, attr.qp_state);
}

static void do_send(void)
{
	struct ibv_qp *qp = next_object(KIND_QP);
	struct ibv_sge sge = next_span();
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = !!sge.length }, *bad;

	sge.lkey = next();
	wr.wr_id = next();
	wr.opcode = next();
	wr.send_flags = next();
	if (wr.opcode == IBV_WR_SEND_WITH_INV)
		wr.invalidate_rkey = next();
	else
		wr.imm_data = htobe32(next());
	if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = next();
		wr.wr.atomic.rkey = next();
		wr.wr.atomic.compare_add = next();
		wr.wr.atomic.swap = next();
	} else {
		wr.wr.rdma.remote_addr = next();
		wr.wr.rdma.rkey = next();
	}
	printf("%d", ibv_post_send(qp, &wr, &bad));
}

/* Binds a new type 2 window to the whole of a region. */
static void do_window(void)
{
	struct ibv_qp *qp = next_object(KIND_QP);
	struct ibv_mr *mr = next_object(KIND_MR);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW }, *bad;

	if (!keep(KIND_MW, mw))
		return;
	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, (uintptr_t)mr->addr, mr->length,
							  IBV_ACCESS_REMOTE_WRITE };
	errno = ibv_post_send(qp, &wr, &bad);
	if (errno)
		error(1, errno, "cannot bind a window");
	printf(" %u", wr.bind_mw.rkey);
}

static void do_recv(void)
{
	struct ibv_qp *qp = next_object(KIND_QP);
	struct ibv_sge sge = next_span();
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = !!sge.length }, *bad;

	sge.lkey = next();
	wr.wr_id = next();
	printf("%d", qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad));
}

static void do_poll(void)
{
	struct ibv_wc wc = {};
	int count = ibv_poll_cq(next_object(KIND_CQ), 1, &wc);

	printf("%d", count < 0 ? EIO : 0);
	if (count > 0)
		printf(" %" PRIu64 " %d %d %u %u %u %u", wc.wr_id, wc.status, wc.opcode,
		       wc.byte_len, wc.qp_num, wc.wc_flags,
		       wc.wc_flags & IBV_WC_WITH_INV ? wc.invalidated_rkey : be32toh(wc.imm_data));
}

static void do_event(void)
{
	struct pollfd ready = { .fd = context->async_fd, .events = POLLIN };
	struct ibv_async_event event;

	printf("0");
	if (poll(&ready, 1, 0) > 0 && !ibv_get_async_event(context, &event)) {
		printf(" %d", event.event_type);
		ibv_ack_async_event(&event);
	}
}

static const struct {
	const char *name;
	void (*run)(void);
} commands[] = {
	{ "reset", do_reset },	 { "gid", do_gid },	{ "store", do_store },
	{ "load", do_load },	 { "mr", do_mr },	{ "cq", do_cq },
	{ "srq", do_srq },	 { "qp", do_qp },	{ "modify", do_modify },
	{ "state", do_state },	 { "send", do_send },	{ "window", do_window },
	{ "recv", do_recv },	 { "poll", do_poll },	{ "event", do_event },
	{ "drop", do_drop },
};

/* A line is "COMMAND NUMBER... [:TEXT]". */
static void serve(char *line)
{
	char *rest = strsep(&line, ":");
	const char *name = strsep(&rest, " \n");

	text = line ?: "";
	args_taken = 0;
	for (size_t i = 0; i < MAX_ARGS; i++)
		args[i] = rest ? strtoull(rest, &rest, 10) : 0;
	for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++) {
		if (!strcmp(name, commands[i].name)) {
			commands[i].run();
			putchar('\n');
			fflush(stdout);
			return;
		}
	}
	error(1, 0, "unknown command: %s", name);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	char *line = NULL;
	size_t size = 0;

	if (argc != 2)
		error(2, 0, "usage: %s DEVICE", argv[0]);
	for (size_t i = 0; devices && devices[i] && !context; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), argv[1]))
			context = ibv_open_device(devices[i]);
	if (!context)
		error(1, 0, "cannot open %s", argv[1]);
	pd = ibv_alloc_pd(context);
	if (!pd)
		error(1, errno, "cannot allocate a protection domain");
	while (getline(&line, &size, stdin) > 0)
		serve(line);
	return 0;
}
