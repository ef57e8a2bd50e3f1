// SPDX-License-Identifier: GPL-2.0

//! The requests that a kernel client has posted to one work queue, and that have not completed.

use super::{
    page_refs::PageRefs,
    FastRegistration,
    RecvWr,
    Sge,
    Span,
    DMA_KEY, //
};
use crate::{
    bindings, new_bh_lock, new_irq_lock,
    sync::{
        BhGuard,
        BhLock,
        IrqLock, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What a request does to a fast registration.
#[derive(Clone, Copy)]
pub(super) enum KeyChange {
    Register(FastRegistration),
    Invalidate(u32),
}

/// What is kept of a request, beside its list.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) wr_id: u64,
    /// Whether the client is told of its success.
    pub(super) signalled: bool,
    /// Whether data flows into its list.
    pub(super) writable: bool,
    /// Taken when it is carried out.
    pub(super) change: Option<KeyChange>,
}

#[derive(Clone, Copy)]
struct Slot {
    request: Request,
    num_sge: usize,
    /// The number of requests that were posted before it.
    sequence: u32,
    /// The number of those with a `change`.
    changes_before: u32,
}

/// A request's id is the index of its slot.
#[derive(Default)]
struct Table {
    slots: KVVec<Option<Slot>>,
    /// `max_sge` for each slot.
    sges: KVVec<Sge>,
    /// For each of `sges`, its pages if it is a send's and has [`DMA_KEY`].
    pages: KVVec<Option<PageRefs>>,
    max_sge: usize,
    /// The empty slots, with capacity for all.
    vacant: KVVec<u32>,
    posted: u32,
    completed: u32,
    changes_posted: u32,
    /// The changes that were taken, or left with their requests.
    changes_ended: u32,
}

impl Table {
    fn get(&self, id: u32) -> Option<(&Request, &[Sge])> {
        let slot = self.slots.get(id as usize)?.as_ref()?;
        let list = self.sges.get(id as usize * self.max_sge..)?;
        Some((&slot.request, list.get(..slot.num_sge)?))
    }

    fn pages(&mut self, id: u32) -> impl Iterator<Item = &mut Option<PageRefs>> {
        let first = id as usize * self.max_sge;
        self.pages.iter_mut().skip(first).take(self.max_sge)
    }

    fn remove(&mut self, id: u32) -> Option<Request> {
        let slot = self.slots.get_mut(id as usize)?.take()?;
        self.pages(id).for_each(|pages| *pages = None);
        self.changes_ended =
            (self.changes_ended).wrapping_add(slot.request.change.is_some().into());
        self.vacant.push_within_capacity(id).ok()?;
        self.completed = self.completed.wrapping_add(1);
        Some(slot.request)
    }
}

/// # Invariants
///
/// - For each request in `table`, the client has not been told that it has ended. So it keeps alive
///   what the `wr_id` points to, and keeps mapped the entries of the list that have [`DMA_KEY`].
///   A send holds on to its [pages](PageRefs) besides.
/// - Requests leave `table` only under `access`.
#[pin_data]
pub(super) struct Outstanding {
    /// Held while a request's memory is used. Clients may post meanwhile.
    #[pin]
    access: BhLock<()>,
    #[pin]
    table: IrqLock<Table>,
    /// To a client, the completion of a send means that all earlier ones have ended too.
    ordered: bool,
}

impl Outstanding {
    fn new(ordered: bool) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            access <- new_bh_lock!((), "Outstanding::access"),
            table <- new_irq_lock!(Table::default(), "Outstanding::table"),
            ordered,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Creates those of a send queue, with no room.
    pub(super) fn for_sends() -> Result<Arc<Self>> {
        Self::new(true)
    }

    /// Creates those of a receive queue, with no room.
    pub(super) fn for_receives() -> Result<Arc<Self>> {
        Self::new(false)
    }

    /// Makes room, once the driver has told the queue's true size. Posting then never allocates.
    pub(super) fn allocate(&self, max_wr: u32, max_sge: u32) -> Result {
        let (slots, max_sge) = (max_wr as usize, max_sge as usize);
        let sges = slots.checked_mul(max_sge).ok_or(EINVAL)?;
        let mut table = Table {
            slots: KVVec::from_elem(None, slots, GFP_KERNEL)?,
            sges: KVVec::from_elem(Sge::default(), sges, GFP_KERNEL)?,
            pages: KVVec::with_capacity(sges, GFP_KERNEL)?,
            max_sge,
            vacant: KVVec::with_capacity(slots, GFP_KERNEL)?,
            ..Default::default()
        };
        for _ in 0..sges {
            table.pages.push(None, GFP_KERNEL)?;
        }
        for id in (0..max_wr).rev() {
            table.vacant.push_within_capacity(id)?;
        }
        let _access = self.access.lock();
        core::mem::swap(&mut *self.table.lock(), &mut table);
        Ok(())
    }

    /// Keeps a request if `enqueue`, which is given its id, succeeds. Works in any context.
    ///
    /// `enqueue` runs under the lock, so the driver sees requests in the order that they have here.
    ///
    /// # Safety
    ///
    /// `request` and `list` must describe a request that the client is posting to this queue.
    pub(super) unsafe fn post(
        &self,
        request: Request,
        list: &[Sge],
        enqueue: impl FnOnce(u32) -> Result,
    ) -> Result {
        let table = &mut *self.table.lock();
        let id = *table.vacant.last().ok_or(ENOMEM)?;
        let room = table.sges.chunks_mut(table.max_sge.max(1)).nth(id as usize);
        let room = room.unwrap_or_default().get_mut(..list.len());
        room.ok_or(EINVAL)?.copy_from_slice(list);
        let slot = table.slots.get_mut(id as usize).ok_or(EINVAL)?;
        enqueue(id)?;
        // INVARIANT: By the function's contract.
        *slot = Some(Slot {
            request,
            num_sge: list.len(),
            sequence: table.posted,
            changes_before: table.changes_posted,
        });
        for (pages, sge) in table.pages(id).zip(list) {
            if !request.writable && sge.lkey == DMA_KEY {
                *pages = PageRefs::new(sge.addr as usize, sge.length as usize);
            }
        }
        table.changes_posted = (table.changes_posted).wrapping_add(request.change.is_some().into());
        table.vacant.pop();
        table.posted = table.posted.wrapping_add(1);
        Ok(())
    }

    /// Like [`Self::post`], for a receive.
    ///
    /// # Safety
    ///
    /// `raw` must be a request that the client is posting to this queue.
    pub(super) unsafe fn post_recv(
        &self,
        raw: *const bindings::ib_recv_wr,
        enqueue: impl FnOnce(&RecvWr<'_>) -> Result,
    ) -> Result {
        // SAFETY: By the function's contract. Both members of the union are plain data.
        let (wr_id, wr) = unsafe { ((*raw).__bindgen_anon_1.wr_id, RecvWr::from_raw(&*raw)?) };
        let request = Request {
            wr_id,
            signalled: true,
            writable: true,
            change: None,
        };
        // SAFETY: By the function's contract.
        unsafe { self.post(request, wr.sges, |id| enqueue(&RecvWr { id, ..wr })) }
    }

    /// Returns the number of bytes in a request's list.
    pub(super) fn length(&self, id: u32) -> Option<u64> {
        let table = self.table.lock();
        Some(
            table
                .get(id)?
                .1
                .iter()
                .map(|sge| u64::from(sge.length))
                .sum(),
        )
    }

    /// Returns the bytes of a request's list from `offset` to the end of their entry, and whether
    /// they may be written.
    pub(super) fn part(&self, id: u32, mut offset: u32) -> Option<(Sge, bool)> {
        let table = self.table.lock();
        let (request, list) = table.get(id)?;
        for sge in list {
            if offset < sge.length {
                let part = Sge {
                    addr: sge.addr.checked_add(offset.into())?,
                    length: sge.length - offset,
                    lkey: sge.lkey,
                };
                return Some((part, request.writable));
            }
            offset -= sge.length;
        }
        None
    }

    /// Keeps every request from ending. Interrupts must be on.
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked {
            requests: self,
            _access: self.access.lock(),
        }
    }
}

/// The requests of a queue, none of which anybody else can end.
pub(super) struct Locked<'a> {
    requests: &'a Outstanding,
    _access: BhGuard<'a, ()>,
}

