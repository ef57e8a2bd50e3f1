/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Test cases that print KTAP. Each runs in a process of its own, so it may
 * change globals freely and leave its verbs objects for the kernel to free.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* How long to wait for something that must happen, and for what must not. */
#define PATIENCE_SECONDS 60
#define QUIET_SECONDS 0.15

struct test {
	const char *name;
	void (*run)(void);
	struct test *next;
};

void add_test(struct test *test);

#define TEST(function)                                                \
	static void function(void);                                   \
	__attribute__((constructor)) static void add_##function(void) \
	{                                                             \
		static struct test test = { #function, function, 0 }; \
		add_test(&test);                                      \
	}                                                             \
	static void function(void)

__attribute__((noreturn, format(printf, 3, 4)))
void fail_at(const char *file, int line, const char *format, ...);

/* End a case that cannot show its point here. */
__attribute__((noreturn)) void skip(const char *reason);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition)                                          \
	do {                                                      \
		if (!(condition))                                 \
			FAIL("%s (errno %d)", #condition, errno); \
	} while (0)

#define CHECK_EQ(actual, wanted)                                       \
	do {                                                           \
		long long actual_ = (actual), wanted_ = (wanted);      \
		if (actual_ != wanted_)                                \
			FAIL("%s is %lld, not %s (%lld)", #actual,     \
			     actual_, #wanted, wanted_);               \
	} while (0)

/* For calls that return zero or an error number. */
#define OK(call) CHECK_EQ(call, 0)

/* For calls that return NULL and set errno. */
#define REFUSED(call, error)            \
	do {                            \
		errno = 0;              \
		CHECK(!(call));         \
		CHECK_EQ(errno, error); \
	} while (0)

#define WAIT_FOR(condition)                                       \
	for (double until_ = now() + PATIENCE_SECONDS; !(condition); \
	     pause_for(100e-6))                                   \
		if (now() > until_)                               \
	FAIL("timed out waiting for %s", #condition)

/* An end of the fabric, from the command line. */
struct place {
	const char *device;
	const char *address;
};

extern struct place places[2];

double now(void);
void pause_for(double seconds);
/* Run the shell command given with -x. */
void disrupt(void);

#endif
