/* SPDX-License-Identifier: GPL-2.0 */
/* Posting work and checking what comes of it. */
#ifndef WORK_H
#define WORK_H

#include "end.h"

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

#endif
