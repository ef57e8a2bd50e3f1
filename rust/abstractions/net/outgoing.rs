// SPDX-License-Identifier: GPL-2.0

//! Socket buffers on their way out.
//!
//! C header: `include/linux/skbuff.h`

use super::Chunk;
use crate::{
    bindings::{
        self,
        sk_buff, //
    },
    sync::SoftirqsOff, //
};
use core::{
    marker::PhantomData,
    mem::{
        self,
        ManuallyDrop, //
    },
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    prelude::*,
    sync::rcu, //
};

/// Room for the headers that we add, for a tunnel's and for the link's. A route or a device that
/// needs more makes it.
pub(super) const HEADROOM: usize = 192;

/// The start of the headroom, which our own headers never reach.
const NOTE_ROOM: usize = 128;

/// The size of a buffer's head: the headroom, and then what the buffer's clones share.
const HEAD_SIZE: usize = {
    let line = bindings::SMP_CACHE_BYTES as usize;
    HEADROOM.next_multiple_of(line) + size_of::<bindings::skb_shared_info>().next_multiple_of(line)
};

/// A socket buffer under construction, whose payload is in page fragments.
///
/// # Invariants
///
/// The buffer is ours alone and on no list. It started with [`HEADROOM`] and no linear data. Its
/// fragments are what a [`Chunk`] has lent it, and its headers leave [`NOTE_ROOM`] free.
pub(super) struct Draft(NonNull<sk_buff>);

impl Draft {
    /// Both parts come from this CPU's NAPI caches, which unlike the slabs do not zero them.
    #[inline]
    pub(super) fn new(_softirqs: &SoftirqsOff) -> Result<Self> {
        // SAFETY: Softirqs are off, as the caches require. The buffer takes over the head, which has
        // room for the headroom and the shared part, unless it cannot be allocated.
        unsafe {
            let head = bindings::__napi_alloc_frag_align(HEAD_SIZE as c_uint, c_uint::MAX);
            if head.is_null() {
                return Err(ENOMEM);
            }
            let Some(skb) = NonNull::new(bindings::napi_build_skb(head, HEAD_SIZE as c_uint))
            else {
                bindings::page_frag_free(head);
                return Err(ENOMEM);
            };
            bindings::skb_reserve(skb.as_ptr(), HEADROOM as c_int);
            Ok(Self(skb))
        }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut sk_buff {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        // SAFETY: By the invariant the buffer is valid and ours.
        unsafe { (*self.as_raw()).len as usize }
    }

    /// How many more times [`Self::attach`] can succeed.
    #[inline]
    pub(super) fn free_fragments(&self) -> usize {
        // SAFETY: By the invariant the buffer is valid and ours.
        let used = unsafe { (*bindings::skb_shinfo(self.as_raw())).nr_frags };
        (bindings::MAX_SKB_FRAGS as usize).saturating_sub(used.into())
    }

    /// Appends the bytes of `chunk` that are ready. They are lost if no fragment is free.
    #[inline]
    pub(super) fn attach(&mut self, chunk: &mut Chunk) -> Result {
        let (page, offset, len) = chunk.lend();
        if len == 0 {
            return Ok(());
        }
        if self.free_fragments() == 0 {
            return Err(EMSGSIZE);
        }
        // SAFETY: The buffer is ours and has a free fragment. The range is inside the page, which
        // the helper takes a reference to, and the chunk leaves it alone while that lasts.
        unsafe { bindings::skb_append_page(self.as_raw(), page, offset as c_int, len as c_int) };
        Ok(())
    }

    /// Puts the header of the network protocol with the EtherType `protocol` in front.
    ///
    /// # Safety
    ///
    /// There is headroom for `header` beyond [`NOTE_ROOM`].
    #[inline]
    pub(super) unsafe fn push_network_header<H: IntoBytes>(&self, protocol: u16, header: H) {
        let len = size_of::<H>() as c_uint;
        // SAFETY: The buffer is ours, and the caller vouches for the room.
        unsafe {
            let at = bindings::skb_push_network_header(self.as_raw(), len, protocol.to_be());
            at.cast::<H>().write_unaligned(header);
        }
    }

    /// # Safety
    ///
    /// The buffer meets the invariants of [`Outgoing`].
    #[inline]
    pub(super) unsafe fn into_outgoing(self) -> Outgoing {
        Outgoing(ManuallyDrop::new(self).0)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // SAFETY: By the invariant the buffer is ours.
        unsafe { bindings::consume_skb(self.as_raw()) };
    }
}

/// A socket buffer that is ready to be transmitted.
///
/// # Invariants
///
/// The buffer is ours alone and on no list. Either it starts with an Ethernet header and `dev` owns
/// a reference; or `dev` is null, and it starts with the IP header that its protocol names and has
/// a route of that family. Its fragments and its headroom are as a [`Draft`] leaves them.
pub struct Outgoing(NonNull<sk_buff>);

// SAFETY: A socket buffer belongs to no thread.
unsafe impl Send for Outgoing {}

impl Outgoing {
    #[inline]
    fn device(&self) -> *mut bindings::net_device {
        // SAFETY: By the invariant the buffer is valid and ours.
        unsafe { *bindings::skb_dev_field(self.0.as_ptr()) }
    }