impl Locked<'_> {
    /// Returns at most `most` bytes of [`Outstanding::part`], if that has [`DMA_KEY`].
    pub(super) fn span(&self, id: u32, offset: u32, most: usize) -> Option<Span<'_>> {
        let (part, writable) = self.requests.part(id, offset)?;
        (part.lkey == DMA_KEY).then_some(())?;
        // SAFETY: By the invariant of `Outstanding` the bytes are mapped until the request leaves
        // the table. That takes `&mut self`, which the result borrows.
        unsafe { Span::from_dma(part.addr, most.min(part.length as usize), writable) }
    }

    /// Returns what a request does to a fast registration, once, if that is `wanted` and no earlier
    /// change is left.
    pub(super) fn take_change(
        &self,
        id: u32,
        wanted: fn(&mut KeyChange) -> bool,
    ) -> Option<KeyChange> {
        let table = &mut *self.requests.table.lock();
        let slot = table.slots.get_mut(id as usize)?.as_mut()?;
        (slot.changes_before == table.changes_ended).then_some(())?;
        let change = slot.request.change.take_if(wanted)?;
        table.changes_ended = table.changes_ended.wrapping_add(1);
        Some(change)
    }

    /// Ends a request, unless it must wait for an earlier one.
    pub(super) fn remove(&mut self, id: u32) -> Option<Request> {
        let mut table = self.requests.table.lock();
        let sequence = table.slots.get(id as usize)?.as_ref()?.sequence;
        (!self.requests.ordered || sequence == table.completed).then_some(())?;
        table.remove(id)
    }

    /// Ends every request.
    pub(super) fn clear(&mut self) {
        let mut table = self.requests.table.lock();
        for id in 0..table.slots.len() {
            table.remove(id as u32);
        }
    }
}
