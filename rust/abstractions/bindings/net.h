/* SPDX-License-Identifier: GPL-2.0 */
/* The headers behind the network, cipher, locking, timer and allocation abstractions. */

#include <crypto/aead.h>
#include <crypto/aes-cbc-macs.h>
#include <linux/crc32.h>
#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/hrtimer.h>
#include <linux/inetdevice.h>
#include <linux/memcontrol.h>
#include <linux/netdevice.h>
#include <linux/percpu.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <linux/suspend.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <net/addrconf.h>
#include <net/arp.h>
#include <net/ip.h>
#include <net/ip6_route.h>
#include <net/ndisc.h>
#include <net/route.h>
#include <net/sock_reuseport.h>
#include <net/udp.h>

const unsigned int RUST_CONST_HELPER_UDP_SEGMENTS_MAX = UDP_MAX_SEGMENTS;
const unsigned int RUST_CONST_HELPER_SKB_GSO_TYPE_UDP_L4 = SKB_GSO_UDP_L4;
const int RUST_CONST_HELPER_RECV_DONTWAIT = MSG_DONTWAIT;
