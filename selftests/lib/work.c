// SPDX-License-Identifier: GPL-2.0
#include "harness.h"

#include <poll.h>

/* Odd, so that messages start at every alignment. */
#define GAP 13
#define IMMEDIATE 0xa1b2c300

struct ibv_sge buffer(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->memory + offset, length,
				 end->lkey };
}

struct ibv_send_wr work_request(const struct end *end, struct request request)
{
	struct ibv_send_wr wr = {
		.wr_id = request.id,
		.opcode = request.opcode,
		.send_flags = request.flags |
			      (request.unsignalled ? 0 : IBV_SEND_SIGNALED),
		.imm_data = request.immediate,
	};

	if (end->ah) {
		wr.wr.ud.ah = end->ah;
		wr.wr.ud.remote_qpn = end->peer_qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = end->peer_memory + request.remote;
		wr.wr.atomic.rkey = end->peer_rkey;
		wr.wr.atomic.compare_add = request.compare_add;
		wr.wr.atomic.swap = request.swap;
	} else {
		wr.wr.rdma.remote_addr = end->peer_memory + request.remote;
		wr.wr.rdma.rkey = end->peer_rkey;
	}
	return wr;
}

int post_wr(const struct end *end, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad = NULL;
	int error = ibv_post_send(end->qp, wr, &bad);

	CHECK(bad == (error ? wr : NULL));
	return error;
}

int post_request(const struct end *end, struct request request)
{
	struct ibv_sge sge = buffer(end, request.local, request.length);
	struct ibv_send_wr wr = work_request(end, request);

	wr.sg_list = &sge;
	wr.num_sge = request.length > 0;
	return post_wr(end, &wr);
}

int post_receive(const struct end *end, uint64_t id, size_t offset,
		 uint32_t length)
{
	struct ibv_sge sge = buffer(end, offset, length);
	struct ibv_recv_wr *bad, wr = { id, NULL, &sge, length > 0 };

	return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) :
			  ibv_post_recv(end->qp, &wr, &bad);
}

uint32_t post_bind(const struct end *end, struct ibv_mw *mw, size_t length, unsigned int access)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey),
			     { end->mr, (uintptr_t)end->memory, length, access } },
	};

	return post_wr(end, &wr) ? 0 : wr.bind_mw.rkey;
}

struct ibv_qp_ex *start_batch(const struct end *end)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

	CHECK(qp);
	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq)
{
	double until = now() + PATIENCE_SECONDS;
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)) && now() < until)
		pause_for(200e-6);
	if (polled != 1)
		fail_at(file, line, "no completion: polling gives %d", polled);
	return wc;
}

struct ibv_wc completion_at(const char *file, int line, struct ibv_cq *cq,
			    uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion_at(file, line, cq);

	if (wc.wr_id != id || wc.status != status)
		fail_at(file, line, "request %lu: %s; wanted request %lu: %s",
			wc.wr_id, ibv_wc_status_str(wc.status), id,
			ibv_wc_status_str(status));
	return wc;
}

static bool readable_within(int fd, double seconds)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };

	return poll(&watch, 1, seconds * 1000) > 0;
}

struct ibv_async_event event_at(const char *file, int line,
				const struct end *end, enum ibv_event_type type)
{
	struct ibv_async_event event;

	while (readable_within(end->context->async_fd, PATIENCE_SECONDS) &&
	       !ibv_get_async_event(end->context, &event)) {
		ibv_ack_async_event(&event);
		if (event.event_type == type)
			return event;
		/* Addresses come and go with the link, at no fixed time. */
		if (event.event_type != IBV_EVENT_GID_CHANGE)
			fail_at(file, line, "event: %s; wanted: %s",
				ibv_event_type_str(event.event_type),
				ibv_event_type_str(type));
	}
	fail_at(file, line, "no event: %s", ibv_event_type_str(type));
}

void same_at(const char *file, int line, const uint8_t *actual,
	     const uint8_t *wanted, size_t length)
{
	if (!memcmp(actual, wanted, length))
		return;
	for (size_t i = 0; i < length; i++)
		if (actual[i] != wanted[i])
			fail_at(file, line, "byte %zu of %zu is %#x, not %#x", i,
				length, actual[i], wanted[i]);
	fail_at(file, line, "bytes arrived during the comparison");
}

