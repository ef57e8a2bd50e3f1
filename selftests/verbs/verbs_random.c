// SPDX-License-Identifier: GPL-2.0
/*
 * Runs a short random verbs program, valid or not, for each of $SEEDS, and prints its trace. A
 * program depends only on its seed and on the results so far. test_differential.py compares them.
 */
#include <sys/wait.h>

#include "random_work.h"

#define STEPS 16

static struct side sides[] = { { .end = &a, .peer = &sides[1] }, { .end = &b, .peer = &sides[0] } };

/* rxe does not always say which request it refused, which post_wr() requires. */
static int post_one(const struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	wr.send_flags = IBV_SEND_SIGNALED;
	return ibv_post_send(end->qp, &wr, &bad);
}

static void bind_window(struct side *side)
{
	struct end *end = side->end;
	struct ibv_mw_bind_info info = { end->mr, (uintptr_t)end->memory + TARGET_SLOT(0), SLOT / 2,
					 PICK(REMOTE_ACCESS, REMOTE_ACCESS, 2 * roll(8)) };
	struct work *work = new_work();
	struct ibv_send_wr wr = { .wr_id = work - works, .opcode = IBV_WR_BIND_MW };
	struct ibv_mw *mw = side->window ?: ibv_alloc_mw(end->pd, PICK(IBV_MW_TYPE_1, IBV_MW_TYPE_2));
	uint32_t old_key;
	int error;

	CHECK(side->window = mw);
	old_key = mw->rkey;
	describe(" %lu:bind type=%d access=%#x", wr.wr_id, mw->type, info.mw_access_flags);
	switch (side->bound && mw->type == IBV_MW_TYPE_2 ? 0 : 1 + roll(20)) {
	case 0:
		describe(" !already_bound");
		break;
	case 1:
		info.mr = register_part(end, TARGET_SLOT(0), info.length - 1, RIGHTS);
		describe(" !bind_range");
		break;
	case 2:
		info.mr = register_part(end, 0, setup.size, RIGHTS & ~IBV_ACCESS_MW_BIND);
		describe(" !bind_right");
		break;
	case 3:
		info.mr = register_part(end, 0, setup.size, IBV_ACCESS_MW_BIND);
		info.mw_access_flags |= IBV_ACCESS_REMOTE_WRITE;
		describe(" !bind_read_only");
		break;
	case 4:
		CHECK(info.mr = ibv_reg_mr(side->other_pd, end->memory, setup.size, RIGHTS));
		describe(" !bind_domain");
		break;
	case 5:
		info.length = 0;
		describe(" empty");
		break;
	case 6 ... 8:
		info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
		describe(" zero_based");
	}
	wr.send_flags = IBV_SEND_SIGNALED;
	wr.bind_mw = (typeof(wr.bind_mw)){ mw, ibv_inc_rkey(old_key), info };
	if (mw->type == IBV_MW_TYPE_1)
		error = ibv_bind_mw(end->qp, mw, &(struct ibv_mw_bind){ wr.wr_id, wr.send_flags, info });
	else
		error = post_one(end, wr);
	observe(end, error, error ? NULL : work);
	mw->rkey = old_key;
	if (work->completed && !work->status) {
		mw->rkey = wr.bind_mw.rkey;
		side->bound = info.length;
		side->window_access = info.mw_access_flags;
	}
}

static void invalidate(struct side *side)
{
	struct work *work = new_work();
	uint32_t key;
	int error;

	describe(" %td:local_inv", work - works);
	choose_invalidation(side, &key);
	error = post_one(side->end, (struct ibv_send_wr){ work - works, .opcode = IBV_WR_LOCAL_INV,
							  .invalidate_rkey = key });
	observe(side->end, error, error ? NULL : work);
	side->bound &= !work->completed || work->status;
}

static void free_window(struct side *side)
{
	if (side->window)
		OK(ibv_dealloc_mw(side->window));
	side->window = NULL;
	side->bound = false;
}

static void change_state(struct side *side, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .en_sqd_async_notify = roll(2) };
	int mask = state == IBV_QPS_SQD && attr.en_sqd_async_notify ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0;

	describe(" modify state=%d%s", state, mask ? " notify" : "");
	observe(side->end, modify(side->end, attr, state, IBV_QP_STATE | mask), NULL);
}

static void post_spare_receive(struct side *side)
{
	describe(" receive");
	observe(side->end, add_receive(side, LONGEST + GRH_BYTES, false), NULL);
}

static void reset(struct side *side)
{
	free_window(side);
	move_to(side->end, IBV_QPS_RESET);
	if (!side->end->srq)
		side->taken = side->posted;
}

/* Connect again, after a post in a state before RTS. */
static void reconnect_sides(struct side *side)
{
	struct ibv_qp_attr attr = qp_attr(side->end, side->peer->end);
	int stage = roll(3);

	reset(side);
	reset(side->peer);
	if (stage > 0)
		OK(modify(side->end, attr, IBV_QPS_INIT,
			  INIT_MASK ^ (datagrams() ? IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY : 0)));
	if (stage > 1)
		OK(modify(side->end, attr, IBV_QPS_RTR, datagrams() ? IBV_QP_STATE : RTR_MASK));
	setup.psn = random() & 0xffffff;
	describe(" reset");
	if (roll(2)) {
		post_spare_receive(side);
	} else {
		struct request send = { IBV_WR_SEND, .id = new_work() - works };

		describe(" send");
		observe(side->end, post_one(side->end, work_request(side->end, send)), NULL);
	}
	/* rxe keeps a send that it refused, and only a second reset gets its requester past it. */
	reset(side);
	reset(side);
	connect_ends(&a, &b);
	sides[0].qp_access = sides[1].qp_access = setup.qp_access;
}

