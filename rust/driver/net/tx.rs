// SPDX-License-Identifier: GPL-2.0

//! Building bursts under a queue pair's lock, and transmitting them in order after it.
//!
//! The stack may deliver a packet before its transmission returns, and both ends may be one queue
//! pair, so nothing is transmitted under the lock.

use super::{
    burst::Burst,
    Encapsulation,
    Flow,
    Ports, //
};
use crate::counters::Counter;
use core::mem;
use kernel::{
    prelude::*,
    sync::rcu, //
};
use metaroce_abstractions::{
    net::{
        crc32,
        Chunk,
        OutgoingQueue, //
    },
    new_bh_lock,
    sync::{
        BhLock,
        SoftirqsOff, //
    }, //
};
use metaroce_transport::framing::CRC_LEN;

/// The times that a [`TxBatch`] goes back for bursts that others have left. The last time it gives up
/// its turn first: a little reordering is better than a CPU that never gets away.
const MAX_ROUNDS: u32 = 16;

/// Keeps the bursts of a queue pair in the order in which they were built, whichever CPUs built
/// them. Its peer would take a packet that overtook another for a sign of loss.
#[pin_data]
pub(crate) struct TxQueue {
    /// While a [`TxBatch`] is transmitting, the bursts that others have left for it.
    #[pin]
    waiting: BhLock<Option<OutgoingQueue>>,
}

impl TxQueue {
    /// Creates an idle queue.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            waiting <- new_bh_lock!(None, "TxQueue::waiting"),
        })
    }
}

/// Collects packets, and transmits them when it is dropped.
///
/// Make it before taking the queue pair's lock, [commit](Self::commit) it just before releasing
/// that, and drop it afterwards. Interrupts must be on.
pub(crate) struct TxBatch<'a> {
    ports: &'a Ports,
    tx_queue: &'a TxQueue,
    chunk: Option<Chunk>,
    open: Option<Burst>,
    closed: OutgoingQueue,
    /// If it is this batch's turn to transmit, the bursts that come first.
    to_transmit: Option<OutgoingQueue>,
    /// Whether its bursts are charged to a send buffer.
    is_counted: bool,
    rcu: rcu::Guard,
    /// Else the acks for the first bursts would be handled, and answered, before the last are out.
    _softirqs: SoftirqsOff,
}

impl<'a> TxBatch<'a> {
    /// Starts an empty batch.
    #[inline]
    pub(crate) fn new(ports: &'a Ports, tx_queue: &'a TxQueue) -> Self {
        Self {
            _softirqs: SoftirqsOff::new(),
            rcu: rcu::read_lock(),
            ports,
            tx_queue,
            chunk: None,
            open: None,
            closed: OutgoingQueue::default(),
            to_transmit: None,
            is_counted: false,
        }
    }

    /// Has its bursts count in [`Ports::backlog`] until they leave this host. That has a cost.
    #[inline]
    pub(crate) fn count_backlog(&mut self) {
        self.is_counted = true;
    }

