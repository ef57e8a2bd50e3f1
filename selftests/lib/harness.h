/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The harness of the C programs. One process holds both ends of a connection. Each case runs in a
 * process of its own, so it may change globals freely and leave its verbs objects for the kernel
 * to free.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/metarocedv.h>

/* harness.c: cases and checks. */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* How long to wait for something that must happen, and for what must not. */
#define PATIENCE_SECONDS 60
#define QUIET_SECONDS 0.15

struct test {
	const char *name;
	void (*run)(void);
	struct test *next;
};

void add_test(struct test *test);

#define TEST(function)                                                \
	static void function(void);                                   \
	__attribute__((constructor)) static void add_##function(void) \
	{                                                             \
		static struct test test = { #function, function, 0 }; \
		add_test(&test);                                      \
	}                                                             \
	static void function(void)

__attribute__((noreturn, format(printf, 3, 4)))
void fail_at(const char *file, int line, const char *format, ...);

/* End a case that cannot show its point here. */
__attribute__((noreturn)) void skip(const char *reason);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition)                                          \
	do {                                                      \
		if (!(condition))                                 \
			FAIL("%s (errno %d)", #condition, errno); \
	} while (0)

#define CHECK_EQ(actual, wanted)                                       \
	do {                                                           \
		long long actual_ = (actual), wanted_ = (wanted);      \
		if (actual_ != wanted_)                                \
			FAIL("%s is %lld, not %s (%lld)", #actual,     \
			     actual_, #wanted, wanted_);               \
	} while (0)

/* For calls that return zero or an error number. */
#define OK(call) CHECK_EQ(call, 0)

/* For calls that return NULL and set errno. */
#define REFUSED(call, error)            \
	do {                            \
		errno = 0;              \
		CHECK(!(call));         \
		CHECK_EQ(errno, error); \
	} while (0)

#define WAIT_FOR(condition)                                       \
	for (double until_ = now() + PATIENCE_SECONDS; !(condition); \
	     pause_for(100e-6))                                   \
		if (now() > until_)                               \
	FAIL("timed out waiting for %s", #condition)

double now(void);
void pause_for(double seconds);
/* Run the shell command given with -x. */
void disrupt(void);

/* end.c: verbs objects and connections. */

#define KIB 1024
#define MIB (1024 * KIB)
#define MAX_SGE 16
#define MAX_INLINE 256
#define QKEY 0x11223344
#define REMOTE_ACCESS                                       \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE_ACCESS)

#define INIT_MASK \
	(IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_MASK                                                        \
	(IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | \
	 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_MASK                                                              \
	(IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | \
	 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* A device and one of its IP addresses. */
struct port {
	const char *device;
	const char *address;
};

/* How ends are made. A case changes what it needs before it makes them. */
struct setup {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	size_t size;
	uint32_t depth;
	uint32_t psn;
	unsigned int qp_access;
	uint8_t timeout;
	uint8_t rnr_retry;
	bool shared_receives;
	/* For the ibv_wr_*() calls. */
	uint64_t send_ops;
	/* Makes the queue pair; ibv_create_qp_ex() by default. */
	struct ibv_qp *(*create)(struct ibv_context *context,
				 struct ibv_qp_init_attr_ex *attr);
};

struct end {
	struct ibv_context *context;
	int gid_index;
	union ibv_gid gid;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	/* Registered, and full of bytes that differ from every other end's. */
	uint8_t *memory;
	/* What requests carry. */
	uint32_t lkey, peer_rkey, peer_qpn;
	uint64_t peer_memory;
	struct ibv_ah *ah;
};

extern struct setup setup;
/* From the command line: where a and b are. */
extern struct port ports[2];
extern struct end a, b;

void fill(void *memory, size_t length);
void *snapshot(const struct end *end);
uint64_t *word(const struct end *end, size_t offset);
uint32_t mtu_bytes(void);

/* Make everything but the queue pair. */
void open_end(struct end *end, const struct port *port);
void open_ends(void);
void make_cqs(struct end *end);
void make_srq(struct end *end);
struct ibv_mr *register_part(const struct end *end, size_t offset, size_t length,
			     unsigned int access);
struct ibv_qp_init_attr_ex qp_init_attr(const struct end *end);
void create_qp(struct end *end);
struct ibv_qp *create_tag(const struct end *end, uint32_t qp_num, uint8_t tag);
/* Destroy the queue pair, and replace the queues that it used. */
void destroy_queues(struct end *end);
/* An end with a queue pair and CQs of its own, sharing the rest. */
struct end sibling(const struct end *end);
void create_pair(void);

/* Attributes for every step from RESET to RTS, and the steps. */
struct ibv_qp_attr qp_attr(const struct end *end, const struct end *peer);
int modify(const struct end *end, struct ibv_qp_attr attr,
	   enum ibv_qp_state state, int mask);
/* Address `end`'s requests to `peer`'s queue pair and memory. */
void set_remote(struct end *end, const struct end *peer);
void connect_end(struct end *end, const struct end *peer);
void connect_ends(struct end *one, struct end *other);
/* Give a and b new queue pairs, and connect them. */
void reconnect(void);
void connect_pair(void);
void move_to(const struct end *end, enum ibv_qp_state state);
enum ibv_qp_state state_of(const struct end *end);

/* work.c: posting work and checking what comes of it. */

/* A request with one buffer. Offsets are into the ends' memory. */
struct request {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	size_t local, remote;
	uint32_t length;
	unsigned int flags;
	bool unsignalled;
	/* Immediate data, or the key to invalidate. */
	uint32_t immediate;
	uint64_t compare_add, swap;
};

struct ibv_sge buffer(const struct end *end, size_t offset, uint32_t length);
/* The work request for `request`, without a scatter list. */
struct ibv_send_wr work_request(const struct end *end, struct request request);
int post_wr(const struct end *end, struct ibv_send_wr *wr);
int post_request(const struct end *end, struct request request);
int post_receive(const struct end *end, uint64_t id, size_t offset,
		 uint32_t length);
/* Post the binding of a window of type 2 to `end`'s memory. Returns its key, or 0. */
uint32_t post_bind(const struct end *end, struct ibv_mw *mw, size_t length, unsigned int access);
/* Begin a batch of ibv_wr_*() calls, signalled and with wr_id 0. */
struct ibv_qp_ex *start_batch(const struct end *end);

/* POST(&a, IBV_WR_SEND, .id = 1, .length = 8) */
#define TRY_POST(end, ...) \
	post_request(end, (struct request){ .opcode = __VA_ARGS__ })
#define POST(...) OK(TRY_POST(__VA_ARGS__))
#define RECEIVE(...) OK(post_receive(__VA_ARGS__))

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq);
struct ibv_wc completion_at(const char *file, int line, struct ibv_cq *cq,
			    uint64_t id, enum ibv_wc_status status);
struct ibv_async_event event_at(const char *file, int line,
				const struct end *end, enum ibv_event_type type);
void same_at(const char *file, int line, const uint8_t *actual,
	     const uint8_t *wanted, size_t length);

/* Each of these waits for the next completion or event, checks and returns it. */
#define NEXT(cq) next_completion_at(__FILE__, __LINE__, cq)
#define COMPLETES(...) completion_at(__FILE__, __LINE__, __VA_ARGS__)
#define SENT(end, id) COMPLETES((end)->send_cq, id, IBV_WC_SUCCESS)
#define RECEIVED(end, id) COMPLETES((end)->recv_cq, id, IBV_WC_SUCCESS)
#define EVENT(end, type) event_at(__FILE__, __LINE__, end, type)

#define CHECK_SAME(...) same_at(__FILE__, __LINE__, __VA_ARGS__)

/* Discard the completions in `cq`, and return how many were successes. */
int drain(struct ibv_cq *cq);
/* Whether nothing comes for QUIET_SECONDS. */
bool stays_empty(struct ibv_cq *cq);
bool stays_unreadable(int fd);

/*
 * Pipeline one message of each length, then check the completions and every
 * byte of the memory that they went to, including the gaps between them.
 */
void transfer(struct end *from, struct end *to, enum ibv_wr_opcode opcode,
	      const uint32_t *lengths, size_t count);
/* The same for lengths around multiples of the MTU. */
void transfer_edges(struct end *from, struct end *to, enum ibv_wr_opcode opcode);
/* Show that a connection works, with one send. */
void exchange(struct end *from, struct end *to);

/* stress.c: random input, and traffic that runs beside it. */

#define NOBODY 65534

/* Set by SIGTERM. */
extern volatile sig_atomic_t stopping;

/* `count` times $ROBUST_EFFORT. */
long scaled(long count);

/* Each thread has its own sequence, which $ROBUST_SEED chooses. */
uint64_t random64(void);
uint32_t below(uint32_t bound);
/* Change 1 to 8 of `length` bytes: a bit, a step, an extreme or noise. */
void mutate(void *memory, size_t length, bool big_endian);

/* One batch of every operation, with random lengths. Checks every byte. */
void mixed_round(struct end *from, struct end *to);

/* Another process, whose checked traffic must go on whatever this one does. */
struct bystander {
	/* Of its end b. */
	uint32_t qp_num, key;
	uint64_t memory;
	_Atomic long rounds;
	pid_t pid;
};

/* Call this before changing `setup`. */
struct bystander *start_bystander(void);
void finish_bystander(struct bystander *bystander);

void become_nobody(void);
/* One of the device's counters. */
uint64_t counter(const struct end *end, const char *name);

#endif