    /// Has buffers with the same `hash` take the same transmit queue, whichever CPU sends them.
    #[inline]
    pub fn pin_queue(&mut self, hash: u32) {
        // SAFETY: By the invariant the buffer is valid and ours.
        unsafe { bindings::skb_set_xps_hash(self.0.as_ptr(), hash) };
    }

    /// Sets the priority by which queues and VLANs classify the buffer, as `IP_TOS` does.
    #[inline]
    pub fn set_priority(&mut self, traffic_class: u8) {
        // SAFETY: By the invariant the buffer is valid and ours.
        unsafe { bindings::skb_set_tos_priority(self.0.as_ptr(), traffic_class) };
    }

    #[inline]
    pub(super) fn as_raw(&mut self) -> *mut sk_buff {
        self.0.as_ptr()
    }

    /// Hands the buffer to the stack. Returns false if the stack is known to have dropped it.
    ///
    /// Interrupts must be on. The packets may be received, on this stack, before this returns.
    #[inline]
    pub fn transmit(self, _rcu: &rcu::Guard) -> bool {
        let device = self.device();
        let skb = ManuallyDrop::new(self).0.as_ptr();
        let status = if device.is_null() {
            // SAFETY: By the invariant this is a routed packet of its protocol, which the stack
            // takes over. RCU keeps the namespace of the route's device.
            unsafe {
                let net = bindings::skb_dst_dev_net_rcu(skb);
                if bindings::skb_raw_protocol(skb) == (bindings::ETH_P_IP as u16).to_be() {
                    bindings::ip_local_out(net, ptr::null_mut(), skb)
                } else {
                    bindings::ip6_local_out(net, ptr::null_mut(), skb)
                }
            }
        } else {
            // SAFETY: By the invariant this is a frame for `device`, whose reference is ours.
            unsafe { super::ethernet::transmit(device, skb) }
        };
        matches!(
            status as u32,
            bindings::NET_XMIT_SUCCESS | bindings::NET_XMIT_CN
        )
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        let device = self.device();
        // SAFETY: By the invariant the buffer is ours, and so is the device unless it is null,
        // which `dev_put` accepts.
        unsafe {
            bindings::consume_skb(self.0.as_ptr());
            bindings::dev_put(device);
        }
    }
}

/// An [`Outgoing`] buffer that carries a note in its headroom, so that a list needs no room for it.
///
/// # Invariants
///
/// The buffer's head starts with an `N`.
pub struct Annotated<N>(Outgoing, PhantomData<N>);

impl<N: Copy> Annotated<N> {
    /// Adds `note` to `buffer`.
    #[inline]
    pub fn new(buffer: Outgoing, note: N) -> Self {
        const {
            assert!(size_of::<N>() <= NOTE_ROOM);
            assert!(align_of::<N>() <= bindings::SMP_CACHE_BYTES as usize);
        }
        // SAFETY: By the invariant of `Outgoing` these bytes are ours and unused. A head starts at
        // a cache line.
        unsafe { (*buffer.0.as_ptr()).head.cast::<N>().write(note) };
        Self(buffer, PhantomData)
    }

