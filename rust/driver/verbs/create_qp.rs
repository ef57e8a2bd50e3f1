// SPDX-License-Identifier: GPL-2.0

//! Creating and destroying queue pairs and their tags (spec 10.6).

use super::{device::Device, qp::QueuePair};
use crate::{
    config::ProfileName,
    qp::{is_datagram, QpContext, QueuePairs, MULTICAST_QP},
    queue::{full_number, split_number, Client, TagQueues},
};
use kernel::{
    prelude::*,
    sync::{Arc, UniqueArc},
};
use metaroce_abstractions::{
    error::EOPNOTSUPP,
    random,
    rdma::{CreateQp, Mapping, QpType, Udata},
    ring::abi::RingInfo,
    sync::{BatchGuard, ReadGuard},
    uapi,
};
use metaroce_transport::TagConfig;

const GSI_NUMBER: u32 = 1;

const TAG: u32 = uapi::metaroce_create_qp_flags_METAROCE_CREATE_QP_TAG;
const UNORDERED_SEND: u32 = uapi::metaroce_create_qp_flags_METAROCE_CREATE_QP_UNORDERED_SEND;
const UNORDERED_RECV: u32 = uapi::metaroce_create_qp_flags_METAROCE_CREATE_QP_UNORDERED_RECV;

/// What the creator asks for beyond the attributes of verbs.
struct Options {
    /// The queue pair to add a tag to.
    parent: Option<u32>,
    config: TagConfig,
    profile: Option<ProfileName>,
}

impl Options {
    fn read(
        device: &Device,
        parts: &CreateQp<'_, Device>,
        udata: Option<&Udata<'_>>,
    ) -> Result<Self> {
        let command: uapi::metaroce_create_qp =
            udata.map(Udata::read).transpose()?.unwrap_or_default();
        let source = (command.flags & TAG != 0).then_some(command.source_qpn);
        let (parent, tag) = source.or(parts.init.source_qpn).map(split_number).unzip();
        let profile = Some(ProfileName(command.profile)).filter(|name| *name != Default::default());

        let asks_more = command.flags != 0 || parent.is_some() || profile.is_some();
        if command.flags & !(TAG | UNORDERED_SEND | UNORDERED_RECV) != 0
            || (asks_more && (is_datagram(parts.init.qp_type) || udata.is_none()))
        {
            return Err(EOPNOTSUPP);
        }
        if tag == Some(0) || (udata.is_some() && parts.init.qp_type == QpType::Gsi) {
            return Err(EINVAL);
        }
        if profile.is_some_and(|name| !device.qps.shared.settings.has_profile(name)) {
            return Err(ENOENT);
        }
        let config = TagConfig {
            tag: tag.unwrap_or(0),
            receive_psn: 0,
            shared_receives: parts.srq.is_some(),
            unordered_requests: command.flags & UNORDERED_SEND != 0,
            unordered_receives: command.flags & UNORDERED_RECV != 0,
        };
        Ok(Self {
            parent,
            config,
            profile,
        })
    }
}

/// Reserves a random number, which is hard to guess, and not one that is in TIME-WAIT.
fn reserve_number(qps: &QueuePairs) -> Result<u32> {
    loop {
        let number = GSI_NUMBER + 1 + random::u32() % (MULTICAST_QP - GSI_NUMBER - 1);
        // The quota keeps the table at most one part in 256 full.
        match qps.table.reserve(number) {
            Err(error) if error == EBUSY => {}
            // A number enters TIME-WAIT before it is released, so this cannot miss it.
            Ok(()) if qps.shared.time_wait.reserves(number) => drop(qps.table.remove(number)),
            result => return result.map(|()| number),
        }
    }
}

/// Lets a program map the rings of `queues`, whose number is `qp_num`, and tells it how.
fn share(queues: &TagQueues, qp_num: u32, udata: &mut Udata<'_>) -> Result<[Option<Mapping>; 2]> {
    let mut mappings = [None, None];
    let mut rings = [RingInfo::default(); 2];
    for (index, ring) in [queues.send.ring(), queues.receive.ring()]
        .iter()
        .enumerate()
    {
        if let Some((mapping, info)) = ring.as_ref().map(|ring| ring.share(udata)).transpose()? {
            (mappings[index], rings[index]) = (Some(mapping), info);
        }
    }
    let [send_ring, recv_ring] = rings;
    udata.respond(&uapi::metaroce_create_qp_resp {
        send_ring,
        recv_ring,
        qp_num,
        reserved: 0,
    })?;
    Ok(mappings)
}

impl QueuePair {
    pub(super) fn new(
        device: &Arc<Device>,
        parts: &CreateQp<'_, Device>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>> {
        let options = Options::read(device, parts, udata.as_deref())?;
        let table = &device.qps.table;
        let number = match parts.init.qp_type {
            QpType::Gsi => table.reserve(GSI_NUMBER).map(|()| GSI_NUMBER),
            _ => reserve_number(&device.qps),
        }?;
        Self::with_number(device, parts, (number, options), udata)
            .inspect_err(|_| drop(table.remove(number)))
    }

    fn with_number(
        device: &Arc<Device>,
        parts: &CreateQp<'_, Device>,
        (
            number,
            Options {
                parent,
                config,
                profile,
            },
        ): (u32, Options),
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>> {
        let _quota = device.quotas.qp.take()?;
        let room = UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let client = if udata.is_some() {
            Client::User
        } else {
            Client::Kernel
        };
        let qp_num = full_number(parent.unwrap_or(number), config.tag);
        let queues = TagQueues::new(parts, client, qp_num, config)?;
        let _mappings = udata
            .map(|udata| share(&queues, qp_num, udata))
            .transpose()?;
        let (sends, receives) = (queues.send.producer(), queues.receive.producer());
        let mut init = parts.init;
        queues.send.describe(&mut init.cap);
        queues.receive.describe(&mut init.cap);

        let context = match parent {
            Some(parent) => {
                let context: Arc<QpContext> = device
                    .qps
                    .table
                    .get(parent, &BatchGuard::lock())
                    .ok_or(EINVAL)?
                    .into();
                context.add_tag((parts.pd, init.qp_type, profile), queues)?;
                context
            }
            None => {
                let context = QpContext::new(
                    (&device.qps, parts.pd),
                    (number, init.qp_type),
                    profile,
                    queues,
                )?;
                device
                    .qps
                    .table
                    .publish(number, context.clone())
                    .inspect_err(|_| context.shutdown())?;
                context
            }
        };
        let tag = config.tag;
        Ok(room
            .write(Self {
                device: device.clone(),
                context,
                tag,
                number,
                init,
                sends,
                receives,
                _mappings,
                _quota,
            })
            .into())
    }

    /// Takes the tag out of its queue pair, and destroys that with the last of them.
    pub(super) fn remove(&self) {
        let (context, qps) = (&*self.context, &self.device.qps);
        let was_last = context.remove_tag(self.tag);
        if self.number != context.number {
            drop(qps.table.remove(self.number));
        }
        if was_last {
            if is_datagram(context.qp_type) {
                // It fails if the queue pair is in no group.
                let _ = qps.groups.detach(context.number, |_| true);
            }
            drop(qps.table.remove(context.number));
            context.shutdown();
        }
    }
}
