// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/sched/task.h>
#include <net/addrconf.h>
#include <net/arp.h>
#include <net/dst.h>
#include <net/ip6_fib.h>
#include <net/ip_fib.h>
#include <net/l3mdev.h>
#include <net/ndisc.h>
#include <net/udp.h>

int rust_helper_sock_create_root(struct net *net, int family, int type, struct socket **sock)
{
	int err;

	scoped_with_kernel_creds()
		err = sock_create_kern(net, family, type, 0, sock);
	return err;
}

void rust_helper_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rust_helper_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

struct net *rust_helper_dev_net(const struct net_device *dev)
{
	return dev_net(dev);
}

/* bindgen lays struct net out wrongly: it drops members that need -fms-extensions. */
struct net_device *rust_helper_dev_net_loopback(const struct net_device *dev)
{
	return dev_net(dev)->loopback_dev;
}

u64 rust_helper_dev_net_cookie(const struct net_device *dev)
{
	return dev_net(dev)->net_cookie;
}

int rust_helper_netdev_l3mdev_ifindex(const struct net_device *dev)
{
	return l3mdev_master_ifindex_rcu(dev);
}

struct net_device *rust_helper_netdev_first_lower_rcu(struct net_device *dev)
{
	struct list_head *iter = &dev->adj_list.lower;

	return netdev_next_lower_dev_rcu(dev, &iter);
}

struct in_ifaddr *rust_helper_in_ifaddr_first(const struct net_device *dev)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);

	return in_dev ? rcu_dereference(in_dev->ifa_list) : NULL;
}

struct in_ifaddr *rust_helper_in_ifaddr_next(const struct in_ifaddr *ifa)
{
	return rcu_dereference(ifa->ifa_next);
}

struct inet6_ifaddr *rust_helper_inet6_ifaddr_first(const struct net_device *dev)
{
	struct inet6_dev *idev = __in6_dev_get(dev);

	return idev ? list_first_or_null_rcu(&idev->addr_list, struct inet6_ifaddr, if_list) : NULL;
}

struct inet6_ifaddr *rust_helper_inet6_ifaddr_next(struct inet6_ifaddr *ifa)
{
	return list_next_or_null_rcu(&ifa->idev->addr_list, &ifa->if_list, struct inet6_ifaddr,
				     if_list);
}

void rust_helper_neigh_hold(struct neighbour *neigh)
{
	neigh_hold(neigh);
}

void rust_helper_neigh_release(struct neighbour *neigh)
{
	neigh_release(neigh);
}

u8 rust_helper_neigh_state(const struct neighbour *neigh)
{
	return READ_ONCE(neigh->nud_state);
}

void rust_helper_neigh_ha_snapshot(u8 *address, const struct neighbour *neigh)
{
	neigh_ha_snapshot(address, neigh, neigh->dev);
}

unsigned int rust_helper_netdev_mtu(const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

int rust_helper_netdev_ifindex(const struct net_device *dev)
{
	return READ_ONCE(dev->ifindex);
}

void rust_helper_netdev_read_mac(const struct net_device *dev, u8 *mac)
{
	memcpy(mac, dev->dev_addr, ETH_ALEN);
}

void rust_helper_netdev_read_name(const struct net_device *dev, char *name)
{
	strscpy_pad(name, dev->name, IFNAMSIZ);
}

bool rust_helper_netdev_is_registered(const struct net_device *dev)
{
	return READ_ONCE(dev->reg_state) == NETREG_REGISTERED;
}

bool rust_helper_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool rust_helper_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

bool rust_helper_is_vlan_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

u16 rust_helper_vlan_dev_vlan_id(const struct net_device *dev)
{
	return vlan_dev_vlan_id(dev);
}

int rust_helper_dev_queue_xmit(struct sk_buff *skb)
{
	return dev_queue_xmit(skb);
}

void rust_helper_flowi4_init_udp(struct flowi4 *flow, int oif, u32 mark, u8 tos, __be32 daddr,
				 __be32 saddr, __be16 dport, __be16 sport)
{
	flowi4_init_output(flow, oif, mark, tos, RT_SCOPE_UNIVERSE, IPPROTO_UDP, 0, daddr, saddr,
			   dport, sport, GLOBAL_ROOT_UID);
}

int rust_helper_fib_lookup(struct net *net, struct flowi4 *flow, struct fib_result *result)
{
	return fib_lookup(net, flow, result, 0);
}

u32 rust_helper_dst_rt6_cookie(const struct dst_entry *dst)
{
	return rt6_get_cookie(dst_rt6_info(dst));
}

struct dst_entry *rust_helper_dst_check(struct dst_entry *dst, u32 cookie)
{
	return dst_check(dst, cookie);
}

struct net_device *rust_helper_dst_dev_rcu(const struct dst_entry *dst)
{
	return dst_dev_rcu(dst);
}

u32 rust_helper_dst_mtu(const struct dst_entry *dst)
{
	return dst_mtu(dst);
}

int rust_helper_kernel_setsockopt(struct socket *sock, int level, int name, const void *value,
				  int len)
{
	return do_sock_setsockopt(sock, false, level, name, KERNEL_SOCKPTR((void *)value), len);
}

u32 rust_helper_udp_queued(struct sock *sk)
{
	return skb_queue_len_lockless(&sk->sk_receive_queue) +
	       skb_queue_len_lockless(&udp_sk(sk)->reader_queue);
}

void rust_helper_udp_drops_inc(struct sock *sk)
{
	udp_drops_inc(sk);
}

void rust_helper_udp_set_err_lookup(struct sock *sk, int (*lookup)(struct sock *, struct sk_buff *))
{
	udp_sk(sk)->encap_err_lookup = lookup;
}

bool rust_helper_ipv6_is_enabled(void)
{
	return ipv6_mod_enabled();
}

bool rust_helper_netdev_is_ethernet(const struct net_device *dev)
{
	return dev->type == ARPHRD_ETHER;
}

struct dst_entry *rust_helper_xfrm_lookup_route6(struct net *net, struct dst_entry *dst,
						 struct flowi6 *flow)
{
	return xfrm_lookup_route(net, dst, flowi6_to_flowi(flow), NULL, 0);
}