    /// Starts adding packets on `flow`. They join the last burst if that is on the same.
    #[inline]
    pub(crate) fn writer<'o>(&'o mut self, flow: &'o Flow) -> PacketWriter<'o, 'a> {
        if self.open.as_ref().is_some_and(|burst| burst.flow() != flow) {
            self.close();
        }
        let framing = flow.encapsulation.framing();
        PacketWriter {
            batch: self,
            flow,
            before: flow.encapsulation.header_len(),
            after: if framing.has_crc() { CRC_LEN } else { 0 },
        }
    }

    /// Provides a burst that takes a packet of `size` bytes on `flow`, and a chunk with room for it.
    fn prepare(&mut self, flow: &Flow, size: usize, joins: bool) -> Result<(), Counter> {
        let size = u16::try_from(size).map_err(|_| Counter::TxTooBig)?;
        let continues = match (&mut self.open, &mut self.chunk) {
            (Some(burst), Some(chunk)) if joins => burst.attach(chunk),
            _ => false,
        };
        if !continues {
            self.close();
        }
        // Pages come from the planes' namespace, and routes from the flow's.
        let home = self.ports.home(&self.rcu).ok_or(Counter::TxNoRoute)?;
        let network = self.ports.network(flow.netns, &self.rcu);
        let network = network.ok_or(Counter::TxNoRoute)?;
        let mut cache = home.caches.local();
        if self
            .chunk
            .as_ref()
            .is_none_or(|chunk| chunk.spare() < size.into())
        {
            if let Some(full) = self.chunk.take() {
                cache.pages.put(full);
            }
            self.chunk = Some(cache.pages.take(size).map_err(|_| Counter::TxNoMemory)?);
        }
        if self.open.is_none() {
            if network.netns != home.netns {
                drop(cache);
                cache = network.caches.local();
            }
            let (routes, steering) = (&mut cache.routes, self.ports.steering(flow));
            self.open = Some(Burst::open(
                &network, routes, flow, steering, size, &self.rcu,
            )?);
        }
        Ok(())
    }

    fn close(&mut self) {
        let Some(mut burst) = self.open.take() else {
            return;
        };
        if let Some(chunk) = &mut self.chunk {
            burst.attach(chunk);
        }
        let flow = *burst.flow();
        if let Some(mut outgoing) = burst.close(&self.ports.counters) {
            outgoing.pin_queue(flow.port.into());
            outgoing.set_priority(flow.traffic_class);
            if self.is_counted {
                let network = self.ports.network(flow.netns, &self.rcu);
                if let Some(buffer) = network.as_deref().and_then(|it| it.send_buffer(&flow)) {
                    buffer.charge(&mut outgoing);
                }
            }
            self.closed.push(outgoing);
        }
    }

    /// Fixes the place of the packets added so far among those of the [`TxQueue`].
    #[inline]
    pub(crate) fn commit(&mut self) {
        if self.open.is_some() || !self.closed.is_empty() {
            self.enqueue();
        }
    }

    fn enqueue(&mut self) {
        self.close();
        match &mut *self.tx_queue.waiting.lock() {
            Some(waiting) => waiting.append(&mut self.closed),
            idle => {
                *idle = Some(OutgoingQueue::default());
                self.to_transmit = Some(mem::take(&mut self.closed));
            }
        }
    }

    fn transmit(&mut self) {
        if let Some((chunk, network)) = self.chunk.take().zip(self.ports.home(&self.rcu)) {
            network.caches.local().pages.put(chunk);
        }
        let mut rounds = 0;
        while let Some(mut bursts) = self.to_transmit.take() {
            while let Some(burst) = bursts.pop() {
                if !burst.transmit(&self.rcu) {
                    self.ports.counters.inc(Counter::TxRefused);
                }
            }
            if rounds == MAX_ROUNDS {
                break;
            }
            rounds += 1;
            let mut waiting = self.tx_queue.waiting.lock();
            self.to_transmit = waiting.take().filter(|bursts| !bursts.is_empty());
            if self.to_transmit.is_some() && rounds < MAX_ROUNDS {
                *waiting = Some(OutgoingQueue::default());
            }
        }
    }
}

impl Drop for TxBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.commit();
        if self.chunk.is_some() || self.to_transmit.is_some() {
            self.transmit();
        }
    }
}

/// Adds packets of one flow to a [`TxBatch`].
///
/// # Invariants
///
/// The batch's open burst, if it has one, is on `flow`.
pub(crate) struct PacketWriter<'o, 'a> {
    batch: &'o mut TxBatch<'a>,
    flow: &'o Flow,
    /// The bytes that the encapsulation puts before each packet, and after it.
    before: usize,
    after: usize,
}

impl PacketWriter<'_, '_> {
    /// Adds a packet of `len` bytes, without the CRC. `fill` must write every one of them.
    ///
    /// Fails only if `fill` does. A packet that cannot be sent is counted, and lost like any other.
    #[inline]
    pub(crate) fn push<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (batch, flow) = (&mut *self.batch, self.flow);
        let size = len.saturating_add(self.before.wrapping_add(self.after));
        let joins = batch.open.as_ref().is_some_and(|burst| burst.takes(size));
        let fits = (batch.chunk.as_ref()).is_some_and(|chunk| chunk.spare() >= size);
        if !(joins && fits) {
            if let Err(reason) = batch.prepare(flow, size, joins) {
                batch.ports.counters.inc(reason);
                return Ok(());
            }
        }
        let (Some(burst), Some(chunk)) = (&mut batch.open, &mut batch.chunk) else {
            return Ok(());
        };
        let write = |bytes: &mut [u8]| {
            let (outer, bytes) = bytes.split_at_mut_checked(self.before).unwrap_or_default();
            let (packet, trailer) = bytes.split_at_mut_checked(len).unwrap_or_default();
            fill(packet)?;
            if let Some(header) = outer.first_chunk_mut() {
                *header = flow.esun_header();
            }
            if let Some(crc) = trailer.first_chunk_mut() {
                *crc = match flow.encapsulation {
                    Encapsulation::Roce => burst.icrc(packet).unwrap_or_default(),
                    _ => crc32(0, packet).to_le_bytes(),
                };
            }
            burst.add(size);
            Ok(())
        };
        chunk.fill(size, write).unwrap_or(Ok(()))
    }
}
