// SPDX-License-Identifier: GPL-2.0
/*
 * Packets of a real connection, sent again to its end b with changes. Run this in the namespace of
 * end a, over IPv4.
 */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/ip.h>
#include <linux/virtio_net.h>
#include <netinet/udp.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "harness.h"

#define PORT 2766
#define MAX_PACKET 512
#define MAX_RECORDED 512
#define BATCH 64
#define CRC_SIZE 4
#define LEAST_ROUNDS 24

/* Offsets in a packet. */
enum { OPCODE = 0, FLOW = 2, DESTINATION_QP = 4, SOURCE_QP = 8, BASE_SIZE = 12, FSN = 12,
       FLAGS = 17, POSN = 18, MSN = 22, TIMESTAMP = 28, RETH = 32, RETH_SIZE = 16, HEADERS = 64 };
enum { CONNECTION_ID = 1, CONTROL_TYPE = 12, GREETING_FLAGS = 32, EPOCH = 36, PEER_EPOCH = 40 };
/* The type and the id of a greeting, and its flag for Send Last. */
enum { GREETING = 0x0000ffff, SENDS_LAST = 4 };
enum { WRITE = 0xc6, RNR_CANCEL = 0xd0, ACK = 0xd1, CONTROL = 0xdf };

/* b's memory is made of parts. Every second one is closed to everything, and holds SECRET. */
#define PART (4 * KIB)
#define SECRET "a secret"
enum { WRITABLE = 1 * PART, READABLE = 3 * PART, LOCAL = 5 * PART, MEMORY = 7 * PART };

struct packet {
	size_t length;
	uint8_t bytes[MAX_PACKET];
};

static struct packet recording[MAX_RECORDED];
static size_t recorded;
static struct ibv_mr *writable, *readable;
static int tap, injector;
/* The newest timestamp that b has sent, which an ack must echo. */
static uint32_t timestamp;
/* The newest greeting that b has sent. */
static struct packet greeting;
static long injected;

static uint32_t get32(const struct packet *packet, size_t offset)
{
	return ntohl(*(uint32_t *)(packet->bytes + offset));
}

static void put32(struct packet *packet, size_t offset, uint32_t value)
{
	*(uint32_t *)(packet->bytes + offset) = htonl(value);
}

static void put16(struct packet *packet, size_t offset, uint16_t value)
{
	*(uint16_t *)(packet->bytes + offset) = htons(value);
}

static bool is_data(const struct packet *packet)
{
	uint8_t opcode = packet->bytes[OPCODE];

	return opcode != ACK && opcode != RNR_CANCEL && opcode != CONTROL;
}

static uint32_t crc32(const uint8_t *bytes, size_t length)
{
	static uint32_t table[256];
	uint32_t crc = -1;

	for (uint32_t i = 0; !table[255]; i++) {
		table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xedb88320;
	}
	while (length--)
		crc = crc >> 8 ^ table[(crc ^ *bytes++) & 0xff];
	return ~crc;
}

static void seal(struct packet *packet)
{
	size_t end = packet->length - CRC_SIZE;
	uint32_t crc = htole32(crc32(packet->bytes, end));

	memcpy(packet->bytes + end, &crc, CRC_SIZE);
}

/* Send packets of one length as a batch, which b receives as one. */
static void inject(const struct packet *packets, size_t count)
{
	struct iovec pieces[BATCH];
	int length = packets->length;

	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct iovec){ (void *)packets[i].bytes, length };
	OK(setsockopt(injector, IPPROTO_UDP, UDP_SEGMENT, &length, sizeof(length)));
	CHECK_EQ(writev(injector, pieces, count), count * length);
	injected += count;
}

static void check_reply(const struct packet *packet)
{
	const uint8_t *end = packet->bytes + packet->length - CRC_SIZE;

	CHECK(!memmem(packet->bytes, packet->length, SECRET, strlen(SECRET)));
	if (packet->bytes[OPCODE] == CONTROL && get32(packet, CONTROL_TYPE) == GREETING)
		greeting = *packet;
	if (!is_data(packet))
		return;
	timestamp = get32(packet, TIMESTAMP);
	for (int pad = packet->bytes[FLAGS] & 0xf; pad; pad--)
		CHECK_EQ(end[-pad], 0);
}

/* Check what b's queue pair has sent. With `record`, keep what it was sent. */
static void observe(const struct packet *packet, bool from_b, bool record)
{
	if (from_b && get32(packet, SOURCE_QP) == b.qp->qp_num)
		check_reply(packet);
	if (!from_b && record && get32(packet, DESTINATION_QP) == b.qp->qp_num) {
		CHECK(recorded < MAX_RECORDED);
		recording[recorded++] = *packet;
	}
}

static void read_tap(bool record)
{
	static struct {
		struct virtio_net_hdr batch;
		struct ethhdr ethernet;
		struct iphdr ip;
		struct udphdr udp;
		uint8_t bytes[64 * KIB];
	} frame;
	ssize_t size;

	while ((size = recv(tap, &frame, sizeof(frame), MSG_DONTWAIT)) > 0) {
		size_t step = frame.batch.gso_size ?: sizeof(frame.bytes);

		if (frame.ethernet.h_proto != htons(ETH_P_IP) || frame.ip.protocol != IPPROTO_UDP ||
		    frame.udp.dest != htons(PORT))
			continue;
		size -= offsetof(typeof(frame), bytes);
		for (size_t at = 0; at < (size_t)size; at += step) {
			struct packet packet = { .length = MIN(step, size - at) };

			/* Longer ones are the bystander's. */
			if (packet.length > MAX_PACKET)
				continue;
			memcpy(packet.bytes, frame.bytes + at, packet.length);
			observe(&packet, !memcmp(&frame.ip.saddr, &b.gid.raw[12], 4), record);
		}
	}
}

