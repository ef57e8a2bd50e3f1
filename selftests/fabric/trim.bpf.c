// SPDX-License-Identifier: GPL-2.0
/*
 * A switch port that trims: a tc filter that cuts every PERIOD-th long UDP packet down to its
 * headers, and gives it the DSCP that says so. It takes IPv4 without options.
 */
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* topology.py has these too. */
#define PERIOD 16
#define TRIMMED_DSCP 9

#define KEPT_PAYLOAD 64
#define LONG_PACKET 1024
#define ECN_MASK 3

struct headers {
	struct iphdr ip;
	struct udphdr udp;
};

static __u64 long_packets;

static __sum16 checksum(const struct iphdr *ip)
{
	__u32 sum = bpf_csum_diff(NULL, 0, (__be32 *)ip, sizeof(*ip), 0);

	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

SEC("tc")
int trim(struct __sk_buff *skb)
{
	struct headers headers;

	if (skb->len < LONG_PACKET || skb->protocol != bpf_htons(ETH_P_IP) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN, &headers, sizeof(headers)) ||
	    headers.ip.protocol != IPPROTO_UDP || ++long_packets % PERIOD)
		return TC_ACT_OK;

	headers.udp.len = bpf_htons(sizeof(headers.udp) + KEPT_PAYLOAD);
	headers.udp.check = 0;
	headers.ip.tot_len = bpf_htons(sizeof(headers) + KEPT_PAYLOAD);
	headers.ip.tos = TRIMMED_DSCP << 2 | (headers.ip.tos & ECN_MASK);
	headers.ip.check = 0;
	headers.ip.check = checksum(&headers.ip);

	if (bpf_skb_change_tail(skb, ETH_HLEN + sizeof(headers) + KEPT_PAYLOAD, 0) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN, &headers, sizeof(headers), 0))
		return TC_ACT_SHOT;
	return TC_ACT_OK;
}
