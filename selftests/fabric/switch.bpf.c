// SPDX-License-Identifier: GPL-2.0
/*
 * The switches and links of a scenario: a tc filter at the ingress of every switch's ports.
 *
 * It chooses a frame's next link by its Ethernet address, works out what that link's queue does to
 * it, and stamps it with the time at which it reaches the far end. The port's etf qdisc holds it
 * until then. A frame from a host first waits for its own link, in the qdisc of the switch's
 * loopback device.
 *
 * scenario/switches.py has the same constants and structures.
 */
#include <stdbool.h>
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_HOSTS 64
#define MAX_NODES (MAX_HOSTS + 256)
#define MAX_LINKS 4096
#define MAX_CHOICES (1 << 18)
/* Link N leaves by the netdev with this index plus N. Links N and N ^ 1 are one cable. */
#define FIRST_IFINDEX 100
/* etf sends a frame this long before its stamp, and drops one whose stamp has passed. */
#define ETF_DELTA_NS 1000000000

#define LOOPBACK_IFINDEX 1
#define NS_PER_BYTE_AT_1_MBPS 8000
#define TRIMMED_BYTES 142
#define ECN_MASK 3
#define FRAGMENT_MASK 0x3fff

/* Chances are in units of 2^-32. */
struct properties {
	__u64 is_up;
	__u64 mbps;
	__u64 delay_ns;
	__u64 queue_bytes;
	/* The depths between which the chance of a mark rises from 0 to 1. */
	__u64 ecn_low;
	__u64 ecn_high;
	__u64 loss;
	/* Zero if the queue drops instead. */
	__u64 trim_dscp;
	__u64 jitter_ns;
	__u64 reorder;
	/* Zero if there is no policer. */
	__u64 policer_mbps;
	__u64 burst_bytes;
};

struct link {
	struct properties properties;
	__u64 far_node;
	__u64 is_from_host;
	/* What a full frame has beside its payload. */
	__u64 header_bytes;
	__u64 random;
	/* When the queue will be empty, and when the policer's bucket will be full. */
	__u64 idle_at;
	__u64 full_at;
	/* Frames that came, and those that the queue or the policer refused, or the cable lost. */
	__u64 offered;
	__u64 refused;
	__u64 lost;
	__u64 marked;
	__u64 trimmed;
	__u64 payload_bytes;
	/* Sums over the frames: the time that they were to take, and what a busy CPU added. */
	__u64 transit_ns;
	__u64 late_ns;
};

/* A range of `choices`: the equal-cost links toward a host. */
struct route {
	__u32 first;
	__u32 count;
};

struct fabric {
	__u64 seed;
	__u64 sprays;
	struct link links[MAX_LINKS];
	struct route routes[MAX_NODES][MAX_HOSTS];
	__u32 choices[MAX_CHOICES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct fabric));
} state SEC(".maps");

/* TCP has its ports where UDP does. */
struct headers {
	struct iphdr ip;
	struct udphdr udp;
};