    /// The note, and the payload of each datagram or frame.
    #[inline]
    pub fn parts(&mut self) -> (&N, Segments<'_>) {
        let skb = self.0.as_raw();
        // SAFETY: By the invariants the buffer is ours alone, and its head starts with the note.
        let (note, shared) = unsafe { (&*(*skb).head.cast::<N>(), &*bindings::skb_shinfo(skb)) };
        let segments = Segments {
            fragments: (shared.frags.get(..shared.nr_frags.into()))
                .unwrap_or_default()
                .iter(),
            rest: &mut [],
            size: match shared.gso_size {
                0 => usize::MAX,
                size => size.into(),
            },
        };
        (note, segments)
    }

    /// Gives up the note.
    #[inline]
    pub fn into_outgoing(self) -> Outgoing {
        self.0
    }
}

/// The payloads in a buffer that has yet to be transmitted. One that spans two fragments comes in
/// two parts.
///
/// # Invariants
///
/// The bytes of `fragments` are initialised, in low memory, and borrowed exclusively for `'a`.
pub struct Segments<'a> {
    fragments: slice::Iter<'a, bindings::skb_frag_t>,
    rest: &'a mut [u8],
    size: usize,
}

impl<'a> Iterator for Segments<'a> {
    type Item = &'a mut [u8];

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            let fragment = self.fragments.next()?;
            // SAFETY: By the invariant, and each fragment is visited once.
            self.rest = unsafe {
                let start = bindings::skb_frag_address(fragment);
                slice::from_raw_parts_mut(start.cast(), fragment.len as usize)
            };
        }
        let len = self.size.min(self.rest.len());
        let (segment, rest) = mem::take(&mut self.rest).split_at_mut(len);
        self.rest = rest;
        Some(segment)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let segments = |len: usize| len.div_ceil(self.size);
        let later = self.fragments.clone().map(|it| segments(it.len as usize));
        let count = segments(self.rest.len()) + later.sum::<usize>();
        (count, Some(count))
    }
}

impl ExactSizeIterator for Segments<'_> {}

/// A first-in, first-out list of [`Annotated`] buffers, which needs no memory of its own.
///
/// # Invariants
///
/// The list owns the buffers from `ends.0` to `ends.1`, which are linked by `next`. That of the
/// last is null. Each was an `Annotated<N>`.
pub struct OutgoingQueue<N> {
    ends: Option<(NonNull<sk_buff>, NonNull<sk_buff>)>,
    _notes: PhantomData<N>,
}

// SAFETY: The list is a collection of `Annotated<N>`, which is `Send` under this bound.
unsafe impl<N: Send> Send for OutgoingQueue<N> {}

impl<N> Default for OutgoingQueue<N> {
    #[inline]
    fn default() -> Self {
        Self {
            ends: None,
            _notes: PhantomData,
        }
    }
}

/// The `next` field, with which a socket buffer starts.
#[inline]
fn next_field(skb: NonNull<sk_buff>) -> NonNull<Option<NonNull<sk_buff>>> {
    skb.cast()
}

impl<N> OutgoingQueue<N> {
    /// Whether the list has no buffer.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_none()
    }

    /// Adds a buffer at the back.
    #[inline]
    pub fn push(&mut self, buffer: Annotated<N>) {
        let skb = ManuallyDrop::new(buffer.0).0;
        // INVARIANT: The buffer is on no list, so its `next` is null.
        self.append(&mut Self {
            ends: Some((skb, skb)),
            _notes: PhantomData,
        });
    }

    /// Moves every buffer of `other` to the back.
    #[inline]
    pub fn append(&mut self, other: &mut Self) {
        let Some((first, last)) = other.ends.take() else {
            return;
        };
        match &mut self.ends {
            // SAFETY: By the invariant the old last buffer is ours.
            Some((_, end)) => unsafe { next_field(mem::replace(end, last)).write(Some(first)) },
            None => self.ends = Some((first, last)),
        }
    }

    /// Removes the buffer at the front.
    #[inline]
    pub fn pop(&mut self) -> Option<Annotated<N>> {
        let (first, last) = self.ends?;
        // SAFETY: By the invariant the first buffer is ours.
        let next = unsafe { next_field(first).replace(None) };
        self.ends = next.map(|next| (next, last));
        Some(Annotated(Outgoing(first), PhantomData))
    }
}

impl<N> Drop for OutgoingQueue<N> {
    #[inline]
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
