// SPDX-License-Identifier: GPL-2.0
#include "random_work.h"

#define DATAGRAM_MTU 4096
#define WRONG_KEY 0x80

static const struct operation {
	const char *name;
	enum ibv_wr_opcode opcode;
	/* What it needs of the peer's memory. */
	unsigned int right;
	bool receive;
} operations[] = {
	{ "send", IBV_WR_SEND, 0, true },
	{ "send_imm", IBV_WR_SEND_WITH_IMM, 0, true },
	{ "write", IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, false },
	{ "write_imm", IBV_WR_RDMA_WRITE_WITH_IMM, IBV_ACCESS_REMOTE_WRITE, true },
	{ "read", IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, false },
	{ "fetch_add", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC, false },
	{ "compare_swap", IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC, false },
	/* These only end a batch. */
	{ "send_inv", IBV_WR_SEND_WITH_INV, 0, true },
	{ "atomic_write", IBV_WR_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE, false },
	{ "flush", IBV_WR_FLUSH, IBV_ACCESS_FLUSH_GLOBAL, false },
};

/* A request in the making. */
struct draft {
	const struct operation *operation;
	struct ibv_send_wr wr;
	struct ibv_sge sges[4 * MAX_SGE];
	struct work *work;
	uint32_t length, rkey;
	uint64_t remote;
};

uint32_t roll(uint32_t bound)
{
	return random() % bound;
}

bool datagrams(void)
{
	return setup.type == IBV_QPT_UD;
}

static bool is_atomic(const struct draft *draft)
{
	return draft->operation->right == IBV_ACCESS_REMOTE_ATOMIC;
}

static bool fetches(const struct draft *draft)
{
	return is_atomic(draft) || draft->wr.opcode == IBV_WR_RDMA_READ;
}

static bool is_extended(const struct draft *draft)
{
	return draft->wr.opcode == IBV_WR_FLUSH || draft->wr.opcode == IBV_WR_ATOMIC_WRITE;
}

static uint32_t random_length(void)
{
	uint32_t mtu = datagrams() ? DATAGRAM_MTU / 2 : mtu_bytes();

	return PICK(0, 1 + roll(8), 1 + roll(MAX_INLINE), mtu - 1 + roll(3), 2 * mtu,
		    1 + roll(2 * mtu));
}

/* Cut `length` bytes at `offset` into pieces, of which some may be empty, with gaps between. */
static int scatter(struct ibv_sge *sges, const struct end *end, size_t offset, uint32_t length)
{
	int count = length ? PICK(1, 1, 2, 3, MAX_SGE) : roll(3);

	for (int i = 0; i < count; i++) {
		uint32_t piece = i == count - 1 ? length : roll(4) ? roll(length + 1) : 0;

		offset += roll(16);
		sges[i] = buffer(end, offset, piece);
		offset += piece;
		length -= piece;
	}
	return count;
}

/* A key that does not give `right` to all of a range, and the name of the reason. */
static const char *bad_key(const struct side *side, uint32_t *key, uint64_t address,
			   uint32_t length, unsigned int right, bool remote)
{
	unsigned int access = right == IBV_ACCESS_LOCAL_WRITE ? 0 : RIGHTS & ~right;
	struct ibv_pd *pd = side->end->pd;
	const char *fault = "right";
	struct ibv_mr *mr;

	switch (roll(right ? 4 : 3)) {
	case 0:
		*key ^= WRONG_KEY;
		return "key";
	case 1:
		/* A local fault is at the first byte, so that no part of the message is sent. */
		address += remote ? PICK(-1, 1) : 1;
		access = RIGHTS;
		fault = "range";
		break;
	case 2:
		pd = side->other_pd;
		access = RIGHTS;
		fault = "domain";
	}
	CHECK(mr = ibv_reg_mr(pd, (void *)address, length ?: 1, access));
	*key = remote ? mr->rkey : mr->lkey;
	return fault;
}

static const char *spoil_list(const struct side *side, struct ibv_sge *sges, int count, bool sink)
{
	while (!sges->length && --count)
		sges++;
	return bad_key(side, &sges->lkey, sges->addr, sges->length,
		       sink ? IBV_ACCESS_LOCAL_WRITE : 0, false);
}

