/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Prints all that a program can see of ends a and b, in words that do not depend on the device:
 *
 *   step WHAT THE PROGRAM DID
 *   FIELD VALUE
 *
 * The fields of the end that acted begin with "local.", and the other's with "remote.". A field
 * with nothing to tell is left out, and so is whatever verbs leave undefined.
 */
#ifndef TRACE_H
#define TRACE_H

#include "harness.h"

#define GRH_BYTES 40
/* Changes of memory are reported for each piece of this size. */
#define SLOT (10 * KIB)

/* A work request. Its wr_id is its index in `works`. */
struct work {
	/* Where it stores locally. If it fails, the contents are undefined. */
	struct ibv_sge sink[MAX_SGE + 1];
	int sinks;
	/* Where a write stores. If it finds no receive, some of its packets may have landed. */
	struct ibv_sge target;
	/* The key that a receive should report as invalidated. */
	uint32_t invalidated;
	bool completed;
	enum ibv_wc_status status;
};

extern struct work works[];

struct work *new_work(void);
void start_trace(void);
/* Add to the line that tells what the step does. */
__attribute__((format(printf, 1, 2))) void describe(const char *format, ...);
/* End a step: wait for `awaited`, if there is one, and then until nothing more happens. */
void observe(struct end *actor, int returned, const struct work *awaited);

#endif
