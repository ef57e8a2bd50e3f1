// SPDX-License-Identifier: GPL-2.0
/*
 * The workloads that perftest lacks. Like perftest it is a server, or a client if it is given the
 * server's address. The client prints how many operations it did in a second.
 */
#include "harness.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>

#define TCP_PORT 18516
#define MAX_QPS 1024
#define POLL_BATCH 16

/* What one end tells the other. */
struct card {
	union ibv_gid gid;
	uint64_t memory;
	uint32_t rkey, mtu;
	uint32_t qp_nums[MAX_QPS];
};

static struct ibv_qp *qps[MAX_QPS];
static struct card theirs;
static long size, count, queue_pairs = 1;
static const char *server;
static int link_fd;

static void meet_peer(const char *own)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(TCP_PORT) };
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	CHECK_EQ(inet_pton(AF_INET, server ?: own, &address.sin_addr), 1);
	if (server) {
		OK(connect(link_fd = fd, (struct sockaddr *)&address, sizeof(address)));
	} else {
		OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
		OK(bind(fd, (struct sockaddr *)&address, sizeof(address)));
		OK(listen(fd, 1));
		CHECK((link_fd = accept(fd, NULL, NULL)) >= 0);
	}
	OK(setsockopt(link_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
}

static void swap(const void *out, void *in, size_t length)
{
	CHECK_EQ(send(link_fd, out, length, 0), length);
	CHECK_EQ(recv(link_fd, in, length, MSG_WAITALL), length);
}

/* Waits for the other end, and returns the time. */
static double barrier(void)
{
	char byte = 0;

	swap(&byte, &byte, 1);
	return now();
}

static void connect_qps(void)
{
	struct card ours = { a.gid, (uintptr_t)a.memory, a.mr->rkey, setup.mtu, {} };
	struct ibv_qp_init_attr_ex init = qp_init_attr(&a);
	struct ibv_qp remote_qp = {};

	init.cap = (struct ibv_qp_cap){ setup.depth, 1, 1, 1, 0 };
	for (long i = 0; i < queue_pairs; i++) {
		CHECK(qps[i] = ibv_create_qp_ex(a.context, &init));
		ours.qp_nums[i] = qps[i]->qp_num;
	}
	swap(&ours, &theirs, sizeof(ours));
	if (theirs.mtu < setup.mtu)
		setup.mtu = theirs.mtu;
	b = (struct end){ .gid = theirs.gid, .qp = &remote_qp, .mr = a.mr };
	for (long i = 0; i < queue_pairs; i++) {
		a.qp = qps[i];
		remote_qp.qp_num = theirs.qp_nums[i];
		connect_end(&a, &b);
	}
}

static void destroy_qps(void)
{
	for (long i = 0; i < queue_pairs; i++)
		OK(ibv_destroy_qp(qps[i]));
}

static void post_write(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)a.memory, size, a.lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = index,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { theirs.memory, theirs.rkey },
	};

	OK(ibv_post_send(qps[index], &wr, &bad));
}

/* Each write is posted again as it completes, and every wait is on the completion channel. */
static void keep_writing(void)
{
	struct ibv_wc wc[POLL_BATCH];
	long posted = 0, completed = 0;
	struct ibv_cq *cq;
	void *context;
	int polled;

	OK(ibv_req_notify_cq(a.send_cq, 0));
	for (; posted < queue_pairs * setup.depth && posted < count; posted++)
		post_write(posted % queue_pairs);
	while (completed < count) {
		OK(ibv_get_cq_event(a.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		OK(ibv_req_notify_cq(cq, 0));
		while ((polled = ibv_poll_cq(cq, POLL_BATCH, wc))) {
			CHECK(polled > 0);
			completed += polled;
			for (int i = 0; i < polled; i++) {
				CHECK_EQ(wc[i].status, IBV_WC_SUCCESS);
				if (posted++ < count)
					post_write(wc[i].wr_id);
			}
		}
	}
}

/* Each workload does `count` operations, and returns the seconds that they took. */

static double writes(void)
{
	double start;

	connect_qps();
	start = barrier();
	if (server)
		keep_writing();
	return barrier() - start;
}

/* An operation is the creation and connection of both ends, or their destruction. */
static double cycle_qps(bool times_connecting)
{
	double seconds = 0;

	CHECK_EQ(count % queue_pairs, 0);
	for (long done = 0; done < count; done += queue_pairs) {
		double start = barrier(), connected;

		connect_qps();
		connected = barrier();
		destroy_qps();
		seconds += times_connecting ? connected - start : barrier() - connected;
	}
	return seconds;
}

static double deregister(void)
{
	double seconds = 0;

	for (long done = 0; server && done < count; done++) {
		struct ibv_mr *mr = register_part(&a, 0, size, FULL_ACCESS);
		double start = now();

		OK(ibv_dereg_mr(mr));
		seconds += now() - start;
	}
	return seconds;
}

static double run(const char *workload)
{
	if (!strcmp(workload, "writes"))
		return writes();
	if (!strcmp(workload, "connect") || !strcmp(workload, "destroy"))
		return cycle_qps(!strcmp(workload, "connect"));
	if (!strcmp(workload, "deregister"))
		return deregister();
	FAIL("no workload is named %s", workload);
}

int main(int argc, char **argv)
{
	struct ibv_port_attr port;
	double seconds;
	int option;

	while ((option = getopt(argc, argv, "s:n:q:t:")) != -1 && option != '?') {
		long value = atol(optarg);

		CHECK(value > 0);
		if (option == 't')
			setup.depth = value;
		else
			*(option == 's' ? &size : option == 'n' ? &count : &queue_pairs) = value;
	}
	argv += optind;
	argc -= optind;
	if (option != -1 || argc < 3 || argc > 4 || !count || queue_pairs > MAX_QPS ||
	    size > (long)setup.size) {
		fputs("usage: bench_verbs -n COUNT [-s BYTES] [-q QPS] [-t DEPTH]\n"
		      "       DEVICE ADDRESS writes|connect|destroy|deregister [SERVER]\n",
		      stderr);
		return 2;
	}
	server = argv[3];
	open_end(&a, &(struct port){ argv[0], argv[1] });
	OK(ibv_query_port(a.context, 1, &port));
	setup.mtu = port.active_mtu;
	OK(fcntl(a.channel->fd, F_SETFL, 0));
	CHECK(a.send_cq = ibv_create_cq(a.context, queue_pairs * setup.depth, NULL, a.channel, 0));
	meet_peer(argv[1]);

	seconds = run(argv[2]);
	barrier();
	if (server)
		printf("%f per second\n", count / seconds);
	return 0;
}
