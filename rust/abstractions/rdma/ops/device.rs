// SPDX-License-Identifier: GPL-2.0

//! The callbacks of the device, its port and its contexts. All have the core's contract.

use super::{
    driver,
    status,
    ContextObject, //
};
use crate::{
    bindings,
    error::EOPNOTSUPP,
    rdma::{
        device::DeviceObject,
        mmap::Mappings,
        pma,
        Mtu,
        Operations,
        Udata,
        PORT, //
    },
};
use core::{
    fmt::Write,
    mem,
    ops::Range,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    prelude::*,
    str::Formatter,
    sync::aref::ARef,
    task::Task, //
};

/// The only partition: the default one, with full membership.
const PKEY: u16 = 0xffff;

pub(super) unsafe extern "C" fn dealloc_driver<T: Operations>(device: *mut bindings::ib_device) {
    // SAFETY: This is the device's last callback.
    unsafe { DeviceObject::<T>::take(device) }.driver.removed();
}

pub(super) unsafe extern "C" fn query_device<T: Operations>(
    device: *mut bindings::ib_device,
    attr: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (guid, attr, udata) = unsafe { ((*device).node_guid, &mut *attr, Udata::from_raw(udata)) };
    T::ATTR.fill(attr);
    attr.sys_image_guid = guid;
    status(|| Udata::unused(udata))
}

