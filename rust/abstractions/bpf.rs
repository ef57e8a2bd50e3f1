// SPDX-License-Identifier: GPL-2.0

//! Congestion control algorithms in BPF: the struct_ops type `metaroce_cc_ops`.
//!
//! Each algorithm is a BPF map, which holds a reference to this module. So the kernel makes none of
//! these calls before the module is ready, or once it has begun to exit. The type itself cannot be
//! unregistered, and goes with the module's BTF.
//!
//! C headers: `include/linux/bpf.h`, `uapi/rdma/metaroce-cc.h`

use crate::bindings::{
    self,
    metaroce_cc,
    metaroce_cc_ops, //
};
use core::{
    cell::Cell,
    mem::offset_of,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// A `struct metaroce_cc`, which has nothing but 64-bit words.
pub type Context = [u64; size_of::<metaroce_cc>() / size_of::<u64>()];

/// The helpers that a program may call. None of them sleeps, sends a packet, runs another program
/// or calls back, so they are safe under a queue pair's lock.
const HELPERS: [bindings::bpf_func_id; 11] = [
    bindings::bpf_func_id_BPF_FUNC_map_lookup_elem,
    bindings::bpf_func_id_BPF_FUNC_map_update_elem,
    bindings::bpf_func_id_BPF_FUNC_map_delete_elem,
    bindings::bpf_func_id_BPF_FUNC_ringbuf_output,
    bindings::bpf_func_id_BPF_FUNC_ringbuf_reserve,
    bindings::bpf_func_id_BPF_FUNC_ringbuf_submit,
    bindings::bpf_func_id_BPF_FUNC_ringbuf_discard,
    bindings::bpf_func_id_BPF_FUNC_ktime_get_ns,
    bindings::bpf_func_id_BPF_FUNC_get_prandom_u32,
    bindings::bpf_func_id_BPF_FUNC_trace_printk,
    bindings::bpf_func_id_BPF_FUNC_trace_vprintk,
];

/// Keeps the algorithms that user space registers. Both functions may sleep.
pub trait Registry {
    /// Is offered an algorithm. It is registered if and only if the offer is accepted.
    fn register(offer: Offer<'_>) -> Result;

    /// Tells that the algorithm with this [`Program::id`] is unregistered. Its [`Program`]s go on
    /// working.
    fn unregister(id: u32);
}

/// An algorithm that has passed the verifier.
///
/// # Invariants
///
/// `ops` is the value of a struct_ops map, and the kernel is registering it throughout `'a`.
pub struct Offer<'a> {
    ops: NonNull<metaroce_cc_ops>,
    accepted: &'a Cell<bool>,
}

impl Offer<'_> {
    fn ops(&self) -> &metaroce_cc_ops {
        // SAFETY: By the invariant the map is live and complete, and nothing changes it meanwhile.
        unsafe { self.ops.as_ref() }
    }

    /// Its member `name`, which need not have a NUL.
    pub fn name(&self) -> &[u8] {
        &self.ops().name
    }

    /// Its member `version`.
    pub fn version(&self) -> u64 {
        self.ops().version
    }

    /// Its member `replace`.
    pub fn replaces(&self) -> bool {
        self.ops().replace != 0
    }

    /// Accepts it.
    pub fn accept(self) -> Program {
        self.accepted.set(true);
        // SAFETY: The kernel holds a reference while it registers the map, and that now succeeds.
        unsafe { Program::get(self.ops) }
    }
}

/// A reference to an algorithm. It may be cloned, run and dropped in atomic context.
///
/// # Invariants
///
/// `ops` is the value of a struct_ops map, to which this owns a reference. The map was registered, so
/// its value never changes again, and its trampolines last as long as it does.
pub struct Program {
    ops: NonNull<metaroce_cc_ops>,
}

// SAFETY: Any thread may drop a reference to a map.
unsafe impl Send for Program {}

// SAFETY: The value is only read, and a BPF program may run on several CPUs at once.
unsafe impl Sync for Program {}

impl Program {
    /// # Safety
    ///
    /// `ops` must be the value of a struct_ops map that has a reference, and whose registration
    /// has succeeded or is certain to.
    unsafe fn get(ops: NonNull<metaroce_cc_ops>) -> Self {
        // SAFETY: The map is live. The call fails only for one that has no reference.
        unsafe { bindings::bpf_struct_ops_get(ops.as_ptr().cast()) };
        // INVARIANT: By the function's contract, with the reference just taken.
        Self { ops }
    }

    /// The id of its map.
    pub fn id(&self) -> u32 {
        // SAFETY: By the invariant the map is live.
        unsafe { bindings::bpf_struct_ops_id(self.ops.as_ptr().cast()) }
    }

