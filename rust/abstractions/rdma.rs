// SPDX-License-Identifier: GPL-2.0

//! The RDMA core, as a software provider with one RoCE port sees it.
//!
//! A driver implements [`Driver`] for its module, [`Operations`] for its device and one more trait
//! for each kind of verbs object, then holds a [`Registration`].
//!
//! The core allocates most objects itself and frees them as soon as they are destroyed. They hold
//! nothing but a pointer to the driver's data, and the driver reaches them only through handles
//! that become no-ops at that point, so neither side can outlive the other by mistake.
//!
//! A kernel client's requests hold pointers: a `wr_id` that it follows, and DMA addresses. The driver
//! is given a number in their place, and reaches both through a [`KernelQueue`].
//!
//! C header: `include/rdma/ib_verbs.h`

#[macro_use]
mod macros;

mod attr;
mod completion;
mod device;
mod events;
mod fast_region;
mod gids;
mod kernel_cq;
mod kernel_queue;
mod link;
mod mmap;
mod object;
mod ops;
mod outstanding;
mod page_refs;
mod pages;
mod pma;
mod qp_attr;
mod restrack;
mod sysfs;
mod udata;
mod verbs;
mod work;

pub use self::{
    attr::*,
    completion::*,
    device::*,
    events::*,
    fast_region::*,
    gids::*,
    kernel_queue::*,
    link::*,
    mmap::*,
    pages::*,
    pma::*,
    qp_attr::*,
    restrack::*,
    udata::*,
    verbs::*,
    work::*, //
};

/// The number of a device's only port.
pub const PORT: u32 = 1;
