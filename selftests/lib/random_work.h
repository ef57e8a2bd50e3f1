/* SPDX-License-Identifier: GPL-2.0 */
/* Work requests drawn from random(), valid or not. A step's description marks a fault with "!". */
#ifndef RANDOM_WORK_H
#define RANDOM_WORK_H

#include "trace.h"

#define BATCH 4
#define TARGETS 2
#define RECEIVES 12
/* Each end's memory has slots for a batch's buffers, for the peer's accesses, and for receives. */
#define TARGET_SLOT(index) ((BATCH + (index)) * SLOT)
#define RECEIVE_SLOT(index) TARGET_SLOT(TARGETS + (index) % RECEIVES)
#define LONGEST (8 * KIB + 1)
#define RIGHTS (FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL)
#define PICK(...) ({ const long all_[] = { __VA_ARGS__ }; all_[roll(ARRAY_SIZE(all_))]; })

/* What the program knows of an end. */
struct side {
	struct end *end;
	struct side *peer;
	struct ibv_pd *other_pd;
	struct ibv_mw *window;
	/* The window covers the first half of the first target. */
	bool bound;
	unsigned int window_access, qp_access;
	/* Those from `taken` to `posted` are in the receive queue. */
	struct receive {
		struct work *work;
		uint32_t room;
		const char *fault;
	} receives[RECEIVES];
	unsigned int posted, taken;
};

/* A number below `bound`. */
uint32_t roll(uint32_t bound);
bool datagrams(void);
/* Post a receive of `room` bytes. If it is `spoilt`, its key does not cover it. */
int add_receive(struct side *side, uint32_t room, bool spoilt);
/* The key for an invalidation. Returns whether it is that of a bound window of type 2. */
bool choose_invalidation(struct side *owner, uint32_t *key);
/* A step: post up to `count` requests, of which at most one is faulty, and their receives. */
void post_batch(struct side *side, int count, bool may_spoil);

#endif
