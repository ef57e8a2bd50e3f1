// SPDX-License-Identifier: GPL-2.0

//! Hands the packets of a batch to their queue pairs.

use super::{is_datagram, QueuePairs, MULTICAST_QP};
use crate::{
    engine,
    net::{Batch, TxBatch},
};
use metaroce_abstractions::{
    rdma::{Gid, QpState},
    sync::{BatchGuard, ReadGuard},
    timer,
};
use metaroce_transport::Counter;

impl QueuePairs {
    /// Takes every packet of `batch`. Those in a row for one queue pair share one hold of its lock,
    /// and the acks of all may share a burst.
    pub(crate) fn receive(&self, batch: &mut Batch<'_>) {
        let (rcu, protocol) = (BatchGuard::lock(), batch.origin().protocol());
        let (tx, mut is_first) = (&mut TxBatch::new(&self.shared.ports), true);
        while let Some(frame) = batch.peek() {
            let number = engine::destination(protocol, frame);
            if !core::mem::take(&mut is_first) {
                tx.share();
            }
            match number.and_then(|number| self.table.get(number, &rcu)) {
                None => self.receive_without_qp(batch, tx, &rcu),
                Some(qp) if is_datagram(qp.qp_type) => qp.run_in(tx, Some(batch), |state, io| {
                    let failed = state.attr.state == QpState::Error;
                    while io
                        .rx
                        .as_mut()
                        .and_then(|it| it.peek())
                        .map(|frame| engine::destination(protocol, frame))
                        == Some(number)
                    {
                        let datagram = engine::receive_unconnected(io, failed);
                        let Some(batch) = &mut io.rx else { break };
                        if let Some(datagram) = &datagram {
                            state.receive_datagram(&qp, batch, datagram);
                        }
                        batch.advance();
                    }
                }),
                Some(qp) => qp.run_in(tx, Some(batch), |state, io| match &mut io.rx {
                    Some(batch)
                        if !state
                            .endpoint
                            .addresses
                            .admit(&batch.origin().flow, &self.shared.ports) =>
                    {
                        self.shared.counters.inc(Counter::DropSourceAddress);
                        batch.advance();
                    }
                    Some(batch)
                        if !state
                            .endpoint
                            .admits_key(batch.origin(), &self.shared.ports) =>
                    {
                        self.shared.counters.inc(Counter::DropTenant);
                        batch.advance();
                    }
                    _ => state.endpoint.receive(io, &mut state.queues, protocol),
                }),
            }
        }
    }

    /// Takes one packet that names no queue pair. It may be for the members of a group.
    #[cold]
    fn receive_without_qp(&self, batch: &mut Batch<'_>, tx: &mut TxBatch<'_>, rcu: &BatchGuard) {
        let mut io = self.io(Some(batch), tx.part(&self.tx_queue));
        io.now = timer::now();
        let datagram = match engine::receive_probe_answer(&mut io) {
            true => None,
            false => engine::receive_unconnected(&mut io, false),
        };
        drop(io);
        if let Some(datagram) = &datagram {
            let group = Gid(batch.origin().flow.destination.octets());
            let is_multicast = datagram.0.destination == MULTICAST_QP;
            let members = is_multicast
                .then(|| self.groups.members(group))
                .into_iter()
                .flatten();
            let mut members = members
                .filter_map(|number| self.table.get(number, rcu))
                .peekable();
            if members.peek().is_none() {
                self.shared.counters.inc(Counter::DropNoQp);
            }
            members.for_each(|qp| qp.run(|state, _| state.receive_datagram(&qp, batch, datagram)));
        }
        batch.advance();
    }
}
