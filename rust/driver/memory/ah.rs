// SPDX-License-Identifier: GPL-2.0

//! Address handles.
//!
//! A kernel client's work request points to its handle. A program's names it by a number.

use crate::{limits::Charge, memory::Pd};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc,
};
use metaroce_abstractions::{
    new_bh_lock,
    rdma::{
        self,
        AhAttr,
        Udata, //
    },
    sync::BhLock,
    uapi,
};

/// The numbered handles of a protection domain.
#[pin_data]
pub(crate) struct AhTable {
    #[pin]
    table: BhLock<Table>,
}

struct Table {
    entries: RBTree<u32, AhAttr>,
    last: u32,
}

impl AhTable {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            table <- new_bh_lock!(Table { entries: RBTree::new(), last: 0 }, "AhTable::table"),
        })
    }

    pub(crate) fn get(&self, number: u32) -> Option<AhAttr> {
        self.table.lock().entries.get(&number).copied()
    }

    /// Gives `attr` a number that is not zero, and that has been unused for as long as possible.
    fn insert(&self, attr: AhAttr) -> Result<u32> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut table = self.table.lock();
        let mut number = table.last.wrapping_add(1);
        while number == 0 || table.entries.get(&number).is_some() {
            number = number.wrapping_add(1);
        }
        table.last = number;
        table.entries.insert(node.into_node(number, attr));
        Ok(number)
    }
}

pub(crate) struct Ah {
    pub(crate) attr: AhAttr,
    /// The domain and number of a program's handle.
    listed: Option<(Arc<Pd>, u32)>,
    _quota: Charge,
}

impl<D: rdma::Operations<Pd = Pd>> rdma::AddressHandle<D> for Ah {
    fn create(pd: &Arc<Pd>, attr: AhAttr, udata: Option<&mut Udata<'_>>) -> Result<Self> {
        let mut ah = Self {
            attr,
            listed: None,
            _quota: pd.ah_quota.take()?,
        };
        if let Some(udata) = udata {
            udata.read::<()>()?;
            let ah_num = pd.addresses.insert(attr)?;
            ah.listed = Some((pd.clone(), ah_num));
            udata.respond(&uapi::metaroce_create_ah_resp {
                ah_num,
                reserved: 0,
            })?;
        }
        Ok(ah)
    }

    fn query(&self) -> AhAttr {
        self.attr
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        if let Some((pd, number)) = &self.listed {
            pd.addresses.table.lock().entries.remove(number);
        }
    }
}
