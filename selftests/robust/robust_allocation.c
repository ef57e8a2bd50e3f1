// SPDX-License-Identifier: GPL-2.0
/* Each verb with each of its allocations failing in turn. Needs CONFIG_FAULT_INJECTION. */
#include <fcntl.h>

#include "harness.h"

static int fail_nth;

/* Make this thread's allocation number `n` fail. */
static void arm(int n)
{
	if (!fail_nth)
		CHECK((fail_nth = open("/proc/thread-self/fail-nth", O_RDWR)) >= 0);
	CHECK(dprintf(fail_nth, "%d", n) > 0);
}

/* Tell whether it came to that allocation. */
static bool disarm(void)
{
	char left[16];

	CHECK(pread(fail_nth, left, sizeof(left), 0) > 0);
	arm(0);
	return left[0] == '0';
}

/*
 * Try `attempt` with its first allocation failing, then its second, until it gets through
 * undisturbed. `undo` follows every other success.
 */
#define DESPITE_FAILURES(attempt, undo)                                 \
	for (int n_ = 1;; n_++) {                                       \
		bool worked_, disturbed_;                               \
		arm(n_);                                                \
		worked_ = (attempt);                                    \
		disturbed_ = disarm();                                  \
		if (!disturbed_) {                                      \
			CHECK(worked_);                                 \
			printf("# %d failures: %s\n", n_ - 1, #attempt); \
			break;                                          \
		}                                                       \
		if (worked_)                                            \
			OK(undo);                                       \
	}

static void make_end(struct end *end, const struct port *port)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = setup.depth, .max_sge = 1 } };
	struct ibv_qp_init_attr_ex attr;
	struct ibv_device *device;

	open_end(end, port);
	device = end->context->device;
	DESPITE_FAILURES(end->context = ibv_open_device(device), ibv_close_device(end->context));
	DESPITE_FAILURES(end->pd = ibv_alloc_pd(end->context), ibv_dealloc_pd(end->pd));
	DESPITE_FAILURES(end->mr = ibv_reg_mr(end->pd, end->memory, setup.size, FULL_ACCESS),
			 ibv_dereg_mr(end->mr));
	end->lkey = end->mr->lkey;
	end->channel = NULL;
	make_cqs(end);
	DESPITE_FAILURES(end->recv_cq = ibv_create_cq(end->context, setup.depth, end, NULL, 0),
			 ibv_destroy_cq(end->recv_cq));
	if (setup.shared_receives)
		DESPITE_FAILURES(end->srq = ibv_create_srq(end->pd, &srq), ibv_destroy_srq(end->srq));
	attr = qp_init_attr(end);
	DESPITE_FAILURES(end->qp = ibv_create_qp_ex(end->context, &attr), ibv_destroy_qp(end->qp));
}

static int back_to_init(struct end *end, struct ibv_qp_attr attr)
{
	move_to(end, IBV_QPS_RESET);
	return modify(end, attr, IBV_QPS_INIT, INIT_MASK);
}

static void make_connection(void)
{
	struct ibv_qp_attr attr;

	setup.size = 32 * KIB;
	setup.depth = 8;
	open_end(&a, &ports[0]);
	create_qp(&a);
	make_end(&b, &ports[1]);
	connect_end(&a, &b);
	set_remote(&b, &a);
	attr = qp_attr(&b, &a);
	OK(back_to_init(&b, attr));
	DESPITE_FAILURES(!modify(&b, attr, IBV_QPS_RTR, RTR_MASK), back_to_init(&b, attr));
	DESPITE_FAILURES(!modify(&b, attr, IBV_QPS_RTS, RTS_MASK),
			 back_to_init(&b, attr) || modify(&b, attr, IBV_QPS_RTR, RTR_MASK));
}

TEST(connection)
{
	make_connection();
	mixed_round(&a, &b);
	mixed_round(&b, &a);
}

/* A failure leaves the object as it was, and in working order. */
static bool still_works(int error)
{
	char left[16] = "";

	CHECK(pread(fail_nth, left, sizeof(left) - 1, 0) > 0);
	arm(0);
	exchange(&a, &b);
	arm(atoi(left));
	return !error;
}

TEST(changes_to_objects_in_use)
{
	struct ibv_srq_attr attr = { .max_wr = 64 };
	struct ibv_mw *mw;

	setup.shared_receives = true;
	make_connection();
	DESPITE_FAILURES(still_works(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
						  b.memory, setup.size, 0)), 0);
	DESPITE_FAILURES(mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2), ibv_dealloc_mw(mw));
	DESPITE_FAILURES(still_works(ibv_resize_cq(b.recv_cq, 64)), 0);
	DESPITE_FAILURES(still_works(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR)), 0);
	CHECK(a.peer_rkey = post_bind(&b, mw, setup.size, REMOTE_ACCESS));
	SENT(&b, 0);
	mixed_round(&a, &b);
}

TEST(tags)
{
	struct ibv_qp *tag;

	setup.type = IBV_QPT_DRIVER;
	create_pair();
	DESPITE_FAILURES(tag = create_tag(&b, b.qp->qp_num, 1), ibv_destroy_qp(tag));
	OK(ibv_destroy_qp(tag));
	connect_ends(&a, &b);
	mixed_round(&a, &b);
}

TEST(datagrams)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 7 } };
	struct ibv_qp_attr attr;

	setup.type = IBV_QPT_UD;
	connect_pair();
	attr = qp_attr(&a, &b);
	DESPITE_FAILURES(a.ah = ibv_create_ah(a.pd, &attr.ah_attr), ibv_destroy_ah(a.ah));
	DESPITE_FAILURES(!ibv_attach_mcast(b.qp, &group, 0), ibv_detach_mcast(b.qp, &group, 0));
	RECEIVE(&b, 0, 0, KIB);
	POST(&a, IBV_WR_SEND, .length = 100);
	RECEIVED(&b, 0);
	CHECK_SAME(b.memory + sizeof(struct ibv_grh), a.memory, 100);
}
