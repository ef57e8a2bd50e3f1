// SPDX-License-Identifier: GPL-2.0

//! All that a program can reach, in one block: a few slots, the stack, the global variables and the
//! context. rbpf has no address space of its own, so a program holds this process's addresses.

use crate::file::{File, Place};
use metaroce_transport::cc::{Context, Words};
use std::collections::BTreeMap;

/// The slots: the program's one argument, the jumps that it has left, its random state, the time, and
/// room for a register.
pub const ARGUMENT: usize = 0;
pub const FUEL: usize = 8;
pub const RANDOM: usize = 16;
pub const NOW: usize = 24;
pub const SPILL: usize = 32;
const SLOTS: usize = 40;

/// The kernel's limits on calls, and on the stack.
pub const MAX_DEPTH: usize = 8;
const STACK_SIZE: usize = 512;

/// A function's stack, and above that the four registers that it must preserve.
const FRAME: usize = STACK_SIZE + 4 * size_of::<u64>();

const MAX_GLOBALS: u64 = 1 << 16;

/// rbpf checks only the first byte of an access.
const PADDING: usize = 7;

pub struct Memory {
    bytes: Vec<u8>,
    /// The offset of each section of global variables.
    sections: BTreeMap<usize, usize>,
    /// The context comes last, where the interpreter catches an access beyond it.
    context: usize,
}

/// The offset that the frame pointer has in a function that is `depth` calls deep.
pub fn frame(depth: usize) -> usize {
    SLOTS + depth * FRAME + STACK_SIZE
}

impl Memory {
    pub fn new(file: &File<'_>) -> Result<Self, String> {
        let (mut bytes, mut sections) = (vec![0; SLOTS + MAX_DEPTH * FRAME], BTreeMap::new());
        let mut room = MAX_GLOBALS;
        for (index, section) in file.sections.iter().enumerate() {
            if [".bss", ".data", ".rodata"]
                .iter()
                .any(|it| section.name.starts_with(it))
            {
                room = (room.checked_sub(section.size))
                    .ok_or("the simulator takes at most 64 KiB of global variables")?;
                let start = bytes.len();
                sections.insert(index, start);
                bytes.extend(section.bytes);
                bytes.resize(start + (section.size as usize).next_multiple_of(8), 0);
            }
        }
        let context = bytes.len();
        bytes.resize(context + size_of::<Words>() + PADDING, 0);
        let mut memory = Self {
            bytes,
            sections,
            context,
        };
        memory.set(ARGUMENT, memory.address(context));
        Ok(memory)
    }

    /// The address of an offset. The block never moves.
    pub fn address(&self, offset: usize) -> u64 {
        (self.bytes.as_ptr() as usize + offset) as u64
    }

    /// The address of `place`, if that is among the global variables.
    pub fn global(&self, (section, offset): Place) -> Option<u64> {
        Some(
            self.address(*self.sections.get(&section)?)
                .wrapping_add(offset),
        )
    }

    fn get(&self, offset: usize) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|byte| self.bytes[offset + byte]))
    }

    fn set(&mut self, offset: usize, word: u64) {
        self.bytes[offset..][..8].copy_from_slice(&word.to_le_bytes());
    }

    /// Readies it for a call.
    pub fn prepare(&mut self, words: &Words, fuel: u64) {
        self.set(FUEL, fuel);
        self.set(NOW, Context::read(words).qp.now);
        for (index, word) in words.iter().enumerate() {
            self.set(self.context + 8 * index, *word);
        }
    }

    /// Each address that a program may use.
    pub fn addresses(&self) -> Vec<u64> {
        (self.address(0)..self.address(self.bytes.len() - PADDING)).collect()
    }

    /// Lets `run` read and write at those addresses. rbpf would take a slice only as a shared one,
    /// and then write to it.
    pub fn lend<R>(&mut self, run: impl FnOnce() -> R) -> R {
        self.bytes.as_mut_ptr().expose_provenance();
        run()
    }

    pub fn context(&self) -> Words {
        std::array::from_fn(|index| self.get(self.context + 8 * index))
    }

    pub fn fuel(&self) -> u64 {
        self.get(FUEL)
    }
}
