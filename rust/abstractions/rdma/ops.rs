// SPDX-License-Identifier: GPL-2.0

//! `struct ib_device_ops` for an implementation of [`Operations`].
//!
//! The callbacks share one safety contract, *the core's contract*: only the core calls them,
//! through the table of a device of `T`, and
//!
//! - every pointer is valid during the call, except that `udata` is null for a kernel client, and
//!   that a management datagram of the core's own has no completion or GRH;
//! - the device has its data until `dealloc_driver`, which comes after all its objects are gone;
//! - an object being created is a zeroed [`Object`] of the size in the table, whose `device`, `pd`,
//!   queue and handler fields are set; any other object was created by this table and has its data;
//! - nothing else uses an object while it is destroyed, and it is freed only after that.

#![expect(
    clippy::missing_safety_doc,
    reason = "the callbacks share the contract above"
)]

mod device;
mod gids;
mod memory;
mod qp;
mod queues;

use super::{
    device::DeviceObject,
    events::Channel,
    fast_region::{
        FastRegions,
        Listing, //
    },
    kernel_cq::KernelCq,
    kernel_queue::KernelQp,
    mmap::Mappings,
    object::Object,
    outstanding::Outstanding,
    Operations, //
};
use crate::bindings;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The commands, beyond the core's defaults, that a program may issue. They carry no requests.
pub(super) const DOORBELLS: u64 = 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POST_SEND
    | 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POST_RECV
    | 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POST_SRQ_RECV;

/// The data of an object that raises events. Dropping it silences them.
struct Evented<R, D, K> {
    driver: Arc<D>,
    open: OpenChannel<R>,
    /// Present for a kernel client.
    kernel: Option<K>,
}

impl<R, D, K> Evented<R, D, K> {
    /// Waits for a running handler, prevents any other, and returns the driver's data.
    fn silence(&self) -> &D {
        self.open.0.close();
        &self.driver
    }
}

/// Closes a channel when dropped.
struct OpenChannel<R>(Arc<Channel<R>>);

impl<R> Drop for OpenChannel<R> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The data of a protection domain.
struct Domain<D> {
    driver: Arc<D>,
    regions: Arc<FastRegions>,
}

/// The data of a memory region.
struct Region<D> {
    /// Present if it is for fast registration.
    fast: Option<Listing>,
    driver: D,
}

type ContextObject = Object<bindings::ib_ucontext, Arc<Mappings>>;
type PdObject<T> = Object<bindings::ib_pd, Domain<<T as Operations>::Pd>>;
type AhObject<T> = Object<bindings::ib_ah, <T as Operations>::Ah>;
type MrObject<T> = Object<bindings::ib_mr, Region<<T as Operations>::Mr>>;
type MwObject<T> = Object<bindings::ib_mw, <T as Operations>::Mw>;
type CqObject<T> =
    Object<bindings::ib_cq, Evented<bindings::ib_cq, <T as Operations>::Cq, Arc<KernelCq>>>;
type SrqObject<T> =
    Object<bindings::ib_srq, Evented<bindings::ib_srq, <T as Operations>::Srq, Arc<Outstanding>>>;
type QpObject<T> =
    Object<bindings::ib_qp, Evented<bindings::ib_qp, <T as Operations>::Qp, KernelQp>>;

/// # Safety
///
/// `device` must be a device of `T` that has its data during `'a`.
unsafe fn driver<'a, T: Operations>(device: *mut bindings::ib_device) -> &'a Arc<T> {
    // SAFETY: By the function's contract.
    unsafe { &DeviceObject::<T>::data(device).driver }
}

/// Runs the body of a callback that returns zero or an error number.
#[inline]
fn status(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(Error::to_errno, |()| 0)
}

/// Serves a command that posts a list of requests.
///
/// A program's requests are in its ring. Any in the command would hold kernel addresses of its own
/// choosing, so they are refused unread.
///
/// # Safety
///
/// `first` must be null or start a list that `next` follows, and `bad` must be writable.
#[inline]
unsafe fn post_list<W>(
    first: *const W,
    bad: *mut *const W,
    next: impl Fn(&W) -> *const W,
    doorbell: Option<impl FnOnce() -> Result>,
    post: impl Fn(*const W) -> Result,
) -> c_int {
    let mut wr = first;
    let result = match doorbell {
        Some(ring) if first.is_null() => ring(),
        Some(_) => Err(EINVAL),
        None => loop {
            // SAFETY: By the function's contract.
            let Some(request) = (unsafe { wr.as_ref() }) else {
                break Ok(());
            };
            // Once a request is posted it may complete, and its owner may then free it.
            let following = next(request);
            if let Err(error) = post(wr) {
                break Err(error);
            }
            wr = following;
        },
    };
    // SAFETY: By the function's contract.
    status(|| result.inspect_err(|_| unsafe { bad.write(wr) }))
}

