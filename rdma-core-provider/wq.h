/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* A work queue: a ring that user space fills, and its doorbell. */
#ifndef METAROCE_WQ_H
#define METAROCE_WQ_H

#include <pthread.h>

#include "ring.h"

struct metaroce_wq {
	/* Covers the ring. */
	pthread_spinlock_t lock;
	struct metaroce_ring ring;
	uint32_t max_sge;

	/* The doorbell: a command, and the object that it applies to. */
	struct ibv_context *context;
	uint32_t command;
	uint32_t handle;
};

int metaroce_wq_map(struct metaroce_wq *wq, const struct metaroce_ring_info *info);
void metaroce_wq_unmap(struct metaroce_wq *wq);
int metaroce_wq_doorbell(const struct metaroce_wq *wq);

/* Publishes what was filled under the lock, unlocks, and wakes the kernel if it asks for that. */
static inline int metaroce_wq_submit(struct metaroce_wq *wq)
{
	bool wake = ring_publish(&wq->ring);

	pthread_spin_unlock(&wq->lock);
	return wake ? metaroce_wq_doorbell(wq) : 0;
}

static inline void copy_sges(void *to, const struct ibv_sge *sges, size_t count)
{
	struct metaroce_sge *out = to;

	for (size_t i = 0; i < count; i++)
		out[i] = (struct metaroce_sge){
			.addr = sges[i].addr,
			.length = sges[i].length,
			.lkey = sges[i].lkey,
		};
}

#endif /* METAROCE_WQ_H */
