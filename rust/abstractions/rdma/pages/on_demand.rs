// SPDX-License-Identifier: GPL-2.0

//! Memory of a program that is not pinned.
//!
//! A page table of our own mirrors some of the program's. It holds no references. Instead an MMU
//! notifier removes a page from it before the kernel unmaps, moves or write-protects that page, and
//! every access holds the lock that the notifier takes.
//!
//! The core's `ib_umem_odp` does not serve: its table is under a mutex, which a softirq cannot take,
//! and is allocated in full, uncharged, at registration. Pages are looked up with
//! `get_user_pages_remote`, which unlike `hmm_range_fault` refuses secret memory: that has no kernel
//! address. It also dirties a page that is looked up for writing, and nothing cleans such a page
//! without telling the notifier.
//!
//! Lock order: `fetcher` or the program's `mmap_lock`, memory reclaim, `state`.
//!
//! C headers: `include/linux/mm.h`, `include/linux/mmu_notifier.h`

mod table;

use self::table::{
    first_leaf,
    Entry,
    Leaf,
    PageTable,
    LEAF_PAGES, //
};
use super::{
    Pages,
    Span,
    UserMemory, //
};
use crate::{
    alloc::Account,
    bindings,
    new_bh_lock,
    sync::BhLock, //
};
use core::{
    mem,
    ops::Range,
    ptr, //
};
use kernel::{
    container_of,
    cred::Credential,
    error::to_result,
    mm::{
        Mm,
        MmWithUser, //
    },
    new_condvar, new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        aref::ARef,
        Arc,
        CondVar,
        Mutex, //
    },
    types::{
        Opaque,
        ScopeGuard, //
    },
};

/// How often a page is looked up before it is left absent, if it is invalidated each time. Breaking
/// copy-on-write invalidates it, so such a page needs two.
const ATTEMPTS: u32 = 4;

/// How to fetch pages.
#[derive(Clone, Copy)]
pub struct Fetch {
    /// Whether they are to be written.
    pub write: bool,
    /// Whether to fault in those that the program has not. Otherwise they are passed over.
    pub fault: bool,
}

/// # Invariants
///
/// Each page in `table` is the one that the program has at that place, and may be written if its
/// entry says so. No invalidation has touched `fetching` since the fetch under way set it. If
/// `closed`, `fetching` is empty.
struct State {
    closed: bool,
    table: PageTable,
    fetching: Range<usize>,
    /// The pages of the access under way. Stale at other times.
    span: Pages,
}

/// Who may use the notifier and [`State::fetching`]. A fetch may never end, so it holds no mutex, on
/// which the next would count as a hung task and could not be killed.
struct Fetcher {
    is_subscribed: bool,
    is_busy: bool,
}

/// A range of a program's addresses, whose pages are fetched on demand.
///
/// The program can make [`Self::fetch`] and [`Self::unsubscribe`] sleep for as long as it likes, and
/// dropping too unless the latter was called.
///
/// # Invariants
///
/// `range` is not empty, and has only untagged user addresses. If `fetcher` is subscribed,
/// `notifier` watches its pages in `mm`. Otherwise the table is empty, and `fetcher` is not busy.
#[pin_data(PinnedDrop)]
pub struct OnDemandMemory {
    #[pin]
    notifier: Opaque<bindings::mmu_interval_notifier>,
    #[pin]
    state: BhLock<State>,
    #[pin]
    fetcher: Mutex<Fetcher>,
    /// Notified when `fetcher` ceases to be busy.
    #[pin]
    idle: CondVar,
    mm: ARef<Mm>,
    /// The program's. A file system decides by them whether a fault may take a block.
    credentials: ARef<Credential>,
    /// Pays for both page tables.
    account: Account,
    range: Range<usize>,
}

// SAFETY: A notifier belongs to no thread, and the other fields are `Send`.
unsafe impl Send for OnDemandMemory {}

// SAFETY: The notifier is used only through functions that do their own locking, or under `state`
// as they require. The other fields are `Sync`.
unsafe impl Sync for OnDemandMemory {}

/// Returns the numbers of the pages that hold `bytes`.
fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE)
}

