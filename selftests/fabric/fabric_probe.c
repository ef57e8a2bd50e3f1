// SPDX-License-Identifier: GPL-2.0
/*
 * Times small writes from one device to another.
 *
 *   fabric_probe QPS DEV IP DEV IP
 *
 * A round is one write of 64 bytes on each queue pair. Rounds are 10 ms apart, and each prints how
 * many seconds it took. The program runs until it is killed or a write fails. Its queue pairs wait
 * half a minute for a silent peer.
 */
#include <err.h>

#include "harness.h"

#define LENGTH 64
#define INTERVAL_SECONDS 0.01

int main(int argc, char **argv)
{
	int qps = argc == 6 ? atoi(argv[1]) : 0;
	struct end *senders;

	if (qps <= 0)
		errx(2, "give a number of queue pairs, and two devices, each with an IP address");
	ports[0] = (struct port){ argv[2], argv[3] };
	ports[1] = (struct port){ argv[4], argv[5] };
	setup.depth = qps;
	open_ends();
	/* The ends' completion queues serve every queue pair, and each of those needs one slot. */
	setup.depth = 1;
	CHECK(senders = calloc(qps, sizeof(*senders)));
	for (int qp = 0; qp < qps; qp++) {
		reconnect();
		senders[qp] = a;
	}

	for (;;) {
		double start = now();

		for (int qp = 0; qp < qps; qp++)
			POST(&senders[qp], IBV_WR_RDMA_WRITE, .length = LENGTH);
		for (int qp = 0; qp < qps; qp++)
			SENT(&a, 0);
		printf("%.6f\n", now() - start);
		fflush(stdout);
		pause_for(INTERVAL_SECONDS);
	}
}
