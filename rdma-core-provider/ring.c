// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
#include <config.h>

#include <errno.h>
#include <sys/mman.h>

#include "ring.h"

int metaroce_ring_map(struct metaroce_ring *ring, struct ibv_context *context,
		      const struct metaroce_ring_info *info)
{
	uint8_t *memory;

	if (!info->mmap_size)
		return 0;

	memory = mmap(NULL, info->mmap_size, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd,
		      info->mmap_offset);
	if (memory == MAP_FAILED)
		return errno;

	ring->header = (struct metaroce_ring_header *)memory;
	ring->slots = memory + info->slots_offset;
	ring->mask = info->slots - 1;
	ring->slot_size = info->slot_size;
	ring->mmap_size = info->mmap_size;
	return 0;
}

void metaroce_ring_unmap(struct metaroce_ring *ring)
{
	if (ring->header)
		munmap(ring->header, ring->mmap_size);
	ring->header = NULL;
}

/*
 * Moves to the ring that a resize made, in which every entry keeps its index. On failure the old
 * ring stays mapped, and the kernel has marked it broken.
 */
int metaroce_ring_follow(struct metaroce_ring *ring, struct ibv_context *context)
{
	struct metaroce_ring old = *ring;
	int err;

	if (!old.header->successor.mmap_size)
		return 0;

	err = metaroce_ring_map(ring, context, &old.header->successor);
	if (!err)
		metaroce_ring_unmap(&old);
	return err;
}