/* Listen to the packets that arrive, and with ETH_P_ALL also to those that leave. */
static void open_tap(uint16_t protocol)
{
	int size = 4 * MIB;

	if (tap)
		close(tap);
	CHECK((tap = socket(AF_PACKET, SOCK_RAW, htons(protocol))) >= 0);
	OK(setsockopt(tap, SOL_PACKET, PACKET_VNET_HDR, &(int){ 1 }, sizeof(int)));
	OK(setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)));
}

static void set_up(enum ibv_qp_type type)
{
	struct sockaddr_in address = { AF_INET, htons(PORT), {}, {} };

	setup.type = type;
	setup.mtu = IBV_MTU_256;
	setup.size = MEMORY;
	setup.depth = 32;
	setup.timeout = 0;
	connect_pair();
	for (size_t at = 0; at < MEMORY; at += strlen(SECRET))
		if (at / PART % 2 == 0)
			memcpy(b.memory + at, SECRET, strlen(SECRET));
	OK(ibv_dereg_mr(b.mr));
	writable = register_part(&b, WRITABLE, PART, FULL_ACCESS);
	readable = register_part(&b, READABLE, PART, IBV_ACCESS_REMOTE_READ);
	b.mr = register_part(&b, LOCAL, PART, IBV_ACCESS_LOCAL_WRITE);
	b.lkey = b.mr->lkey;

	memcpy(&address.sin_addr, &b.gid.raw[12], 4);
	CHECK((injector = socket(AF_INET, SOCK_DGRAM, 0)) >= 0);
	OK(connect(injector, (void *)&address, sizeof(address)));
	open_tap(ETH_P_ALL);
}

/* Requests of several packets that end where their regions end. Returns how many. */
static int post_requests(struct end *end)
{
	static const uint32_t lengths[] = { 777, 5, 1030, 256, 901, 8, 8 };
	int count = setup.type == IBV_QPT_UD ? 1 : ARRAY_SIZE(lengths);

	for (int opcode = 0; opcode < count; opcode++) {
		bool reading = opcode == IBV_WR_RDMA_READ;
		uint32_t length = count == 1 ? 99 : lengths[opcode];

		if (end == &a)
			a.peer_rkey = (reading ? readable : writable)->rkey;
		POST(end, count == 1 ? IBV_WR_SEND : opcode, .local = LOCAL + PART - length,
		     .remote = (reading ? READABLE : WRITABLE) + PART - length, .length = length);
	}
	return count;
}

static void post_receives(struct end *end, int count)
{
	while (count--)
		RECEIVE(end, 0, LOCAL + PART - 1100, 1100);
}

static void record(void)
{
	post_receives(&a, 4);
	post_receives(&b, 4);
	for (int left = post_requests(&b); left; left--)
		SENT(&b, 0);
	for (int left = post_requests(&a); left; left--)
		SENT(&a, 0);
	RECEIVED(&b, 0);
	read_tap(true);
	CHECK(recorded);
	open_tap(ETH_P_IP);
	/* Connected to itself, a ignores b. */
	move_to(&a, IBV_QPS_RESET);
	connect_end(&a, &a);
}

/* Greet b, which has connected for the `epoch`th time, and give the recording the new id. */
static void greet_b(uint32_t epoch)
{
	const uint32_t own_epoch = 1;
	struct packet own;

	WAIT_FOR((read_tap(false), get32(&greeting, EPOCH) == epoch));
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

/* Put b where it was when the recording began, so that the packets are valid once more. */
static void rewind_b(void)
{
	static uint32_t epoch = 1;

	move_to(&b, IBV_QPS_RESET);
	read_tap(false);
	drain(b.send_cq);
	drain(b.recv_cq);
	if (b.ah)
		OK(ibv_destroy_ah(b.ah));
	connect_end(&b, &a);
	if (setup.type != IBV_QPT_UD)
		greet_b(++epoch);
}

/* Most changes soon fail a connection, so each round keeps to one way of making them. */
enum style {
	/* Now and then a packet is replaced. These get deepest. */
	SPARSE,
	/* Mutants take new sequence numbers, and contradict the originals. */
	MOVED,
	/* Many mutants follow each original under its sequence number. */
	REPEATED,
};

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

static void mutate_packets(enum ibv_qp_type type, long count)
{
	struct bystander *bystander = start_bystander();
	long rounds = 0, completions = 0;
	uint8_t *wanted;

	/* A million packets take longer than the harness allows. */
	alarm(0);
	set_up(type);
	record();
	wanted = snapshot(&b);
	for (; injected < count || rounds < LEAST_ROUNDS; rounds++) {
		rewind_b();
		post_receives(&b, below(6));
		post_requests(&b);
		read_tap(false);
		do {
			replay(rounds % 8 < 5 ? SPARSE : rounds % 8 < 7 ? MOVED : REPEATED);
			read_tap(false);
			completions += drain(b.recv_cq) + drain(b.send_cq);
		} while (state_of(&b) != IBV_QPS_ERR && below(2));
	}
	printf("# %ld packets, %ld connections, %ld completions\n", injected, rounds, completions);
	CHECK(completions);
	move_to(&b, IBV_QPS_RESET);
	memcpy(wanted + WRITABLE, b.memory + WRITABLE, PART);
	memcpy(wanted + LOCAL + PART - 1100, b.memory + LOCAL + PART - 1100, 1100);
	CHECK_SAME(b.memory, wanted, MEMORY);
	finish_bystander(bystander);
}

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

	set_up(IBV_QPT_RC);
	record();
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

	set_up(IBV_QPT_RC);
	record();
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