    #[inline]
    fn function(&self, event: usize) -> bindings::metaroce_cc_event_fn {
        // SAFETY: By the invariant the value is live and constant.
        let ops = unsafe { self.ops.as_ref() };
        match event {
            0 => ops.start,
            1 => ops.ack,
            2 => ops.loss,
            3 => ops.timeout,
            4 => ops.flow,
            5 => ops.round,
            _ => None,
        }
    }

    /// Whether it has a function for `event`. Events count from zero, in the header's order.
    #[inline]
    pub fn handles(&self, event: usize) -> bool {
        self.function(event).is_some()
    }

    /// Calls that function, if it has one. It does not sleep.
    #[inline]
    pub fn run(&self, event: usize, context: &mut Context) {
        if let Some(function) = self.function(event) {
            // SAFETY: By the invariant the trampoline is live, and it enters RCU by itself. The
            // verifier has shown that the program keeps within a `struct metaroce_cc`, which
            // `context` is, and does not keep the pointer. Any bits are valid in it.
            unsafe { function(ptr::from_mut(context).cast()) }
        }
    }
}

impl Clone for Program {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant.
        unsafe { Self::get(self.ops) }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: This gives up our reference. The kernel frees the map from a work item.
        unsafe { bindings::bpf_struct_ops_put(self.ops.as_ptr().cast()) }
    }
}

/// The kernel's description of the type.
struct StructOps(Opaque<bindings::bpf_struct_ops>);

// SAFETY: Only the first call of `register` touches it, and after that only the kernel.
unsafe impl Sync for StructOps {}

static STRUCT_OPS: StructOps = StructOps(Opaque::uninit());
static IS_REGISTERED: Atomic<u32> = Atomic::new(0);

/// The BTF type of `struct metaroce_cc`, from the first time that a program is given one. No call
/// that modules may make finds a type by its name without leaking a reference.
static CONTEXT_TYPE: Atomic<usize> = Atomic::new(0);

static VERIFIER_OPS: bindings::bpf_verifier_ops = bindings::bpf_verifier_ops {
    get_func_proto: Some(get_func_proto),
    is_valid_access: Some(is_valid_access),
    btf_struct_access: Some(btf_struct_access),
    ..pin_init::zeroed()
};

/// Lets user space register algorithms with `T`, for as long as the module is loaded.
///
/// It also succeeds if the module has no BTF, and none can then be loaded.
// The description takes kilobytes of stack.
#[inline(never)]
pub fn register<T: Registry>(module: &'static ThisModule) -> Result {
    if IS_REGISTERED.xchg(1, Relaxed) != 0 {
        return Err(EEXIST);
    }
    let description = bindings::bpf_struct_ops {
        verifier_ops: &VERIFIER_OPS,
        init: Some(init),
        check_member: Some(check_member),
        init_member: Some(init_member),
        reg: Some(reg::<T>),
        unreg: Some(unreg::<T>),
        // SAFETY: An FFI call with no requirements.
        cfi_stubs: unsafe { bindings::metaroce_cc_cfi_stubs() },
        owner: module.as_ptr().cast(),
        name: c"metaroce_cc_ops".as_char_ptr(),
        ..Default::default()
    };
    let place = STRUCT_OPS.0.get();
    // SAFETY: Only one call gets here, so the place is not shared. It and all that it points to
    // last as long as the module.
    to_result(unsafe {
        place.write(description);
        bindings::register_metaroce_cc_ops(place)
    })
}

extern "C" fn init(_: *mut bindings::btf) -> c_int {
    0
}

/// Whether an instruction calls a kfunc, or is a `may_goto`. Every struct_ops program is offered
/// the kernel's generic kfuncs, whatever its helpers are, and either can make loops of any length.
fn is_forbidden(insn: &bindings::bpf_insn) -> bool {
    match u32::from(insn.code) ^ bindings::BPF_JMP {
        bindings::BPF_CALL => u32::from(insn.src_reg()) == bindings::BPF_PSEUDO_KFUNC_CALL,
        operation => operation == bindings::BPF_JCOND,
    }
}

/// # Safety
///
/// Unless `count` is zero, `first` must point to that many elements that do not change during `'a`.
unsafe fn elements<'a, T>(first: *const T, count: u32) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: By the function's contract.
        _ => unsafe { core::slice::from_raw_parts(first, count as usize) },
    }
}

/// Refuses a program that could sleep, or run for longer than the verifier follows it.
///
/// # Safety
///
/// `prog` must be a program that this thread is verifying, and whose BTF it has checked.
unsafe extern "C" fn check_member(
    _: *const bindings::btf_type,
    _: *const bindings::btf_member,
    prog: *const bindings::bpf_prog,
) -> c_int {
    let mut count = 0;
    // SAFETY: By the function's contract both arrays are complete, and nothing changes them now.
    let (insns, functions, is_sleepable) = unsafe {
        (
            elements(bindings::bpf_prog_insns(prog, &mut count), count),
            elements(bindings::bpf_prog_functions(prog, &mut count), count),
            bindings::bpf_prog_is_sleepable(prog),
        )
    };
    // The verifier follows a global function only once, however often a loop calls it.
    let mut called = functions.iter().skip(1).map(|it| u32::from(it.linkage));
    let calls_global = called.any(|linkage| linkage != bindings::btf_func_linkage_BTF_FUNC_STATIC);
    match is_sleepable || calls_global || insns.iter().any(is_forbidden) {
        true => EINVAL.to_errno(),
        false => 0,
    }
}

