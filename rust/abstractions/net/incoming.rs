// SPDX-License-Identifier: GPL-2.0

//! Socket buffers that have arrived.
//!
//! C header: `include/linux/skbuff.h`

use super::{
    Mac,
    UdpHeaders, //
};
use crate::bindings::{
    self,
    sk_buff, //
};
use core::{
    marker::PhantomData,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::rcu, //
};

/// What IP knows of a datagram's way to a socket.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// The index of the device that a VRF or the loopback device stands for: the member that
    /// received the datagram or, if it is from this host, the device with its destination address.
    pub ifindex: u32,
    /// Whether its destination is an IPv4 broadcast address.
    pub broadcast: bool,
}

/// The headers that the stack has taken off a buffer.
pub enum Envelope {
    /// The buffer holds the payloads of UDP datagrams.
    Udp(UdpHeaders, Delivery),
    /// The buffer holds the payload of an Ethernet frame.
    Ethernet {
        /// The sender's address.
        source: Mac,
        /// The frame's EtherType.
        ethertype: u16,
    },
}

/// What a listener hands its buffers to.
pub trait Receiver: Send + Sync + 'static {
    /// Called in softirq context, on any number of CPUs at once.
    fn receive(&self, envelope: Envelope, buffer: &Incoming, rcu: &rcu::Guard);
}

/// A received socket buffer.
///
/// # Invariants
///
/// The pointer owns a reference to a buffer that nobody writes to, except in its foreign fragments.
/// Softirqs are off.
pub struct Incoming(NonNull<sk_buff>);

impl Incoming {
    /// # Safety
    ///
    /// The caller gives up its reference to `skb`, which the stack has delivered, and keeps
    /// softirqs off until the result is dropped.
    #[inline]
    pub(super) unsafe fn from_raw(skb: NonNull<sk_buff>) -> Self {
        Self(skb)
    }

    /// How many bytes the buffer holds.
    #[inline]
    pub fn size(&self) -> usize {
        // SAFETY: By the invariant the buffer is valid.
        unsafe { (*self.0.as_ptr()).len as usize }
    }

    /// The size of each packet in the buffer. The last may be shorter.
    #[inline]
    pub fn segment_size(&self) -> usize {
        // SAFETY: By the invariant the buffer is valid.
        match unsafe { (*bindings::skb_shinfo(self.0.as_ptr())).gso_size } {
            0 => self.size(),
            size => size.into(),
        }
    }

    /// The index of the device that the buffer arrived on: the topmost, if several are stacked.
    #[inline]
    pub fn ifindex(&self) -> u32 {
        // SAFETY: By the invariant the buffer is valid.
        (unsafe { bindings::skb_input_ifindex(self.0.as_ptr()) }) as u32
    }

    /// The source address of the Ethernet header that the buffer arrived with, if it had one.
    pub fn source_mac(&self) -> Option<Mac> {
        let skb = self.0.as_ptr();
        // SAFETY: By the invariant the buffer is valid. A header that the stack has taken off is in
        // the linear area, and one of this length starts with two addresses.
        unsafe {
            bindings::skb_has_eth_header(skb)
                .then(|| bindings::skb_mac_header(skb).cast::<Mac>().add(1).read())
        }
    }

    /// Fills `target` with the bytes at `offset`.
    pub fn copy_to(&self, offset: usize, target: &mut [u8]) -> Result {
        if offset
            .checked_add(target.len())
            .is_none_or(|end| end > self.size())
        {
            return Err(EINVAL);
        }
        let (offset, len) = (offset as c_int, target.len() as c_int);
        // SAFETY: The range is inside the buffer, and `target` is valid for as many writes.
        to_result(unsafe {
            bindings::skb_copy_bits(self.0.as_ptr(), offset, target.as_mut_ptr().cast(), len)
        })
    }

    /// Starts reading the buffer in place.
    #[inline]
    pub fn reader(&self) -> Reader<'_> {
        let skb = self.0.as_ptr();
        let mut state = bindings::skb_seq_state::default();
        // A local sender may still be writing to pages that it lent: those must be copied.
        // SAFETY: By the invariant the buffer is valid.
        let stable = !unsafe { bindings::skb_has_foreign_frags(skb) };
        let end = if stable { self.size() as c_uint } else { 0 };
        // SAFETY: As above, and `state` is valid for writes.
        unsafe { bindings::skb_prepare_seq_read(skb, 0, end, &mut state) };
        Reader {
            state,
            start: 0,
            block: ptr::null(),
            len: 0,
            _buffer: PhantomData,
        }
    }
}

impl Drop for Incoming {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours, and softirqs are off. With any budget but
        // zero, the buffer goes to the cache that the next transmission draws on.
        unsafe { bindings::napi_consume_skb(self.0.as_ptr(), 1) };
    }
}

/// Walks the contiguous blocks of an [`Incoming`] buffer, from front to back.
///
/// # Invariants
///
/// `state` is a sequential read of the buffer. It last gave the `len` bytes at `block`, which are
/// at `start` in the buffer and stay mapped until it is used again. Or else it is zeroed, so that it
/// ends at once and has nothing mapped, and those bytes are borrowed for `'a`.
pub struct Reader<'a> {
    state: bindings::skb_seq_state,
    start: usize,
    block: *const u8,
    len: usize,
    _buffer: PhantomData<&'a Incoming>,
}

impl<'a> Reader<'a> {
    /// Reads `bytes` as one block.
    #[inline]
    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        Self {
            state: bindings::skb_seq_state::default(),
            start: 0,
            block: bytes.as_ptr(),
            len: bytes.len(),
            _buffer: PhantomData,
        }
    }

    /// Moves forward to the block that has the byte at `offset`.
    #[inline]
    pub fn seek(&mut self, offset: usize) {
        if offset < self.start.wrapping_add(self.len) || offset >= self.state.upper_offset as usize
        {
            return;
        }
        // SAFETY: By the invariant the state is valid, and the offset does not go backwards.
        let len =
            unsafe { bindings::skb_seq_read(offset as c_uint, &mut self.block, &mut self.state) };
        (self.start, self.len) = (offset, len as usize);
    }

    /// Moves forward to `offset`, and returns the bytes from there to the end of their block.
    #[inline]
    pub fn block_from(&mut self, offset: usize) -> Option<&[u8]> {
        self.seek(offset);
        let len = self.start.wrapping_add(self.len).checked_sub(offset)?;
        self.get(offset, len).filter(|bytes| !bytes.is_empty())
    }

    /// The `len` bytes at `offset`, if they are all in the current block.
    #[inline]
    pub fn get(&self, offset: usize, len: usize) -> Option<&[u8]> {
        if self.len == 0 {
            return None;
        }
        // SAFETY: By the invariants the block is mapped until `self` is borrowed mutably, and
        // nobody writes to it: `reader` gives an empty range if somebody might.
        let block = unsafe { slice::from_raw_parts(self.block, self.len) };
        block.get(offset.checked_sub(self.start)?..)?.get(..len)
    }
}

impl Drop for Reader<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant the state is valid. This unmaps the last block.
        unsafe { bindings::skb_abort_seq_read(&mut self.state) };
    }
}
