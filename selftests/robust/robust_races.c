// SPDX-License-Identifier: GPL-2.0
/* Objects that are destroyed or changed while another thread keeps packets coming for them. */
#include <pthread.h>

#include "harness.h"

#define ROUNDS scaled(1)
#define IN_FLIGHT 4
#define POISON 0xdb

/* A thread that repeats one operation on the whole of two ends' memory. */
struct requester {
	struct end *from, *to;
	enum ibv_wr_opcode opcode;
	_Atomic long completed;
	_Atomic bool stop;
	pthread_t thread;
};

/* Either end may fail at any time, so errors mean nothing here. */
static void *run_requester(void *argument)
{
	struct requester *requester = argument;
	long posted = 0;

	while (!requester->stop) {
		for (; posted < requester->completed + IN_FLIGHT; posted++)
			TRY_POST(requester->from, requester->opcode, .length = setup.size);
		requester->completed += drain(requester->from->send_cq);
		pause_for(100e-6);
	}
	return NULL;
}

/* Returns at a random moment while the traffic flows. */
static void start_requester(struct requester *requester)
{
	for (uint32_t i = 0; requester->opcode == IBV_WR_SEND && i < setup.depth; i++)
		RECEIVE(requester->to, 0, 0, setup.size);
	OK(pthread_create(&requester->thread, NULL, run_requester, requester));
	WAIT_FOR(requester->completed);
	pause_for(below(2000) * 1e-6);
}

static void stop_requester(struct requester *requester)
{
	requester->stop = true;
	OK(pthread_join(requester->thread, NULL));
}

static void disconnect(struct end *end)
{
	if (end->qp)
		OK(ibv_destroy_qp(end->qp));
	drain(end->send_cq);
	drain(end->recv_cq);
}

static bool filled_with(const uint8_t *memory, uint8_t value)
{
	return memory[0] == value && !memcmp(memory, memory + 1, setup.size - 1);
}

/*
 * Have `revoke` take `owner`'s memory from the device in the midst of the traffic. From then
 * on the memory holds poison, which must neither change nor spread.
 */
static void revoke_during(struct requester *requester, struct end *owner,
			  void (*revoke)(struct end *))
{
	struct end *other = owner == &a ? &b : &a;

	memset(a.memory, 1, setup.size);
	memset(b.memory, 2, setup.size);
	start_requester(requester);
	revoke(owner);
	memset(owner->memory, POISON, setup.size);
	pause_for(0.02);
	stop_requester(requester);
	disconnect(&a);
	disconnect(&b);
	CHECK(filled_with(owner->memory, POISON));
	CHECK(!memchr(other->memory, POISON, setup.size));
}

/* `grant` opens an end's memory to a's requests, and `revoke` closes it. */
static void race_each_operation(struct end *owner, bool sends, void (*grant)(struct end *),
				void (*revoke)(struct end *))
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };

	setup.size = 64 * KIB;
	open_ends();
	for (long round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 2 + sends; i++) {
			reconnect();
			if (grant)
				grant(owner);
			revoke_during(&(struct requester){ .from = &a, .to = &b,
							   .opcode = opcodes[i] },
				      owner, revoke);
		}
	}
}

static struct ibv_mr *region;
static struct ibv_mw *window;

static void grant_region(struct end *end)
{
	region = register_part(end, 0, setup.size, FULL_ACCESS);
	end->lkey = region->lkey;
	if (end == &b)
		a.peer_rkey = region->rkey;
}

static void deregister(struct end *)
{
	OK(ibv_dereg_mr(region));
}

TEST(responder_deregisters)
{
	race_each_operation(&b, true, grant_region, deregister);
}

TEST(requester_deregisters)
{
	race_each_operation(&a, true, grant_region, deregister);
}

static void move_region(struct end *end)
{
	static uint8_t elsewhere[KIB];

	OK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, end->pd, elsewhere,
			sizeof(elsewhere), 0));
}

TEST(responder_reregisters)
{
	race_each_operation(&b, true, grant_region, move_region);
}

