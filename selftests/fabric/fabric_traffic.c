// SPDX-License-Identifier: GPL-2.0
/*
 * The connections of a scenario, on all of its hosts. scenario/traffic.py drives it.
 *
 *   fabric_traffic PLAN LOG
 *
 * It makes the connections, and prints the number of each sending queue pair on one line. Then each
 * byte of its input is an order: the first starts the run, and each later one takes a sample. It
 * prints "done" when all finite connections are, and ends with its input. Times are nanoseconds
 * from the start. LOG gets these lines:
 *
 *   message CONNECTION POSTED COMPLETED    a write has completed
 *   arrival CONNECTION TIME                the receiver has been told of one
 *   failure CONNECTION TIME TEXT
 *   bytes SAMPLE SERIES BYTES              what a group of connections that had work has delivered
 *   tcp SAMPLE CONNECTION WINDOW RTT_US
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>

#include "harness.h"

#define BATCH 64
#define NS_PER_SECOND 1000000000
#define ENDLESS INT64_MAX
#define TCP_CHUNK (64 * KIB)
/* What most programs use. */
#define QP_TIMEOUT 14

/*
 * Word N of the source is N + 1, and message M starts at word M % SHIFTS. So a word of a target
 * tells which message wrote it, and goodput can be sampled to the packet with any driver.
 */
#define SHIFTS 65536

enum source_of_event { ORDERS, COMPLETIONS, TCP_SENDER, TCP_RECEIVER };

struct host {
	struct port port;
	const char *netns;
	size_t completions, target_bytes;
	struct end end;
	struct ibv_mr *source, *target;
};

struct connection {
	struct host *from, *to;
	struct series *series;
	/* TCP's algorithm or "-", and the queue pairs' profile or "-". */
	const char *algorithm, *profile;
	int64_t count, depth, start, period, lead;
	int64_t size_count, *sizes;
	int64_t after_count, *after;
	int64_t follower_count, *followers;

	struct ibv_qp *sender, *receiver;
	int sending_socket, receiving_socket;
	size_t target_offset;

	int64_t posted, completed, arrived;
	/* When each outstanding message was posted. */
	int64_t *post_times;
	/* The first byte that no sample has counted. */
	int64_t counted_messages, counted_bytes;
	bool is_waiting, has_failed;
};

struct series {
	int64_t bytes;
	bool had_work;
};

static int64_t mtu, host_count, series_count, connection_count, unfinished;
static struct host *hosts;
static struct series *series;
static struct connection *connections;
/* Those whose next message is not yet due, and the earliest such time. */
static struct connection **waiting;
static int64_t waiting_count, next_due = ENDLESS;
static uint64_t *source;
static size_t source_bytes;
static int64_t origin, samples;
static FILE *plan, *log_file;
static int poller;

static void *array(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	CHECK(memory);
	return memory;
}

static int64_t elapsed(void)
{
	struct timespec time;

	OK(clock_gettime(CLOCK_MONOTONIC, &time));
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec - origin;
}

static bool is_tcp(const struct connection *c)
{
	return strcmp(c->algorithm, "-");
}

/* Whether its messages carry immediate data, which tells the receiver of them. */
static bool is_announced(const struct connection *c)
{
	return c->follower_count || c->after_count;
}

/* A sender may run ahead of the receiver's handling of its completions. */
static int64_t receive_depth(const struct connection *c)
{
	return is_announced(c) ? 2 * c->depth : 0;
}

static int64_t read_number(void)
{
	int64_t number;

	CHECK_EQ(fscanf(plan, "%" SCNd64, &number), 1);
	return number;
}

static char *read_word(void)
{
	char *text;

	CHECK_EQ(fscanf(plan, "%ms", &text), 1);
	return text;
}

static int64_t *read_list(int64_t *count)
{
	int64_t *list = array(*count = read_number(), sizeof(*list));

	for (int64_t i = 0; i < *count; i++)
		list[i] = read_number();
	return list;
}

