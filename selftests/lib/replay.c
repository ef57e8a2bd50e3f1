// SPDX-License-Identifier: GPL-2.0
#include "replay.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/ip.h>
#include <linux/virtio_net.h>
#include <netinet/udp.h>
#include <sys/param.h>
#include <sys/uio.h>

#define MAX_RECORDED 512
#define LEAST_ROUNDS 24
#define SECRET "a secret"

struct packet recording[MAX_RECORDED];
size_t recorded;
long injected;
struct sockaddr_in source, target;

static struct ibv_mr *writable, *readable;
static int tap, injector;

uint32_t get32(const struct packet *packet, size_t offset)
{
	return ntohl(*(uint32_t *)(packet->bytes + offset));
}

void put32(struct packet *packet, size_t offset, uint32_t value)
{
	*(uint32_t *)(packet->bytes + offset) = htonl(value);
}

void put16(struct packet *packet, size_t offset, uint16_t value)
{
	*(uint16_t *)(packet->bytes + offset) = htons(value);
}

uint32_t crc32(uint32_t earlier, const void *bytes, size_t length)
{
	static uint32_t table[256];
	uint32_t crc = ~earlier;

	for (uint32_t i = 0; !table[255]; i++) {
		table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xedb88320;
	}
	for (const uint8_t *next = bytes; length--; next++)
		crc = crc >> 8 ^ table[(crc ^ *next) & 0xff];
	return ~crc;
}

void inject(const struct packet *packets, size_t count)
{
	struct iovec pieces[BATCH];
	struct msghdr message = { &target, sizeof(target), pieces, count, NULL, 0, 0 };
	int length = packets->length;

	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct iovec){ (void *)packets[i].bytes, length };
	OK(setsockopt(injector, IPPROTO_UDP, UDP_SEGMENT, &length, sizeof(length)));
	CHECK_EQ(sendmsg(injector, &message, 0), count * length);
	injected += count;
}

/* Check what b has sent. With `record`, keep what its queue pair was sent. */
static void observe(const struct packet *packet, bool from_b, bool record)
{
	if (from_b) {
		CHECK(!memmem(packet->bytes, packet->length, SECRET, strlen(SECRET)));
		protocol.check_reply(packet);
	} else if (record && protocol.destination(packet) == b.qp->qp_num) {
		CHECK(recorded < MAX_RECORDED);
		recording[recorded++] = *packet;
	}
}

static void drain_tap(bool record)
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
		    frame.udp.dest != htons(protocol.port))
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

void read_tap(void)
{
	drain_tap(false);
}

/* Listen to the packets that arrive, and with ETH_P_ALL also to those that leave. */
static void open_tap(uint16_t type)
{
	int size = 4 * MIB;

	if (tap)
		close(tap);
	CHECK((tap = socket(AF_PACKET, SOCK_RAW, htons(type))) >= 0);
	OK(setsockopt(tap, SOL_PACKET, PACKET_VNET_HDR, &(int){ 1 }, sizeof(int)));
	OK(setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)));
}

/* The socket is not connected and forbids fragments, so the kernel leaves the IP id at zero. */
void open_injector(void)
{
	socklen_t size = sizeof(source);

	source.sin_family = target.sin_family = AF_INET;
	memcpy(&source.sin_addr, &a.gid.raw[12], 4);
	memcpy(&target.sin_addr, &b.gid.raw[12], 4);
	target.sin_port = htons(protocol.port);
	CHECK((injector = socket(AF_INET, SOCK_DGRAM, 0)) >= 0);
	OK(setsockopt(injector, IPPROTO_IP, IP_MTU_DISCOVER, &(int){ IP_PMTUDISC_DO }, sizeof(int)));
	OK(bind(injector, (void *)&source, size));
	OK(getsockname(injector, (void *)&source, &size));
}

static void set_up(enum ibv_qp_type type)
{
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
	open_injector();
	open_tap(ETH_P_ALL);
}

/* Requests of several packets that end where their regions end. Returns how many. */
static int post_requests(struct end *end)
{
	static const uint32_t lengths[] = { 777, 5, 1030, 256, 901, 8, 8 };
	int count = setup.type == IBV_QPT_UD ? 1 :
		    setup.type == IBV_QPT_UC ? IBV_WR_RDMA_READ : ARRAY_SIZE(lengths);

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

void record(enum ibv_qp_type type)
{
	set_up(type);
	post_receives(&a, 4);
	post_receives(&b, 4);
	for (int left = post_requests(&b); left; left--)
		SENT(&b, 0);
	for (int left = post_requests(&a); left; left--)
		SENT(&a, 0);
	RECEIVED(&b, 0);
	drain_tap(true);
	CHECK(recorded);
	open_tap(ETH_P_IP);
	/* Connected to itself, a ignores b. */
	move_to(&a, IBV_QPS_RESET);
	connect_end(&a, &a);
}

void rewind_b(void)
{
	move_to(&b, IBV_QPS_RESET);
	read_tap();
	drain(b.send_cq);
	drain(b.recv_cq);
	if (b.ah)
		OK(ibv_destroy_ah(b.ah));
	connect_end(&b, &a);
	if (protocol.reconnected)
		protocol.reconnected();
}

void mutate_packets(enum ibv_qp_type type, long count)
{
	struct bystander *bystander = start_bystander();
	long rounds = 0, completions = 0;
	uint8_t *wanted;

	/* A million packets take longer than the harness allows. */
	alarm(0);
	record(type);
	wanted = snapshot(&b);
	for (; injected < count || rounds < LEAST_ROUNDS; rounds++) {
		rewind_b();
		post_receives(&b, below(6));
		post_requests(&b);
		read_tap();
		do {
			protocol.replay(rounds % 8 < 5 ? SPARSE : rounds % 8 < 7 ? MOVED : REPEATED);
			read_tap();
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
