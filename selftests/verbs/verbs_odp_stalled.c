// SPDX-License-Identifier: GPL-2.0
/* On-demand pages that do not come. A userfaultfd stands for a file whose server is silent. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "odp.h"

/* More than the faults, and the prefetches, of one user that are served at once. */
#define MANY 70

static int server;

/* Connect the ends, with none of b's pages present until the server provides them. */
static void connect_stalled(void)
{
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register watch = { .mode = UFFDIO_REGISTER_MODE_MISSING };

	connect_on_demand();
	map(b.memory, setup.size, READ_WRITE);
	watch.range = (struct uffdio_range){ (uintptr_t)b.memory, setup.size };
	CHECK((server = syscall(SYS_userfaultfd, O_NONBLOCK)) >= 0);
	OK(ioctl(server, UFFDIO_API, &api));
	OK(ioctl(server, UFFDIO_REGISTER, &watch));
}

static void await_fault(void)
{
	struct uffd_msg message;

	WAIT_FOR(read(server, &message, sizeof(message)) == sizeof(message));
	CHECK_EQ(message.event, UFFD_EVENT_PAGEFAULT);
}

static void stall_a_write(void)
{
	connect_stalled();
	POST(&a, IBV_WR_RDMA_WRITE, .length = 64);
	await_fault();
}

static void advise(struct ibv_mr *mr)
{
	struct ibv_sge range = { (uintptr_t)mr->addr, mr->length, mr->lkey };

	OK(ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &range, 1));
}

TEST(late_page_is_used)
{
	struct uffdio_zeropage pages = {};

	stall_a_write();
	CHECK(stays_empty(a.send_cq));
	pages.range = (struct uffdio_range){ (uintptr_t)b.memory, setup.size };
	OK(ioctl(server, UFFDIO_ZEROPAGE, &pages));
	SENT(&a, 0);
	CHECK_SAME(b.memory, a.memory, 64);
}

TEST(no_verb_waits_for_the_page)
{
	stall_a_write();
	advise(b.mr);
	OK(munmap(map(NULL, PAGE, READ_WRITE), PAGE));
	OK(ibv_destroy_qp(b.qp));
	OK(ibv_dereg_mr(b.mr));
	OK(ibv_close_device(b.context));
	/* The fetch goes on now, and finds all of that gone. */
	OK(close(server));
	pause_for(QUIET_SECONDS);
	CHECK_EQ(*word(&b, 0), 0);
}

TEST(reset_queue_pair_does_not_wait)
{
	stall_a_write();
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	b.memory = map(NULL, setup.size, READ_WRITE);
	page_on_demand(&b);
	connect_ends(&a, &b);
	exchange(&a, &b);
}

TEST(other_users_do_not_wait)
{
	struct end other;
	pid_t child;

	setup.size = 16 * KIB;
	setup.depth = 16;
	stall_a_write();
	for (int i = 0; i < MANY; i++) {
		struct end from = sibling(&a), to = sibling(&b);

		connect_ends(&from, &to);
		POST(&from, IBV_WR_RDMA_WRITE, .length = 64);
		advise(register_part(&b, 0, setup.size, ON_DEMAND));
		/* The fetch stays. The retries of so many would keep a slow host from all else. */
		pause_for(0.01);
		OK(ibv_destroy_qp(from.qp));
		OK(ibv_destroy_qp(to.qp));
	}
	CHECK((child = fork()) >= 0);
	if (!child) {
		unsigned char is_resident = 0;

		become_nobody();
		connect_on_demand();
		exchange(&a, &b);
		other = b;
		other.memory = map(NULL, PAGE, READ_WRITE);
		advise(register_part(&other, 0, PAGE, ON_DEMAND));
		WAIT_FOR(!mincore(other.memory, PAGE, &is_resident) && is_resident & 1);
		_exit(EXIT_SUCCESS);
	}
	reap(child);
}

/* -x removes the second device. */
TEST(removal_does_not_wait)
{
	stall_a_write();
	advise(b.mr);
	disrupt();
	for (struct ibv_async_event event = {}; event.event_type != IBV_EVENT_DEVICE_FATAL;
	     ibv_ack_async_event(&event))
		WAIT_FOR(!ibv_get_async_event(b.context, &event));
}