pub(super) unsafe extern "C" fn modify_device(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask as u32 != bindings::ib_device_modify_flags_IB_DEVICE_MODIFY_NODE_DESC {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: By the core's contract. The core reads the description under no lock, and without
    // relying on a terminator, hence the volatile write.
    unsafe { (&raw mut (*device).node_desc).write_volatile((*change).node_desc) };
    0
}

pub(super) unsafe extern "C" fn get_dev_fw_str<T: Operations>(
    _device: *mut bindings::ib_device,
    text: *mut c_char,
) {
    let mut bytes = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    let [major, minor, subminor] = T::ATTR.fw_ver;
    // Three short numbers always fit, and leave a terminator.
    let _ = write!(Formatter::new(&mut bytes), "{major}.{minor}.{subminor}");
    // SAFETY: The core's buffer has that size.
    unsafe { text.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

pub(super) unsafe extern "C" fn query_port<T: Operations>(
    device: *mut bindings::ib_device,
    _port: u32,
    attr: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: By the core's contract.
    let (port, attr) = unsafe { (driver::<T>(device).query_port(), &mut *attr) };
    (attr.state, attr.phys_state) = if port.active {
        let physical = bindings::ib_port_phys_state_IB_PORT_PHYS_STATE_LINK_UP;
        (bindings::ib_port_state_IB_PORT_ACTIVE, physical as u8)
    } else {
        let physical = bindings::ib_port_phys_state_IB_PORT_PHYS_STATE_DISABLED;
        (bindings::ib_port_state_IB_PORT_DOWN, physical as u8)
    };
    attr.max_mtu = Mtu::Bytes4096 as u32;
    attr.active_mtu = port.mtu.min(Mtu::Bytes4096) as u32;
    attr.gid_tbl_len = T::ATTR.gid_table_len as c_int;
    attr.set_ip_gids(1);
    attr.port_cap_flags = bindings::ib_uverbs_query_port_cap_flags_IB_UVERBS_PCF_CM_SUP;
    attr.max_msg_sz = T::ATTR.max_message;
    attr.pkey_tbl_len = 1;
    attr.max_vl_num = 1;
    attr.qkey_viol_cntr = port.qkey_violations.try_into().unwrap_or(u32::MAX);

    // Defaults, for a network device that is being unregistered and reports no speed.
    attr.active_speed = bindings::ib_port_speed_IB_SPEED_SDR as u16;
    attr.active_width = bindings::ib_port_width_IB_WIDTH_1X as u8;
    // SAFETY: The device is alive, and both results are writable.
    unsafe {
        bindings::ib_get_eth_speed(device, PORT, &mut attr.active_speed, &mut attr.active_width)
    };
    0
}

pub(super) unsafe extern "C" fn query_pkey(
    _device: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: By the core's contract.
    unsafe { pkey.write(PKEY) };
    0
}

pub(super) extern "C" fn get_link_layer(
    _device: *mut bindings::ib_device,
    _port: u32,
) -> bindings::rdma_link_layer {
    bindings::rdma_link_layer_IB_LINK_LAYER_ETHERNET
}

pub(super) unsafe extern "C" fn get_port_immutable<T: Operations>(
    _device: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: By the core's contract.
    let immutable = unsafe { &mut *immutable };
    immutable.core_cap_flags = bindings::RDMA_PORT_ROCE_V2;
    immutable.pkey_tbl_len = 1;
    immutable.gid_tbl_len = T::ATTR.gid_table_len as c_int;
    immutable.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
    0
}

/// Keeps the core from taking one network device's state for the port's, which the driver reports.
pub(super) extern "C" fn report_port_event(
    _device: *mut bindings::ib_device,
    _netdev: *mut bindings::net_device,
    _event: c_ulong,
) {
}

/// The places in [`Operations::COUNTERS`] of the counters of `port`. Port zero is the device.
fn counters_of<T: Operations>(port: u32) -> Range<usize> {
    let on_port = T::COUNTERS_ON_PORT.min(T::COUNTERS.len());
    match port {
        0 => on_port..T::COUNTERS.len(),
        _ => 0..on_port,
    }
}

pub(super) unsafe extern "C" fn alloc_hw_device_stats<T: Operations>(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The two callbacks have the same contract.
    unsafe { alloc_hw_port_stats::<T>(device, 0) }
}

pub(super) unsafe extern "C" fn alloc_hw_port_stats<T: Operations>(
    device: *mut bindings::ib_device,
    port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract.
    let all = unsafe { &DeviceObject::<T>::data(device).counters };
    let Some(counters) = all.get(counters_of::<T>(port)) else {
        return ptr::null_mut();
    };
    // SAFETY: The descriptions last until `dealloc_driver`, when the core no longer reads them.
    unsafe { bindings::rdma_alloc_hw_stats_struct(counters.as_ptr(), counters.len() as c_int, 0) }
}

pub(super) unsafe extern "C" fn get_hw_stats<T: Operations>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: By the core's contract.
    let (driver, values) =
        unsafe { (driver::<T>(device), (&raw mut (*stats).value).cast::<u64>()) };
    for (place, index) in counters_of::<T>(port).enumerate() {
        // SAFETY: The core passes the `stats` that were allocated for `port`, which have room for
        // that many, and holds their lock.
        unsafe { values.add(place).write(driver.counter(index)) };
    }
    counters_of::<T>(port).len() as c_int
}

/// Answers only the core's own requests. One from the network has a completion, and goes on to the
/// core's agents: the counters are not for everyone who can reach the port.
pub(super) unsafe extern "C" fn process_mad<T: Operations>(
    device: *mut bindings::ib_device,
    _flags: c_int,
    _port: u32,
    completion: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    const PASSED_ON: c_int = bindings::ib_mad_result_IB_MAD_RESULT_SUCCESS as c_int;
    const ANSWERED: c_int = PASSED_ON | bindings::ib_mad_result_IB_MAD_RESULT_REPLY as c_int;

    if !completion.is_null() {
        return PASSED_ON;
    }
    // SAFETY: By the core's contract. The reply is a zeroed buffer of its own.
    let (driver, request, reply) = unsafe { (driver::<T>(device), &*request, &mut *reply) };
    if pma::answer(&request.mad_hdr, reply, || driver.port_counters()) {
        ANSWERED
    } else {
        PASSED_ON
    }
}

pub(super) unsafe extern "C" fn alloc_ucontext<T: Operations>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (driver, mut udata) = unsafe {
        (
            driver::<T>((*context).device),
            Udata::without_context(udata),
        )
    };
    status(|| {
        let opened = driver.open(&mut udata).and_then(|()| Mappings::new());
        // SAFETY: The context is being created, and that fails.
        let mappings = opened.inspect_err(|_| unsafe { release_owner(context) })?;
        // SAFETY: The context is being created.
        unsafe { ContextObject::init(context, mappings) };
        Ok(())
    })
}

/// Drops a context's reference to its task. The core's ioctl frees a context that it could not
/// create without doing so. Its other paths drop the reference only if they find one.
///
/// # Safety
///
/// `context` is the argument of a running `alloc_ucontext` that will fail.
unsafe fn release_owner(context: *mut bindings::ib_ucontext) {
    // SAFETY: The context is valid, and not yet tracked, so no other thread can reach it.
    let task = unsafe { mem::replace(&mut (*context).res.task, ptr::null_mut()) };
    if let Some(task) = NonNull::new(task) {
        // SAFETY: The field owned a reference, and `Task` is a transparent `task_struct`.
        drop(unsafe { ARef::<Task>::from_raw(task.cast()) });
    }
}

pub(super) unsafe extern "C" fn dealloc_ucontext(context: *mut bindings::ib_ucontext) {
    // SAFETY: The context is being destroyed.
    drop(unsafe { ContextObject::take(context) });
}

/// By existing, lets the core destroy a program's objects under it when the device is removed.
/// Mappings need no help: they own their pages.
pub(super) extern "C" fn disassociate_ucontext(_context: *mut bindings::ib_ucontext) {}

pub(super) unsafe extern "C" fn mmap(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: By the core's contract.
    status(|| unsafe { ContextObject::data(context).map(vma) })
}