impl UserMemory<'_> {
    /// Watches the memory, which need not be mapped, and fetches none of it.
    pub fn on_demand(&self) -> Result<Arc<OnDemandMemory>> {
        const OPS: &bindings::mmu_interval_notifier_ops = &bindings::mmu_interval_notifier_ops {
            invalidate: Some(OnDemandMemory::invalidate),
            invalidate_start: None,
            invalidate_finish: None,
        };

        let (start, length) = (usize::try_from(self.start)?, usize::try_from(self.length)?);
        let range = start..start.checked_add(length).ok_or(EINVAL)?;
        // A lookup ignores an address's tag and a notifier does not, so tags must be kept out.
        //
        // SAFETY: An FFI call with no requirements.
        if range.is_empty() || range.end > unsafe { bindings::user_address_limit() } {
            return Err(EINVAL);
        }
        let pages = pages_of(&range);
        let state = State {
            closed: false,
            table: PageTable::default(),
            fetching: 0..0,
            span: Pages::with_capacity(pages.len().min(OnDemandMemory::SPAN_PAGES))?,
        };
        let fetcher = Fetcher {
            is_subscribed: false,
            is_busy: false,
        };
        let task = current!();
        let mm = task.mm().ok_or(EINVAL)?;
        // SAFETY: Only this task can change its own credentials, and it takes a reference at once.
        let credentials = unsafe { Credential::from_ptr(bindings::current_cred().cast()) };
        let credentials = ARef::from(credentials);
        let memory = pin_init!(OnDemandMemory {
            notifier: Opaque::zeroed(),
            state <- new_bh_lock!(state, "OnDemandMemory::state"),
            fetcher <- new_mutex!(fetcher, "OnDemandMemory::fetcher"),
            idle <- new_condvar!("OnDemandMemory::idle"),
            mm: ARef::from(&**mm),
            credentials,
            account: Account::current(),
            range,
        });
        let memory = Arc::pin_init(memory, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: `mm` has a user. The notifier is pinned in an initialised `OnDemandMemory`, whose
        // `drop` removes it.
        to_result(unsafe {
            bindings::mmu_interval_notifier_insert(
                memory.notifier.get(),
                mm.as_raw().cast(),
                pages.start * PAGE_SIZE,
                pages.len() * PAGE_SIZE,
                OPS,
            )
        })?;
        // INVARIANT: It was inserted above.
        memory.fetcher.lock().is_subscribed = true;
        Ok(memory)
    }
}

impl OnDemandMemory {
    /// The longest access that is cut short only by an absent page.
    pub const LONGEST_SPAN: usize = 128 << 10;
    const SPAN_PAGES: usize = Self::LONGEST_SPAN / PAGE_SIZE + 1;

    /// Returns the program's addresses.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Returns the memory cgroup of the process that registered it.
    pub fn account(&self) -> &Account {
        &self.account
    }

    fn contains(&self, bytes: &Range<usize>) -> bool {
        self.range.start <= bytes.start && bytes.start <= bytes.end && bytes.end <= self.range.end
    }

