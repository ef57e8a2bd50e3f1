// SPDX-License-Identifier: GPL-2.0
/*
 * Streams writes from one device to another, checks their bytes, and says when each completes.
 *
 *   fabric_stream [-q QPS] [-s SIZE] [-d DEPTH] [-n WRITES] [-p SGID,DGID]... DEV GID DEV GID
 *
 * GID is an index. Each queue pair keeps DEPTH writes posted until it has made WRITES, or for ever.
 * -p adds an address pair. The output is "start TIME", then "QP TIME" for each completion, on the
 * monotonic clock. The program keeps its queue pairs until it is killed, and ends only on failure.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/metarocedv.h>

#define MAX_PATHS 16
#define POLL_BATCH 64
/* A write starts at one of this many places in the source, so that it differs from the last. */
#define SHIFTS 251

/* What most programs use. */
#define TIMEOUT 14
#define RETRY_COUNT 7

enum { SENDER, RECEIVER, ENDS };

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp **qps;
	int gid_index;
	union ibv_gid gid;
	union ibv_gid paths[MAX_PATHS];
};

static struct end ends[ENDS];
static size_t qps = 1, size = 1 << 20, depth = 8, writes = SIZE_MAX, paths;
/* By queue pair. */
static size_t *posted, *completed;

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "cannot make %s", what);
	return object;
}

static void must(int error, const char *what)
{
	if (error)
		errx(1, "cannot %s: %s", what, strerror(error < 0 ? errno : error));
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void open_end(struct end *end, const char *name, int gid_index, size_t length)
{
	struct ibv_device **device = made(ibv_get_device_list(NULL), "a list of devices");
	struct ibv_comp_channel *channel;

	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!*device)
		errx(1, "no device %s", name);

	end->context = made(ibv_open_device(*device), "a context");
	end->gid_index = gid_index;
	must(ibv_query_gid(end->context, 1, gid_index, &end->gid), "read the GID");
	end->pd = made(ibv_alloc_pd(end->context), "a domain");
	channel = made(ibv_create_comp_channel(end->context), "a channel");
	end->cq = made(ibv_create_cq(end->context, qps * depth, NULL, channel, 0), "a CQ");
	end->mr = made(ibv_reg_mr(end->pd, made(calloc(1, length), "a buffer"), length,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
		       "a region");
	end->qps = made(calloc(qps, sizeof(*end->qps)), "a list");
	for (size_t qp = 0; qp < qps; qp++) {
		struct ibv_qp_init_attr attr = {
			.send_cq = end->cq,
			.recv_cq = end->cq,
			.cap = { .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1 },
			.qp_type = IBV_QPT_RC,
		};

		end->qps[qp] = made(ibv_create_qp(end->pd, &attr), "a queue pair");
	}
}

static void connect_qp(const struct end *end, const struct end *peer, size_t index)
{
	struct ibv_qp *qp = end->qps[index];
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer->qps[index]->qp_num,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .dgid = peer->gid, .sgid_index = end->gid_index, .hop_limit = 64 },
		},
		.timeout = TIMEOUT,
		.retry_cnt = RETRY_COUNT,
	};

	must(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	     "reach INIT");
	for (size_t path = 0; path < paths; path++)
		must(metarocedv_add_path(qp, &end->paths[path], &peer->paths[path]), "add a path");

	attr.qp_state = IBV_QPS_RTR;
	must(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
	     "reach RTR");
	attr.qp_state = IBV_QPS_RTS;
	must(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	     "reach RTS");
}

static uint8_t *source(size_t qp, size_t write)
{
	return (uint8_t *)ends[SENDER].mr->addr + (qp + write) % SHIFTS * sizeof(uint64_t);
}

static uint8_t *target(size_t qp, size_t write)
{
	return (uint8_t *)ends[RECEIVER].mr->addr + (qp * depth + write % depth) * size;
}

static void post(size_t qp)
{
	size_t write = posted[qp];
	struct ibv_sge sge = { (uintptr_t)source(qp, write), size, ends[SENDER].mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = qp,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)target(qp, write), ends[RECEIVER].mr->rkey },
	};

	if (write == writes)
		return;
	must(ibv_post_send(ends[SENDER].qps[qp], &wr, &bad), "post");
	posted[qp]++;
}

static void complete(const struct ibv_wc *wc, double time)
{
	size_t qp = wc->wr_id, write = completed[qp]++;

	if (wc->status)
		errx(1, "queue pair %zu, write %zu: %s", qp, write, ibv_wc_status_str(wc->status));
	if (memcmp(target(qp, write), source(qp, write), size))
		errx(1, "queue pair %zu, write %zu: wrong bytes", qp, write);
	printf("%zu %.6f\n", qp, time);
	post(qp);
}

static void stream(struct ibv_cq *cq)
{
	struct ibv_wc wc[POLL_BATCH];
	void *context;
	int count;

	printf("start %.6f\n", now());
	for (size_t i = 0; i < qps * depth; i++)
		post(i % qps);

	for (;;) {
		must(ibv_req_notify_cq(cq, 0), "arm the CQ");
		while ((count = ibv_poll_cq(cq, POLL_BATCH, wc))) {
			double time = now();

			if (count < 0)
				errx(1, "the CQ has failed");
			for (int i = 0; i < count; i++)
				complete(&wc[i], time);
		}
		fflush(stdout);
		must(ibv_get_cq_event(cq->channel, &cq, &context), "wait for a completion");
	}
}

static void add_path(char *pair)
{
	for (int end = 0; end < ENDS; end++) {
		const char *gid = strsep(&pair, ",");

		if (paths == MAX_PATHS || !gid || !inet_pton(AF_INET6, gid, &ends[end].paths[paths]))
			errx(2, "-p takes two GIDs, at most %d times", MAX_PATHS);
	}
	paths++;
}

static size_t positive(const char *text)
{
	if (atol(text) <= 0)
		errx(2, "'%s' is not a positive number", text);
	return atol(text);
}

int main(int argc, char **argv)
{
	size_t source_length;
	int option;

	while ((option = getopt(argc, argv, "q:s:d:n:p:")) != -1) {
		switch (option) {
		case 'q':
			qps = positive(optarg);
			break;
		case 's':
			size = positive(optarg);
			break;
		case 'd':
			depth = positive(optarg);
			break;
		case 'n':
			writes = positive(optarg);
			break;
		case 'p':
			add_path(optarg);
			break;
		default:
			return 2;
		}
	}
	if (argc - optind != 2 * ENDS)
		errx(2, "give two devices, each with the index of a GID");
	argv += optind;

	source_length = size + SHIFTS * sizeof(uint64_t);
	open_end(&ends[SENDER], argv[0], atoi(argv[1]), source_length);
	open_end(&ends[RECEIVER], argv[2], atoi(argv[3]), qps * depth * size);
	for (size_t i = 0; i < source_length / sizeof(long); i++)
		((long *)ends[SENDER].mr->addr)[i] = mrand48();

	for (size_t qp = 0; qp < qps; qp++) {
		connect_qp(&ends[RECEIVER], &ends[SENDER], qp);
		connect_qp(&ends[SENDER], &ends[RECEIVER], qp);
	}
	posted = made(calloc(qps, sizeof(*posted)), "a list");
	completed = made(calloc(qps, sizeof(*completed)), "a list");
	stream(ends[SENDER].cq);
}
