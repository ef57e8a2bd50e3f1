// SPDX-License-Identifier: GPL-2.0
/*
 * apps_gloo RANK DEVICE GID_INDEX DIRECTORY
 * Gloo's ring all-reduce between two ranks, which meet in DIRECTORY. Every element is checked.
 */
#include <cstdio>
#include <cstdlib>

#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

constexpr int COUNT = 64 * 1024;
constexpr int ROUNDS = 5;

static long element(int round, int rank, int index)
{
	return (index * 2L + rank) * ROUNDS + round;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;

	int rank = atoi(argv[1]);
	auto device = gloo::transport::ibverbs::CreateDevice({ argv[2], 1, atoi(argv[3]) });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
	gloo::rendezvous::FileStore store(argv[4]);
	std::vector<long> data(COUNT);

	context->connectFullMesh(store, device);
	gloo::AllreduceRing<long> all_reduce(context, { data.data() }, COUNT);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < COUNT; i++)
			data[i] = element(round, rank, i);
		all_reduce.run();
		for (int i = 0; i < COUNT; i++) {
			if (data[i] != element(round, 0, i) + element(round, 1, i)) {
				fprintf(stderr, "rank %d: element %d is wrong\n", rank, i);
				return EXIT_FAILURE;
			}
		}
	}
	printf("rank %d of 2 checked its results\n", rank);

	/* Stay until the other rank has its last message, which may have to be sent again. */
	store.set("done" + std::to_string(rank), { 1 });
	store.wait({ "done0", "done1" });
	return EXIT_SUCCESS;
}