    /// Calls `action` with as many of the first of `bytes` as are present, and if `write` writable.
    /// Returns `None` if they are out of range.
    ///
    /// Never sleeps, and neither may `action`. Interrupts must be on.
    pub fn with_present<R>(
        &self,
        bytes: Range<usize>,
        write: bool,
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Option<R> {
        self.contains(&bytes).then_some(())?;
        let mut state = self.state.lock();
        Some(action(state.span(bytes, write)))
    }

    /// Counts the bytes of the pages that are present, and if `write` writable, in an unbroken row
    /// before the page of `address`. Stops at about `most`.
    pub fn present_before(&self, address: usize, most: usize, write: bool) -> usize {
        let pages = address.saturating_sub(most) / PAGE_SIZE..address / PAGE_SIZE;
        self.state.lock().table.present_at_end(pages, write) * PAGE_SIZE
    }

    /// Makes the pages of `bytes` present, in order. Any may be absent again when this returns.
    ///
    /// Stops with `EFAULT` at one that the program itself could not access, or if it has exited.
    pub fn fetch(&self, bytes: Range<usize>, how: Fetch) -> Result {
        self.contains(&bytes).then_some(()).ok_or(EFAULT)?;
        // The last user tears the address space down, which is no job for the caller.
        let mm = MmWithUser::into_mmput_async(self.mm.mmget_not_zero().ok_or(EFAULT)?);
        let (mut pages, mut attempts) = (pages_of(&bytes), 0);
        while !pages.is_empty() {
            // SAFETY: An FFI call with no requirements.
            if unsafe { bindings::current_is_killed() } {
                return Err(EINTR);
            }
            attempts += 1;
            let leaf = first_leaf(pages.clone());
            pages.start += match self.as_program(|| self.fetch_leaf(&mm, leaf, how)) {
                Ok(0) if attempts < ATTEMPTS => continue,
                Ok(fetched) => fetched.max(1),
                Err(error) if error == EFAULT && !how.fault => 1,
                Err(error) => return Err(error),
            };
            attempts = 0;
        }
        Ok(())
    }

    /// Forgets all pages, and has fetches fail with `ENOENT`. It does not wait for one under way,
    /// which may still fault in the pages of one leaf.
    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.closed, state.fetching) = (true, 0..0);
        drop(state);
        self.forget(pages_of(&self.range));
    }

    /// Tells whether [`Self::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Closes it, and stops watching the address space.
    pub fn unsubscribe(&self) {
        // INVARIANT: The table is empty from here on.
        self.close();
        let mut fetcher = self.fetcher.lock();
        while fetcher.is_busy {
            if self.idle.wait_interruptible(&mut fetcher) && fetcher.is_busy {
                self.idle.wait(&mut fetcher);
            }
        }
        if mem::take(&mut fetcher.is_subscribed) {
            // SAFETY: By the invariant the notifier is inserted, and this is not its callback.
            unsafe { bindings::mmu_interval_notifier_remove(self.notifier.get()) };
        }
    }

    /// Removes `pages` from the table, holding the lock for only a leaf at a time.
    fn forget(&self, mut pages: Range<usize>) {
        while !pages.is_empty() {
            pages = self.state.lock().table.remove_some(pages);
        }
    }

    /// Runs `act` with the program's rights, and at its cost.
    fn as_program<R>(&self, act: impl FnOnce() -> R) -> R {
        // SAFETY: `self` keeps the credentials alive until the old ones are restored below.
        let old = unsafe { bindings::override_creds(self.credentials.as_ptr().cast()) };
        let result = self.account.enter(act);
        // SAFETY: These are the task's own, which `override_creds` returned.
        unsafe { bindings::revert_creds(old) };
        result
    }

    /// Makes some of the first of `pages` present, which are in range and share a leaf. Returns
    /// their number, which is zero only if the first was invalidated meanwhile.
    fn fetch_leaf(&self, mm: &MmWithUser, pages: Range<usize>, how: Fetch) -> Result<usize> {
        let mut fetcher = self.fetcher.lock();
        while fetcher.is_busy {
            if self.idle.wait_interruptible(&mut fetcher) {
                return Err(ERESTARTSYS);
            }
        }
        fetcher.is_subscribed.then_some(()).ok_or(ENOENT)?;
        fetcher.is_busy = true;
        drop(fetcher);
        let _busy = ScopeGuard::new(|| {
            self.fetcher.lock().is_busy = false;
            self.idle.notify_all();
        });

        let mut state = self.state.lock();
        (!state.closed).then_some(()).ok_or(ENOENT)?;
        let present = state.table.present(pages.clone(), how.write).count();
        if present != 0 {
            return Ok(present);
        }
        state.fetching = pages.clone();
        drop(state);

        // This waits for the end of every invalidation that has called the notifier so far. Later
        // ones cut `fetching` short. The sequence number is not used to find those, since it changes
        // for any page of the range, and a busy program could then keep every fetch from ending.
        //
        // SAFETY: By the invariant the notifier is inserted.
        unsafe { bindings::mmu_interval_read_begin(self.notifier.get()) };
        let mut entries = [Entry::ABSENT; LEAF_PAGES];
        let found = look_up(mm, pages.clone(), how, &mut entries)?;
        let spare = Leaf::new(pages.start)?;

        let mut state = self.state.lock();
        let valid = entries.get(..found.min(state.fetching.len()));
        let valid = valid.unwrap_or_default();
        // INVARIANT: No invalidation of these pages was under way when they were looked up, and
        // none has begun since.
        state.table.insert(pages.start, valid, spare);
        Ok(valid.len())
    }

    /// Forgets the pages of `range`. It never sleeps, so it serves callers that cannot.
    ///
    /// # Safety
    ///
    /// Only the memory manager calls this, with the `notifier` of a `Self` and a valid `range`.
    unsafe extern "C" fn invalidate(
        notifier: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: By the function's contract, and `drop` waits for this function.
        let (this, pages) = unsafe {
            let this = &*container_of!(Opaque::cast_from(notifier), Self, notifier);
            (this, pages_of(&((*range).start..(*range).end)))
        };
        let mut state = this.state.lock();
        // SAFETY: This is the notifier's callback, and it holds the lock that fetches take.
        unsafe { bindings::mmu_interval_set_seq(notifier, sequence) };
        if pages.end > state.fetching.start {
            state.fetching.end = state.fetching.end.min(pages.start);
        }
        drop(state);

        // No fetch can add one of these pages until the invalidation ends.
        this.forget(pages);
        true
    }
}

