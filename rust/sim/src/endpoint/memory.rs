// SPDX-License-Identifier: GPL-2.0

//! The memory that a connection allocates, and the keys to the memory that its peer uses.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use metaroce_transport::Fault;

/// The one key that grants nothing.
pub const BAD_KEY: u32 = u32::MAX;

/// How many bytes the other keys reach.
const SIZE: u64 = 1 << 39;

/// The address of the first byte for `key`. Odd and even keys are two views of the same memory.
pub fn base_of(key: u32) -> u64 {
    u64::from(key & 1) << 40
}

/// The position in memory of a range that `key` must grant.
pub(super) fn locate(key: u32, address: u64, length: u32) -> Result<u64, Fault> {
    address
        .checked_sub(base_of(key))
        .filter(|start| key != BAD_KEY && *start <= SIZE - u64::from(length))
        .ok_or(Fault::Denied)
}

/// How much of something is in use.
#[derive(Default)]
pub(super) struct Account(Rc<Cell<usize>>);

impl Account {
    pub(super) fn balance(&self) -> usize {
        self.0.get()
    }

    pub(super) fn charge<T>(&self, amount: usize, value: T) -> Charged<T> {
        self.0.set(self.0.get() + amount);
        Charged {
            value,
            account: Some((self.0.clone(), amount)),
        }
    }
}

/// A value that counts as in use until it is dropped.
#[derive(Default)]
pub struct Charged<T> {
    value: T,
    account: Option<(Rc<Cell<usize>>, usize)>,
}

impl<T> Charged<T> {
    pub(super) fn value(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Charged<T> {
    fn drop(&mut self) {
        if let Some((balance, amount)) = &self.account {
            balance.set(balance.get() - amount);
        }
    }
}

impl<T> Deref for Charged<Vec<T>> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.value
    }
}

impl<T> DerefMut for Charged<Vec<T>> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.value
    }
}

impl<T> Deref for Charged<Box<T>> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Charged<Box<T>> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
