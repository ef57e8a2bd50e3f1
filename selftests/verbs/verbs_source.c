// SPDX-License-Identifier: GPL-2.0
/* A connection that waits while test_connections.py sends it a packet from another address. */
#include "harness.h"

TEST(stranger_changes_nothing)
{
	uint8_t *before;

	connect_pair();
	before = snapshot(&b);
	printf("# connected %u %u %u %lu %u\n", a.qp->qp_num, b.qp->qp_num, setup.psn, a.peer_memory,
	       a.peer_rkey);
	WAIT_FOR(stopping);
	CHECK_SAME(b.memory, before, setup.size);
	transfer_edges(&a, &b, IBV_WR_RDMA_WRITE);
}
