// SPDX-License-Identifier: GPL-2.0

//! Unreliable datagrams, which travel as control packets of a type of their own.

use super::{
    packet,
    pair::{is_datagram, State, Visit, BUDGET},
    paths,
};
use crate::{
    ah::Ah,
    counters::Counter,
    net::{Flow, Origin},
    queue::{Arrival, ArrivalKind, Operation, Poster, Request, SendQueue},
};
use kernel::prelude::*;
use metaroce_abstractions::{
    new_irq_lock,
    rdma::{AhAttr, Mtu, QpCap, QpState, QpType, SendWr, WcStatus},
    sync::IrqLock,
};
use metaroce_transport::wire::{Base, Control, ControlKind, Datagram, Framing, Packet, CRC_LEN};

/// The Q_Key of queue pair 1.
const GSI_QKEY: u32 = 0x8001_0000;

/// The length of a management datagram, which is all that queue pair 1 has room for.
const MAD_SIZE: u32 = 256;

/// In a request's Q_Key, this bit stands for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// The addresses of the datagrams in a kernel client's send queue. It may destroy a handle in any
/// context, so they are copied as it posts.
#[pin_data]
pub(super) struct Destinations {
    /// One slot more than the queue has, and the next to fill: that one is never in use.
    #[pin]
    ring: IrqLock<(KVVec<AhAttr>, usize)>,
}

impl Destinations {
    /// Returns `None` unless `queue` is a kernel client's, and for datagrams.
    pub(super) fn new(qp_type: QpType, queue: &SendQueue) -> Result<Option<Pin<KBox<Self>>>> {
        if !is_datagram(qp_type) || queue.poster().is_none() {
            return Ok(None);
        }
        let mut cap = QpCap::default();
        queue.describe(&mut cap);
        let slots = KVVec::from_elem(AhAttr::default(), cap.max_send_wr as usize + 1, GFP_KERNEL)?;
        let ring = pin_init!(Self { ring <- new_irq_lock!((slots, 0), "Destinations::ring") });
        KBox::pin_init(ring, GFP_KERNEL).map(Some)
    }

    pub(super) fn post(&self, poster: &Poster, wr: &SendWr<'_, Ah>) -> Result {
        let (slots, next) = &mut *self.ring.lock();
        *slots.get_mut(*next).ok_or(EINVAL)? = wr.destination.as_ref().ok_or(EINVAL)?.ah.attr;
        poster.post_send(wr, *next as u32)?;
        *next = Some(*next + 1)
            .filter(|next| *next < slots.len())
            .unwrap_or(0);
        Ok(())
    }

    fn get(&self, slot: u32) -> Option<AhAttr> {
        self.ring.lock().0.get(slot as usize).copied()
    }
}

impl State {
    fn qkey(&self, visit: &Visit<'_>) -> u32 {
        match visit.pair.qp_type {
            QpType::Gsi => GSI_QKEY,
            _ => self.attr.qkey,
        }
    }

    /// Sends and completes the requests that wait.
    pub(super) fn send_datagrams(&mut self, visit: &mut Visit<'_>) {
        for _ in 0..BUDGET {
            let Some(request) = self.lanes.next_request(0) else {
                return;
            };
            let status = self
                .send_datagram(visit, &request)
                .err()
                .unwrap_or(WcStatus::Success);
            self.lanes.complete_request(0, request.ticket, status);
            if status != WcStatus::Success {
                (self.attr.state, self.lanes.sending) = (QpState::Sqe, false);
                return self.attend(visit, 0);
            }
        }
        self.lanes.aftermath.unfinished = true;
    }

