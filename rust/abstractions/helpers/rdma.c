// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <linux/vmalloc.h>
#include <net/netlink.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

struct ib_device *rust_helper_ib_alloc_device_for(size_t size, const struct net_device *netdev)
{
	return _ib_alloc_device(size, dev_net(netdev));
}

struct device *rust_helper_ib_device_dev(struct ib_device *device)
{
	return &device->dev;
}

bool rust_helper_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

void rust_helper_ib_mark_name_assigned_by_user(struct ib_device *device)
{
	ib_mark_name_assigned_by_user(device);
}

struct ib_ucontext *rust_helper_rdma_udata_to_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_udata *rust_helper_uverbs_attrs_to_udata(struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}

struct ib_umem *rust_helper_ib_umem_get_va(struct ib_device *device, unsigned long addr,
					   size_t size, int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

struct scatterlist *rust_helper_scatterlist_next(struct scatterlist *sg)
{
	return sg_next(sg);
}

void *rust_helper_sg_virt(struct scatterlist *sg)
{
	return sg_virt(sg);
}

bool rust_helper_virt_addr_valid(unsigned long addr)
{
	return virt_addr_valid((void *)addr);
}

struct folio *rust_helper_virt_to_folio(unsigned long addr)
{
	return virt_to_folio((void *)addr);
}

bool rust_helper_folio_try_get(struct folio *folio)
{
	return folio_try_get(folio);
}

void rust_helper_folio_put(struct folio *folio)
{
	folio_put(folio);
}

void *rust_helper_vzalloc_account(size_t size)
{
	return __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
}

unsigned int rust_helper_skb_linear_capacity(const struct sk_buff *skb)
{
	return skb->len + skb_tailroom(skb);
}

struct nlattr *rust_helper_nla_nest_start_noflag(struct sk_buff *skb, int type)
{
	return nla_nest_start_noflag(skb, type);
}

void rust_helper_nla_nest_end(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_end(skb, start);
}
