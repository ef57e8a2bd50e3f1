// SPDX-License-Identifier: GPL-2.0

//! All that a device knows under one master key: its own SPI and IVs, and those of its peers.

use super::{
    inbound::Inbound,
    keys::MasterKey,
    table::Table, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        Arc, //
    }, //
};
use metaroce_abstractions::{
    crypto::Gcm,
    new_bh_lock,
    random,
    snapshot::Snapshots,
    sync::{
        BhGuard,
        BhLock,
        RcuTable, //
    },
    timer, //
};
use metaroce_transport::{
    psp::{Association, Question, Stream, StreamId, StreamNumbers, LONGEST_LOOKBACK},
    settings::Cipher,
    Address, Nanos,
};

/// The streams are spread over this many tables, each with its lock.
const SHARDS: usize = 16;

/// The most streams in one table.
pub(super) const MAX_STREAMS: usize = 1024;

/// The most SPIs of peers.
const MAX_PEERS: usize = 16384;

/// How long what is idle is kept in a table that has `len` entries of at most `limit`.
pub(super) fn idle_limit(len: usize, limit: usize) -> Nanos {
    // A stream that is forgotten must have taken nothing that a challenge would ask for.
    const CROWDED: Nanos = 5 * LONGEST_LOOKBACK;
    const ROOMY: Nanos = 60 * CROWDED;
    if len > limit / 2 {
        CROWDED
    } else {
        ROOMY
    }
}

/// The source and the destination of a stream.
pub(super) type Ends = (Address, Address);

/// The key of a peer's SPI.
pub(super) struct Peer {
    pub(super) gcm: Gcm,
    pub(super) used: Atomic<u64>,
}

/// It must be dropped in process context.
#[pin_data]
pub(super) struct Session {
    snapshots: Arc<Snapshots>,
    /// Theirs, when it began.
    generation: u32,
    /// When it began, on the clock of [`timer::since_boot`], as all its times are.
    pub(super) since: Nanos,
    pub(super) association: Association,
    pub(super) gcm: Gcm,
    numbers: StreamNumbers,
    #[pin]
    outbound: [BhLock<Table<Ends, Stream>>; SHARDS],
    #[pin]
    inbound: [BhLock<Inbound>; SHARDS],
    /// By [`Association::index`]. Only the worker changes it, and the count.
    #[pin]
    pub(super) peers: RcuTable<Peer>,
    peer_count: Atomic<usize>,
}

impl Session {
    pub(super) fn new(
        key: &MasterKey,
        cipher: Cipher,
        snapshots: &Arc<Snapshots>,
    ) -> Result<Arc<Self>> {
        random::wait_until_seeded()?;
        // This comes first, so that a copy of the machine with the same random numbers has another.
        let generation = snapshots.generation().ok_or(EBUSY)?;
        let association = Association::new(key.phase, cipher, random::u32());
        let mut gcm = Gcm::new()?;
        key.derive(association, &mut gcm)?;
        let session = try_pin_init!(Self {
            snapshots: snapshots.clone(),
            generation,
            since: timer::since_boot(),
            association,
            gcm,
            numbers: StreamNumbers::new(random::u32()),
            outbound <- pin_init::pin_init_array_from_fn(|_| {
                new_bh_lock!(Table::default(), "Session::outbound")
            }),
            inbound <- pin_init::pin_init_array_from_fn(|_| {
                new_bh_lock!(Inbound::default(), "Session::inbound")
            }),
            peers <- RcuTable::new(),
            peer_count: Atomic::new(0),
        });
        Arc::pin_init(session, GFP_KERNEL)
    }

    /// Whether it may be used. After a snapshot, its IVs and windows may have gone back.
    #[inline]
    pub(super) fn is_sound(&self) -> bool {
        self.snapshots.generation() == Some(self.generation)
    }