static void read_connection(struct connection *c)
{
	size_t largest = 0;

	c->from = &hosts[read_number()];
	c->to = &hosts[read_number()];
	c->series = &series[read_number()];
	c->algorithm = read_word();
	c->profile = read_word();
	c->count = read_number();
	c->depth = read_number();
	c->start = read_number();
	c->period = read_number();
	c->lead = read_number();
	c->sizes = read_list(&c->size_count);
	c->after = read_list(&c->after_count);
	c->followers = read_list(&c->follower_count);
	if (is_tcp(c))
		return;

	unfinished += c->count && c->count != ENDLESS;
	c->post_times = array(c->depth, sizeof(*c->post_times));
	for (int64_t i = 0; i < c->size_count; i++)
		largest = MAX(largest, roundup((size_t)c->sizes[i], sizeof(*source)));
	source_bytes = MAX(source_bytes, largest + SHIFTS * sizeof(*source));
	c->target_offset = c->to->target_bytes;
	c->to->target_bytes += largest;
	c->from->completions += c->depth;
	c->to->completions += receive_depth(c) + 1;
}

static void read_plan(void)
{
	mtu = read_number();
	series = array(series_count = read_number(), sizeof(*series));
	hosts = array(host_count = read_number(), sizeof(*hosts));
	for (struct host *host = hosts; host < hosts + host_count; host++) {
		host->netns = read_word();
		host->port.device = read_word();
		host->port.address = read_word();
	}
	connections = array(connection_count = read_number(), sizeof(*connections));
	waiting = array(connection_count, sizeof(*waiting));
	for (int64_t i = 0; i < connection_count; i++)
		read_connection(&connections[i]);
}

static void watch(int fd, uint32_t events, enum source_of_event kind, uint64_t index)
{
	struct epoll_event event = { .events = events, .data.u64 = index << 32 | kind };

	OK(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
}

static struct ibv_mr *share(const struct host *host, void *memory, size_t bytes, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(host->end.pd, memory, bytes, access);

	CHECK(mr);
	return mr;
}

static void open_host(struct host *host)
{
	size_t bytes = host->target_bytes + sizeof(*source);

	setup.depth = howmany(host->completions, 2);
	open_end(&host->end, &host->port);
	host->source = share(host, source, source_bytes, 0);
	host->target = share(host, array(bytes, 1), bytes,
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	OK(ibv_req_notify_cq(host->end.send_cq, 0));
	watch(host->end.channel->fd, EPOLLIN, COMPLETIONS, host - hosts);
}

static struct end new_end(const struct connection *c, const struct host *host, uint32_t sends,
			  uint32_t receives)
{
	struct metarocedv_qp_init_attr dv_attr = { .profile = c->profile };
	struct end end = host->end;
	struct ibv_qp_init_attr_ex attr = qp_init_attr(&end);

	attr.recv_cq = attr.send_cq;
	attr.cap = (struct ibv_qp_cap){ MAX(sends, 1), MAX(receives, 1), 1, 1, 0 };
	end.qp = strcmp(c->profile, "-") ?
			 metarocedv_create_qp(end.context, &attr, &dv_attr, sizeof(dv_attr)) :
			 ibv_create_qp_ex(end.context, &attr);
	CHECK(end.qp);
	return end;
}

static void connect_to(const struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = qp_attr(end, peer);

	attr.max_rd_atomic = attr.max_dest_rd_atomic = 0;
	attr.min_rnr_timer = 1;
	OK(modify(end, attr, IBV_QPS_INIT, INIT_MASK));
	OK(modify(end, attr, IBV_QPS_RTR, RTR_MASK));
	OK(modify(end, attr, IBV_QPS_RTS, RTS_MASK));
}

/* A work request's identifier is its connection's index, times two, plus one for a receive. */
static void expect_message(const struct connection *c)
{
	struct ibv_recv_wr wr = { .wr_id = (c - connections) * 2 + 1 }, *bad;

	OK(ibv_post_recv(c->receiver, &wr, &bad));
}

static void connect_queue_pairs(struct connection *c)
{
	struct end sender = new_end(c, c->from, c->depth, 0);
	struct end receiver = new_end(c, c->to, 0, receive_depth(c));

	connect_to(&receiver, &sender);
	connect_to(&sender, &receiver);
	c->sender = sender.qp;
	c->receiver = receiver.qp;
	for (int64_t i = 0; i < receive_depth(c); i++)
		expect_message(c);
}

static int socket_on(const struct host *host)
{
	int netns = open(host->netns, O_RDONLY), fd;

	OK(setns(netns, CLONE_NEWNET));
	OK(close(netns));
	CHECK((fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	return fd;
}

static void connect_sockets(struct connection *c)
{
	struct sockaddr_in address = { AF_INET, 0, { inet_addr(c->to->port.address) }, { 0 } };
	int listener = socket_on(c->to), fd = socket_on(c->from), unsent = TCP_CHUNK;
	socklen_t length = sizeof(address);

	OK(bind(listener, (struct sockaddr *)&address, length));
	OK(listen(listener, 1));
	OK(getsockname(listener, (struct sockaddr *)&address, &length));
	OK(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, c->algorithm, strlen(c->algorithm)));
	OK(setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof(unsent)));
	OK(connect(fd, (struct sockaddr *)&address, length));
	c->sending_socket = fd;
	CHECK((c->receiving_socket = accept(listener, NULL, NULL)) >= 0);
	OK(close(listener));
	watch(c->receiving_socket, EPOLLIN, TCP_RECEIVER, c - connections);
}

static void connect_all(void)
{
	setup.mtu = ffs(mtu / 256);
	setup.size = sizeof(*source);
	setup.timeout = QP_TIMEOUT;
	source = array(source_bytes, 1);
	for (size_t i = 0; i < source_bytes / sizeof(*source); i++)
		source[i] = i + 1;
	for (struct host *host = hosts; host < hosts + host_count; host++)
		if (host->completions)
			open_host(host);
	for (struct connection *c = connections; c < connections + connection_count; c++) {
		(is_tcp(c) ? connect_sockets : connect_queue_pairs)(c);
		printf("%u ", c->sender ? c->sender->qp_num : 0);
	}
	puts("");
	fflush(stdout);
}

static void finish_one(void)
{
	if (--unfinished)
		return;
	puts("done");
	fflush(stdout);
}

static void fail(struct connection *c, const char *cause)
{
	if (c->has_failed)
		return;
	c->has_failed = true;
	fprintf(log_file, "failure %td %" PRId64 " %s\n", c - connections, elapsed(), cause);
	if (c->count != ENDLESS && c->completed < c->count)
		finish_one();
}

static void post(struct connection *c, int64_t time)
{
	struct ibv_sge sge = {
		.addr = (uintptr_t)&source[c->posted % SHIFTS],
		.length = c->sizes[c->posted % c->size_count],
		.lkey = c->from->source->lkey,
	};
	struct ibv_send_wr *bad, wr = {
		.wr_id = (c - connections) * 2,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = is_announced(c) ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)c->to->target->addr + c->target_offset, c->to->target->rkey },
	};

	c->post_times[c->posted++ % c->depth] = time;
	OK(ibv_post_send(c->sender, &wr, &bad));
}

