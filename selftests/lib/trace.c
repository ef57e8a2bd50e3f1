// SPDX-License-Identifier: GPL-2.0
#include "trace.h"

#include <stdarg.h>

#define MAX_WORKS 1024
/* These are multiplied by $ROBUST_EFFORT. A result that comes later is put down to the next step. */
#define SETTLE_MICROSECONDS 500
#define COMPLETION_MILLISECONDS 250

struct text {
	char chars[2048];
};

static struct view {
	struct end *end;
	uint8_t *memory;
	struct text send, recv;
} views[] = { { .end = &a }, { .end = &b } };

struct work works[MAX_WORKS];
static struct text description;

static const char *const statuses[] = {
#define STATUS(name) [IBV_WC_##name] = #name
	STATUS(SUCCESS),	STATUS(LOC_LEN_ERR),	STATUS(LOC_QP_OP_ERR),
	STATUS(LOC_PROT_ERR),	STATUS(WR_FLUSH_ERR),	STATUS(MW_BIND_ERR),
	STATUS(BAD_RESP_ERR),	STATUS(LOC_ACCESS_ERR), STATUS(REM_INV_REQ_ERR),
	STATUS(REM_ACCESS_ERR), STATUS(REM_OP_ERR),	STATUS(RETRY_EXC_ERR),
	STATUS(RNR_RETRY_EXC_ERR),
};

static const char *const events[] = {
#define EVENT_TYPE(name) [IBV_EVENT_##name] = #name
	EVENT_TYPE(CQ_ERR),	   EVENT_TYPE(QP_FATAL),	  EVENT_TYPE(QP_REQ_ERR),
	EVENT_TYPE(QP_ACCESS_ERR), EVENT_TYPE(COMM_EST),	  EVENT_TYPE(SQ_DRAINED),
	EVENT_TYPE(SRQ_ERR),	   EVENT_TYPE(SRQ_LIMIT_REACHED), EVENT_TYPE(QP_LAST_WQE_REACHED),
};

static const char *const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

#define NAME(names, value) \
	((size_t)(value) < ARRAY_SIZE(names) && names[value] ? names[value] : "OTHER")

static void append_list(struct text *text, const char *format, va_list arguments)
{
	size_t used = strlen(text->chars), room = sizeof(text->chars) - used;

	CHECK((size_t)vsnprintf(text->chars + used, room, format, arguments) < room);
}

__attribute__((format(printf, 2, 3))) static void append(struct text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	append_list(text, format, arguments);
	va_end(arguments);
}

void describe(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	append_list(&description, format, arguments);
	va_end(arguments);
}

struct work *new_work(void)
{
	static size_t count;

	CHECK(count < MAX_WORKS);
	return &works[count++];
}

void start_trace(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		views[i].memory = snapshot(views[i].end);
}

/* Undo whatever this step stored in the first `length` bytes of a scatter list. */
static void forget(const struct ibv_sge *sges, int count, uint32_t length)
{
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		uint32_t part = sge->length < length ? sge->length : length;

		for (struct view *view = views; view < views + ARRAY_SIZE(views); view++) {
			size_t offset = sge->addr - (uintptr_t)view->end->memory;

			if (offset < setup.size)
				memcpy(view->end->memory + offset, view->memory + offset, part);
		}
		length -= part;
	}
}

static void note_receive(struct text *text, const struct end *end, const struct ibv_wc *wc)
{
	const struct work *work = &works[wc->wr_id];
	bool datagram = setup.type == IBV_QPT_UD;

	append(text, ",bytes=%u,flags=%#x", wc->byte_len,
	       wc->wc_flags & ~(datagram ? 0 : IBV_WC_GRH));
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		append(text, ",immediate=%#x", wc->imm_data);
	if (wc->wc_flags & IBV_WC_WITH_INV)
		append(text, ",key=%s", wc->invalidated_rkey == work->invalidated ? "sent" : "other");
	if (datagram) {
		append(text, ",source=%s", wc->src_qp == end->peer_qpn ? "peer" : "other");
		/* The IP header's length and checksum follow from the transport's headers. */
		forget(work->sink, work->sinks, GRH_BYTES);
	}
}

