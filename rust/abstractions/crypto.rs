// SPDX-License-Identifier: GPL-2.0

//! AES-GCM, AES-CMAC, and memory for their keys.
//!
//! C headers: `include/crypto/aead.h`, `include/crypto/aes-cbc-macs.h`

use crate::bindings;
use core::{
    marker::PhantomData,
    mem::MaybeUninit,
    ptr::NonNull, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    types::Opaque, //
};

/// The length of GCM's tag.
pub const TAG_LEN: usize = 16;

/// GCM's nonce.
pub type Nonce = [u8; 12];

/// Overwrites `bytes` with zeros, even if nothing reads them again.
pub fn wipe(bytes: &mut [u8]) {
    // SAFETY: The function writes exactly the bytes of the slice.
    unsafe { bindings::memzero_explicit(bytes.as_mut_ptr().cast(), bytes.len()) };
}

/// Lends `act` room for a key, and wipes that afterwards.
pub fn with_secret<const N: usize, R>(act: impl FnOnce(&mut [u8; N]) -> R) -> R {
    let mut secret = [0; N];
    let result = act(&mut secret);
    wipe(&mut secret);
    result
}

/// A key for AES-CMAC. Dropping it wipes it.
///
/// # Invariants
///
/// Once [`Self::new`] has returned it, the key is prepared and nothing writes to it.
pub struct Cmac(KBox<Opaque<bindings::aes_cmac_key>>);

// SAFETY: The key is plain data.
unsafe impl Send for Cmac {}

// SAFETY: By the invariant it is only read.
unsafe impl Sync for Cmac {}

impl Cmac {
    /// Prepares `key`, which has 16, 24 or 32 bytes.
    pub fn new(key: &[u8]) -> Result<Self> {
        let this = Self(KBox::new(Opaque::zeroed(), GFP_KERNEL)?);
        // SAFETY: The box is valid for writes, and the function reads exactly the slice.
        to_result(unsafe { bindings::aes_cmac_preparekey(this.0.get(), key.as_ptr(), key.len()) })?;
        Ok(this)
    }

    /// Writes the code of `data` to `mac`.
    pub fn compute(&self, data: &[u8], mac: &mut [u8; 16]) {
        // SAFETY: By the invariant the key is prepared. The function reads exactly the slice, and
        // writes 16 bytes.
        unsafe { bindings::aes_cmac(self.0.get(), data.as_ptr(), data.len(), mac.as_mut_ptr()) };
    }
}

impl Drop for Cmac {
    fn drop(&mut self) {
        let len = size_of::<bindings::aes_cmac_key>();
        // SAFETY: The box is ours alone, and has that size.
        unsafe { bindings::memzero_explicit(self.0.get().cast(), len) };
    }
}

/// AES-GCM with one key. Making and dropping one sleep, and dropping it wipes the key.
///
/// # Invariants
///
/// It owns a synchronous transform, whose nonce is a [`Nonce`] and whose tag has [`TAG_LEN`] bytes.
pub struct Gcm(NonNull<bindings::crypto_aead>);

// SAFETY: A transform belongs to no thread.
unsafe impl Send for Gcm {}

// SAFETY: Requests only read their transform, and changing its key takes `&mut self`.
unsafe impl Sync for Gcm {}

impl Gcm {
    /// Allocates the fastest implementation that there is, with no key.
    pub fn new() -> Result<Self> {
        let (name, not_async) = (c"gcm(aes)".as_char_ptr(), bindings::CRYPTO_ALG_ASYNC);
        // SAFETY: `name` is a C string.
        let tfm = from_err_ptr(unsafe { bindings::crypto_alloc_aead(name, 0, not_async) })?;
        // INVARIANT: The mask rules out asynchronous ones, and those sizes are GCM's defaults.
        Ok(Self(NonNull::new(tfm).ok_or(EINVAL)?))
    }

    /// Replaces the key by one of 16, 24 or 32 bytes. May sleep.
    pub fn set_key(&mut self, key: &[u8]) -> Result {
        let len = key.len().try_into()?;
        // SAFETY: By the invariant the transform is valid, and no request borrows it. The function
        // reads exactly the slice.
        to_result(unsafe { bindings::crypto_aead_setkey(self.0.as_ptr(), key.as_ptr(), len) })
    }

