// SPDX-License-Identifier: GPL-2.0
/* RoCEv2 packets that are mutated, replayed and sent in floods. See replay.h. */
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/param.h>

#include "replay.h"

/* Offsets in a packet. Each 24-bit number shares its word with a byte of flags. */
enum { OPCODE = 0, FLAGS = 1, PKEY = 2, DESTINATION_QP = 4, PSN = 8, BTH_SIZE = 12, HEADERS = 40 };
enum { WRITE_ONLY = 0x0a, TRANSPORT = 0xe0, CNP = 0x81 };
enum { RETH_SIZE = 16, CNP_SIZE = 16 };

#define MASK_24 0xffffff
#define NO_QP 0xabcdef

static uint32_t destination(const struct packet *packet)
{
	return get32(packet, DESTINATION_QP) & MASK_24;
}

static void put24(struct packet *packet, size_t offset, uint32_t value)
{
	put32(packet, offset, (get32(packet, offset) & ~MASK_24) | (value & MASK_24));
}

/* Add the ICRC for a packet at `index` in its batch. Fields that routers change count as ones. */
static void seal(struct packet *packet, size_t index)
{
	size_t end = packet->length - CRC_SIZE, datagram = sizeof(struct udphdr) + packet->length;
	const uint64_t link_header = -1;
	const struct iphdr ip = {
		.version = 4, .ihl = 5, .tos = 0xff, .tot_len = htons(sizeof(ip) + datagram),
		.id = htons(index), .frag_off = htons(IP_DF), .ttl = 0xff, .protocol = IPPROTO_UDP,
		.check = 0xffff, .saddr = source.sin_addr.s_addr, .daddr = target.sin_addr.s_addr,
	};
	const struct udphdr udp = {
		.source = source.sin_port, .dest = target.sin_port, .len = htons(datagram),
		.check = 0xffff,
	};
	struct packet masked = *packet;
	uint32_t crc = crc32(0, &link_header, sizeof(link_header));

	masked.bytes[DESTINATION_QP] = 0xff;
	crc = crc32(crc32(crc, &ip, sizeof(ip)), &udp, sizeof(udp));
	crc = htole32(crc32(crc, masked.bytes, end));
	memcpy(packet->bytes + end, &crc, CRC_SIZE);
}

static void check_reply(const struct packet *packet)
{
	const uint8_t *end = packet->bytes + packet->length - CRC_SIZE;

	CHECK_EQ(packet->length % 4, 0);
	for (int pad = packet->bytes[FLAGS] >> 4 & 3; pad; pad--)
		CHECK_EQ(end[-pad], 0);
}

static struct packet mutant(const struct packet *original, enum style style, size_t index)
{
	static const uint32_t special_qps[] = { 0, 1, MASK_24, NO_QP };
	struct packet packet = *original;
	size_t body = MIN(packet.length - CRC_SIZE, HEADERS);

	if (!below(6))
		packet.bytes[OPCODE] = (packet.bytes[OPCODE] & TRANSPORT) + below(32);
	else if (body > BTH_SIZE && below(2))
		mutate(packet.bytes + BTH_SIZE, body - BTH_SIZE, true);
	else
		for (int changes = 1 + below(2); changes; changes--)
			mutate(packet.bytes, body, true);
	if (style == REPEATED)
		put24(&packet, PSN, get32(original, PSN) - below(2));
	else if (style == MOVED)
		put24(&packet, PSN, get32(original, PSN) + below(9) - 4);
	/* Whoever knows a queue pair's number and has its peer's address is its peer. */
	if (destination(&packet) != b.qp->qp_num)
		put24(&packet, DESTINATION_QP, special_qps[below(ARRAY_SIZE(special_qps))]);
	if (below(64))
		seal(&packet, index);
	return packet;
}

/* A responder takes packets only in order, so every original is sent too. */
static void replay(enum style style)
{
	for (size_t i = 0; i < recorded && state_of(&b) != IBV_QPS_ERR; i++) {
		struct packet batch[BATCH], original = recording[i], seed = original;
		size_t count = style == SPARSE ? !below(6) : style == MOVED ? 1 + below(8) : BATCH;

		if (!below(8))
			seed.length = CRC_SIZE + (below(below(2) ? HEADERS : MAX_PACKET - CRC_SIZE) &
						  (below(4) ? ~3 : ~0));
		for (size_t j = 0; j < count; j++)
			batch[j] = mutant(&seed, style, j);
		seal(&original, 0);
		if (style != SPARSE)
			inject(&original, 1);
		if (count)
			inject(batch, count);
		if (style == SPARSE)
			inject(&original, 1);
	}
}

const struct protocol protocol = {
	.port = 4791,
	.destination = destination,
	.check_reply = check_reply,
	.replay = replay,
};

TEST(reliable_connection)
{
	mutate_packets(IBV_QPT_RC, scaled(7000));
}

TEST(unreliable_connection)
{
	mutate_packets(IBV_QPT_UC, scaled(2500));
}

TEST(datagrams)
{
	mutate_packets(IBV_QPT_UD, scaled(500));
}

/*
 * Flood b's idle connection with a packet whose headers after the BTH are zero. Each must count as
 * `reason`, and the connection must then still work. Returns how many answers came.
 */
static uint64_t flood(uint8_t opcode, size_t headers, uint32_t qp_num, uint32_t psn,
		      const char *reason)
{
	struct packet batch[BATCH], packet = { BTH_SIZE + headers + CRC_SIZE, { opcode } };
	uint64_t counted = counter(&b, reason), answers = counter(&b, "tx_packets");

	open_injector();
	put16(&packet, PKEY, 0xffff);
	put24(&packet, DESTINATION_QP, qp_num);
	put24(&packet, PSN, psn);
	for (size_t i = 0; i < BATCH; i++) {
		batch[i] = packet;
		seal(&batch[i], i);
	}
	while (injected < scaled(2000))
		inject(batch, BATCH);
	WAIT_FOR(counter(&b, reason) - counted == (uint64_t)injected);
	answers = counter(&b, "tx_packets") - answers;
	printf("# %lu answers to %ld packets\n", answers, injected);
	exchange(&a, &b);
	exchange(&b, &a);
	return answers;
}

TEST(flood_for_no_queue_pair_gets_no_answer)
{
	connect_pair();
	CHECK_EQ(flood(WRITE_ONLY, RETH_SIZE, NO_QP, setup.psn, "drop_no_qp"), 0);
}

TEST(flood_out_of_sequence_gets_one_nak)
{
	connect_pair();
	CHECK_EQ(flood(WRITE_ONLY, RETH_SIZE, b.qp->qp_num, setup.psn + 100, "out_of_sequence"), 1);
}

TEST(flood_of_congestion_notices_does_not_stop_the_sender)
{
	connect_pair();
	CHECK_EQ(flood(CNP, CNP_SIZE, b.qp->qp_num, 0, "rp_cnp_handled"), 0);
}
