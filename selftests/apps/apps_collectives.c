// SPDX-License-Identifier: GPL-2.0
/* All-reduce and all-to-all at eager and rendezvous sizes, with every element checked. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_COUNT (32 * 1024)
#define ROUNDS 3

static int rank, ranks;
static int64_t *sent, *received;

/* Differs with each of its arguments. */
static int64_t element(int round, int from, int to, int index)
{
	return (((int64_t)index * ranks + from) * ranks + to) * ROUNDS + round;
}

static void expect(const char *collective, int index, int64_t wanted)
{
	if (received[index] == wanted)
		return;
	fprintf(stderr, "rank %d, %s: element %d is %ld, not %ld\n", rank, collective, index,
		received[index], wanted);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void all_reduce(int round, int count)
{
	for (int i = 0; i < count; i++)
		sent[i] = element(round, rank, 0, i);
	MPI_Allreduce(sent, received, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		int64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += element(round, from, 0, i);
		expect("all-reduce", i, sum);
	}
}

static void all_to_all(int round, int count)
{
	for (int i = 0; i < ranks * count; i++)
		sent[i] = element(round, rank, i / count, i % count);
	MPI_Alltoall(sent, count, MPI_INT64_T, received, count, MPI_INT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * count; i++)
		expect("all-to-all", i, element(round, i / count, rank, i % count));
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	sent = calloc(ranks, MAX_COUNT * sizeof(*sent));
	received = calloc(ranks, MAX_COUNT * sizeof(*received));
	if (!sent || !received)
		MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);

	for (int round = 0; round < ROUNDS; round++) {
		for (int count = 1; count <= MAX_COUNT; count *= 32) {
			all_reduce(round, count);
			all_to_all(round, count);
		}
	}
	printf("rank %d of %d checked its results\n", rank, ranks);
	return MPI_Finalize();
}
