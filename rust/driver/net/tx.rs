// SPDX-License-Identifier: GPL-2.0

//! Building bursts under a queue pair's lock, and sealing and transmitting them in order after it.
//!
//! The stack may deliver a packet before its transmission returns, and both ends may be one queue
//! pair, so nothing is transmitted under the lock.

use super::{
    burst::Burst,
    seal::seal,
    Flow,
    Ports, //
};
use crate::counters::Counter;
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc, //
    }, //
};
use metaroce_abstractions::{
    net::{
        Annotated,
        Chunk,
        OutgoingQueue, //
    },
    new_bh_lock,
    sync::{
        BhLock,
        SoftirqsOff, //
    }, //
};

/// The times that a [`TxBatch`] goes back for bursts that others have left. The last time it gives up
/// its turn first: a little reordering is better than a CPU that never gets away.
const MAX_ROUNDS: u32 = 16;

/// A burst of longer packets does not wait for those of another queue pair.
const LONGEST_SHARED: u16 = 1280;

/// Bursts that have yet to be sealed.
type Bursts = OutgoingQueue<Flow>;

/// A [`TxBatch`]'s turn to transmit for a queue pair.
struct Turn {
    /// The bursts that other batches have left for it.
    waiting: Bursts,
    /// The times that it has come back for such bursts.
    rounds: u32,
    /// The next queue in which it has the turn.
    next: Option<Arc<TxQueue>>,
}

// It only points to what is pinned.
impl Unpin for Turn {}

/// Keeps the bursts of a queue pair in the order in which they were built, whichever CPUs built
/// them. Its peer would take a packet that overtook another for a sign of loss.
#[pin_data]
pub(crate) struct TxQueue {
    #[pin]
    turn: BhLock<Option<Turn>>,
}

impl TxQueue {
    /// Creates an idle queue.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let queue = pin_init!(Self { turn <- new_bh_lock!(None, "TxQueue::turn") });
        Arc::pin_init(queue, GFP_KERNEL_ACCOUNT)
    }
}

/// What a [`TxBatch`] has yet to transmit.
struct Pending {
    chunk: Option<Chunk>,
    open: Option<Burst>,
    closed: Bursts,
    /// The first queue in which the batch has the turn.
    turns: Option<Arc<TxQueue>>,
    /// The bytes of all the bursts that were closed.
    bytes: usize,
    /// Whether its bursts are charged to a send buffer.
    is_counted: bool,
    /// Whether several queue pairs add to it, and the source port of their short packets.
    is_shared: bool,
    shared_port: Option<u16>,
    rcu: rcu::Guard,
    /// Else the acks for the first bursts would be handled, and answered, before the last are out.
    softirqs: SoftirqsOff,
}

impl Pending {
    /// Provides a burst that takes a packet of `size` bytes on `flow`, and a chunk with room for it.
    fn prepare(
        &mut self,
        ports: &Ports,
        flow: &Flow,
        size: usize,
        joins: bool,
    ) -> Result<(), Counter> {
        let size = u16::try_from(size).map_err(|_| Counter::TxTooBig)?;
        let continues = match (&mut self.open, &mut self.chunk) {
            (Some(burst), Some(chunk)) if joins => burst.attach(chunk),
            _ => false,
        };
        if !continues {
            self.close(ports);
        }
        // Pages come from the planes' namespace, and routes from the flow's.
        let home = ports.home(&self.rcu).ok_or(Counter::TxNoRoute)?;
        let network = ports.network(flow.netns, &self.rcu);
        let network = network.ok_or(Counter::TxNoRoute)?;
        let mut cache = home.caches.local();
        if (self.chunk.as_ref()).is_none_or(|chunk| chunk.spare() < size.into()) {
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
            let (routes, steering) = (&mut cache.routes, ports.steering(flow));
            let context = (&self.rcu, &self.softirqs);
            self.open = Some(Burst::open(
                &network, routes, flow, steering, size, context,
            )?);
        }
        Ok(())
    }

    /// Closes the open burst, if there is one.
    #[inline(always)]
    fn close(&mut self, ports: &Ports) {
        if self.open.is_some() {
            self.close_open(ports);
        }
    }