int drain(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int successes = 0;

	while (ibv_poll_cq(cq, 1, &wc) == 1)
		successes += wc.status == IBV_WC_SUCCESS;
	return successes;
}

bool stays_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	pause_for(QUIET_SECONDS);
	return ibv_poll_cq(cq, 1, &wc) == 0;
}

bool stays_unreadable(int fd)
{
	return !readable_within(fd, QUIET_SECONDS);
}

static const struct operation {
	enum ibv_wc_opcode sent;
	/* Zero if it takes no receive. */
	enum ibv_wc_opcode received;
	bool immediate;
} operations[] = {
	[IBV_WR_SEND] = { IBV_WC_SEND, IBV_WC_RECV, false },
	[IBV_WR_SEND_WITH_IMM] = { IBV_WC_SEND, IBV_WC_RECV, true },
	[IBV_WR_RDMA_WRITE] = { IBV_WC_RDMA_WRITE, 0, false },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { IBV_WC_RDMA_WRITE,
					 IBV_WC_RECV_RDMA_WITH_IMM, true },
	[IBV_WR_RDMA_READ] = { IBV_WC_RDMA_READ, 0, false },
	[IBV_WR_DRIVER1] = { IBV_WC_RDMA_READ, IBV_WC_DRIVER1, true },
};

static void check_message(struct end *from, struct end *to,
			  const struct operation *operation, uint64_t id,
			  uint32_t length)
{
	struct ibv_wc wc = SENT(from, id);

	CHECK_EQ(wc.opcode, operation->sent);
	CHECK_EQ(wc.qp_num, from->qp->qp_num);
	if (wc.opcode == IBV_WC_RDMA_READ)
		CHECK_EQ(wc.byte_len, length);
	if (!operation->received)
		return;
	wc = RECEIVED(to, id);
	CHECK_EQ(wc.opcode, operation->received);
	CHECK_EQ(wc.qp_num, to->qp->qp_num);
	CHECK_EQ(wc.byte_len, length);
	CHECK_EQ(!!(wc.wc_flags & IBV_WC_WITH_IMM), operation->immediate);
	if (operation->immediate)
		CHECK_EQ(wc.imm_data, IMMEDIATE + id);
}

void transfer(struct end *from, struct end *to, enum ibv_wr_opcode opcode,
	      const uint32_t *lengths, size_t count)
{
	const struct operation *operation = &operations[opcode];
	bool reading = operation->sent == IBV_WC_RDMA_READ;
	struct end *source = reading ? to : from, *sink = reading ? from : to;
	uint8_t *wanted = snapshot(sink);
	size_t offset = GAP;

	for (size_t i = 0; i < count; i++) {
		/* Every second receive is filled exactly. */
		uint32_t room = lengths[i] + i % 2 * GAP;

		CHECK(offset + room <= setup.size);
		fill(source->memory + offset, lengths[i]);
		memcpy(wanted + offset, source->memory + offset, lengths[i]);
		if (operation->received)
			RECEIVE(to, i, offset,
				operation->received == IBV_WC_RECV ? room : 0);
		POST(from, opcode, .id = i, .local = offset, .remote = offset,
		     .length = lengths[i], .immediate = IMMEDIATE + i);
		offset += lengths[i] + GAP;
	}
	for (size_t i = 0; i < count; i++)
		check_message(from, to, operation, i, lengths[i]);
	CHECK_SAME(sink->memory, wanted, setup.size);
	free(wanted);
}

void transfer_edges(struct end *from, struct end *to, enum ibv_wr_opcode opcode)
{
	uint32_t mtu = mtu_bytes();
	uint32_t lengths[] = { 0, 1, 2, 3, 4, mtu - 1, mtu, mtu, mtu + 1,
			       2 * mtu, 2 * mtu + 1, 0, 96 * KIB + 5, 7 };

	transfer(from, to, opcode, lengths, ARRAY_SIZE(lengths));
}

void exchange(struct end *from, struct end *to)
{
	transfer(from, to, IBV_WR_SEND, &(uint32_t){ 3000 }, 1);
}
