// SPDX-License-Identifier: GPL-2.0

//! The verbs of queue pairs.

use super::device::Device;
use crate::{limits::Charge, memory::Ah, qp::QpContext, queue::Producer};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::rdma::{
    self, CreateQp, Details, Gid, Mapping, QpAttr, QpCap, QpInit, QpMask, RecvWr, SendWr, Udata,
};

/// What verbs call a queue pair: one tag of a [`QpContext`].
pub(crate) struct QueuePair {
    pub(super) device: Arc<Device>,
    pub(super) context: Arc<QpContext>,
    pub(super) tag: u8,
    /// The number by which the core knows it. For tag zero, that is the QP context's.
    pub(super) number: u32,
    pub(super) init: QpInit,
    /// A kernel client's ends of the queues.
    pub(super) sends: Option<Arc<Producer>>,
    pub(super) receives: Option<Arc<Producer>>,
    pub(super) _mappings: Option<[Option<Mapping>; 2]>,
    pub(super) _quota: Charge,
}

impl QueuePair {
    fn posted(&self, producer: &Producer) {
        if producer.wants_doorbell() {
            self.context.schedule_work();
        }
    }
}

impl rdma::QueuePair<Device> for QueuePair {
    fn create(
        device: &Arc<Device>,
        parts: CreateQp<'_, Device>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<(Arc<Self>, QpCap)> {
        let qp = Self::new(device, &parts, udata)?;
        let cap = qp.init.cap;
        Ok((qp, cap))
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn modify(
        this: &Arc<Self>,
        attr: &QpAttr,
        mask: QpMask,
        udata: Option<&mut Udata<'_>>,
    ) -> Result {
        this.context
            .modify((&this.device.ib, this.tag), (attr, mask), udata)
    }

    fn query(&self) -> (QpAttr, QpInit) {
        (self.context.query(self.tag), self.init)
    }

    fn post_kernel_send(&self, wr: &SendWr<'_, Ah>) -> Result {
        let producer = self.sends.as_deref().ok_or(EINVAL)?;
        match &self.context.destinations {
            Some(destinations) => destinations.post(producer, wr),
            None => producer.post_send(wr, 0),
        }?;
        self.posted(producer);
        Ok(())
    }

    fn post_kernel_recv(&self, wr: &RecvWr<'_>) -> Result {
        let producer = self.receives.as_deref().ok_or(EINVAL)?;
        producer.post_receive(wr)?;
        self.posted(producer);
        Ok(())
    }

    fn send_doorbell(this: &Arc<Self>) -> Result {
        this.device.doorbells.ring(&this.context, this.tag);
        Ok(())
    }

    fn recv_doorbell(this: &Arc<Self>) -> Result {
        this.context.recv_doorbell(this.tag);
        Ok(())
    }

    fn attach_multicast(this: &Arc<Self>, group: Gid) -> Result {
        let qps = &this.device.qps;
        qps.groups.attach(&qps.shared.ports, group, this.number)
    }

    fn detach_multicast(&self, group: Gid) -> Result {
        self.device
            .qps
            .groups
            .detach(self.number, |joined| joined == group)
    }

    fn describe(&self, details: &mut Details<'_>) -> Result {
        self.context.describe(self.tag, details)
    }

    fn destroy(&self) {
        self.remove();
    }
}