/// Lists the counters in the core's form.
pub(super) fn counter_descriptions<T: Operations>() -> Result<KVec<bindings::rdma_stat_desc>> {
    let mut list = KVec::with_capacity(T::COUNTERS.len(), GFP_KERNEL)?;
    for name in T::COUNTERS {
        let name = name.as_char_ptr();
        list.push(
            bindings::rdma_stat_desc {
                name,
                ..Default::default()
            },
            GFP_KERNEL,
        )?;
    }
    Ok(list)
}

/// Returns the table of a device of `T`.
pub(super) fn table<T: Operations>(module: &'static ThisModule) -> bindings::ib_device_ops {
    bindings::ib_device_ops {
        owner: module.as_ptr().cast(),
        driver_id: T::DRIVER_ID,
        uverbs_abi_ver: T::ABI_VERSION,

        device_group: super::sysfs::group(),

        dealloc_driver: Some(device::dealloc_driver::<T>),
        query_device: Some(device::query_device::<T>),
        modify_device: Some(device::modify_device),
        get_dev_fw_str: Some(device::get_dev_fw_str::<T>),
        query_port: Some(device::query_port::<T>),
        query_pkey: Some(device::query_pkey),
        get_netdev: Some(gids::get_netdev::<T>),
        add_gid: Some(gids::add_gid),
        del_gid: Some(gids::del_gid::<T>),
        get_link_layer: Some(device::get_link_layer),
        get_port_immutable: Some(device::get_port_immutable::<T>),
        report_port_event: Some(device::report_port_event),
        alloc_hw_device_stats: Some(device::alloc_hw_device_stats::<T>),
        alloc_hw_port_stats: Some(device::alloc_hw_port_stats::<T>),
        get_hw_stats: Some(device::get_hw_stats::<T>),
        process_mad: Some(device::process_mad::<T>),
        alloc_ucontext: Some(device::alloc_ucontext::<T>),
        dealloc_ucontext: Some(device::dealloc_ucontext),
        disassociate_ucontext: Some(device::disassociate_ucontext),
        mmap: Some(device::mmap),

        alloc_pd: Some(memory::alloc_pd::<T>),
        dealloc_pd: Some(memory::dealloc_pd::<T>),
        create_ah: Some(memory::create_ah::<T>),
        create_user_ah: Some(memory::create_ah::<T>),
        query_ah: Some(memory::query_ah::<T>),
        destroy_ah: Some(memory::destroy_ah::<T>),
        reg_user_mr: Some(memory::reg_user_mr::<T>),
        rereg_user_mr: Some(memory::rereg_user_mr::<T>),
        advise_mr: Some(memory::advise_mr::<T>),
        get_dma_mr: Some(memory::get_dma_mr),
        alloc_mr: Some(memory::alloc_mr::<T>),
        map_mr_sg: Some(memory::map_mr_sg::<T>),
        dereg_mr: Some(memory::dereg_mr::<T>),
        alloc_mw: Some(memory::alloc_mw::<T>),
        dealloc_mw: Some(memory::dealloc_mw::<T>),

        create_cq: Some(queues::create_cq::<T>),
        resize_user_cq: Some(queues::resize_user_cq::<T>),
        poll_cq: Some(queues::poll_cq::<T>),
        req_notify_cq: Some(queues::req_notify_cq::<T>),
        pre_destroy_cq: Some(queues::pre_destroy_cq::<T>),
        destroy_cq: Some(queues::destroy_cq::<T>),
        create_srq: Some(queues::create_srq::<T>),
        modify_srq: Some(queues::modify_srq::<T>),
        query_srq: Some(queues::query_srq::<T>),
        post_srq_recv: Some(queues::post_srq_recv::<T>),
        destroy_srq: Some(queues::destroy_srq::<T>),

        create_qp: Some(qp::create_qp::<T>),
        modify_qp: Some(qp::modify_qp::<T>),
        query_qp: Some(qp::query_qp::<T>),
        post_send: Some(qp::post_send::<T>),
        post_recv: Some(qp::post_recv::<T>),
        attach_mcast: Some(qp::attach_mcast::<T>),
        detach_mcast: Some(qp::detach_mcast::<T>),
        fill_res_qp_entry: Some(qp::fill_res_qp_entry::<T>),
        destroy_qp: Some(qp::destroy_qp::<T>),

        size_ib_ucontext: ContextObject::SIZE,
        size_ib_pd: PdObject::<T>::SIZE,
        size_ib_ah: AhObject::<T>::SIZE,
        size_ib_mw: MwObject::<T>::SIZE,
        size_ib_cq: CqObject::<T>::SIZE,
        size_ib_srq: SrqObject::<T>::SIZE,
        size_ib_qp: QpObject::<T>::SIZE,
        ..Default::default()
    }
}
