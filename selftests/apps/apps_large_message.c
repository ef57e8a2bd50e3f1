// SPDX-License-Identifier: GPL-2.0
/* Rank 0 sends rank 1 one MPI message of more than 65,536 packets, and every word is checked. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (300 * 1024 * 1024 / (int)sizeof(uint64_t))

static uint64_t element(int index)
{
	return (index + 1) * 0x9e3779b97f4a7c15;
}

int main(int argc, char **argv)
{
	uint64_t *message = calloc(COUNT, sizeof(*message));
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (!message)
		MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);

	if (rank == 0) {
		for (int i = 0; i < COUNT; i++)
			message[i] = element(i);
		MPI_Send(message, COUNT, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
	} else {
		MPI_Recv(message, COUNT, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	for (int i = 0; i < COUNT; i++) {
		if (message[i] != element(i)) {
			fprintf(stderr, "rank %d: element %d is wrong\n", rank, i);
			MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
		}
	}
	printf("rank %d of 2 checked its results\n", rank);
	return MPI_Finalize();
}
