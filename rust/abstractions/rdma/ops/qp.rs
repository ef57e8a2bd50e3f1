// SPDX-License-Identifier: GPL-2.0

//! The callbacks of queue pairs. All have the core's contract.

use super::{
    driver,
    post_list,
    status,
    CqObject,
    Evented,
    OpenChannel,
    PdObject,
    QpObject,
    SrqObject, //
};
use crate::{
    bindings,
    error::EOPNOTSUPP,
    rdma::{
        events::Channel,
        kernel_queue::KernelQp,
        CreateQp,
        Details,
        Gid,
        Operations,
        QpAttr,
        QpEvent,
        QpEvents,
        QpInit,
        QpMask,
        QpState,
        QueuePair,
        SendWr,
        Udata,
        PORT, //
    },
};
use kernel::prelude::*;

pub(super) unsafe extern "C" fn create_qp<T: Operations>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (device, pd, attr, mut udata) = unsafe {
        (
            driver::<T>((*qp).device),
            (*qp).pd,
            &mut *attr,
            Udata::from_raw(udata),
        )
    };
    status(|| {
        let init = QpInit::from_raw(attr)?;
        if pd.is_null() || attr.send_cq.is_null() || attr.recv_cq.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: `open` is dropped before this callback fails, or else by `destroy_qp`.
        let open = OpenChannel(unsafe { Channel::open(qp, udata.is_none()) }?);
        // SAFETY: By the core's contract, as none of these pointers is null.
        let (pd, send_cq, recv_cq, srq) = unsafe {
            (
                PdObject::<T>::data(pd),
                CqObject::<T>::data(attr.send_cq),
                CqObject::<T>::data(attr.recv_cq),
                (!attr.srq.is_null()).then(|| SrqObject::<T>::data(attr.srq)),
            )
        };
        let kernel = udata.is_none().then(|| {
            let cqs = send_cq.kernel.as_ref().zip(recv_cq.kernel.as_ref());
            let srq = srq.map(|srq| srq.kernel.as_ref().ok_or(EINVAL));
            let (cqs, srq) = (cqs.ok_or(EINVAL)?, srq.transpose()?);
            // SAFETY: The result is dropped before this callback fails, or else by `destroy_qp`.
            unsafe { KernelQp::new(qp, init.signal_all, &pd.regions, cqs, srq) }
        });
        let kernel = kernel.transpose()?;
        let parts = CreateQp::<T> {
            init,
            pd: &pd.driver,
            send_cq: &send_cq.driver,
            recv_cq: &recv_cq.driver,
            srq: srq.map(|srq| &srq.driver),
            events: QpEvents(open.0.clone()),
            kernel: kernel.as_ref().map(KernelQp::queues),
        };
        let (driver, cap) = T::Qp::create(device, parts, udata.as_mut())?;
        if let Some(kernel) = &kernel {
            kernel.allocate(&cap).inspect_err(|_| driver.destroy())?;
        }
        cap.fill(&mut attr.cap);
        // SAFETY: The queue pair is being created.
        unsafe {
            (*qp).qp_num = driver.number();
            QpObject::<T>::init(
                qp,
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

pub(super) unsafe extern "C" fn modify_qp<T: Operations>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (qp, mut udata) = unsafe { (QpObject::<T>::data(qp), Udata::from_raw(udata)) };
    status(|| {
        let mask = QpMask::from_bits(mask as u32).ok_or(EOPNOTSUPP)?;
        // SAFETY: With an address vector, the core holds the source entry that it has put there.
        let attr = unsafe { QpAttr::from_raw(&*attr, mask) }?;
        T::Qp::modify(&qp.driver, &attr, mask, udata.as_mut())?;
        if let Some(kernel) = qp.kernel.as_ref().filter(|_| mask.contains(QpMask::STATE)) {
            // Handlers pass this event on to the connection's `rdma_cm_id`. NVMe-oF's target frees
            // that once it has drained the queue pair, before it destroys it.
            let ended = matches!(attr.state, QpState::Reset | QpState::Error);
            (qp.open.0).mask(ended.then_some(QpEvent::Established));
            if attr.state == QpState::Reset {
                kernel.reset();
            }
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn query_qp<T: Operations>(
    qp: *mut bindings::ib_qp,
    raw_attr: *mut bindings::ib_qp_attr,
    _mask: c_int,
    raw_init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: By the core's contract.
    let (attr, init) = unsafe { QpObject::<T>::data(qp) }.driver.query();
    let mut attr = attr.to_raw();
    init.cap.fill(&mut attr.cap);
    // SAFETY: The queue pair is alive, and these fields do not change.
    let mut filled = unsafe {
        bindings::ib_qp_init_attr {
            event_handler: (*qp).registered_event_handler,
            qp_context: (*qp).qp_context,
            send_cq: (*qp).send_cq,
            recv_cq: (*qp).recv_cq,
            srq: (*qp).srq,
            port_num: PORT,
            ..Default::default()
        }
    };
    init.fill(&mut filled);
    // SAFETY: By the core's contract.
    unsafe {
        raw_attr.write(attr);
        raw_init.write(filled);
    }
    0
}

pub(super) unsafe extern "C" fn post_send<T: Operations>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the core's contract.
    let (qp, kind) = unsafe { (QpObject::<T>::data(qp), (*qp).qp_type) };
    let datagram = matches!(
        kind,
        bindings::ib_qp_type_IB_QPT_UD | bindings::ib_qp_type_IB_QPT_GSI
    );
    // SAFETY: `post_list` passes on the requests of a kernel client alone, which is posting them to
    // this queue pair. Both members of the union are plain data.
    let post = |raw: *const bindings::ib_send_wr| unsafe {
        let (wr_id, wr) = (
            (*raw).__bindgen_anon_1.wr_id,
            SendWr::from_raw(raw, datagram)?,
        );
        let kernel = qp.kernel.as_ref().ok_or(EINVAL)?;
        kernel.post_send(wr_id, wr, |wr| qp.driver.post_kernel_send(wr))
    };
    let doorbell = qp
        .kernel
        .is_none()
        .then_some(|| T::Qp::send_doorbell(&qp.driver));
    // SAFETY: These are the callback's arguments.
    unsafe { post_list(first, bad, |wr| wr.next, doorbell, post) }
}

pub(super) unsafe extern "C" fn post_recv<T: Operations>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the core's contract.
    let qp = unsafe { QpObject::<T>::data(qp) };
    let post = |raw| {
        let receives = qp
            .kernel
            .as_ref()
            .and_then(KernelQp::receives)
            .ok_or(EINVAL)?;
        // SAFETY: `post_list` passes on the requests of a kernel client alone, which is posting
        // them to this queue.
        unsafe { receives.post_recv(raw, |wr| qp.driver.post_kernel_recv(wr)) }
    };
    let doorbell = qp
        .kernel
        .is_none()
        .then_some(|| T::Qp::recv_doorbell(&qp.driver));
    // SAFETY: These are the callback's arguments.
    unsafe { post_list(first, bad, |wr| wr.next, doorbell, post) }
}

pub(super) unsafe extern "C" fn attach_mcast<T: Operations>(
    qp: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: By the core's contract.
    let (driver_qp, group) = unsafe { (&QpObject::<T>::data(qp).driver, Gid::from_raw(&*group)) };
    status(|| T::Qp::attach_multicast(driver_qp, group))
}

pub(super) unsafe extern "C" fn detach_mcast<T: Operations>(
    qp: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: By the core's contract.
    status(|| unsafe {
        QpObject::<T>::data(qp)
            .driver
            .detach_multicast(Gid::from_raw(&*group))
    })
}

pub(super) unsafe extern "C" fn fill_res_qp_entry<T: Operations>(
    message: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: By the core's contract: it stops listing a queue pair before it destroys it.
    let driver_qp = unsafe { &QpObject::<T>::data(qp).driver };
    // SAFETY: This is the callback's message.
    status(|| unsafe { Details::append(message, |details| driver_qp.describe(details)) })
}

pub(super) unsafe extern "C" fn destroy_qp<T: Operations>(
    qp: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. A running handler may still post, so it is waited for first.
    unsafe { QpObject::<T>::data(qp) }.silence().destroy();
    // SAFETY: The queue pair is being destroyed.
    drop(unsafe { QpObject::<T>::take(qp) });
    0
}
