// SPDX-License-Identifier: GPL-2.0

//! The queue pairs of a device.

use super::{multicast::Groups, QpContext};
use crate::{
    engine::{Io, Shared},
    net::{Batch, TxPart, TxQueue},
    queue::{split_number, Wake},
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::sync::{BatchGuard, RcuTable, ReadGuard};

#[pin_data]
pub(crate) struct QueuePairs {
    #[pin]
    pub(crate) shared: Shared,
    /// By number. A tag other than zero only reserves the number by which the core knows it.
    #[pin]
    pub(crate) table: RcuTable<QpContext, BatchGuard>,
    #[pin]
    pub(crate) groups: Groups,
    /// For stateless replies.
    pub(super) tx_queue: Arc<TxQueue>,
}

impl QueuePairs {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let (shared, tx_queue) = (Shared::new()?, TxQueue::new()?);
        let qps = pin_init!(Self {
            shared <- shared,
            table <- RcuTable::new(),
            groups <- Groups::new(),
            tx_queue,
        });
        Arc::pin_init(qps, GFP_KERNEL)
    }

    /// Begins a call whose packets go to `tx`.
    #[inline]
    pub(super) fn io<'a, 'b>(
        &'a self,
        rx: Option<&'a mut Batch<'b>>,
        tx: TxPart<'a>,
    ) -> Io<'a, 'b> {
        Io {
            shared: &self.shared,
            qps: self,
            rx,
            tx,
            now: 0,
        }
    }
}

impl Wake for QueuePairs {
    fn wake(&self, qp_num: u32) {
        if let Some(qp) = self.table.get(split_number(qp_num).0, &BatchGuard::lock()) {
            qp.schedule_work();
        }
    }
}
