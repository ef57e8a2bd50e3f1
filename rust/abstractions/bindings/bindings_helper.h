/* SPDX-License-Identifier: GPL-2.0 */
/* The headers that the abstractions are built on. */

#include <linux/bpf.h>
#include <linux/configfs.h>
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/random.h>
#include <linux/shrinker.h>
#include <linux/vmalloc.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/metaroce-cc.h>
#include <rdma/rdma_netlink.h>
#include <rdma/restrack.h>
#include <rdma/uverbs_ioctl.h>

#include "net.h"

const u32 RUST_CONST_HELPER_RDMA_PORT_ROCE_V2 = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
const __be16 RUST_CONST_HELPER_IB_PMA_CLASS_CAP_EXT_WIDTH = IB_PMA_CLASS_CAP_EXT_WIDTH;
const __be16 RUST_CONST_HELPER_IB_PMA_CLASS_PORT_INFO = IB_PMA_CLASS_PORT_INFO;
const __be16 RUST_CONST_HELPER_IB_PMA_PORT_COUNTERS = IB_PMA_PORT_COUNTERS;
const __be16 RUST_CONST_HELPER_IB_PMA_PORT_COUNTERS_EXT = IB_PMA_PORT_COUNTERS_EXT;
