// SPDX-License-Identifier: GPL-2.0
/* MetaRoCE packets that are mutated, replayed and withheld. See replay.h. */
#include <sys/param.h>

#include "replay.h"

/* Offsets in a packet. */
enum { OPCODE = 0, FLOW = 2, DESTINATION_QP = 4, SOURCE_QP = 8, BASE_SIZE = 12, FSN = 12,
       FLAGS = 17, POSN = 18, MSN = 22, TIMESTAMP = 28, RETH = 32, RETH_SIZE = 16, HEADERS = 64 };
enum { CONNECTION_ID = 1, CONTROL_TYPE = 12, GREETING_FLAGS = 32, EPOCH = 36, PEER_EPOCH = 40 };
/* The type and the id of a greeting, and its flag for Send Last. */
enum { GREETING = 0x0000ffff, SENDS_LAST = 4 };
enum { WRITE = 0xc6, RNR_CANCEL = 0xd0, ACK = 0xd1, CONTROL = 0xdf };

/* The newest timestamp that b has sent, which an ack must echo. */
static uint32_t timestamp;
/* The newest greeting that b has sent. */
static struct packet greeting;

static bool is_data(const struct packet *packet)
{
	uint8_t opcode = packet->bytes[OPCODE];

	return opcode != ACK && opcode != RNR_CANCEL && opcode != CONTROL;
}

static void seal(struct packet *packet)
{
	size_t end = packet->length - CRC_SIZE;
	uint32_t crc = htole32(crc32(0, packet->bytes, end));

	memcpy(packet->bytes + end, &crc, CRC_SIZE);
}

static uint32_t destination(const struct packet *packet)
{
	return get32(packet, DESTINATION_QP);
}

static void check_reply(const struct packet *packet)
{
	const uint8_t *end = packet->bytes + packet->length - CRC_SIZE;

	if (get32(packet, SOURCE_QP) != b.qp->qp_num)
		return;
	if (packet->bytes[OPCODE] == CONTROL && get32(packet, CONTROL_TYPE) == GREETING)
		greeting = *packet;
	if (!is_data(packet))
		return;
	timestamp = get32(packet, TIMESTAMP);
	for (int pad = packet->bytes[FLAGS] & 0xf; pad; pad--)
		CHECK_EQ(end[-pad], 0);
}

/* Greet b, which has connected once more, and give the recording the new id. */
static void greet_b(void)
{
	const uint32_t own_epoch = 1;
	static uint32_t epoch = 1;
	struct packet own;

	if (setup.type == IBV_QPT_UD)
		return;
	epoch++;
	WAIT_FOR((read_tap(), get32(&greeting, EPOCH) == epoch));
	own = greeting;
	put32(&own, DESTINATION_QP, b.qp->qp_num);
	put32(&own, SOURCE_QP, a.qp->qp_num);
	put16(&own, GREETING_FLAGS, SENDS_LAST);
	put32(&own, EPOCH, own_epoch);
	put32(&own, PEER_EPOCH, epoch);
	seal(&own);
	inject(&own, 1);
	for (size_t i = 0; i < recorded; i++) {
		recording[i].bytes[CONNECTION_ID] = (own_epoch + epoch) % 255 + 1;
		seal(&recording[i]);
	}
}

static struct packet mutant(const struct packet *original, enum style style)
{
	struct packet packet = *original;
	size_t body = packet.length - CRC_SIZE;

	if (style == MOVED && below(2))
		put16(&packet, below(2) ? FSN : FLOW, below(32));
	if (style != REPEATED && !below(8))
		packet.bytes[OPCODE] = 0xc0 + below(32);
	else if (style == SPARSE && body >= RETH + RETH_SIZE && below(2))
		mutate(packet.bytes + RETH, RETH_SIZE, true);
	else
		for (int changes = 1 + below(2); changes; changes--)
			mutate(packet.bytes, MIN(body, HEADERS), true);
	if (style == REPEATED) {
		memcpy(packet.bytes, original->bytes, DESTINATION_QP);
		if (is_data(original))
			memcpy(packet.bytes + FSN, original->bytes + FSN, 4);
	}
	/* Whoever knows both numbers of a connection is its peer. Never claim another's. */
	if (get32(&packet, DESTINATION_QP) != b.qp->qp_num)
		put32(&packet, SOURCE_QP, a.qp->qp_num);
	if (below(64))
		seal(&packet);
	return packet;
}