static void grant_window(struct end *end)
{
	CHECK(window = ibv_alloc_mw(end->pd, IBV_MW_TYPE_2));
	CHECK(a.peer_rkey = post_bind(end, window, setup.size, REMOTE_ACCESS));
	SENT(end, 0);
}

static void free_window(struct end *)
{
	OK(ibv_dealloc_mw(window));
}

TEST(window_is_freed)
{
	race_each_operation(&b, false, grant_window, free_window);
}

static void invalidate_window(struct end *end)
{
	POST(end, IBV_WR_LOCAL_INV, .immediate = a.peer_rkey);
	/* If the peer's next packet fails the queue pair first, that revokes as well. */
	NEXT(end->send_cq);
}

TEST(window_is_invalidated)
{
	race_each_operation(&b, false, grant_window, invalidate_window);
}

TEST(responder_is_destroyed_with_its_queues)
{
	race_each_operation(&b, true, NULL, destroy_queues);
}

TEST(shared_queue_is_destroyed)
{
	setup.shared_receives = true;
	race_each_operation(&b, true, NULL, destroy_queues);
}

static void reset_or_fail(struct end *end)
{
	move_to(end, below(2) ? IBV_QPS_RESET : IBV_QPS_ERR);
}

TEST(responder_is_reset_or_failed)
{
	race_each_operation(&b, true, NULL, reset_or_fail);
}

TEST(requester_is_reset_or_failed)
{
	race_each_operation(&a, true, NULL, reset_or_fail);
}

static _Atomic long changes;
static _Atomic bool finished;

static void *resize_queues(void *)
{
	for (; !finished; changes++) {
		struct ibv_srq_attr attr = { .max_wr = setup.depth << below(3) };

		OK(ibv_resize_cq(below(2) ? a.send_cq : b.recv_cq, setup.depth << below(3)));
		OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR));
		pause_for(200e-6);
	}
	return NULL;
}

TEST(resizing_loses_nothing)
{
	pthread_t thread;

	setup.size = 32 * KIB;
	setup.shared_receives = true;
	connect_pair();
	OK(pthread_create(&thread, NULL, resize_queues, NULL));
	while (changes < 20 * ROUNDS)
		mixed_round(&a, &b);
	finished = true;
	OK(pthread_join(thread, NULL));
}

/* Something that a thread may do to a connection, with no regard for the others. */
static void random_call(struct end *end, struct end *peer)
{
	struct ibv_qp_attr attr = qp_attr(end, peer);
	struct ibv_qp *tag;

	switch (below(16)) {
	case 0:
		modify(end, attr, below(2) ? IBV_QPS_ERR : IBV_QPS_SQD, IBV_QP_STATE);
		break;
	case 1:
		modify(end, attr, IBV_QPS_RESET, IBV_QP_STATE);
		tag = create_tag(end, end->qp->qp_num, 1 + below(2));
		modify(end, attr, IBV_QPS_INIT, INIT_MASK);
		modify(end, attr, IBV_QPS_RTR, RTR_MASK);
		modify(end, attr, IBV_QPS_RTS, RTS_MASK);
		if (tag)
			OK(ibv_destroy_qp(tag));
		break;
	case 2:
		ibv_req_notify_cq(end->recv_cq, below(2));
		state_of(end);
		break;
	default:
		post_receive(end, 0, 0, setup.size);
		TRY_POST(end, below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1),
			 .length = below(2) ? 8 : setup.size);
		drain(end->send_cq);
		drain(end->recv_cq);
	}
}

static void *make_random_calls(void *)
{
	for (long i = 0; i < 100 * ROUNDS; i++) {
		bool first = below(2);

		random_call(first ? &a : &b, first ? &b : &a);
	}
	return NULL;
}

TEST(threads_change_states_and_tags_at_once)
{
	struct bystander *bystander = start_bystander();
	pthread_t threads[4];

	setup.size = 8 * KIB;
	setup.type = IBV_QPT_DRIVER;
	connect_pair();
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, make_random_calls, NULL));
	OK(system("rdma resource show qp -dd >/dev/null"));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	finish_bystander(bystander);
}
