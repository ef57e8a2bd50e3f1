// SPDX-License-Identifier: GPL-2.0

//! The callbacks of completion queues and shared receive queues. All have the core's contract.

use super::{
    driver,
    post_list,
    status,
    CqObject,
    Evented,
    OpenChannel,
    PdObject,
    SrqObject, //
};
use crate::{
    bindings,
    error::EOPNOTSUPP,
    rdma::{
        events::Channel,
        kernel_cq::{
            KernelCq,
            Notify, //
        },
        outstanding::Outstanding,
        CompletionQueue,
        CqEvents,
        Operations,
        SharedReceiveQueue,
        SrqAttr,
        SrqEvents,
        Udata, //
    },
};
use kernel::prelude::*;

fn checked_entries<T: Operations>(entries: u32) -> Result<u32> {
    (1..=T::ATTR.max_cqe)
        .contains(&entries)
        .then_some(entries)
        .ok_or(EINVAL)
}

pub(super) unsafe extern "C" fn create_cq<T: Operations>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: By the core's contract; `bundle` is null for a kernel client.
    let (device, attr, mut udata) = unsafe {
        let udata = Udata::from_raw(bindings::uverbs_attrs_to_udata(bundle));
        (driver::<T>((*cq).device), &*attr, udata)
    };
    status(|| {
        if attr.flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let entries = checked_entries::<T>(attr.cqe)?;
        // SAFETY: `open` is dropped before this callback fails, or else by `destroy_cq`.
        let open = OpenChannel(unsafe { Channel::open(cq, udata.is_none()) }?);
        let events = CqEvents(open.0.clone());
        let kernel = udata
            .is_none()
            .then(|| KernelCq::new(entries, events.clone()));
        let kernel = kernel.transpose()?;
        // The core has yet to set up what a kernel client's handler uses, so only `kernel` calls it.
        let events = match kernel {
            // SAFETY: The pointer is null.
            Some(_) => CqEvents(unsafe { Channel::open(core::ptr::null_mut(), false) }?),
            None => events,
        };
        let driver = T::Cq::create(device, entries, events, udata.as_mut())?;
        let capacity = if kernel.is_some() {
            entries
        } else {
            driver.capacity()
        };
        // SAFETY: The queue is being created.
        unsafe {
            (*cq).cqe = capacity as c_int;
            CqObject::<T>::init(
                cq,
                Evented {
                    driver,
                    open,
                    kernel,
                },
            );
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn resize_user_cq<T: Operations>(
    cq: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (queue, udata) = unsafe { (&CqObject::<T>::data(cq).driver, Udata::from_raw(udata)) };
    status(|| {
        queue.resize(checked_entries::<T>(entries)?, &mut udata.ok_or(EINVAL)?)?;
        // SAFETY: The queue is alive. The core only reports this field, and tolerates a race.
        unsafe { (&raw mut (*cq).cqe).write_volatile(queue.capacity() as c_int) };
        Ok(())
    })
}

pub(super) unsafe extern "C" fn poll_cq<T: Operations>(
    cq: *mut bindings::ib_cq,
    room: c_int,
    completions: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: By the core's contract.
    let Some(queue) = &unsafe { CqObject::<T>::data(cq) }.kernel else {
        return 0;
    };
    let room = usize::try_from(room).unwrap_or(0);
    // SAFETY: The client's array has `room` elements, and `index` is less.
    queue.poll(room, |index, wc| unsafe {
        completions.add(index).write(wc)
    }) as c_int
}

pub(super) unsafe extern "C" fn req_notify_cq<T: Operations>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: By the core's contract.
    let Some(queue) = &unsafe { CqObject::<T>::data(cq) }.kernel else {
        return 0;
    };
    let waiting = queue.arm(
        if flags & bindings::ib_cq_notify_flags_IB_CQ_NEXT_COMP != 0 {
            Notify::Next
        } else {
            Notify::Solicited
        },
    );
    (waiting && flags & bindings::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS != 0).into()
}

/// `ib_free_cq` stops its poller before it destroys the queue. A late event would start it again.
pub(super) unsafe extern "C" fn pre_destroy_cq<T: Operations>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { CqObject::<T>::data(cq) }.silence();
    0
}

pub(super) unsafe extern "C" fn destroy_cq<T: Operations>(
    cq: *mut bindings::ib_cq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. A running handler may still poll, so it is waited for first.
    unsafe { CqObject::<T>::data(cq) }.silence().destroy();
    // SAFETY: The queue is being destroyed.
    drop(unsafe { CqObject::<T>::take(cq) });
    0
}

pub(super) unsafe extern "C" fn create_srq<T: Operations>(
    srq: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (device, pd, init, mut udata) = unsafe {
        let pd = &PdObject::<T>::data((*srq).pd).driver;
        (
            driver::<T>((*srq).device),
            pd,
            &mut *init,
            Udata::from_raw(udata),
        )
    };
    status(|| {
        if init.srq_type != bindings::ib_srq_type_IB_SRQT_BASIC {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: `open` is dropped before this callback fails, or else by `destroy_srq`.
        let open = OpenChannel(unsafe { Channel::open(srq, udata.is_none()) }?);
        let (attr, events) = (SrqAttr::from_raw(&init.attr), SrqEvents(open.0.clone()));
        let kernel = udata
            .is_none()
            .then(Outstanding::for_receives)
            .transpose()?;
        let driver = T::Srq::create(device, pd, attr, events, udata.as_mut())?;
        let attr = driver.query();
        if let Some(kernel) = &kernel {
            kernel
                .allocate(attr.max_wr, attr.max_sge)
                .inspect_err(|_| driver.destroy())?;
        }
        init.attr = attr.to_raw();
        // SAFETY: The queue is being created.
        unsafe {
            SrqObject::<T>::init(
                srq,
                Evented {
                    driver,
                    open,
                    kernel,
                },
            )
        };
        Ok(())
    })
}

pub(super) unsafe extern "C" fn modify_srq<T: Operations>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    const MAX_WR: u32 = bindings::ib_srq_attr_mask_IB_SRQ_MAX_WR;
    const LIMIT: u32 = bindings::ib_srq_attr_mask_IB_SRQ_LIMIT;

    if mask & !(MAX_WR | LIMIT) != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: By the core's contract. Only the attributes that `mask` names are read.
    let (queue, max_wr, limit, mut udata) = unsafe {
        (
            &SrqObject::<T>::data(srq).driver,
            (mask & MAX_WR != 0).then(|| (*attr).max_wr),
            (mask & LIMIT != 0).then(|| (*attr).srq_limit),
            Udata::from_raw(udata),
        )
    };
    // No kernel client resizes its queue.
    if max_wr.is_some() && udata.is_none() {
        return EOPNOTSUPP.to_errno();
    }
    status(|| queue.modify(max_wr, limit, udata.as_mut()))
}

pub(super) unsafe extern "C" fn query_srq<T: Operations>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { attr.write(SrqObject::<T>::data(srq).driver.query().to_raw()) };
    0
}

pub(super) unsafe extern "C" fn post_srq_recv<T: Operations>(
    srq: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the core's contract.
    let srq = unsafe { SrqObject::<T>::data(srq) };
    let post = |raw| {
        let receives = srq.kernel.as_ref().ok_or(EINVAL)?;
        // SAFETY: `post_list` passes on the requests of a kernel client alone, which is posting
        // them to this queue.
        unsafe { receives.post_recv(raw, |wr| srq.driver.post_kernel_recv(wr)) }
    };
    let doorbell = srq.kernel.is_none().then_some(|| srq.driver.doorbell());
    // SAFETY: These are the callback's arguments.
    unsafe { post_list(first, bad, |wr| wr.next, doorbell, post) }
}

pub(super) unsafe extern "C" fn destroy_srq<T: Operations>(
    srq: *mut bindings::ib_srq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. A running handler may still post, so it is waited for first.
    unsafe { SrqObject::<T>::data(srq) }.silence().destroy();
    // SAFETY: The queue is being destroyed.
    if let Some(receives) = unsafe { SrqObject::<T>::take(srq) }.kernel {
        receives.lock().clear();
    }
    0
}
