/* SPDX-License-Identifier: GPL-2.0 */
/* What this suite's programs add to the verbs suite's harness. */
#ifndef STRESS_H
#define STRESS_H

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "work.h"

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
/* Discard the completions in `cq`, and return how many were successes. */
int drain(struct ibv_cq *cq);
struct ibv_mr *register_part(const struct end *end, size_t offset, size_t length,
			     unsigned int access);
/* Post the binding of a window of type 2 to `end`'s memory. Returns its key, or 0. */
uint32_t post_bind(const struct end *end, struct ibv_mw *mw, size_t length);
struct ibv_qp *create_tag(const struct end *end, uint32_t qp_num, uint8_t tag);
/* One of the counters that `rdma statistic` shows. */
uint64_t counter(const struct end *end, const char *name);

#endif
