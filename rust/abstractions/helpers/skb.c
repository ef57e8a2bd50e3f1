// SPDX-License-Identifier: GPL-2.0

#include <linux/skbuff.h>
#include <net/dst.h>
#include <net/ip.h>
#include <net/ip6_checksum.h>
#include <net/udp.h>

struct page *rust_helper_alloc_net_pages(unsigned int order)
{
	return alloc_pages(GFP_ATOMIC | __GFP_COMP | __GFP_ZERO | __GFP_NOWARN | __GFP_NOMEMALLOC,
			   order);
}

void *rust_helper_net_page_address(struct page *page)
{
	return page_address(page);
}

int rust_helper_net_page_ref_count(struct page *page)
{
	return page_ref_count(page);
}

void rust_helper_net_page_put(struct page *page)
{
	put_page(page);
}

void rust_helper_skb_reserve(struct sk_buff *skb, int len)
{
	skb_reserve(skb, len);
}

void *rust_helper_skb_frag_address(const skb_frag_t *frag)
{
	return skb_frag_address(frag);
}

void rust_helper_skb_append_page(struct sk_buff *skb, struct page *page, int offset, int len)
{
	get_page(page);
	skb_add_rx_frag(skb, skb_shinfo(skb)->nr_frags, page, offset, len, len);
}

void *rust_helper_skb_push_transport_header(struct sk_buff *skb, unsigned int len)
{
	__skb_push(skb, len);
	skb_reset_transport_header(skb);
	return skb->data;
}

void *rust_helper_skb_push_network_header(struct sk_buff *skb, unsigned int len, __be16 protocol)
{
	__skb_push(skb, len);
	skb_reset_network_header(skb);
	skb->protocol = protocol;
	return skb->data;
}

void rust_helper_skb_offload_udp_checksum(struct sk_buff *skb)
{
	skb->ip_summed = CHECKSUM_PARTIAL;
	skb->csum_start = skb_transport_header(skb) - skb->head;
	skb->csum_offset = offsetof(struct udphdr, check);
}

__sum16 rust_helper_udp_v4_check(int len, __be32 saddr, __be32 daddr)
{
	return udp_v4_check(len, saddr, daddr, 0);
}

__sum16 rust_helper_udp_v6_check(int len, const struct in6_addr *saddr,
				 const struct in6_addr *daddr)
{
	return udp_v6_check(len, saddr, daddr, 0);
}

void rust_helper_skb_set_route(struct sk_buff *skb, struct dst_entry *dst, u32 mark)
{
	skb_dst_set(skb, dst_clone(dst));
	skb->mark = mark;
}

/* XPS picks the transmit queue by sender_cpu, which counts from one. */
void rust_helper_skb_set_xps_hash(struct sk_buff *skb, u32 hash)
{
#ifdef CONFIG_XPS
	skb->sender_cpu = hash % nr_cpu_ids + 1;
#endif
}

void rust_helper_skb_set_tos_priority(struct sk_buff *skb, u8 tos)
{
	skb->priority = rt_tos2priority(tos);
}

void rust_helper_skb_ignore_df(struct sk_buff *skb)
{
	skb->ignore_df = 1;
}

void rust_helper_skb_clear_ip_df(struct sk_buff *skb)
{
	ip_hdr(skb)->frag_off = 0;
	ip_select_ident(dev_net_rcu(dst_dev_rcu(skb_dst(skb))), skb, NULL);
}

int rust_helper_sock_bytes_queued(const struct socket *socket)
{
	return sk_wmem_alloc_get(socket->sk);
}

struct net *rust_helper_skb_dst_dev_net_rcu(const struct sk_buff *skb)
{
	return dev_net_rcu(dst_dev_rcu(skb_dst(skb)));
}

__be16 rust_helper_skb_raw_protocol(const struct sk_buff *skb)
{
	return skb->protocol;
}

struct net_device **rust_helper_skb_dev_field(struct sk_buff *skb)
{
	return &skb->dev;
}

int rust_helper_skb_input_ifindex(const struct sk_buff *skb)
{
	return skb->skb_iif;
}

const struct in_pktinfo *rust_helper_skb_pktinfo(const struct sk_buff *skb)
{
	return PKTINFO_SKB_CB(skb);
}

int rust_helper_skb_ip6_iif(const struct sk_buff *skb)
{
	return IP6CB(skb)->iif;
}

bool rust_helper_skb_has_eth_header(const struct sk_buff *skb)
{
	return skb_mac_header_was_set(skb) && skb_mac_header_len(skb) == ETH_HLEN;
}

u8 rust_helper_skb_pkt_type(const struct sk_buff *skb)
{
	return skb->pkt_type;
}

struct skb_shared_info *rust_helper_skb_shinfo(const struct sk_buff *skb)
{
	return skb_shinfo(skb);
}

bool rust_helper_skb_has_foreign_frags(const struct sk_buff *skb)
{
	return skb_shinfo(skb)->flags & (SKBFL_ZEROCOPY_ENABLE | SKBFL_SHARED_FRAG);
}

u8 *rust_helper_skb_mac_header(const struct sk_buff *skb)
{
	return skb_mac_header(skb);
}

u8 *rust_helper_skb_network_header(const struct sk_buff *skb)
{
	return skb_network_header(skb);
}

u8 *rust_helper_skb_transport_header(const struct sk_buff *skb)
{
	return skb_transport_header(skb);
}

__sum16 rust_helper_ip_fast_csum(const void *header, unsigned int words)
{
	return ip_fast_csum(header, words);
}
