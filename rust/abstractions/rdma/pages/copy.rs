// SPDX-License-Identifier: GPL-2.0

//! Copies to and from memory that its owner may access at any time.

use crate::{
    bindings,
    sync::barrier::{
        smp_rmb,
        smp_wmb, //
    },
};

pub(super) const WORD: usize = size_of::<u64>();

/// The fewest bytes for which a string instruction repays its startup cost.
const LONG_RUN: usize = 1024;

/// Copies whole words in any order, storing each aligned one in one piece.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `words` words. Except on x86-64, `to` must be
/// aligned.
#[inline]
unsafe fn copy_words(to: *mut u8, from: *const u8, words: usize) {
    // `memcpy` may store single bytes.
    #[cfg(CONFIG_X86_64)]
    // SAFETY: The instruction accesses just those words, as the direction flag is always clear.
    unsafe {
        core::arch::asm!(
            "rep movsq",
            inout("rdi") to => _,
            inout("rsi") from => _,
            inout("rcx") words => _,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(CONFIG_X86_64))]
    for at in (0..words).map(|word| word.wrapping_mul(WORD)) {
        // SAFETY: This is one of those words.
        unsafe { copy_word(to.add(at), from.add(at)) };
    }
}

/// # Safety
///
/// `from` must be readable and `to` writable for a word, and `to` must be aligned.
#[inline]
unsafe fn copy_word(to: *mut u8, from: *const u8) {
    #[repr(C, packed)]
    struct Unaligned(u64);

    // SAFETY: By the function's contract.
    unsafe {
        let value = from.cast::<Unaligned>().read_volatile().0;
        to.cast::<u64>().write_volatile(value);
    }
}

/// Copies bytes in any order, but loads them after those of earlier copies.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `length` bytes.
#[inline]
pub(super) unsafe fn copy_unordered(to: *mut u8, from: *const u8, length: usize) {
    // A peer may read a flag and then, without waiting, the data that it stands for.
    if !cfg!(CONFIG_X86_64) {
        smp_rmb();
    }
    // x86's `memcpy` uses a string instruction only on CPUs where even short ones are fast.
    if cfg!(CONFIG_X86_64) && length >= LONG_RUN && length % WORD == 0 {
        // SAFETY: By the function's contract.
        unsafe { copy_words(to, from, length / WORD) };
    } else {
        // SAFETY: By the function's contract.
        unsafe { bindings::memcpy(to.cast(), from.cast(), length) };
    }
}

/// Copies with the order that [`Span::write`](super::Span::write) promises, unlike `memcpy`.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `length` bytes.
#[inline]
pub(super) unsafe fn copy_ascending(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: Every `at` below is less than `length`.
    let byte = |at: usize| unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) };
    // SAFETY: Every `at` below is at least a word short of `length`, and aligns `to`.
    let word = |at: usize| unsafe { copy_word(to.add(at), from.add(at)) };
    let left = |at: usize| length.wrapping_sub(at);
    // On x86, stores become visible in the order of their instructions.
    let barrier = || {
        if !cfg!(CONFIG_X86_64) {
            smp_wmb();
        }
    };

    let mut at = 0;
    while (to as usize).wrapping_add(at) % WORD != 0 && left(at) > 1 {
        barrier();
        byte(at);
        at = at.wrapping_add(1);
    }
    if left(at) >= LONG_RUN {
        let words = (left(at) / WORD).wrapping_sub(1);
        barrier();
        // SAFETY: The words lie within `length`, and the loop above has aligned `to`.
        unsafe { copy_words(to.add(at), from.add(at), words) };
        at = at.wrapping_add(words.wrapping_mul(WORD));
    }
    while left(at) >= WORD {
        barrier();
        word(at);
        at = at.wrapping_add(WORD);
    }
    while left(at) > 0 {
        barrier();
        byte(at);
        at = at.wrapping_add(1);
    }
}
