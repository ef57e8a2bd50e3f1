/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* User space's end of a ring that it shares with the kernel. The caller serialises access. */
#ifndef METAROCE_RING_H
#define METAROCE_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <infiniband/verbs.h>
#include <rdma/metaroce-abi.h>

struct metaroce_ring {
	struct metaroce_ring_header *header; /* NULL if there is no ring */
	uint8_t *slots;
	uint32_t mask;
	uint32_t slot_size;
	uint32_t mmap_size;
	/* The index that this end owns: the producer's or the consumer's. */
	uint32_t index;
};

int metaroce_ring_map(struct metaroce_ring *ring, struct ibv_context *context,
		      const struct metaroce_ring_info *info);
void metaroce_ring_unmap(struct metaroce_ring *ring);
int metaroce_ring_follow(struct metaroce_ring *ring, struct ibv_context *context);

static inline uint32_t ring_load(const __u32 *word)
{
	return atomic_load_explicit((const _Atomic(uint32_t) *)word, memory_order_acquire);
}

static inline void ring_store(__u32 *word, uint32_t value)
{
	atomic_store_explicit((_Atomic(uint32_t) *)word, value, memory_order_release);
}

/* A store that the kernel sees before any load that follows it here. */
static inline void ring_store_fenced(__u32 *word, uint32_t value)
{
	ring_store(word, value);
	atomic_thread_fence(memory_order_seq_cst);
}

static inline bool ring_has_flag(const struct metaroce_ring *ring, uint32_t flag)
{
	return ring_load(&ring->header->flags) & flag;
}

static inline void *ring_slot(const struct metaroce_ring *ring, uint32_t index)
{
	return ring->slots + (size_t)(index & ring->mask) * ring->slot_size;
}

/* The slot to fill next, or NULL if the ring is full. Increment ring->index once it is filled. */
static inline void *ring_vacant_slot(const struct metaroce_ring *ring)
{
	if (ring->index - ring_load(&ring->header->consumer) > ring->mask)
		return NULL;
	return ring_slot(ring, ring->index);
}

/* Hands the filled slots to the kernel. Returns whether it needs a doorbell to notice them. */
static inline bool ring_publish(struct metaroce_ring *ring)
{
	if (ring->index == ring->header->producer)
		return false;
	ring_store_fenced(&ring->header->producer, ring->index);
	return ring_has_flag(ring, METAROCE_RING_DOORBELL);
}

/* Forgets the slots filled since ring_publish(). */
static inline void ring_roll_back(struct metaroce_ring *ring)
{
	ring->index = ring->header->producer;
}

/* The next entry from the kernel, or NULL. It stays valid until ring_release(). */
static inline const void *ring_consume(struct metaroce_ring *ring)
{
	if (ring->index == ring_load(&ring->header->producer))
		return NULL;
	return ring_slot(ring, ring->index++);
}

static inline void ring_release(struct metaroce_ring *ring)
{
	ring_store(&ring->header->consumer, ring->index);
}

#endif /* METAROCE_RING_H */