    fn send_datagram(&self, visit: &mut Visit<'_>, request: &Request) -> Result<(), WcStatus> {
        let (pair, device, to) = (visit.pair, visit.device, request.destination);
        let immediate = match request.operation {
            Operation::Send => None,
            Operation::SendWithImm(immediate) => Some(u32::from_be(immediate)),
            Operation::Invalid(status) => return Err(status),
            _ => return Err(WcStatus::LocalQpOperation),
        };
        let av = match &pair.destinations {
            Some(destinations) => destinations.get(to.ah_num),
            None => pair.pd.address(to.ah_num),
        };
        let av = av.ok_or(WcStatus::LocalQpOperation)?;
        // InfiniBand asks that a datagram beyond the MTU be lost without an error.
        if request.length > Mtu::Bytes4096.bytes() {
            device.counters.inc(Counter::TxTooBig);
            return Ok(());
        }

        let datagram = Datagram {
            qkey: if to.qkey & OWN_QKEY == 0 {
                to.qkey
            } else {
                self.qkey(visit)
            },
            length: request.length as u16,
            immediate,
            solicited: request.solicited,
        };
        let base = Base {
            flow: 0,
            destination: to.qpn & 0xff_ffff,
            source: pair.number,
        };
        let control = Control {
            kind: ControlKind::Datagram(datagram),
            id: 0,
            timestamp: 0,
        };
        let header = control.encode(&base, request.length, Framing::Udp);
        // One source port for two queue pairs keeps their datagrams in order.
        let port = (base.source.wrapping_mul(31) ^ base.destination) as u16
            | metaroce_transport::wire::FIRST_SOURCE_PORT;
        let flow = Flow {
            port,
            ..paths::flow_to(&av, device.qps.datagram_dscp())
        };
        let fill = |room: &mut [u8]| packet::gather(&pair.pd.keys, &request.data, 0, room);
        packet::push(
            &mut visit.outbox,
            &flow,
            &header,
            request.length as usize,
            fill,
        )
        .or(Err(WcStatus::LocalProtection))?;
        device.counters.inc(Counter::DatagramsSent);
        Ok(())
    }

    /// Puts a datagram, whose headers and payload are `bytes`, in the next receive.
    pub(super) fn receive_datagram(
        &mut self,
        visit: &mut Visit<'_>,
        origin: &Origin,
        (packet, datagram): (&Packet, &Datagram),
        bytes: &[u8],
    ) {
        let (counters, qkey) = (&visit.device.counters, self.qkey(visit));
        let ready = !matches!(
            self.attr.state,
            QpState::Reset | QpState::Init | QpState::Error
        );
        let Some(lane) = self
            .lanes
            .get_mut(0)
            .filter(|_| ready && visit.pair.is_datagram())
        else {
            return counters.inc(Counter::DropNoQp);
        };
        if datagram.qkey != qkey {
            return counters.inc(Counter::DropQkey);
        }
        // The core never posts again a receive of queue pair 1 that has failed.
        if visit.pair.qp_type == QpType::Gsi && packet.length > MAD_SIZE {
            return counters.inc(Counter::DropUnreadable);
        }
        let Ok(Some(receive)) = lane.receive.fetch() else {
            return counters.inc(Counter::DropNoReceive);
        };

        let network = origin.network_header(bytes.len() + CRC_LEN);
        let payload = packet::payload(packet, bytes);
        let length = (network.len() + payload.len()) as u32;
        let (keys, list) = (&lane.receive_pd.keys, receive.data.sges());
        let place = || {
            keys.scatter(list, 0, &network)?;
            keys.scatter(list, network.len() as u32, payload)
        };
        let status = if length > receive.length {
            WcStatus::LocalLength
        } else {
            place().map_or(WcStatus::LocalProtection, |()| WcStatus::Success)
        };
        let immediate = datagram.immediate.map(u32::to_be);
        let arrival = Arrival {
            status,
            kind: immediate.map_or(ArrivalKind::Send, ArrivalKind::SendWithImm),
            length,
            solicited: datagram.solicited,
            src_qp: packet.base.source & 0xff_ffff,
            ipv4: Some(origin.flow.source.to_ipv4_mapped().is_some()),
            vlan: origin.vlan,
        };
        // Anyone can send a datagram that is too long, so that costs only its receive.
        self.lanes.complete_receive(0, &receive, arrival);
        match status {
            WcStatus::Success => counters.inc(Counter::DatagramsReceived),
            WcStatus::LocalProtection => self.lanes.fail(0, None),
            _ => {}
        }
    }
}
