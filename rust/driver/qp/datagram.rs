// SPDX-License-Identifier: GPL-2.0

//! Sending and receiving on UD queue pairs and queue pair 1.

use super::{
    cm,
    context::{is_datagram, QpContext, State, BUDGET},
};
use crate::{
    counters::Counter,
    engine::{self, Io},
    memory::{self, Ah, Paging},
    net::Batch,
    queue::{Data, DatagramInfo, Destination, Producer, SendQueue, Work},
};
use core::task::Poll;
use kernel::prelude::*;
use metaroce_abstractions::{
    new_irq_lock,
    rdma::{AhAttr, Mtu, QpCap, QpState, QpType, SendWr},
    sync::{BatchGuard, IrqLock, ReadGuard},
};
use metaroce_transport::{
    self as transport, Arrival, ArrivalKind, Datagram, Fault, Nanos, Operation, Request, Status,
    Trailer,
};

const QPN_MASK: u32 = 0xff_ffff;

/// The Q_Key of queue pair 1.
const GSI_QKEY: u32 = 0x8001_0000;

/// In a request's Q_Key, this bit stands for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// How often a send queue looks for the answer to a probe.
const PROBE_POLL: Nanos = 250_000;

/// The addresses of the datagrams in a kernel client's send queue. It may destroy a handle in any
/// context, so they are copied as it posts.
#[pin_data]
pub(crate) struct Destinations {
    /// One slot more than the queue has, and the next to fill: that one is never in use.
    #[pin]
    ring: IrqLock<(KVVec<AhAttr>, usize)>,
}

impl Destinations {
    /// Returns `None` unless `queue` is a kernel client's, and for datagrams.
    pub(super) fn new(qp_type: QpType, queue: &SendQueue) -> Result<Option<Pin<KBox<Self>>>> {
        if !is_datagram(qp_type) || queue.producer().is_none() {
            return Ok(None);
        }
        let mut cap = QpCap::default();
        queue.describe(&mut cap);
        let slots = KVVec::from_elem(AhAttr::default(), cap.max_send_wr as usize + 1, GFP_KERNEL)?;
        let ring = pin_init!(Self { ring <- new_irq_lock!((slots, 0), "Destinations::ring") });
        KBox::pin_init(ring, GFP_KERNEL).map(Some)
    }

