// SPDX-License-Identifier: GPL-2.0
/*
 * Streams writes from one device to another, checks their bytes, and says when each completes.
 *
 *   fabric_stream [-q QPS] [-s SIZE] [-d DEPTH] [-n WRITES] [-p SGID,DGID]... [-o] DEV IP DEV IP
 *
 * Each queue pair keeps DEPTH writes posted until it has made WRITES, or for ever.
 * -p adds an address pair, which with -o only the sender is given. The output is "start TIME", then
 * "QP TIME" for each completion, on the monotonic clock. The program keeps its queue pairs until it
 * is killed, and ends only on failure.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>

#include "harness.h"

#define MAX_PATHS 16
#define POLL_BATCH 64
/* A write starts at one of this many places in the source, so that it differs from the last. */
#define SHIFTS 251

static size_t qps = 1, size = MIB, depth = 8, writes = SIZE_MAX, paths;
/* The further addresses of a, and of b. */
static union ibv_gid gids[2][MAX_PATHS];
static bool one_sided;

static struct sender {
	struct end end;
	size_t posted, completed;
} *senders;

/* The queues are no larger than needed, as test_sharing.py measures a connection's memory. */
static struct ibv_qp *create_small(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	attr->cap = (struct ibv_qp_cap){ .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1 };
	return ibv_create_qp_ex(context, attr);
}

static void connect_with_paths(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = qp_attr(end, peer);

	attr.max_rd_atomic = attr.max_dest_rd_atomic = attr.min_rnr_timer = 0;
	set_remote(end, peer);
	OK(modify(end, attr, IBV_QPS_INIT, INIT_MASK));
	for (size_t path = 0; path < paths && !(one_sided && end == &b); path++)
		OK(metarocedv_add_path(end->qp, &gids[end == &b][path], &gids[peer == &b][path]));
	OK(modify(end, attr, IBV_QPS_RTR, RTR_MASK));
	OK(modify(end, attr, IBV_QPS_RTS, RTS_MASK));
}

static void connect_senders(void)
{
	setup = (struct setup){
		.type = IBV_QPT_RC,
		.mtu = IBV_MTU_4096,
		.size = size + SHIFTS * sizeof(uint64_t),
		.depth = qps * depth,
		.qp_access = IBV_ACCESS_REMOTE_WRITE,
		/* What most programs use. */
		.timeout = 14,
		.create = create_small,
	};
	open_end(&a, &ports[0]);
	setup.size = qps * depth * size;
	open_end(&b, &ports[1]);
	CHECK(senders = calloc(qps, sizeof(*senders)));
	for (size_t qp = 0; qp < qps; qp++) {
		create_qp(&a);
		create_qp(&b);
		connect_with_paths(&b, &a);
		connect_with_paths(&a, &b);
		senders[qp].end = a;
	}
}

static size_t source(size_t qp, size_t write)
{
	return (qp + write) % SHIFTS * sizeof(uint64_t);
}

static size_t target(size_t qp, size_t write)
{
	return (qp * depth + write % depth) * size;
}

static void post(size_t qp)
{
	size_t write = senders[qp].posted;

	if (write == writes)
		return;
	POST(&senders[qp].end, IBV_WR_RDMA_WRITE, .id = qp, .local = source(qp, write),
	     .remote = target(qp, write), .length = size);
	senders[qp].posted++;
}

static void complete(const struct ibv_wc *wc, double time)
{
	size_t qp = wc->wr_id, write = senders[qp].completed++;

	if (wc->status)
		FAIL("queue pair %zu, write %zu: %s", qp, write, ibv_wc_status_str(wc->status));
	CHECK_SAME(b.memory + target(qp, write), a.memory + source(qp, write), size);
	printf("%zu %.6f\n", qp, time);
	post(qp);
}

static void stream(struct ibv_cq *cq)
{
	struct ibv_wc wc[POLL_BATCH];
	void *context;
	int count;

	/* The harness leaves the channel non-blocking. */
	OK(fcntl(cq->channel->fd, F_SETFL, 0));
	printf("start %.6f\n", now());
	for (size_t i = 0; i < qps * depth; i++)
		post(i % qps);

	for (;;) {
		OK(ibv_req_notify_cq(cq, 0));
		while ((count = ibv_poll_cq(cq, POLL_BATCH, wc))) {
			double time = now();

			CHECK(count > 0);
			for (int i = 0; i < count; i++)
				complete(&wc[i], time);
		}
		fflush(stdout);
		OK(ibv_get_cq_event(cq->channel, &cq, &context));
	}
}

static void add_path(char *pair)
{
	for (int end = 0; end < 2; end++) {
		const char *gid = strsep(&pair, ",");

		if (paths == MAX_PATHS || !gid || !inet_pton(AF_INET6, gid, &gids[end][paths]))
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
	int option;

	while ((option = getopt(argc, argv, "q:s:d:n:p:o")) != -1) {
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
		case 'o':
			one_sided = true;
			break;
		default:
			return 2;
		}
	}
	if (argc - optind != 4)
		errx(2, "give two devices, each with an IP address");
	ports[0] = (struct port){ argv[optind], argv[optind + 1] };
	ports[1] = (struct port){ argv[optind + 2], argv[optind + 3] };
	connect_senders();
	stream(a.send_cq);
}