    /// Whether it can go on, with `cipher`.
    pub(super) fn serves(&self, cipher: Cipher) -> bool {
        self.association.cipher == cipher && self.is_sound() && !self.numbers.is_running_out()
    }

    #[inline]
    fn outbound(&self, (_, destination): &Ends) -> BhGuard<'_, Table<Ends, Stream>> {
        let [.., a, b, c, d] = *destination;
        self.outbound[usize::from(a ^ b ^ c ^ d) % SHARDS].lock()
    }

    /// The table that has `stream`.
    #[inline]
    pub(super) fn inbound(&self, stream: &StreamId) -> BhGuard<'_, Inbound> {
        self.inbound[stream.number as usize % SHARDS].lock()
    }

    pub(super) fn inbound_tables(&self) -> &[BhLock<Inbound>] {
        &self.inbound
    }

    /// Gives out `count` IVs for packets between `ends`: a stream's number, and sequence numbers.
    #[inline]
    pub(super) fn take_ivs(&self, ends: Ends, count: u32) -> Option<(u32, Range<u32>)> {
        let now = timer::since_boot();
        let take = |stream: &mut Stream| Some((stream.number(), stream.take(count, now)?));
        let mut table = self.outbound(&ends);
        table.get_mut(&ends).and_then(take).or_else(|| {
            self.start_stream(&mut table, ends)?;
            table.get_mut(&ends).and_then(take)
        })
    }

    #[cold]
    fn start_stream(&self, table: &mut Table<Ends, Stream>, ends: Ends) -> Option<()> {
        // No program may push out another's stream, nor keep out that of the messages.
        let is_new = table.get_mut(&ends).is_none() && ends != Ends::default();
        if is_new && table.len() >= MAX_STREAMS {
            return None;
        }
        table.insert(ends, self.numbers.start(random::u32())?)
    }

    /// The answer to `question`, if it is about a stream of ours that has those addresses.
    pub(super) fn floor(&self, question: &Question, lookback_us: u32) -> Option<u32> {
        let id = &question.stream;
        let ends = (id.source, id.destination);
        let mut table = self.outbound(&ends);
        let stream = table.get_mut(&ends)?;
        let is_it = (id.spi, id.number) == (self.association.spi, stream.number());
        is_it.then(|| {
            stream.floor(
                question.nonce,
                Nanos::from(lookback_us) * 1000,
                timer::since_boot(),
            )
        })
    }

    /// Keeps the key of `association`, which has authenticated a packet. May sleep.
    pub(super) fn add_peer(&self, association: Association, gcm: Gcm) -> Result {
        let count = self.peer_count.load(Relaxed);
        if count >= MAX_PEERS {
            return Err(ENOSPC);
        }
        let used = Atomic::new(timer::since_boot());
        let peer = Arc::new(Peer { gcm, used }, GFP_KERNEL)?;
        self.peers.publish(association.index(), peer)?;
        self.peer_count.store(count + 1, Relaxed);
        Ok(())
    }

    /// Forgets the streams and the peers that have long been idle. May sleep.
    pub(super) fn sweep(&self, now: Nanos) {
        for table in &self.outbound {
            let mut table = table.lock();
            let limit = idle_limit(table.len(), MAX_STREAMS);
            table.retain(|_, stream| now.saturating_sub(stream.used()) < limit);
        }
        self.inbound.iter().for_each(|it| it.lock().sweep(now));

        let limit = idle_limit(self.peer_count.load(Relaxed), MAX_PEERS);
        let find = |start| {
            let rcu = rcu::read_lock();
            let (index, peer) = self.peers.find(start, &rcu)?;
            Some((index, peer.used.load(Relaxed)))
        };
        let peers = core::iter::successors(find(0), |(index, _)| find(index.checked_add(1)?));
        for (index, _) in peers.filter(|&(_, used)| now.saturating_sub(used) >= limit) {
            drop(self.peers.remove(index));
            self.peer_count.add(usize::MAX, Relaxed);
        }
    }
}