/* Replay the recording, somewhat out of order, until b fails. */
static void replay(enum style style)
{
	for (size_t i = 0; i < recorded; i++) {
		struct packet batch[BATCH], seed = recording[below(8) ? i : below(recorded)];
		size_t count = style == SPARSE ? 1 : style == MOVED ? 1 + below(8) : BATCH;
		bool replaced = style == SPARSE && !below(6);

		if (seed.bytes[OPCODE] == ACK) {
			put32(&seed, TIMESTAMP, timestamp);
			seal(&seed);
		}
		if (!replaced)
			inject(&seed, 1);
		if (style == SPARSE && !replaced)
			continue;
		if (!below(8))
			seed.length = CRC_SIZE + below(below(2) ? HEADERS : MAX_PACKET - CRC_SIZE);
		for (size_t j = 0; j < count; j++)
			batch[j] = mutant(&seed, style);
		inject(batch, count);
		if (state_of(&b) == IBV_QPS_ERR)
			break;
	}
}

const struct protocol protocol = {
	.port = 2766,
	.destination = destination,
	.check_reply = check_reply,
	.reconnected = greet_b,
	.replay = replay,
};

TEST(ordered_connection)
{
	mutate_packets(IBV_QPT_RC, scaled(6000));
}

TEST(unordered_connection)
{
	mutate_packets(IBV_QPT_DRIVER, scaled(3500));
}

TEST(datagrams)
{
	mutate_packets(IBV_QPT_UD, scaled(500));
}

static struct packet recorded_write(void)
{
	for (size_t i = 0; i < recorded; i++)
		if (recording[i].bytes[OPCODE] == WRITE)
			return recording[i];
	FAIL("no write was recorded");
}

static void flood(struct packet packet, long count)
{
	struct packet batch[BATCH];

	seal(&packet);
	for (int i = 0; i < BATCH; i++)
		batch[i] = packet;
	for (injected = 0; injected < count;)
		inject(batch, BATCH);
}

/* Data for a queue pair that does not exist, and echo requests, both call for an answer. */
TEST(strangers_get_few_answers)
{
	const double rate = 1000, burst = 128;
	struct packet echo = { .length = 32, .bytes = { CONTROL, [23] = 1 } }, data;
	uint64_t sent, received, answers;
	double start;

	record(IBV_QPT_RC);
	data = recorded_write();
	put32(&data, DESTINATION_QP, 0xabcdef);
	sent = counter(&b, "tx_packets");
	received = counter(&b, "rx_packets");
	start = now();
	flood(data, scaled(2000));
	flood(echo, scaled(2000));
	received = counter(&b, "rx_packets") - received;
	WAIT_FOR(counter(&b, "replies_suppressed") || counter(&b, "tx_packets") - sent >= received);
	answers = counter(&b, "tx_packets") - sent;
	printf("# %lu answers to %lu packets in %.2f s\n", answers, received, now() - start);
	CHECK(answers > 0 && answers <= burst + rate * (now() - start));
	if (!counter(&b, "replies_suppressed"))
		skip("this machine answers too slowly to reach the limit");
}

/* Each write is whole, but must wait for the first one, which never comes. */
TEST(peer_cannot_make_us_hold_more_than_the_limit)
{
	const unsigned int limit = 1024, excess = 200, flows = 16;
	struct packet write;
	uint64_t before;

	record(IBV_QPT_RC);
	rewind_b();
	write = recorded_write();
	before = counter(&b, "drop_hold_limit");
	put16(&write, POSN, 0);
	put32(&write, RETH + 4, (uintptr_t)b.memory + WRITABLE);
	put32(&write, RETH + 12, mtu_bytes());
	for (unsigned int i = 0; i < limit + excess; i++) {
		put16(&write, FLOW, i % flows);
		put16(&write, FSN, i / flows);
		put16(&write, MSN, setup.psn + 1 + i);
		seal(&write);
		inject(&write, 1);
	}
	WAIT_FOR(counter(&b, "drop_hold_limit") - before >= excess);
	CHECK_EQ(state_of(&b), IBV_QPS_RTS);
}
