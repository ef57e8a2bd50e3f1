// SPDX-License-Identifier: GPL-2.0
/* OpenSHMEM's put, get and fetch-add between two processing elements, with every result checked. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (32 * 1024)
#define ROUNDS 10

static long element(int round, int from, int index)
{
	return ((long)index * 2 + from) * ROUNDS + round;
}

static void expect(const char *operation, long found, long wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "%s gave %ld, not %ld\n", operation, found, wanted);
	shmem_global_exit(EXIT_FAILURE);
}

int main(void)
{
	static long local[COUNT];
	long *shared, *counter;
	int me, peer;

	shmem_init();
	me = shmem_my_pe();
	peer = !me;
	shared = shmem_calloc(COUNT, sizeof(*shared));
	counter = shmem_calloc(1, sizeof(*counter));
	if (!shared || !counter)
		shmem_global_exit(EXIT_FAILURE);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < COUNT; i++)
			local[i] = element(round, me, i);
		shmem_long_put(shared, local, COUNT, peer);
		shmem_barrier_all();
		for (int i = 0; i < COUNT; i++) {
			expect("put", shared[i], element(round, peer, i));
			local[i] = -1;
		}
		shmem_long_get(local, shared, COUNT, peer);
		for (int i = 0; i < COUNT; i++)
			expect("get", local[i], element(round, me, i));
		expect("fetch-add", shmem_long_atomic_fetch_add(counter, 1, peer), round);
		shmem_barrier_all();
	}
	printf("rank %d of %d checked its results\n", me, shmem_n_pes());
	shmem_finalize();
	return EXIT_SUCCESS;
}
