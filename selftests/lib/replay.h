/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Records the packets of a real connection, and sends them again to its end b with changes. Run
 * such a program in the namespace of end a, over IPv4.
 */
#ifndef REPLAY_H
#define REPLAY_H

#include <arpa/inet.h>

#include "harness.h"

#define MAX_PACKET 512
#define BATCH 64
#define CRC_SIZE 4

/* b's memory is made of parts. Every second one is closed to everything, and holds a secret. */
#define PART (4 * KIB)
enum { WRITABLE = 1 * PART, READABLE = 3 * PART, LOCAL = 5 * PART, MEMORY = 7 * PART };

/* A UDP payload. */
struct packet {
	size_t length;
	uint8_t bytes[MAX_PACKET];
};

/* Most changes soon fail a connection, so each round keeps to one way of making them. */
enum style {
	/* Now and then a packet is replaced. These get deepest. */
	SPARSE,
	/* Mutants take new sequence numbers, and contradict the originals. */
	MOVED,
	/* Many mutants follow each original under its sequence number. */
	REPEATED,
};

/* Each program defines this. */
extern const struct protocol {
	uint16_t port;
	/* The queue pair that a packet is for. */
	uint32_t (*destination)(const struct packet *packet);
	/* Sees the short packets that b's device sends. */
	void (*check_reply)(const struct packet *packet);
	/* Optional: makes the recording valid for b's new connection. */
	void (*reconnected)(void);
	/* Injects the recording and its mutants, until b fails. */
	void (*replay)(enum style style);
} protocol;

extern struct packet recording[];
extern size_t recorded;
extern long injected;
/* Of injected packets. */
extern struct sockaddr_in source, target;

uint32_t get32(const struct packet *packet, size_t offset);
void put32(struct packet *packet, size_t offset, uint32_t value);
void put16(struct packet *packet, size_t offset, uint16_t value);
/* As zlib's: `earlier` is the CRC of what came before, or zero. */
uint32_t crc32(uint32_t earlier, const void *bytes, size_t length);

/* For ends that are connected by other means than record(). */
void open_injector(void);
/* Send packets of one length as a batch, which b receives as one. Their IP ids count from zero. */
void inject(const struct packet *packets, size_t count);
/* Check what b has sent since the last call. */
void read_tap(void);

/* Connect a and b, and record every operation. Afterwards a ignores b. */
void record(enum ibv_qp_type type);
/* Put b where it was when the recording began, so that the packets are valid once more. */
void rewind_b(void);
/* Replay until `count` packets have gone. No secret may leak, and no closed memory change. */
void mutate_packets(enum ibv_qp_type type, long count);

#endif