static bool poll_completion(struct text *text, const struct end *end, struct ibv_cq *cq)
{
	struct work *work;
	struct ibv_wc wc;

	if (ibv_poll_cq(cq, 1, &wc) != 1)
		return false;
	CHECK(wc.wr_id < MAX_WORKS);
	CHECK_EQ(wc.qp_num, end->qp->qp_num);
	work = &works[wc.wr_id];
	work->completed = true;
	work->status = wc.status;
	append(text, " %lu:%s", wc.wr_id, NAME(statuses, wc.status));
	if (wc.status) {
		forget(work->sink, work->sinks, UINT32_MAX);
		if (wc.status == IBV_WC_RNR_RETRY_EXC_ERR)
			forget(&work->target, 1, UINT32_MAX);
		return true;
	}
	append(text, ",opcode=%d", wc.opcode);
	if (wc.opcode & IBV_WC_RECV)
		note_receive(text, end, &wc);
	else if (wc.opcode >= IBV_WC_RDMA_READ && wc.opcode <= IBV_WC_FETCH_ADD)
		append(text, ",bytes=%u", wc.byte_len);
	return true;
}

/* What a view has seen of events. Verbs give those of different queues no order. */
struct tally {
	int send, recv, async[ARRAY_SIZE(events) + 1];
};

static bool poll_view(struct view *view, struct tally *tally)
{
	struct end *end = view->end;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	bool seen = false;
	void *context;

	for (; !ibv_get_cq_event(end->channel, &cq, &context); seen = true) {
		ibv_ack_cq_events(cq, 1);
		++*(cq == end->send_cq ? &tally->send : &tally->recv);
	}
	for (; !ibv_get_async_event(end->context, &event); seen = true) {
		size_t type = event.event_type;

		ibv_ack_async_event(&event);
		/* Addresses come and go with the link, at no fixed time. */
		if (type != IBV_EVENT_GID_CHANGE)
			tally->async[type < ARRAY_SIZE(events) ? type : ARRAY_SIZE(events)]++;
	}
	while (poll_completion(&view->send, end, end->send_cq) ||
	       poll_completion(&view->recv, end, end->recv_cq))
		seen = true;
	return seen;
}

static void print_field(const char *role, const char *name, struct text *text)
{
	if (*text->chars)
		printf("%s.%s%s\n", role, name, text->chars);
	*text->chars = 0;
}

/* FNV-1a, a word at a time. */
static uint32_t hash(const uint64_t *words)
{
	uint64_t sum = 0xcbf29ce484222325;

	for (size_t i = 0; i < SLOT / sizeof(*words); i++) {
		sum = (sum ^ words[i]) * 0x100000001b3;
		sum ^= sum >> 32;
	}
	return sum;
}

static void print_view(const char *role, struct view *view, const struct tally *tally)
{
	struct text text = {};

	print_field(role, "send", &view->send);
	print_field(role, "recv", &view->recv);
	for (int i = 0; i < tally->send + tally->recv; i++)
		append(&text, i < tally->send ? " send" : " recv");
	print_field(role, "notified", &text);
	/* Twice tells that an event was repeated, which rxe may do a hundred times. */
	for (size_t type = 0; type < ARRAY_SIZE(tally->async); type++)
		for (int i = 0; i < tally->async[type] && i < 2; i++)
			append(&text, " %s", NAME(events, type));
	print_field(role, "events", &text);
	for (size_t offset = 0; offset < setup.size; offset += SLOT) {
		if (memcmp(view->memory + offset, view->end->memory + offset, SLOT)) {
			memcpy(view->memory + offset, view->end->memory + offset, SLOT);
			append(&text, " %zu:%08x", offset / SLOT, hash(word(view->end, offset)));
		}
	}
	print_field(role, "memory", &text);
	printf("%s.state %s\n", role, NAME(states, state_of(view->end)));
}

void observe(struct end *actor, int returned, const struct work *awaited)
{
	double settle = scaled(SETTLE_MICROSECONDS) / 1e6, last = now();
	double until = last + scaled(COMPLETION_MILLISECONDS) / 1e3;
	struct tally tallies[ARRAY_SIZE(views)] = {};

	for (;;) {
		double time = now();

		if (poll_view(&views[0], &tallies[0]) | poll_view(&views[1], &tallies[1]))
			last = now();
		else if (time > (awaited && !awaited->completed ? until : last + settle))
			break;
		pause_for(settle / 4);
	}
	printf("step %c%s\n", actor == &a ? 'a' : 'b', description.chars);
	*description.chars = 0;
	if (returned)
		printf("returned %s\n", strerrorname_np(returned));
	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		print_view(views[i].end == actor ? "local" : "remote", &views[i], &tallies[i]);
}