int add_receive(struct side *side, uint32_t room, bool spoilt)
{
	struct receive receive = { new_work(), room, NULL };
	struct work *work = receive.work;
	struct ibv_recv_wr *bad, wr = { .wr_id = work - works, .sg_list = work->sink };
	struct end *end = side->end;
	int error;

	wr.num_sge = work->sinks = scatter(work->sink, end, RECEIVE_SLOT(side->posted), room);
	if (spoilt)
		receive.fault = spoil_list(side, work->sink, work->sinks, true);
	error = end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
	if (!error)
		side->receives[side->posted++ % RECEIVES] = receive;
	return error;
}

/* Give a message the receive that is `next` in the peer's queue. Returns whether all is well. */
static bool match_receive(struct side *peer, struct draft *draft, unsigned int *next, bool spoil)
{
	uint32_t needed = (draft->operation->right ? 0 : draft->length) + datagrams() * GRH_BYTES;
	struct receive *receive = &peer->receives[*next % RECEIVES];

	if (*next == peer->posted) {
		int fault = spoil ? 1 + roll(needed ? 3 : 1) : 0;
		uint32_t lack = needed ? PICK(1, 1 + roll(needed)) : 0;

		if (fault == 1 ||
		    add_receive(peer, fault == 2 ? needed - lack : needed + PICK(0, 1, 100), fault == 3)) {
			describe(" !no_receive");
			return false;
		}
	}
	++*next;
	receive->work->invalidated = draft->wr.invalidate_rkey;
	describe(" room=%u", receive->room);
	if (receive->room < needed)
		describe(" !short_receive");
	else if (receive->fault && needed)
		describe(" !receive_%s", receive->fault);
	else
		return true;
	return false;
}

/* A fault that the requester finds by itself. */
static void spoil_request(struct side *side, struct draft *draft)
{
	struct ibv_send_wr *wr = &draft->wr;

	wr->send_flags &= ~IBV_SEND_INLINE;
	if (draft->length && roll(4)) {
		describe(" !local_%s", spoil_list(side, draft->sges, wr->num_sge, fetches(draft)));
	} else if (is_atomic(draft)) {
		draft->sges[0].length = PICK(4, 16);
		describe(" !atomic_length_%u", draft->sges[0].length);
	} else if (!fetches(draft) && roll(2)) {
		draft->sges[0] = buffer(side->end, 0, 4 * KIB);
		wr->num_sge = 1;
		wr->send_flags |= IBV_SEND_INLINE;
		describe(" !long_inline");
	} else {
		wr->num_sge = ARRAY_SIZE(draft->sges);
		describe(" !long_list");
	}
}

/* Returns whether the datagram will reach the peer's queue pair. */
static bool address_datagram(struct side *side, struct draft *draft, bool spoil)
{
	struct ibv_send_wr *wr = &draft->wr;

	wr->wr.ud.ah = side->end->ah;
	wr->wr.ud.remote_qpn = side->end->peer_qpn;
	wr->wr.ud.remote_qkey = QKEY;
	switch (spoil ? roll(5) : 5) {
	case 0:
		wr->wr.ud.remote_qkey ^= 1;
		describe(" !qkey");
		return false;
	case 1:
		wr->wr.ud.remote_qpn ^= 0x4000;
		describe(" !qp_number");
		return false;
	case 2:
		draft->sges[0] = buffer(side->end, 0, DATAGRAM_MTU + PICK(1, 4, 1000));
		wr->num_sge = 1;
		wr->send_flags &= ~IBV_SEND_INLINE;
		describe(" !long_datagram");
		return false;
	case 3:
		wr->opcode = IBV_WR_RDMA_WRITE;
		describe(" !opcode");
		return false;
	case 4:
		wr->wr.ud.remote_qkey = 0x80000000;
		describe(" own_qkey");
	}
	return true;
}