static bool has_its_inputs(const struct connection *c)
{
	for (int64_t i = 0; i < c->after_count; i++)
		if (connections[c->after[i]].arrived < c->posted + 1 - c->lead)
			return false;
	return true;
}

/* Send all that the plan allows now. */
static void advance(struct connection *c)
{
	while (!c->is_waiting && !c->has_failed && c->posted < c->count &&
	       c->posted - c->completed < c->depth && has_its_inputs(c)) {
		int64_t time = elapsed(), due = c->start + c->posted * c->period;

		if (time < due) {
			c->is_waiting = true;
			waiting[waiting_count++] = c;
			next_due = MIN(next_due, due);
		} else if (c->sender) {
			post(c, time);
		} else {
			c->posted = 1;
			watch(c->sending_socket, EPOLLOUT, TCP_SENDER, c - connections);
			return;
		}
	}
}

/* Those that must wait on rejoin the list, no further along it than they were. */
static void wake(void)
{
	int64_t count = waiting_count;

	waiting_count = 0;
	next_due = ENDLESS;
	for (int64_t i = 0; i < count; i++) {
		waiting[i]->is_waiting = false;
		advance(waiting[i]);
	}
}

static void complete(const struct ibv_wc *wc, int64_t time)
{
	struct connection *c = &connections[wc->wr_id / 2];

	if (wc->status) {
		fail(c, ibv_wc_status_str(wc->status));
	} else if (wc->wr_id % 2) {
		c->arrived++;
		fprintf(log_file, "arrival %td %" PRId64 "\n", c - connections, time);
		expect_message(c);
		for (int64_t i = 0; i < c->follower_count; i++)
			advance(&connections[c->followers[i]]);
	} else {
		fprintf(log_file, "message %td %" PRId64 " %" PRId64 "\n", c - connections,
			c->post_times[c->completed % c->depth], time);
		if (++c->completed == c->count && !c->has_failed)
			finish_one();
		advance(c);
	}
}

static void serve_host(const struct host *host)
{
	struct ibv_wc wc[BATCH];
	struct ibv_cq *cq;
	void *context;
	int count;

	OK(ibv_get_cq_event(host->end.channel, &cq, &context));
	OK(ibv_req_notify_cq(cq, 0));
	do {
		int64_t time = elapsed();

		CHECK((count = ibv_poll_cq(cq, BATCH, wc)) >= 0);
		for (int i = 0; i < count; i++)
			complete(&wc[i], time);
	} while (count == BATCH);
}

