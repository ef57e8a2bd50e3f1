// SPDX-License-Identifier: GPL-2.0

//! Runs a congestion control algorithm's BPF object, the one that the module loads, in the
//! interpreter rbpf.
//!
//! There is no verifier here. A program that the kernel would refuse may run, but it cannot leave its
//! memory, loop without end or write to its signals unnoticed.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod file;
mod link;
mod memory;

use file::File;
use memory::Memory;
use metaroce_transport::cc::{Event, Name, Program, Words, SIGNAL_WORDS};
use rbpf::EbpfVmMbuff;
use std::{
    fmt,
    io::Read,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

/// Far more than an algorithm needs.
const MAX_FILE_SIZE: u64 = 16 << 20;

/// The backward jumps that one call may take. The kernel's verifier follows no more instructions.
const FUEL: u64 = 1_000_000;

/// A loaded algorithm. Its clones share its global variables.
#[derive(Clone)]
pub struct Object {
    name: Name,
    /// For each event, the instructions of its function. They are never freed, because the
    /// interpreter borrows them for as long as it lives.
    functions: Arc<[Option<&'static [u8]>]>,
    machine: Arc<Mutex<Machine>>,
}

struct Machine {
    memory: Memory,
    vm: EbpfVmMbuff<'static>,
    /// What the program did wrong. It runs no more after that.
    fault: Option<String>,
}

/// Parses the file at `path` for `act`, and names it in any error.
fn with_file<T>(
    path: &Path,
    act: impl FnOnce(&File<'_>) -> Result<T, String>,
) -> Result<T, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes));
    match read {
        Err(error) => Err(error.to_string()),
        Ok(size) if size as u64 > MAX_FILE_SIZE => Err("it is larger than 16 MiB".into()),
        Ok(_) => File::parse(&bytes).and_then(|file| act(&file)),
    }
    .map_err(|why| format!("{}: {why}", path.display()))
}

/// The name of the algorithm in an object, even if only the kernel can run it.
pub fn name_of(path: &Path) -> Result<String, String> {
    with_file(path, |file| Ok(file.name.to_string()))
}

impl Object {
    /// Loads the object at `path`.
    pub fn load(path: &Path) -> Result<Self, String> {
        with_file(path, |file| {
            let memory = Memory::new(file)?;
            let link = |place| link::link(file, &memory, place).map(|code| &*code.leak());
            let functions = file.events.iter().map(|place| place.map(link).transpose());
            let functions = functions.collect::<Result<_, String>>()?;

            let mut vm = EbpfVmMbuff::new(None).expect("there is no program to refuse");
            vm.set_verifier(|_| Ok(()))
                .expect("linking has checked each function");
            vm.register_allowed_memory(&memory.addresses());
            let fault = None;
            Ok(Self {
                name: file.name,
                functions,
                machine: Arc::new(Mutex::new(Machine { memory, vm, fault })),
            })
        })
    }

    /// The name that the setting `cc` would have for it.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Fails if the program has done what the kernel's verifier would have refused.
    pub fn check(&self) -> Result<(), String> {
        match &self.machine().fault {
            Some(fault) => Err(format!("the algorithm {}: {fault}", self.name)),
            None => Ok(()),
        }
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().expect("no call has panicked")
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// Calls a function, and returns the words that it leaves.
fn call(
    machine: &mut Machine,
    function: &'static [u8],
    words: &Words,
) -> Result<Words, &'static str> {
    let Machine { memory, vm, .. } = machine;
    memory.prepare(words, FUEL);
    let outcome =
        (vm.set_program(function)).and_then(|()| memory.lend(|| vm.execute_program(&[], &[])));
    let after = memory.context();
    if outcome.is_err() {
        Err("reaches outside its context, stack and global variables")
    } else if memory.fuel() == 0 {
        Err("loops for too long")
    } else if after[..SIGNAL_WORDS] != words[..SIGNAL_WORDS] {
        Err("writes to a signal, but may write only to cc->control, cc->flow_state and cc->state")
    } else {
        Ok(after)
    }
}

impl Program for Object {
    fn handles(&self, event: Event) -> bool {
        self.functions[event as usize].is_some()
    }

    fn run(&self, event: Event, words: &mut Words) {
        let machine = &mut *self.machine();
        let (Some(function), None) = (self.functions[event as usize], &machine.fault) else {
            return;
        };
        match call(machine, function, words) {
            Ok(after) => *words = after,
            Err(what) => {
                let (_, name) = Event::ALL[event as usize];
                machine.fault = Some(format!("its `{name}` {what}"));
            }
        }
    }
}