/* Returns whether the peer should allow the access. */
static bool address_memory(struct side *peer, struct draft *draft, bool spoil)
{
	unsigned int right = draft->operation->right;
	bool aligned = is_atomic(draft) || draft->wr.opcode == IBV_WR_ATOMIC_WRITE;
	bool windowed = peer->window && draft->wr.opcode != IBV_WR_FLUSH && !spoil && roll(2);
	size_t offset = aligned ? 8 + 8 * roll(4) : 1 + roll(64);
	size_t target = TARGET_SLOT(windowed ? 0 : roll(TARGETS)) + offset;

	draft->remote = (uintptr_t)peer->end->memory + target;
	draft->rkey = windowed ? peer->window->rkey : peer->end->mr->rkey;
	draft->work->target = buffer(peer->end, target, draft->length);
	draft->wr.wr.atomic.compare_add = roll(2) ? *word(peer->end, target & ~7) : roll(1000);
	describe(" at=%zu%s", target, windowed ? " window" : "");
	if (windowed && peer->window_access & IBV_ACCESS_ZERO_BASED)
		draft->remote = offset;
	if (!(peer->qp_access & right)) {
		describe(" !qp_right");
	} else if (windowed && !peer->bound) {
		describe(" !window_unbound");
	} else if (windowed && !(peer->window_access & right)) {
		describe(" !window_right");
	} else if (windowed && offset + draft->length > SLOT / 2) {
		describe(" !window_range");
	} else if (spoil && aligned && !roll(4)) {
		draft->remote += 4;
		describe(" !misaligned");
	} else if (spoil) {
		describe(" !remote_%s",
			 bad_key(peer, &draft->rkey, draft->remote, draft->length, right, true));
	} else {
		return true;
	}
	return false;
}

bool choose_invalidation(struct side *owner, uint32_t *key)
{
	/* rxe 7.2 follows a null pointer if it invalidates a window of type 2 that is not bound. */
	if (!owner->bound) {
		*key = owner->end->mr->rkey ^ (roll(2) ? WRONG_KEY : 0);
		describe(*key == owner->end->mr->rkey ? " !invalidate_region" : " !invalidate_key");
		return false;
	}
	*key = owner->window->rkey;
	if (owner->window->type == IBV_MW_TYPE_1)
		describe(" !invalidate_type_1");
	return owner->window->type == IBV_MW_TYPE_2;
}

static void begin_draft(struct side *side, struct draft *draft, int index, bool last)
{
	size_t choices = datagrams() ? 2 : ARRAY_SIZE(operations) - (last ? 0 : 3);
	const struct operation *operation = &operations[roll(choices)];
	struct ibv_send_wr *wr = &draft->wr;

	/* Without a window to invalidate, this fails, and so would end too many programs. */
	if (operation->opcode == IBV_WR_SEND_WITH_INV && !side->peer->bound && roll(4))
		operation = operations;
	*draft = (struct draft){ .operation = operation, .work = new_work() };
	*wr = (struct ibv_send_wr){ .wr_id = draft->work - works, .opcode = operation->opcode };
	wr->sg_list = draft->sges;
	wr->imm_data = random();
	if (is_atomic(draft) || wr->opcode == IBV_WR_ATOMIC_WRITE) {
		draft->length = 8;
		draft->sges[wr->num_sge++] = buffer(side->end, index * SLOT + 8, 8);
	} else {
		draft->length = random_length();
		wr->num_sge = scatter(draft->sges, side->end, index * SLOT, draft->length);
	}
	if (fetches(draft))
		memcpy(draft->work->sink, draft->sges, sizeof(draft->work->sink));
	draft->work->sinks = fetches(draft) ? wr->num_sge : 0;
	wr->send_flags = roll(2) * IBV_SEND_SIGNALED;
	wr->send_flags |= roll(3) ? 0 : IBV_SEND_SOLICITED;
	if (!fetches(draft) && !is_extended(draft) && draft->length <= MAX_INLINE && roll(2))
		wr->send_flags |= IBV_SEND_INLINE;
	describe("%s %lu:%s bytes=%u sges=%d flags=%#x", index ? ";" : "", wr->wr_id,
		 operation->name, draft->length, wr->num_sge, wr->send_flags);
}