static void serve_socket(struct connection *c, bool is_sender)
{
	static char chunk[TCP_CHUNK];
	int fd = is_sender ? c->sending_socket : c->receiving_socket;
	ssize_t bytes = is_sender ? send(fd, chunk, sizeof(chunk), MSG_DONTWAIT | MSG_NOSIGNAL) :
				    recv(fd, chunk, sizeof(chunk), MSG_DONTWAIT | MSG_TRUNC);

	if (bytes > 0 && !is_sender)
		c->series->bytes += bytes;
	if (bytes > 0 || (bytes && errno == EAGAIN))
		return;
	fail(c, bytes ? strerror(errno) : "closed");
	OK(epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL));
}

/* Whether the first uncounted message, or a later one, has written the word at `offset`. */
static bool has_landed(const struct connection *c, int64_t offset)
{
	const volatile uint64_t *target = c->to->target->addr + c->target_offset;
	uint64_t index = offset / sizeof(*target), word = target[index];
	uint64_t later_by = (word - 1 - index - c->counted_messages) % SHIFTS;

	return word && later_by < (uint64_t)(c->posted - c->counted_messages);
}

static void count_delivered(struct connection *c)
{
	while (c->counted_messages < c->posted) {
		int64_t size = c->sizes[c->counted_messages % c->size_count];
		int64_t offset = c->counted_messages < c->completed ? size : c->counted_bytes;

		while (offset + (int64_t)sizeof(*source) <= size && has_landed(c, offset))
			offset = MIN(offset + mtu, size);
		c->series->bytes += offset - c->counted_bytes;
		c->counted_bytes = offset;
		if (offset < size)
			return;
		c->counted_messages++;
		c->counted_bytes = 0;
	}
}

static void sample_socket(const struct connection *c)
{
	struct tcp_info info;
	socklen_t length = sizeof(info);

	OK(getsockopt(c->sending_socket, IPPROTO_TCP, TCP_INFO, &info, &length));
	fprintf(log_file, "tcp %" PRId64 " %td %u %u\n", samples, c - connections, info.tcpi_snd_cwnd,
		info.tcpi_rtt);
}

static void sample(void)
{
	for (struct connection *c = connections; c < connections + connection_count; c++) {
		if (c->counted_messages == c->posted)
			continue;
		c->series->had_work = true;
		if (c->sender)
			count_delivered(c);
		else
			sample_socket(c);
	}
	for (int64_t i = 0; i < series_count; i++) {
		if (series[i].had_work)
			fprintf(log_file, "bytes %" PRId64 " %" PRId64 " %" PRId64 "\n", samples, i,
				series[i].bytes);
		series[i] = (struct series){};
	}
	samples++;
}

static bool next_order(void)
{
	char order;

	return read(STDIN_FILENO, &order, 1) == 1;
}

static int await_events(struct epoll_event *events)
{
	int64_t wait = MAX(next_due - elapsed(), 0);
	struct timespec timeout = { wait / NS_PER_SECOND, wait % NS_PER_SECOND };

	return epoll_pwait2(poller, events, BATCH, waiting_count ? &timeout : NULL, NULL);
}

static void run(void)
{
	struct epoll_event events[BATCH];

	origin = elapsed();
	watch(STDIN_FILENO, EPOLLIN, ORDERS, 0);
	for (int64_t i = 0; i < connection_count; i++)
		advance(&connections[i]);
	for (;;) {
		int count = await_events(events);

		for (int i = 0; i < count; i++) {
			enum source_of_event kind = (uint32_t)events[i].data.u64;
			size_t index = events[i].data.u64 >> 32;

			if (kind == COMPLETIONS)
				serve_host(&hosts[index]);
			else if (kind != ORDERS)
				serve_socket(&connections[index], kind == TCP_SENDER);
			else if (next_order())
				sample();
			else
				return;
		}
		if (waiting_count && elapsed() >= next_due)
			wake();
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "give the plan's file and the log's");
	CHECK(plan = fopen(argv[1], "r"));
	CHECK(log_file = fopen(argv[2], "w"));
	CHECK((poller = epoll_create1(0)) >= 0);
	read_plan();
	connect_all();
	if (next_order())
		run();
	OK(fclose(log_file));
}