    /// Allocates what any number of operations need, without sleeping.
    #[inline]
    pub fn request(&self) -> Result<Request<'_>> {
        // SAFETY: By the invariant the transform is valid.
        let request = unsafe { bindings::aead_request_alloc_atomic(self.0.as_ptr()) };
        // INVARIANT: It is new, and the lifetime keeps its transform.
        Ok(Request(NonNull::new(request).ok_or(ENOMEM)?, PhantomData))
    }
}

impl Drop for Gcm {
    fn drop(&mut self) {
        // SAFETY: By the invariant the transform is ours, and no request borrows it.
        unsafe { bindings::crypto_free_aead(self.0.as_ptr()) };
    }
}

/// Encrypts and decrypts packets, without sleeping. Interrupts must be on.
///
/// A packet is `associated` bytes that are only authenticated, the text, and the tag. It must be in
/// pages or in `kmalloc`'s memory: one on the stack or from `vmalloc` gets `EINVAL`.
///
/// # Invariants
///
/// It owns a request for a [`Gcm`] that lives for `'a`.
pub struct Request<'a>(NonNull<bindings::aead_request>, PhantomData<&'a Gcm>);

type Operation = unsafe extern "C" fn(*mut bindings::aead_request) -> c_int;

impl Request<'_> {
    /// Encrypts `packet` in place, and writes its tag.
    #[inline]
    pub fn seal(&mut self, nonce: Nonce, associated: usize, packet: &mut [u8]) -> Result {
        let operation = (bindings::crypto_aead_encrypt as Operation, 0);
        // SAFETY: Encryption reads the text, and writes that and a tag.
        unsafe { self.run(operation, (nonce, associated), None, packet) }
    }

    /// Decrypts the text of `source` to the same place in `target`, or else that of `target` itself.
    /// If it fails, what `target` holds is not authentic.
    #[inline]
    pub fn open(
        &mut self,
        nonce: Nonce,
        associated: usize,
        source: Option<&[u8]>,
        target: &mut [u8],
    ) -> Result {
        let operation = (bindings::crypto_aead_decrypt as Operation, TAG_LEN);
        // SAFETY: Decryption reads the text and a tag, and writes the text.
        unsafe { self.run(operation, (nonce, associated), source, target) }
    }

    /// # Safety
    ///
    /// `operation` is the AEAD's encryption with a `tag_read` of zero, or its decryption with
    /// [`TAG_LEN`].
    #[inline]
    unsafe fn run(
        &mut self,
        (operation, tag_read): (Operation, usize),
        (mut nonce, associated): (Nonce, usize),
        source: Option<&[u8]>,
        target: &mut [u8],
    ) -> Result {
        let len = c_uint::try_from(target.len())?;
        let rest = target.len().checked_sub(associated).ok_or(EINVAL)?;
        let input = rest.checked_sub(TAG_LEN).ok_or(EINVAL)? + tag_read;
        if source.is_some_and(|source| source.len() != target.len()) {
            return Err(EINVAL);
        }
        let describe = |list: *mut bindings::scatterlist, bytes: *const u8| {
            // SAFETY: `list` is valid for writes. Bytes that start in the direct map are physically
            // contiguous, so one entry describes them.
            unsafe {
                bindings::virt_addr_is_valid(bytes.cast())
                    .then(|| bindings::sg_init_one(list, bytes.cast(), len))
                    .map_or(Err(EINVAL), |()| Ok(list))
            }
        };
        let (mut from, mut to) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let to = describe(to.as_mut_ptr(), target.as_mut_ptr())?;
        let from = source.map_or(Ok(to), |it| describe(from.as_mut_ptr(), it.as_ptr()))?;
        let (request, nonce) = (self.0.as_ptr(), nonce.as_mut_ptr());
        let (associated, input) = (associated as c_uint, input as c_uint);
        // SAFETY: By the invariant the request is ours. Both lists cover the associated data, the
        // text and a tag, and only `to` is written. The transform is synchronous, so it is done with
        // the lists, the bytes and the nonce when it returns.
        to_result(unsafe {
            bindings::aead_request_prepare(request, from, to, associated, input, nonce);
            operation(request)
        })
    }
}

impl Drop for Request<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant the request is ours, and no operation is under way.
        unsafe { bindings::aead_request_free(self.0.as_ptr()) };
    }
}
