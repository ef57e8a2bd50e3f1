// SPDX-License-Identifier: GPL-2.0

//! Turns a function of an object into instructions that rbpf runs as the kernel would.
//!
//! rbpf has no calls between functions, no global variables, no atomics and no bound on loops, and it
//! extends the sign of some 32-bit results. So calls are expanded in place, and the rest rewritten.

use crate::{
    file::{File, Place},
    memory::{self, Memory, ARGUMENT, FUEL, MAX_DEPTH, NOW, RANDOM, SPILL},
};
use rbpf::{
    ebpf::{self, Insn, INSN_SIZE},
    EbpfVmMbuff,
};
use std::collections::BTreeMap;

/// rbpf counts instructions in 16 bits with a sign.
const MAX_INSTRUCTIONS: usize = 32_000;

const FRAME_POINTER: u8 = 10;
/// The source register of a call to a function of the object.
const LOCAL_CALL: u8 = 1;
/// The operation of an atomic addition that gives back the old value.
const FETCH_ADD: i32 = 1;

const KTIME_GET_NS: i32 = 5;
const TRACE_PRINTK: i32 = 6;
const GET_PRANDOM_U32: i32 = 7;
const TRACE_VPRINTK: i32 = 177;

/// Knuth's, for a linear congruential generator of 64 bits.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;

const UNKNOWN: &str =
    "it has an instruction that the simulator lacks; compile it with -mcpu=v3, and \
                       use no atomic operation but addition";

struct Linker<'a> {
    file: &'a File<'a>,
    memory: &'a Memory,
    code: Vec<Insn>,
    /// The calls that the present function is within.
    depth: usize,
}

/// The instructions for the function at `place`.
pub fn link(file: &File<'_>, memory: &Memory, place: Place) -> Result<Vec<u8>, String> {
    let mut linker = Linker {
        file,
        memory,
        code: Vec::new(),
        depth: 0,
    };
    linker.set_frame();
    linker.constant(1, memory.address(ARGUMENT));
    linker.function(place)?;
    linker.emit(ebpf::EXIT, 0, 0, 0, 0);
    let code: Vec<_> = linker.code.iter().flat_map(Insn::to_array).collect();
    EbpfVmMbuff::new(Some(&code)).or(Err(UNKNOWN))?;
    Ok(code)
}

