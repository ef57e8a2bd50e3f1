// SPDX-License-Identifier: GPL-2.0

//! The callbacks of protection domains, address handles, regions and windows. All have the core's
//! contract.

use super::{
    driver,
    status,
    AhObject,
    Domain,
    MrObject,
    MwObject,
    PdObject,
    Region, //
};
use crate::{
    bindings,
    error::EOPNOTSUPP,
    rdma::{
        fast_region::{
            FastRegions,
            Listing, //
        },
        work::sge_list,
        Access,
        AddressHandle,
        Advice,
        AhAttr,
        FastRegion,
        Handle,
        MemoryRegion,
        MemoryWindow,
        Operations,
        ProtectionDomain,
        RegionChange,
        Udata,
        UserMemory,
        WindowType, //
    },
};
use core::ptr::NonNull;
use kernel::{
    error::from_result,
    prelude::*,
    types::Opaque, //
};

pub(super) unsafe extern "C" fn alloc_pd<T: Operations>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (driver, udata) = unsafe { (driver::<T>((*pd).device), Udata::from_raw(udata)) };
    status(|| {
        Udata::unused(udata)?;
        let data = Domain {
            regions: FastRegions::new()?,
            driver: T::Pd::create(driver)?,
        };
        // SAFETY: The domain is being created.
        unsafe { PdObject::<T>::init(pd, data) };
        Ok(())
    })
}

pub(super) unsafe extern "C" fn dealloc_pd<T: Operations>(
    pd: *mut bindings::ib_pd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The domain is being destroyed.
    drop(unsafe { PdObject::<T>::take(pd) });
    0
}

pub(super) unsafe extern "C" fn create_ah<T: Operations>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (pd, mut udata) = unsafe {
        (
            &PdObject::<T>::data((*ah).pd).driver,
            Udata::from_raw(udata),
        )
    };
    status(|| {
        // SAFETY: The core holds the source entry that it has put in the attributes.
        let attr = unsafe { AhAttr::from_raw(&*(*init).ah_attr) }?;
        let data = T::Ah::create(pd, attr, udata.as_mut())?;
        // SAFETY: The handle is being created.
        unsafe { AhObject::<T>::init(ah, data) };
        Ok(())
    })
}

pub(super) unsafe extern "C" fn query_ah<T: Operations>(
    ah: *mut bindings::ib_ah,
    attr: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { attr.write(AhObject::<T>::data(ah).query().to_raw()) };
    0
}

pub(super) unsafe extern "C" fn destroy_ah<T: Operations>(
    ah: *mut bindings::ib_ah,
    _flags: u32,
) -> c_int {
    // SAFETY: The handle is being destroyed.
    drop(unsafe { AhObject::<T>::take(ah) });
    0
}

/// Runs the body of a callback that creates a region. Unlike other objects, the driver allocates
/// these, and `dereg_mr` frees them.
fn new_region<T: Operations>(body: impl FnOnce() -> Result<Region<T::Mr>>) -> *mut bindings::ib_mr {
    let region = body().and_then(|data| {
        let key = data.driver.key();
        let raw = Opaque::new(bindings::ib_mr {
            lkey: key,
            rkey: key,
            ..Default::default()
        });
        Ok(KBox::new(MrObject::<T> { raw, data }, GFP_KERNEL_ACCOUNT)?)
    });
    region.map_or_else(Error::to_ptr, |region| {
        KBox::<MrObject<T>>::into_raw(region).cast()
    })
}

pub(super) unsafe extern "C" fn reg_user_mr<T: Operations>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract.
    let (device, pd, udata) = unsafe {
        (
            (*pd).device,
            &PdObject::<T>::data(pd).driver,
            Udata::from_raw(udata),
        )
    };
    new_region::<T>(|| {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP);
        }
        Udata::unused(udata)?;
        // SAFETY: The device outlives the call.
        let memory = unsafe { UserMemory::new(device, start, length, iova) }?;
        let driver = T::Mr::register(pd, memory, Access::from_raw(access)?)?;
        Ok(Region { fast: None, driver })
    })
}