/* The finaliser of SplitMix64. */
static __always_inline __u64 mix(__u64 value)
{
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static __always_inline __u64 random64(struct link *link)
{
	return mix(link->random += 0x9e3779b97f4a7c15);
}

static __always_inline bool happens(struct link *link, __u64 chance)
{
	return chance && random64(link) >> 32 < chance;
}

/* Add `length` to a time that never lags `now`, and return its old value. */
static __always_inline __u64 reserve(__u64 *until, __u64 now, __u64 length)
{
	__u64 old = *until;

	if (old < now)
		__sync_val_compare_and_swap(until, old, now);
	old = __sync_fetch_and_add(until, length);
	return old < now ? now : old;
}

static __always_inline __u64 duration(__u64 bytes, __u64 mbps)
{
	return (bytes * NS_PER_BYTE_AT_1_MBPS + mbps / 2) / mbps;
}

static __always_inline __u64 time_until(__u64 time, __u64 now)
{
	return time > now ? time - now : 0;
}

static __always_inline bool conforms(struct link *link, __u64 now, __u64 bytes)
{
	__u64 mbps = link->properties.policer_mbps, length;

	if (!mbps)
		return true;
	length = duration(bytes, mbps);
	if (time_until(link->full_at, now) + length > duration(link->properties.burst_bytes, mbps))
		return false;
	reserve(&link->full_at, now, length);
	return true;
}

/* Cut a UDP packet down to its headers, and give it the DSCP that says so. */
static __always_inline bool trim(struct __sk_buff *skb, struct headers *headers, __u8 dscp)
{
	__u32 sum;

	if (!dscp || skb->len <= TRIMMED_BYTES || headers->ip.protocol != IPPROTO_UDP ||
	    headers->ip.frag_off & bpf_htons(FRAGMENT_MASK))
		return false;
	headers->udp.len = bpf_htons(TRIMMED_BYTES - ETH_HLEN - sizeof(headers->ip));
	headers->udp.check = 0;
	headers->ip.tot_len = bpf_htons(TRIMMED_BYTES - ETH_HLEN);
	headers->ip.tos = dscp << 2 | (headers->ip.tos & ECN_MASK);
	headers->ip.check = 0;
	sum = bpf_csum_diff(NULL, 0, (__be32 *)&headers->ip, sizeof(headers->ip), 0);
	sum = (sum & 0xffff) + (sum >> 16);
	headers->ip.check = ~(sum + (sum >> 16));
	return !bpf_skb_change_tail(skb, TRIMMED_BYTES, 0) &&
	       !bpf_skb_store_bytes(skb, ETH_HLEN, headers, sizeof(*headers), 0);
}

static __always_inline void mark(struct __sk_buff *skb, struct link *link, __u64 depth)
{
	__u64 low = link->properties.ecn_low, high = link->properties.ecn_high;

	if (depth > low && low + random64(link) % (high - low + 1) < depth &&
	    bpf_skb_ecn_set_ce(skb))
		__sync_fetch_and_add(&link->marked, 1);
}

/* Put a frame on a link. Returns whether it will reach the far end. */
static __always_inline bool carry(struct __sk_buff *skb, struct headers *headers, struct link *link,
				  __u64 now)
{
	const struct properties *properties = &link->properties;
	__u64 depth, length, start, arrival;
	bool is_urgent = false;

	__sync_fetch_and_add(&link->offered, 1);
	if (!properties->is_up)
		goto lost;
	if (!conforms(link, now, skb->len))
		goto refused;

	depth = time_until(link->idle_at, now) * properties->mbps / NS_PER_BYTE_AT_1_MBPS;
	if (properties->trim_dscp && skb->len == TRIMMED_BYTES &&
	    headers->ip.tos >> 2 == properties->trim_dscp) {
		is_urgent = true;
	} else if (depth + skb->len <= properties->queue_bytes) {
		mark(skb, link, depth);
	} else if (trim(skb, headers, properties->trim_dscp)) {
		__sync_fetch_and_add(&link->trimmed, 1);
		is_urgent = true;
	} else {
		goto refused;
	}

	/* A trimmed frame skips the queue, but still takes its share of the cable. */
	length = duration(skb->len, properties->mbps);
	start = reserve(&link->idle_at, now, length);
	if (happens(link, properties->loss))
		goto lost;
	arrival = (is_urgent ? now : start) + length + properties->delay_ns;
	if (properties->jitter_ns && happens(link, properties->reorder))
		arrival += random64(link) % (properties->jitter_ns + 1);
	if (!is_urgent && skb->len > link->header_bytes)
		__sync_fetch_and_add(&link->payload_bytes, skb->len - link->header_bytes);
	__sync_fetch_and_add(&link->transit_ns, arrival - now);
	return !bpf_skb_set_tstamp(skb, arrival + ETF_DELTA_NS, BPF_SKB_CLOCK_TAI);

refused:
	__sync_fetch_and_add(&link->refused, 1);
	return false;
lost:
	__sync_fetch_and_add(&link->lost, 1);
	return false;
}

/* Each switch has its own hash function, or all tiers would choose alike. */
static __always_inline __u64 flow_hash(__u64 seed, __u64 node, const struct headers *headers)
{
	const struct iphdr *ip = &headers->ip;
	bool has_ports = (ip->protocol == IPPROTO_UDP || ip->protocol == IPPROTO_TCP) &&
			 !(ip->frag_off & bpf_htons(FRAGMENT_MASK));
	__u64 ports = has_ports ? (__u64)headers->udp.source << 16 | headers->udp.dest : 0;

	return mix(mix(seed ^ ((__u64)ip->saddr << 32 | ip->daddr)) ^ (node << 32 | ports));
}

SEC("tc")
int forward(struct __sk_buff *skb)
{
	bool has_waited = skb->ifindex == LOOPBACK_IFINDEX;
	__u32 in = has_waited ? skb->mark : (skb->ifindex - FIRST_IFINDEX) ^ 1;
	__u32 key = 0, out;
	struct fabric *fabric = bpf_map_lookup_elem(&state, &key);
	struct headers headers;
	struct route route;
	struct link *link;
	__u64 now = bpf_ktime_get_tai_ns(), node, choice;
	__u8 host;

	if (!fabric || skb->protocol != bpf_htons(ETH_P_IP) ||
	    bpf_skb_load_bytes(skb, ETH_ALEN - 1, &host, sizeof(host)) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN, &headers, sizeof(headers)))
		return TC_ACT_SHOT;
	link = &fabric->links[in % MAX_LINKS];

	if (link->is_from_host && !has_waited) {
		skb->mark = in;
		/* Unlike the original, a clone no longer counts as queued in the sending host. */
		if (carry(skb, &headers, link, now))
			bpf_clone_redirect(skb, LOOPBACK_IFINDEX, 0);
		return TC_ACT_STOLEN;
	}

	if (skb->tstamp_type == BPF_SKB_CLOCK_TAI)
		__sync_fetch_and_add(&link->late_ns, time_until(now, skb->tstamp - ETF_DELTA_NS));
	node = link->far_node;
	if (node >= MAX_NODES)
		return TC_ACT_SHOT;
	route = fabric->routes[node][host % MAX_HOSTS];
	if (!route.count) {
		__sync_fetch_and_add(&link->lost, 1);
		return TC_ACT_SHOT;
	}
	choice = fabric->sprays ? random64(link) : flow_hash(fabric->seed, node, &headers);
	out = fabric->choices[(route.first + choice % route.count) % MAX_CHOICES] % MAX_LINKS;
	if (!carry(skb, &headers, &fabric->links[out], now))
		return TC_ACT_SHOT;
	return bpf_redirect(FIRST_IFINDEX + out, 0);
}

char LICENSE[] SEC("license") = "GPL";
