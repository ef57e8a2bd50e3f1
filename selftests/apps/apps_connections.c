// SPDX-License-Identifier: GPL-2.0
/*
 * apps_connections serve|call ADDRESS ROUNDS
 * In each round the caller connects through rdma_cm, writes the round's number to the server, reads
 * it back and disconnects.
 */
#include <rdma/rdma_verbs.h>

#include "harness.h"

#define PORT "18517"

/* The private data of the server's reply. */
struct region {
	uint64_t address;
	uint32_t key;
};

static uint64_t memory[2];

static const struct rdma_conn_param parameters = {
	.responder_resources = 1,
	.initiator_depth = 1,
	.retry_count = 7,
};

static struct rdma_cm_id *create_endpoint(const char *address, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;

	CHECK(!rdma_getaddrinfo(address, PORT, &hints, &info));
	CHECK(!rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

static struct ibv_mr *register_memory(const struct rdma_cm_id *id)
{
	struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, sizeof(memory), FULL_ACCESS);

	CHECK(mr);
	return mr;
}

static void await_disconnect(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;

	/* If the caller's RTU was lost, this is what ended rdma_accept(). */
	if (id->event->event == RDMA_CM_EVENT_DISCONNECTED)
		return;
	CHECK(!rdma_get_cm_event(id->channel, &event));
	CHECK_EQ(event->event, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!rdma_ack_cm_event(event));
}

static void serve(const char *address, uint64_t rounds)
{
	struct rdma_cm_id *listener = create_endpoint(address, RAI_PASSIVE);

	CHECK(!rdma_listen(listener, 0));
	for (uint64_t round = 1; round <= rounds; round++) {
		struct rdma_conn_param reply = parameters;
		struct region region = { .address = (uintptr_t)memory };
		struct rdma_cm_id *id;
		struct ibv_mr *mr;

		CHECK(!rdma_get_request(listener, &id));
		mr = register_memory(id);
		region.key = mr->rkey;
		reply.private_data = &region;
		reply.private_data_len = sizeof(region);
		CHECK(!rdma_accept(id, &reply));
		await_disconnect(id);
		CHECK_EQ(memory[0], round);
		OK(ibv_dereg_mr(mr));
		rdma_destroy_ep(id);
	}
	rdma_destroy_ep(listener);
}

static void await_completion(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	CHECK_EQ(rdma_get_send_comp(id, &wc), 1);
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

static void call(const char *address, uint64_t rounds)
{
	uint32_t last_qp_num = 0;

	for (uint64_t round = 1; round <= rounds; round++) {
		struct rdma_cm_id *id = create_endpoint(address, 0);
		struct rdma_conn_param request = parameters;
		struct ibv_mr *mr = register_memory(id);
		struct region region;

		/* A number that came back at once would attract the last connection's packets. */
		CHECK(id->qp->qp_num != last_qp_num);
		last_qp_num = id->qp->qp_num;
		CHECK(!rdma_connect(id, &request));
		memcpy(&region, id->event->param.conn.private_data, sizeof(region));

		memory[0] = round;
		CHECK(!rdma_post_write(id, NULL, &memory[0], 8, mr, 0, region.address, region.key));
		await_completion(id);
		CHECK(!rdma_post_read(id, NULL, &memory[1], 8, mr, 0, region.address, region.key));
		await_completion(id);
		CHECK_EQ(memory[1], round);

		/* The request times out if the reply is lost, and the connection ends all the same. */
		CHECK(!rdma_disconnect(id) || errno == ETIMEDOUT);
		OK(ibv_dereg_mr(mr));
		rdma_destroy_ep(id);
	}
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 4);
	(strcmp(argv[1], "serve") ? call : serve)(argv[2], atol(argv[3]));
	return EXIT_SUCCESS;
}
