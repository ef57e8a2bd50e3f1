// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
#include <config.h>

#include <unistd.h>

#include "metaroce.h"

int metaroce_wq_map(struct metaroce_wq *wq, const struct metaroce_ring_info *info)
{
	int err = metaroce_ring_map(&wq->ring, wq->context, info);

	if (!err)
		pthread_spin_init(&wq->lock, PTHREAD_PROCESS_PRIVATE);
	return err;
}

void metaroce_wq_unmap(struct metaroce_wq *wq)
{
	pthread_spin_destroy(&wq->lock);
	metaroce_ring_unmap(&wq->ring);
}

/* libibverbs wraps the command in an ioctl, and takes only the handle from the object. */
static int doorbell_by_ioctl(const struct metaroce_wq *wq)
{
	struct ibv_srq srq = { .context = wq->context, .handle = wq->handle };
	struct ibv_qp qp = { .context = wq->context, .handle = wq->handle };
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_recv;

	switch (wq->command) {
	case IB_USER_VERBS_CMD_POST_SEND:
		return ibv_cmd_post_send(&qp, NULL, &bad_send);
	case IB_USER_VERBS_CMD_POST_RECV:
		return ibv_cmd_post_recv(&qp, NULL, &bad_recv);
	default:
		return ibv_cmd_post_srq_recv(&srq, NULL, &bad_recv);
	}
}

/*
 * write() is the shortest way into the kernel, but is refused to a process whose credentials have
 * changed since it opened the device. The three commands have one layout.
 */
int metaroce_wq_doorbell(const struct metaroce_wq *wq)
{
	struct ib_uverbs_post_send_resp resp;
	struct ibv_post_send cmd = {
		.hdr = {
			.command = wq->command,
			.in_words = sizeof(cmd) / 4,
			.out_words = sizeof(resp) / 4,
		},
		.response = (uintptr_t)&resp,
		.qp_handle = wq->handle,
		.wqe_size = sizeof(struct ib_uverbs_send_wr),
	};

	if (write(wq->context->cmd_fd, &cmd, sizeof(cmd)) >= 0)
		return 0;
	return errno == EACCES ? doorbell_by_ioctl(wq) : errno;
}