    #[inline(never)]
    fn close_open(&mut self, ports: &Ports) {
        let Some(mut burst) = self.open.take() else {
            return;
        };
        if let Some(chunk) = &mut self.chunk {
            burst.attach(chunk);
        }
        self.bytes = self.bytes.saturating_add(burst.bytes());
        let flow = *burst.flow();
        if let Some(mut outgoing) = burst.close(&ports.counters) {
            outgoing.pin_queue(flow.port.into());
            outgoing.set_priority(flow.traffic_class);
            if self.is_counted {
                let network = ports.network(flow.netns, &self.rcu);
                if let Some(buffer) = network.as_deref().and_then(|it| it.send_buffer(&flow)) {
                    buffer.charge(&mut outgoing);
                }
            }
            self.closed.push(Annotated::new(outgoing, flow));
        }
    }

    /// Takes the turn in `queue`, whose locked state is `turn`.
    #[inline]
    fn take_turn(&mut self, queue: &Arc<TxQueue>, turn: &mut Option<Turn>, rounds: u32) {
        *turn = Some(Turn {
            waiting: Bursts::default(),
            rounds,
            next: self.turns.replace(queue.clone()),
        });
    }

    /// Transmits every burst, and those that others have left, and gives up every turn.
    #[inline(never)]
    fn flush(&mut self, ports: &Ports) {
        self.close(ports);
        if let Some((chunk, network)) = self.chunk.take().zip(ports.home(&self.rcu)) {
            network.caches.local().pages.put(chunk);
        }
        let mut bursts = mem::take(&mut self.closed);
        loop {
            while let Some(mut burst) = bursts.pop() {
                let (flow, packets) = burst.parts();
                if let Err(reason) = seal(ports, flow, packets, &self.rcu) {
                    ports.counters.inc(reason);
                } else if !burst.into_outgoing().transmit(&self.rcu) {
                    ports.counters.inc(Counter::TxRefused);
                }
            }
            let Some(queue) = self.turns.take() else {
                return;
            };
            let mut state = queue.turn.lock();
            let Some(mut turn) = state.take() else {
                return;
            };
            bursts.append(&mut turn.waiting);
            self.turns = turn.next.take();
            if !bursts.is_empty() && turn.rounds < MAX_ROUNDS {
                self.take_turn(&queue, &mut state, turn.rounds + 1);
            }
        }
    }
}

/// Collects the packets of one or more queue pairs, and transmits them when it is dropped. Short
/// packets with equal flows share a burst, whichever queue pair they are from.
///
/// Make it before taking a queue pair's lock, and drop it afterwards. Interrupts must be on.
pub(crate) struct TxBatch<'a> {
    ports: &'a Ports,
    pending: Pending,
}

impl<'a> TxBatch<'a> {
    /// Starts an empty batch.
    #[inline]
    pub(crate) fn new(ports: &'a Ports) -> Self {
        let pending = Pending {
            softirqs: SoftirqsOff::new(),
            rcu: rcu::read_lock(),
            chunk: None,
            open: None,
            closed: Bursts::default(),
            turns: None,
            bytes: 0,
            is_counted: false,
            is_shared: false,
            shared_port: None,
        };
        Self { ports, pending }
    }

    /// Starts adding the packets of the queue pair that has `queue`.
    #[inline]
    pub(crate) fn part<'p>(&'p mut self, queue: &'p Arc<TxQueue>) -> TxPart<'p> {
        TxPart {
            ports: self.ports,
            pending: &mut self.pending,
            queue,
            place: Place::Undecided,
        }
    }

    /// Makes ready for another queue pair: transmits, unless there is only a burst that it may join.
    #[inline]
    pub(crate) fn share(&mut self) {
        let pending = &mut self.pending;
        pending.is_shared = true;
        let is_long = |burst: &Burst| burst.segment() > LONGEST_SHARED;
        if !pending.closed.is_empty() || pending.open.as_ref().is_some_and(is_long) {
            pending.flush(self.ports);
        }
    }

    /// The size of all the packets that were added.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        let open = self.pending.open.as_ref().map_or(0, Burst::bytes);
        self.pending.bytes.saturating_add(open)
    }
}

impl Drop for TxBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.pending.chunk.is_some() || self.pending.turns.is_some() {
            self.pending.flush(self.ports);
        }
    }
}

/// Who transmits the packets of a [`TxPart`].
enum Place {
    /// It has none yet.
    Undecided,
    /// Its own batch, which has the turn.
    Own,
    /// The batch that has the turn. These are the earlier bursts of its own batch, set aside.
    Behind(Bursts),
}