/// Copies a member that is no function, and returns whether `member` is one of those.
///
/// # Safety
///
/// `member` must describe one of `struct metaroce_cc_ops`. `kernel` and `user` must be two of those
/// structures, and nothing else may use the first.
unsafe extern "C" fn init_member(
    _: *const bindings::btf_type,
    member: *const bindings::btf_member,
    kernel: *mut c_void,
    user: *const c_void,
) -> c_int {
    let (kernel, user) = (
        kernel.cast::<metaroce_cc_ops>(),
        user.cast::<metaroce_cc_ops>(),
    );
    // SAFETY: By the function's contract. Without bit fields, the offset is a plain number of bits.
    unsafe {
        match (*member).offset as usize / 8 {
            at if at == offset_of!(metaroce_cc_ops, name) => (*kernel).name = (*user).name,
            at if at == offset_of!(metaroce_cc_ops, version) => (*kernel).version = (*user).version,
            at if at == offset_of!(metaroce_cc_ops, replace) => (*kernel).replace = (*user).replace,
            _ => return 0,
        }
    }
    1
}

/// # Safety
///
/// `ops` must be the value of a map of this type that the kernel is registering.
unsafe extern "C" fn reg<T: Registry>(ops: *mut c_void, _: *mut bindings::bpf_link) -> c_int {
    let Some(ops) = NonNull::new(ops.cast()) else {
        return EINVAL.to_errno();
    };
    let accepted = &Cell::new(false);
    // INVARIANT: By the function's contract.
    let result = T::register(Offer { ops, accepted });
    // After an error the kernel frees the trampolines, whatever references the map has.
    match accepted.get() {
        true => 0,
        false => result.err().unwrap_or(EINVAL).to_errno(),
    }
}

/// # Safety
///
/// `ops` must be the value of a live map of this type.
unsafe extern "C" fn unreg<T: Registry>(ops: *mut c_void, _: *mut bindings::bpf_link) {
    // SAFETY: By the function's contract.
    T::unregister(unsafe { bindings::bpf_struct_ops_id(ops) });
}

/// # Safety
///
/// `prog` must be a program that is being verified.
unsafe extern "C" fn get_func_proto(
    helper: bindings::bpf_func_id,
    prog: *const bindings::bpf_prog,
) -> *const bindings::bpf_func_proto {
    match HELPERS.contains(&helper) {
        // SAFETY: By the function's contract.
        true => unsafe { bindings::bpf_base_func_proto(helper, prog) },
        false => ptr::null(),
    }
}

/// Lets a program read its one argument.
///
/// # Safety
///
/// `prog` must be a program that is being verified, and `info` must be valid for writes.
unsafe extern "C" fn is_valid_access(
    offset: c_int,
    size: c_int,
    access: bindings::bpf_access_type,
    prog: *const bindings::bpf_prog,
    info: *mut bindings::bpf_insn_access_aux,
) -> bool {
    // SAFETY: By the function's contract.
    if offset != 0 || !unsafe { bindings::bpf_tracing_btf_ctx_access(0, size, access, prog, info) }
    {
        return false;
    }
    // SAFETY: The argument of every event points to a structure, so `info` now has its type.
    let context = unsafe { bindings::bpf_access_type_of(info) };
    CONTEXT_TYPE.store(context.addr(), Relaxed);
    true
}

/// Lets a program write to the outputs of its context, and to no other kernel structure.
///
/// # Safety
///
/// `log` must be the verifier's, and `register` must be of the type `PTR_TO_BTF_ID`.
unsafe extern "C" fn btf_struct_access(
    log: *mut bindings::bpf_verifier_log,
    register: *const bindings::bpf_reg_state,
    offset: c_int,
    size: c_int,
) -> c_int {
    // SAFETY: By the function's contract.
    let target = unsafe { bindings::bpf_reg_type_of(register) };
    let (start, end) = (i64::from(offset), i64::from(offset) + i64::from(size));
    // The type was stored by this very thread, if the program has its context.
    if target.addr() == CONTEXT_TYPE.load(Relaxed)
        && start >= offset_of!(metaroce_cc, control) as i64
        && end <= size_of::<metaroce_cc>() as i64
    {
        return 0;
    }
    let rule = c"an algorithm may write only to cc->control, cc->flow_state and cc->state";
    // SAFETY: By the function's contract, and `rule` is a C string.
    unsafe { bindings::bpf_log_line(log, rule.as_char_ptr()) };
    EACCES.to_errno()
}