    pub(crate) fn post(&self, producer: &Producer, wr: &SendWr<'_, Ah>) -> Result {
        let (slots, next) = &mut *self.ring.lock();
        *slots.get_mut(*next).ok_or(EINVAL)? = wr.destination.as_ref().ok_or(EINVAL)?.ah.attr;
        producer.post_send(wr, *next as u32)?;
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
    fn qkey(&self, qp: &QpContext) -> u32 {
        match qp.qp_type {
            QpType::Gsi => GSI_QKEY,
            _ => self.attr.qkey,
        }
    }

    fn address(&self, qp: &QpContext, ah_num: u32) -> Option<AhAttr> {
        match &qp.destinations {
            Some(destinations) => destinations.get(ah_num),
            None => self.endpoint.pd.address(ah_num),
        }
    }

    /// The netdev by which a datagram to `av` leaves, unless it must wait until it is known which
    /// plane reaches the peer.
    fn exit(&mut self, io: &mut Io<'_, '_>, av: &AhAttr) -> Option<u32> {
        if !io.shared.ports.is_multi_plane() {
            return Some(av.ifindex as u32);
        }
        let (exit, is_confirmed) = engine::choose_exit(io, av);
        if self.probe_wait.must_wait(is_confirmed, io.now) {
            self.retry = self.retry.min(io.now.saturating_add(PROBE_POLL));
            return None;
        }
        Some(exit)
    }

    /// The path MTU that `data` must propose, if it is a request to connect one of our queue pairs.
    fn proposed_mtu(&self, qp: &QpContext, av: &AhAttr, data: &Data) -> Option<Mtu> {
        (qp.qp_type == QpType::Gsi).then_some(())?;
        let mut head = [0; cm::HEAD_LEN];
        engine::gather(
            &self.endpoint.pd.keys,
            (data, 0),
            &mut head,
            Paging::Shorten,
        )
        .ok()?;
        let request = cm::Request::parse(&head)?;
        let (rcu, shared) = (BatchGuard::lock(), &qp.qps.shared);
        let room = || engine::largest_payload(av, shared.settings.data_dscp(), &shared.ports);
        let connecting = qp.qps.table.get(request.qp, &rcu)?;
        Some(connecting.proposal.make(&request, room))
    }

    /// Sends and completes the requests that wait.
    pub(super) fn send_datagrams(&mut self, qp: &QpContext, io: &mut Io<'_, '_>) {
        for _ in 0..BUDGET {
            let Some((request, work, to)) = self.queues.next_request(0) else {
                return;
            };
            let sent = self.send_datagram(qp, io, (&request, &work), to);
            if sent == Ok(Poll::Pending) {
                return self.queues.put_back_request(0);
            }
            self.queues
                .complete_request(0, work.wr, sent.err().unwrap_or(Status::Success));
            if sent.is_err() {
                (self.attr.state, self.queues.sending) = (QpState::Sqe, false);
                return self.queues.flush(0);
            }
        }
        self.queues.deferred.more_work = true;
    }

    /// Is pending, having sent nothing, while a page of the payload or a probe is awaited.
    fn send_datagram(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_, '_>,
        (request, work): (&Request, &Work),
        to: Destination,
    ) -> Result<Poll<()>, Status> {
        let counters = &qp.qps.shared.counters;
        let immediate = match request.operation {
            Operation::Send(Trailer::None) => None,
            Operation::Send(Trailer::Immediate(immediate)) => Some(immediate),
            Operation::Invalid(status) => return Err(status),
            _ => return Err(Status::LocalOperation),
        };
        let av = self.address(qp, to.ah_num);
        let (av, data) = av.zip(work.data()).ok_or(Status::LocalOperation)?;
        // InfiniBand asks that a datagram beyond the MTU be lost without an error.
        if request.length > Mtu::Bytes4096.bytes() {
            counters.inc(Counter::TxTooBig);
            return Ok(Poll::Ready(()));
        }
        let Some(exit) = self.exit(io, &av) else {
            return Ok(Poll::Pending);
        };
        let datagram = Datagram {
            destination: to.qpn & QPN_MASK,
            source: qp.number,
            qkey: if to.qkey & OWN_QKEY == 0 {
                to.qkey
            } else {
                self.qkey(qp)
            },
            length: request.length as u16,
            immediate,
            solicited: request.solicited,
        };
        let path_mtu = self.proposed_mtu(qp, &av, data);
        let fill = |room: &mut [u8]| {
            let keys = &self.endpoint.pd.keys;
            engine::gather(keys, (data, 0), room, self.queues.faults.paging(0))?;
            if let Some(mtu) = path_mtu {
                cm::set_path_mtu(room, mtu);
            }
            Ok(())
        };
        match engine::send_datagram(io, (&av, exit), (&datagram, self.endpoint.clearance), fill) {
            Ok(()) => counters.inc(Counter::DatagramsSent),
            Err(Fault::NotPresent) => return Ok(Poll::Pending),
            Err(Fault::Denied) => return Err(Status::LocalProtection),
        }
        Ok(Poll::Ready(()))
    }

    /// Puts the current packet of `batch`, whose payload begins at `offset`, in the next receive.
    pub(super) fn receive_datagram(
        &mut self,
        qp: &QpContext,
        batch: &Batch<'_>,
        (datagram, offset): &(Datagram, u32),
    ) {
        let (counters, qkey, origin) = (&qp.qps.shared.counters, self.qkey(qp), batch.origin());
        if !self.endpoint.admits_key(origin, &qp.qps.shared.ports) {
            return counters.inc(transport::Counter::DropTenant);
        }
        let ready = !matches!(
            self.attr.state,
            QpState::Reset | QpState::Init | QpState::Error
        );
        let Some(queues) = self
            .queues
            .get_mut(0)
            .filter(|_| ready && is_datagram(qp.qp_type))
        else {
            return counters.inc(transport::Counter::DropNoQp);
        };
        if datagram.qkey != qkey {
            return counters.inc(Counter::DropQkey);
        }

        let packet = batch.current().unwrap_or_default();
        let network = origin.network_header(packet.len());
        let payload = packet
            .get(*offset as usize..)
            .and_then(|rest| rest.get(..datagram.length.into()))
            .unwrap_or_default();
        let (ports, is_management) = (&qp.qps.shared.ports, qp.qp_type == QpType::Gsi);
        // The request comes again, and then finds the right GID.
        if is_management
            && cm::is_for_listener(payload)
            && ports.withdraw_hiding_gids(origin).is_some()
        {
            return counters.inc(transport::Counter::DropNoQp);
        }
        let arrival = Arrival {
            kind: ArrivalKind::Send,
            length: (network.len() + payload.len()) as u32,
            trailer: datagram.immediate.map_or(Trailer::None, Trailer::Immediate),
            solicited: datagram.solicited,
        };
        // InfiniBand drops a datagram that does not fit, and keeps the receive for the next.
        let Some(receive) = queues.receive.fetch_for_datagram(arrival.length) else {
            return counters.inc(Counter::DropNoReceive);
        };
        let outcome = if receive.malformed {
            Err(Status::LocalOperation)
        } else {
            match self.queues.place_datagram(&receive, &network, payload) {
                Ok(()) => Ok(arrival),
                Err(memory::Fault::NotPresent) => {
                    self.queues.put_back_receive(0, receive);
                    return counters.inc(Counter::DropNoReceive);
                }
                Err(_) => Err(Status::LocalProtection),
            }
        };
        let info = DatagramInfo {
            src_qp: datagram.source & QPN_MASK,
            ipv4: origin.flow.source.to_ipv4_mapped().is_some(),
            vlan: if is_management {
                ports.vlan_of(origin)
            } else {
                origin.vlan
            },
        };
        self.queues
            .complete_receive(0, &receive, outcome, Some(info));
        match outcome {
            Ok(_) => counters.inc(Counter::DatagramsReceived),
            Err(_) => self.queues.fail(0, None),
        }
    }
}
