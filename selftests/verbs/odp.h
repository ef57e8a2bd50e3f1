/* SPDX-License-Identifier: GPL-2.0 */
/* What the cases of on-demand paging share. */
#ifndef ODP_H
#define ODP_H

#include <sys/mman.h>
#include <sys/wait.h>

#include "harness.h"

#define ON_DEMAND (FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_ON_DEMAND)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PAGE ((size_t)getpagesize())

/* Map private memory, in place of what is at `address` unless that is NULL. */
static inline uint8_t *map(void *address, size_t length, int protection)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);

	address = mmap(address, length, protection, flags, -1, 0);
	CHECK(address != MAP_FAILED);
	return address;
}

/* Replace the end's region with one that is paged on demand. */
static inline void page_on_demand(struct end *end)
{
	OK(ibv_dereg_mr(end->mr));
	end->mr = register_part(end, 0, setup.size, ON_DEMAND);
	end->lkey = end->mr->lkey;
}

static inline void connect_on_demand(void)
{
	open_ends();
	page_on_demand(&a);
	page_on_demand(&b);
	reconnect();
}

static inline long device_counter(const struct end *end, const char *name)
{
	char path[128];
	FILE *file;
	long value;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/hw_counters/%s",
		 ibv_get_device_name(end->context->device), name);
	/* The RDMA core keeps a reading for 10 ms. */
	pause_for(0.025);
	CHECK(file = fopen(path, "r"));
	CHECK_EQ(fscanf(file, "%ld", &value), 1);
	fclose(file);
	return value;
}

static inline long faults(const struct end *end)
{
	return device_counter(end, "page_faults");
}

static inline void reap(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	OK(status);
}

#endif