static void retire_receives(void)
{
	for (struct side *side = sides; side < sides + ARRAY_SIZE(sides); side++)
		while (side->taken != side->posted &&
		       side->receives[side->taken % RECEIVES].work->completed)
			side->taken++;
}

static bool ready(void)
{
	return state_of(&a) == IBV_QPS_RTS && state_of(&b) == IBV_QPS_RTS;
}

static void take_step(struct side *side)
{
	struct end *end = side->end;
	int choice = roll(40), value = roll(4);

	retire_receives();
	if (!ready()) {
		/* A request to a dead peer lasts until the retries end, so it is rare. */
		if (choice < 10 && (state_of(end) == IBV_QPS_ERR || !choice))
			post_batch(side, 1, false);
		else if (choice < 14 && side->posted - side->taken < RECEIVES - BATCH)
			post_spare_receive(side);
		else if (choice < 18)
			change_state(side, PICK(IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR));
		else
			reconnect_sides(side);
	} else if (choice < 2 && side->posted - side->taken < RECEIVES - BATCH) {
		post_spare_receive(side);
	} else if (choice < 7) {
		describe(" arm %s%s", value ? "recv" : "send", choice < 5 ? " solicited" : "");
		observe(end, ibv_req_notify_cq(value ? end->recv_cq : end->send_cq, choice < 5), NULL);
	} else if (choice < 9 && end->srq) {
		struct ibv_srq_attr attr = { .srq_limit = value };

		describe(" srq_limit=%d", value);
		observe(end, ibv_modify_srq(end->srq, &attr, IBV_SRQ_LIMIT), NULL);
	} else if (choice == 9) {
		change_state(side, PICK(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQE, IBV_QPS_ERR));
	} else if (choice == 12 && !datagrams()) {
		struct ibv_qp_attr attr = { .qp_access_flags = setup.qp_access & ~(2 << value % 3) };

		side->qp_access = attr.qp_access_flags;
		describe(" modify access=%#x", side->qp_access);
		observe(end, modify(end, attr, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), NULL);
	} else if (choice > 12 && choice < 18 && !datagrams()) {
		if (side->bound ? value : choice == 13 && !value)
			invalidate(side);
		else
			bind_window(side);
	} else {
		post_batch(side, 1 + value, true);
	}
}

/* This can only end a program: rxe does not reliably leave SQD, nor resume what was posted there. */
static void drain_send_queue(struct side *side)
{
	change_state(side, IBV_QPS_SQD);
	retire_receives();
	post_batch(side->peer, 1, false);
	retire_receives();
	post_batch(side, 1, false);
}

static struct ibv_qp *create_qp_signalling_all(struct ibv_context *context,
					       struct ibv_qp_init_attr_ex *attr)
{
	attr->sq_sig_all = 1;
	return ibv_create_qp_ex(context, attr);
}

static void run_program(unsigned int seed)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = RECEIVES, .max_sge = MAX_SGE } };
	bool shared;

	srandom(seed);
	setup.type = roll(4) ? IBV_QPT_RC : IBV_QPT_UD;
	setup.mtu = PICK(IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096);
	setup.size = TARGET_SLOT(TARGETS + RECEIVES);
	setup.depth = 2 * RECEIVES;
	setup.psn = PICK(0, 0xfffffe, random() & 0xffffff);
	setup.qp_access = REMOTE_ACCESS | IBV_ACCESS_FLUSH_GLOBAL;
	setup.timeout = 13;
	setup.rnr_retry = roll(2);
	setup.send_ops = datagrams() ? 0 : IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
	setup.create = roll(4) ? NULL : create_qp_signalling_all;
	shared = !roll(4);
	printf("program %u %s mtu=%u rnr_retry=%d%s%s\n", seed, datagrams() ? "UD" : "RC", mtu_bytes(),
	       setup.rnr_retry, shared ? " srq" : "", setup.create ? " sq_sig_all" : "");
	open_ends();
	for (struct side *side = sides; side < sides + ARRAY_SIZE(sides); side++) {
		side->end->mr = register_part(side->end, 0, setup.size, RIGHTS);
		side->qp_access = setup.qp_access;
		CHECK(side->other_pd = ibv_alloc_pd(side->end->context));
		if (shared)
			CHECK(side->end->srq = ibv_create_srq(side->end->pd, &srq));
	}
	reconnect();
	start_trace();
	for (int step = 0; step < STEPS; step++)
		take_step(&sides[!roll(3)]);
	if (ready())
		drain_send_queue(&sides[0]);
	free_window(&sides[0]);
	free_window(&sides[1]);
}

TEST(programs)
{
	char *seeds = getenv("SEEDS"), *seed;
	int status, failures = 0;

	CHECK(seeds);
	while ((seed = strsep(&seeds, " "))) {
		pid_t child = fork();

		if (!child) {
			setvbuf(stdout, NULL, _IOFBF, 0);
			run_program(atoi(seed));
			exit(EXIT_SUCCESS);
		}
		CHECK_EQ(waitpid(child, &status, 0), child);
		failures += status != 0;
	}
	OK(failures);
}