impl Linker<'_> {
    fn emit(&mut self, opc: u8, dst: u8, src: u8, off: i16, imm: i32) {
        self.code.push(Insn {
            opc,
            dst,
            src,
            off,
            imm,
        });
    }

    fn constant(&mut self, register: u8, value: u64) {
        self.emit(ebpf::LD_DW_IMM, register, 0, 0, value as i32);
        self.emit(0, 0, 0, 0, (value >> 32) as i32);
    }

    fn set_frame(&mut self) {
        self.constant(
            FRAME_POINTER,
            self.memory.address(memory::frame(self.depth)),
        );
    }

    /// An offset in the memory, as seen from the frame pointer.
    fn near(&self, offset: usize) -> i16 {
        offset as i16 - memory::frame(self.depth) as i16
    }

    fn load(&mut self, register: u8, offset: usize) {
        self.emit(
            ebpf::LD_DW_REG,
            register,
            FRAME_POINTER,
            self.near(offset),
            0,
        );
    }

    fn store(&mut self, offset: usize, register: u8) {
        self.emit(
            ebpf::ST_DW_REG,
            FRAME_POINTER,
            register,
            self.near(offset),
            0,
        );
    }

    /// Emits a function. It returns by going on after its last instruction.
    fn function(&mut self, (section, start): Place) -> Result<(), String> {
        let bytes = (self.file.function((section, start)))
            .ok_or("it calls a function of the kernel, which the simulator lacks")?;
        let count = bytes.len() / INSN_SIZE;
        let bytes = &bytes[..count * INSN_SIZE];
        // Where each instruction has gone, and each jump with the instruction that it is to.
        let (mut places, mut jumps) = (BTreeMap::new(), Vec::new());
        let mut next = 0;
        while next < count {
            if self.code.len() > MAX_INSTRUCTIONS {
                return Err(format!(
                    "the simulator takes at most {MAX_INSTRUCTIONS} instructions for an event"
                ));
            }
            let insn = ebpf::get_insn(bytes, next);
            let here = (section, start + (next * INSN_SIZE) as u64);
            places.insert(next as i64, self.code.len());
            next += 1;
            match (insn.opc, insn.opc & ebpf::BPF_CLS_MASK) {
                (ebpf::LD_DW_IMM, _) if next < count && insn.src == 0 => {
                    self.wide_load(&insn, ebpf::get_insn(bytes, next).imm, here)?;
                    next += 1;
                }
                (ebpf::TAIL_CALL, _) | (_, ebpf::BPF_LD) => return Err(UNKNOWN.into()),
                (ebpf::CALL, _) if insn.src == LOCAL_CALL => self.call(&insn, here)?,
                (ebpf::CALL, _) => self.helper(insn.imm)?,
                (ebpf::EXIT, _) => {
                    jumps.push((self.code.len(), count as i64));
                    self.emit(ebpf::JA, 0, 0, 0, 0);
                }
                (_, ebpf::BPF_JMP | ebpf::BPF_JMP32) => {
                    if insn.off < 0 {
                        self.spend_fuel();
                    }
                    jumps.push((self.code.len(), next as i64 + i64::from(insn.off)));
                    self.code.push(insn);
                }
                (ebpf::ST_W_XADD | ebpf::ST_DW_XADD, _) => self.atomic_add(&insn)?,
                (_, ebpf::BPF_ALU | ebpf::BPF_ALU64) => self.arithmetic(insn)?,
                _ => self.code.push(insn),
            }
        }
        places.insert(count as i64, self.code.len());
        for (from, to) in jumps {
            let to = places.get(&to).ok_or("it jumps out of a function")?;
            self.code[from].off = (*to as i64 - from as i64 - 1) as i16;
        }
        Ok(())
    }

    /// Loads a constant, or the address of a global variable.
    fn wide_load(&mut self, insn: &Insn, high: i32, here: Place) -> Result<(), String> {
        let value = (u64::from(high as u32) << 32) | u64::from(insn.imm as u32);
        let base = match self.file.relocations.get(&here) {
            Some(target) => (self.memory.global(*target))
                .ok_or("it uses a BPF map, but the simulator has only global variables")?,
            None => 0,
        };
        self.constant(insn.dst, base.wrapping_add(value));
        Ok(())
    }

    fn call(&mut self, insn: &Insn, here: Place) -> Result<(), String> {
        if self.depth + 1 == MAX_DEPTH {
            return Err(format!("its calls go more than {MAX_DEPTH} deep"));
        }
        let (section, base) = *self.file.relocations.get(&here).unwrap_or(&here);
        let offset = base.wrapping_add_signed((i64::from(insn.imm) + 1) * INSN_SIZE as i64);
        let saved = (6..=9).zip((memory::frame(self.depth)..).step_by(size_of::<u64>()));
        saved
            .clone()
            .for_each(|(register, slot)| self.store(slot, register));
        self.depth += 1;
        self.set_frame();
        self.function((section, offset))?;
        self.depth -= 1;
        self.set_frame();
        saved.for_each(|(register, slot)| self.load(register, slot));
        Ok(())
    }

    fn helper(&mut self, helper: i32) -> Result<(), String> {
        match helper {
            KTIME_GET_NS => self.load(0, NOW),
            TRACE_PRINTK | TRACE_VPRINTK => self.emit(ebpf::MOV64_IMM, 0, 0, 0, 0),
            GET_PRANDOM_U32 => {
                self.load(0, RANDOM);
                self.constant(1, MULTIPLIER);
                self.emit(ebpf::ADD64_IMM, 0, 0, 0, 1);
                self.emit(ebpf::MUL64_REG, 0, 1, 0, 0);
                self.store(RANDOM, 0);
                self.emit(ebpf::RSH64_IMM, 0, 0, 0, 32);
            }
            _ => {
                return Err(format!(
                    "it calls the BPF helper {helper}, which the simulator lacks"
                ))
            }
        }
        Ok(())
    }

    /// Ends the program if it has no fuel left.
    fn spend_fuel(&mut self) {
        self.store(SPILL, 0);
        self.load(0, FUEL);
        self.emit(ebpf::SUB64_IMM, 0, 0, 0, 1);
        self.store(FUEL, 0);
        self.emit(ebpf::JNE_IMM, 0, 0, 1, 0);
        self.emit(ebpf::EXIT, 0, 0, 0, 0);
        self.load(0, SPILL);
    }

    /// Only one program runs at a time, so a plain addition will do.
    fn atomic_add(&mut self, insn: &Insn) -> Result<(), String> {
        let (load, store) = match (insn.opc, insn.imm) {
            (ebpf::ST_W_XADD, 0 | FETCH_ADD) => (ebpf::LD_W_REG, ebpf::ST_W_REG),
            (_, 0 | FETCH_ADD) => (ebpf::LD_DW_REG, ebpf::ST_DW_REG),
            _ => return Err(UNKNOWN.into()),
        };
        let spare = (0..3).find(|it| ![insn.dst, insn.src].contains(it));
        let spare = spare.expect("an instruction has two registers");
        self.store(SPILL, spare);
        self.emit(load, spare, insn.dst, insn.off, 0);
        self.emit(ebpf::ADD64_REG, spare, insn.src, 0, 0);
        self.emit(store, insn.dst, spare, insn.off, 0);
        if insn.imm == FETCH_ADD {
            self.emit(ebpf::SUB64_REG, spare, insn.src, 0, 0);
            self.emit(ebpf::MOV64_REG, insn.src, spare, 0, 0);
        }
        self.load(spare, SPILL);
        Ok(())
    }

    fn arithmetic(&mut self, insn: Insn) -> Result<(), String> {
        // An offset makes division and moves signed, and rbpf would ignore it.
        if insn.off != 0 {
            return Err(UNKNOWN.into());
        }
        let (opc, register) = (insn.opc, insn.dst);
        match opc {
            // rbpf would overflow on the least number.
            ebpf::NEG64 => self.emit(ebpf::MUL64_IMM, register, 0, 0, -1),
            _ => self.code.push(insn),
        }
        let is_narrow = opc & ebpf::BPF_CLS_MASK == ebpf::BPF_ALU;
        if is_narrow && opc & ebpf::BPF_ALU_OP_MASK != ebpf::BPF_END {
            self.emit(ebpf::MOV32_REG, register, register, 0, 0);
        }
        Ok(())
    }
}