static void finish_draft(struct draft *draft)
{
	struct ibv_send_wr *wr = &draft->wr;

	if (is_atomic(draft)) {
		wr->wr.atomic.remote_addr = draft->remote;
		wr->wr.atomic.rkey = draft->rkey;
		wr->wr.atomic.swap = random();
	} else if (draft->operation->right) {
		wr->wr.rdma.remote_addr = draft->remote;
		wr->wr.rdma.rkey = draft->rkey;
	}
}

static int post_extended(struct end *end, const struct draft *draft)
{
	struct ibv_qp_ex *qp = start_batch(end);
	uint64_t value = random();

	qp->wr_id = draft->wr.wr_id;
	qp->wr_flags = draft->wr.send_flags;
	if (draft->wr.opcode == IBV_WR_ATOMIC_WRITE) {
		ibv_wr_atomic_write(qp, draft->rkey, draft->remote, &value);
	} else {
		int level = PICK(IBV_FLUSH_RANGE, IBV_FLUSH_MR);

		describe(level == IBV_FLUSH_MR ? " whole_region" : " range");
		ibv_wr_flush(qp, draft->rkey, draft->remote, draft->length, IBV_FLUSH_GLOBAL, level);
	}
	return ibv_wr_complete(qp);
}

void post_batch(struct side *side, int count, bool may_spoil)
{
	/* With others in flight, the moment at which a local fault is found would matter. */
	bool local_fault = may_spoil && !roll(12), fetched = false, good = true, invalidates = false;
	enum ibv_qp_state state = state_of(side->end);
	struct draft drafts[BATCH], *draft = drafts;
	struct side *peer = side->peer;
	unsigned int next = peer->taken;
	struct ibv_send_wr *bad;
	int error = 0;

	for (int i = 0;; draft = &drafts[++i]) {
		bool last = local_fault || i == count - 1, spoil = may_spoil && !roll(12);
		bool spoil_receive = false, arrives = true;

		begin_draft(side, draft, i, last && !local_fault);
		spoil &= !local_fault;
		if (draft->operation->receive && spoil && roll(2))
			spoil_receive = true, spoil = false;
		if (datagrams())
			good = arrives = address_datagram(side, draft, spoil);
		else if (draft->operation->right)
			good = address_memory(peer, draft, spoil);
		else if (draft->wr.opcode == IBV_WR_SEND_WITH_INV)
			good = invalidates = choose_invalidation(peer, &draft->wr.invalidate_rkey);
		if (draft->operation->receive && (arrives || next == peer->posted))
			good &= match_receive(peer, draft, &next, spoil_receive && good);
		if (local_fault && good)
			spoil_request(side, draft);
		finish_draft(draft);
		/* Without a fence, a later request may change what a read or an atomic fetches. */
		if (fetched)
			draft->wr.send_flags |= IBV_SEND_FENCE;
		fetched |= fetches(draft);
		if (i && !is_extended(draft))
			draft[-1].wr.next = &draft->wr;
		if (last || (!good && (datagrams() || roll(2))))
			break;
		if (!good) {
			/* A good write behind the fault must have no effect. */
			draft = &drafts[++i];
			*draft = (struct draft){ .work = new_work() };
			draft->sges[0] = buffer(side->end, i * SLOT, 8);
			draft->wr = work_request(side->end, (struct request){
				IBV_WR_RDMA_WRITE, draft->work - works, .remote = TARGET_SLOT(TARGETS) - 8 });
			draft->wr.sg_list = draft->sges;
			draft->wr.num_sge = 1;
			draft[-1].wr.next = &draft->wr;
			describe("; %lu:trailing_write", draft->wr.wr_id);
			break;
		}
	}
	draft->wr.send_flags |= IBV_SEND_SIGNALED;
	if (!is_extended(drafts))
		error = ibv_post_send(side->end->qp, &drafts->wr, &bad);
	if (!error && is_extended(draft))
		error = post_extended(side->end, draft);
	observe(side->end, error, error || state == IBV_QPS_SQD ? NULL : draft->work);
	if (invalidates && peer->receives[(next - 1) % RECEIVES].work->completed)
		peer->bound = false;
}