pub(super) unsafe extern "C" fn rereg_user_mr<T: Operations>(
    mr: *mut bindings::ib_mr,
    flags: c_int,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract. The core also holds the region's lock for writing.
    let (region, device, pd, udata) = unsafe {
        let region = &mut (*MrObject::<T>::slot(mr)).driver;
        (
            region,
            (*pd).device,
            &PdObject::<T>::data(pd).driver,
            Udata::from_raw(udata),
        )
    };
    let changes = |what| flags as u32 & what != 0;
    let result = Udata::unused(udata).and_then(|()| {
        region.reregister(RegionChange {
            pd: changes(bindings::ib_mr_rereg_flags_IB_MR_REREG_PD).then_some(pd),
            access: changes(bindings::ib_mr_rereg_flags_IB_MR_REREG_ACCESS)
                .then(|| Access::from_raw(access))
                .transpose()?,
            memory: changes(bindings::ib_mr_rereg_flags_IB_MR_REREG_TRANS)
                // SAFETY: The device outlives the call.
                .then(|| unsafe { UserMemory::new(device, start, length, iova) })
                .transpose()?,
        })
    });
    // Null tells the core that the region was changed in place.
    result.map_or_else(Error::to_ptr, |()| core::ptr::null_mut())
}

pub(super) unsafe extern "C" fn advise_mr<T: Operations>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    flags: u32,
    list: *mut bindings::ib_sge,
    count: u32,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: By the core's contract.
    let (device, pd) = unsafe { ((*pd).device, &PdObject::<T>::data(pd).driver) };
    let wait = flags & bindings::ib_uverbs_advise_mr_flag_IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    status(|| {
        let advice = Advice::from_raw(advice).ok_or(EOPNOTSUPP)?;
        // SAFETY: The list is the core's own copy, of that many entries.
        let list = unsafe { sge_list(list, count.try_into()?) }?;
        // SAFETY: The device outlives the call.
        let device = unsafe { Handle::new(NonNull::new(device).ok_or(ENODEV)?) };
        list.iter().try_for_each(|range| {
            // A long list must not hold up the device's removal, which waits for this call.
            device.registered(|_| Ok(()))?;
            pd.advise(range, advice, wait)
        })
    })
}

/// The device has a local DMA key, so the core asks only for a remote one. That would open all of
/// the host's memory to the network.
pub(super) unsafe extern "C" fn get_dma_mr(
    _pd: *mut bindings::ib_pd,
    _access: c_int,
) -> *mut bindings::ib_mr {
    EOPNOTSUPP.to_ptr()
}

pub(super) unsafe extern "C" fn alloc_mr<T: Operations>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract.
    let pd = unsafe { PdObject::<T>::data(pd) };
    new_region::<T>(|| {
        if kind != bindings::ib_mr_type_IB_MR_TYPE_MEM_REG || max_pages > T::ATTR.max_fast_reg_pages
        {
            return Err(EINVAL);
        }
        let region = FastRegion::new(max_pages as usize)?;
        let driver = T::Mr::create_fast(&pd.driver, region.clone())?;
        let fast = Some(Listing::new(&pd.regions, driver.key(), region)?);
        Ok(Region { fast, driver })
    })
}

pub(super) unsafe extern "C" fn map_mr_sg<T: Operations>(
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: By the core's contract.
    let region = unsafe { MrObject::<T>::data(mr) };
    from_result(|| {
        let region = region.fast.as_ref().ok_or(EINVAL)?.region();
        // SAFETY: These are the callback's arguments.
        let mapped = unsafe { region.map(mr, list, entries, offset) }?;
        Ok(c_int::try_from(mapped)?)
    })
}

pub(super) unsafe extern "C" fn dereg_mr<T: Operations>(
    mr: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    status(|| {
        // SAFETY: By the core's contract.
        unsafe { MrObject::<T>::data(mr) }.driver.retire()?;
        // SAFETY: `new_region` made the box, and the core forgets it once this succeeds.
        drop(unsafe { KBox::<MrObject<T>>::from_raw(mr.cast()) });
        Ok(())
    })
}

pub(super) unsafe extern "C" fn alloc_mw<T: Operations>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    let (pd, kind, udata) = unsafe {
        (
            &PdObject::<T>::data((*mw).pd).driver,
            (*mw).type_,
            Udata::from_raw(udata),
        )
    };
    status(|| {
        Udata::unused(udata)?;
        let data = T::Mw::create(pd, WindowType::from_raw(kind).ok_or(EINVAL)?)?;
        // SAFETY: The window is being created.
        unsafe {
            (*mw).rkey = data.key();
            MwObject::<T>::init(mw, data);
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn dealloc_mw<T: Operations>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The window is being destroyed.
    drop(unsafe { MwObject::<T>::take(mw) });
    0
}