/// Adds one queue pair's packets to a [`TxBatch`].
///
/// Dropping it fixes their place in the [`TxQueue`], so do that before releasing the queue pair's lock.
pub(crate) struct TxPart<'a> {
    ports: &'a Ports,
    pending: &'a mut Pending,
    queue: &'a Arc<TxQueue>,
    place: Place,
}

impl TxPart<'_> {
    /// Has the bursts count in [`Ports::backlog`] until they leave this host. That has a cost.
    #[inline]
    pub(crate) fn count_backlog(&mut self) {
        self.pending.is_counted = true;
    }

    /// Whether other queue pairs add to the batch.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.pending.is_shared
    }

    /// The source port that the first caller in this batch has offered.
    #[inline]
    pub(crate) fn shared_port(&mut self, offer: u16) -> u16 {
        *self.pending.shared_port.get_or_insert(offer)
    }

    /// Starts adding packets on `flow`. They join the last burst if that is on the same.
    #[inline]
    pub(crate) fn writer<'w>(&'w mut self, flow: &'w Flow) -> PacketWriter<'w> {
        if matches!(self.place, Place::Undecided) {
            self.claim();
        }
        if (self.pending.open.as_ref()).is_some_and(|burst| burst.flow() != flow) {
            self.pending.close(self.ports);
        }
        PacketWriter {
            ports: self.ports,
            pending: self.pending,
            flow,
            before: flow.encapsulation.header_len(),
            after: flow.encapsulation.trailer_len(),
        }
    }

    #[inline(never)]
    fn claim(&mut self) {
        let mut turn = self.queue.turn.lock();
        if turn.is_none() {
            self.pending.take_turn(self.queue, &mut turn, 0);
            self.place = Place::Own;
        } else {
            drop(turn);
            self.pending.close(self.ports);
            self.place = Place::Behind(mem::take(&mut self.pending.closed));
        }
    }

    #[inline(never)]
    fn hand_over(&mut self) {
        let Place::Behind(earlier) = &mut self.place else {
            return;
        };
        self.pending.close(self.ports);
        let mut own = mem::replace(&mut self.pending.closed, mem::take(earlier));
        match &mut *self.queue.turn.lock() {
            Some(turn) => turn.waiting.append(&mut own),
            idle => {
                self.pending.take_turn(self.queue, idle, 0);
                self.pending.closed.append(&mut own);
            }
        }
    }
}

impl Drop for TxPart<'_> {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.place, Place::Behind(_)) {
            self.hand_over();
        }
    }
}

/// Adds packets of one flow to a [`TxBatch`].
///
/// # Invariants
///
/// The open burst, if there is one, is on `flow`.
pub(crate) struct PacketWriter<'a> {
    ports: &'a Ports,
    pending: &'a mut Pending,
    flow: &'a Flow,
    /// The bytes that the encapsulation puts before each packet, and after it.
    before: usize,
    after: usize,
}

impl PacketWriter<'_> {
    /// Adds a packet of `len` bytes, without the CRC. `fill` must write every one of them.
    ///
    /// Fails only if `fill` does. A packet that cannot be sent is counted, and lost like any other.
    #[inline]
    pub(crate) fn push<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let pending = &mut *self.pending;
        let size = len.saturating_add(self.before.wrapping_add(self.after));
        let joins = pending.open.as_ref().is_some_and(|burst| burst.takes(size));
        let fits = (pending.chunk.as_ref()).is_some_and(|chunk| chunk.spare() >= size);
        if !(joins && fits) {
            if self.ports.is_encrypted() && !self.ports.can_encrypt(self.flow, &pending.rcu) {
                return Ok(());
            }
            if let Err(reason) = pending.prepare(self.ports, self.flow, size, joins) {
                self.ports.counters.inc(reason);
                return Ok(());
            }
        }
        let (Some(burst), Some(chunk)) = (&mut pending.open, &mut pending.chunk) else {
            return Ok(());
        };
        let write = |bytes: &mut [u8]| {
            let packet = bytes
                .get_mut(self.before..)
                .and_then(|it| it.get_mut(..len));
            fill(packet.unwrap_or_default())?;
            burst.add(size);
            Ok(())
        };
        chunk.fill(size, write).unwrap_or(Ok(()))
    }
}