#[pinned_drop]
impl PinnedDrop for OnDemandMemory {
    fn drop(self: Pin<&mut Self>) {
        self.unsubscribe();
    }
}

impl State {
    /// Returns as many of the first of `bytes` as are present, and if `write` writable.
    fn span(&mut self, bytes: Range<usize>, write: bool) -> Span<'_> {
        self.span.clear();
        for address in self.table.present(pages_of(&bytes), write) {
            if self.span.push(address).is_err() {
                break;
            }
        }
        let start = bytes.start % PAGE_SIZE;
        let present = (self.span.addresses.len() * PAGE_SIZE).saturating_sub(start);
        // INVARIANT: The table's pages allow this access, and the span borrows the state, so the
        // notifier waits for it.
        Span {
            pages: Some(&self.span),
            start,
            length: present.min(bytes.len()),
            writable: write,
        }
    }
}

/// Fills `entries` for at least the first of `pages`, and returns for how many.
fn look_up(
    mm: &MmWithUser,
    pages: Range<usize>,
    how: Fetch,
    entries: &mut [Entry; LEAF_PAGES],
) -> Result<usize> {
    let flag = |set: bool, flag: c_uint| if set { flag } else { 0 };
    let flags = flag(how.write, bindings::FOLL_WRITE) | flag(!how.fault, bindings::FOLL_NOFAULT);
    let mut found = [ptr::null_mut(); LEAF_PAGES];
    let (guard, mut locked) = (mm.mmap_read_lock(), 1);
    // The function may drop the lock while it waits for a page. So a slow file seldom holds up
    // those who need the lock, and a userfaultfd never does.
    //
    // SAFETY: The address space has a user and is locked, and `found` has room for that many.
    let count = unsafe {
        bindings::get_user_pages_remote(
            mm.as_raw().cast(),
            pages.start * PAGE_SIZE,
            pages.len().min(LEAF_PAGES),
            flags,
            found.as_mut_ptr(),
            &mut locked,
        )
    };
    match locked {
        0 => mem::forget(guard),
        _ => drop(guard),
    }
    let count = match usize::try_from(count) {
        Ok(0) => return Err(EFAULT),
        Ok(count) => count,
        Err(_) => return Err(Error::from_errno(count as c_int)),
    };
    for (entry, &page) in entries.iter_mut().zip(&found).take(count) {
        // SAFETY: The lookup gave us a reference to the page. It has a kernel address, since
        // `INFINIBAND_VIRT_DMA` rules out high memory.
        unsafe {
            *entry = Entry::new(bindings::lowmem_page_address(page) as usize, how.write);
            bindings::put_page(page);
        }
    }
    Ok(count)
}
