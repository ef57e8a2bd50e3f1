// SPDX-License-Identifier: GPL-2.0

//! Random requests for one tag in one direction.

use fastrand::Rng;
use metaroce_transport::{
    metaroce::wire::MAX_PACKETS, Atomic, AtomicOp, Operation, Rdma, Request, Reth, Status, Trailer,
};

use super::pick;
use crate::check::Message;
use crate::endpoint::{base_of, request, BAD_KEY};

/// The kinds of request, of which each workload uses a few.
#[derive(Clone, Copy)]
enum Kind {
    Send,
    Write,
    Read,
    Atomic,
    AtomicWrite,
    Local,
    Flush,
}

/// What the requests must suit.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) mtu: u32,
    /// The most packets in a message.
    pub(super) packets: u32,
    /// Whether both ends have the extensions.
    pub(super) extended: bool,
    pub(super) reducing_atomics: bool,
    /// Whether there are reads, atomics and invalidations, and whether a read may have an immediate.
    pub(super) reliable: bool,
    pub(super) read_immediates: bool,
    /// Whether a send must show its end without the Send Last opcode.
    pub(super) short_sends: bool,
}

/// Makes `count` messages that succeed, with ids from `first_id` on.
pub(super) fn messages(rng: &mut Rng, bounds: Bounds, first_id: u32, count: u32) -> Vec<Message> {
    use Kind::*;

    let all = [
        Send,
        Send,
        Write,
        Write,
        Write,
        Read,
        Read,
        Atomic,
        AtomicWrite,
        Local,
        Flush,
    ];
    let all = &all[..if bounds.reliable {
        all.len() - usize::from(!bounds.extended)
    } else {
        5
    }];
    let kinds: Vec<_> = (0..rng.u32(1..12)).map(|_| pick(rng, all)).collect();
    // In a small span of memory, writes and reads often meet.
    let span = u64::from(bounds.mtu) * pick(rng, &[0, 1, 8, 1 << 16]);
    let [immediates, fences] = [(); 2].map(|()| pick(rng, &[0.0, 0.05, 0.5]));
    let mut message = |id| {
        let immediate = (rng.f64() < immediates).then_some(id);
        let mut length = length(rng, bounds);
        let rdma = |rng: &mut Rng, key| Rdma {
            address: base_of(key) + rng.u64(..=span),
            key,
            immediate,
        };
        let operation = match pick(rng, &kinds) {
            Send => {
                length += u32::from(bounds.short_sends && length % bounds.mtu == 0);
                let words = [Trailer::Immediate(id), Trailer::Invalidate(id)];
                let word = pick(rng, &words[..=bounds.reliable.into()]);
                Operation::Send(immediate.map_or(Trailer::None, |_| word))
            }
            Write => {
                let key = rng.u32(..2);
                Operation::Write(rdma(rng, key))
            }
            Read => Operation::Read(Rdma {
                immediate: immediate.filter(|_| bounds.read_immediates),
                ..rdma(rng, id)
            }),
            Atomic => {
                length = 8;
                Operation::Atomic(atomic(rng, bounds, id))
            }
            AtomicWrite => {
                length = 8;
                Operation::AtomicWrite(Rdma {
                    address: rng.u64(..=span) & !7,
                    key: 0,
                    immediate: None,
                })
            }
            Flush => {
                length = 0;
                Operation::Flush(Reth {
                    address: base_of(id),
                    key: id,
                    length: 8,
                })
            }
            Local => {
                length = 0;
                Operation::Local
            }
        };
        good(Request {
            fence: rng.f64() < fences / 2.0,
            completion_fence: rng.f64() < fences,
            // Nothing else tells one empty send from another.
            solicited: rng.bool() && length != 0,
            ..request(operation, length)
        })
    };
    (first_id..first_id + count).map(&mut message).collect()
}

fn good(request: Request) -> Message {
    Message {
        request,
        accessible: request.length,
        status: Status::Success,
    }
}

/// A length, often at or beside a multiple of the MTU.
fn length(rng: &mut Rng, bounds: Bounds) -> u32 {
    let whole = bounds.mtu * rng.u32(1..=bounds.packets);
    let any = rng.u32(..=whole);
    let tiny = rng.u32(1..20);
    pick(rng, &[0, tiny, tiny, any, any, whole - 1, whole, whole + 1])
}

fn atomic(rng: &mut Rng, bounds: Bounds, id: u32) -> Atomic {
    use AtomicOp::*;

    let ops = [Add, CompareSwap(0), Min, Max, And, Or];
    Atomic {
        // Above all that is written or read.
        address: (1 << 38) + 8 * rng.u64(..4),
        key: 0,
        op: pick(rng, &ops[..if bounds.reducing_atomics { 6 } else { 2 }]),
        operand: (u64::from(rng.u32(..)) << 32) | u64::from(id),
    }
}

/// A send of two packets.
pub(super) fn short_send(mtu: u32, id: u32) -> Message {
    good(request(Operation::Send(Trailer::Immediate(id)), mtu + 1))
}

/// A request of more packets than the POSN can count.
pub(super) fn giant(rng: &mut Rng, bounds: Bounds, may_send: bool, id: u32) -> Message {
    let mtu = bounds.mtu;
    let rdma = Rdma {
        address: base_of(id),
        key: id,
        immediate: None,
    };
    let immediate = Rdma {
        immediate: Some(id),
        ..rdma
    };
    let operations = [
        Operation::Write(rdma),
        Operation::Read(rdma),
        Operation::Write(immediate),
        Operation::Send(Trailer::Immediate(id)),
    ];
    let operation = pick(
        rng,
        &operations[..if bounds.extended {
            3 + usize::from(may_send)
        } else {
            2
        }],
    );
    good(request(operation, mtu * MAX_PACKETS + rng.u32(1..8 * mtu)))
}

/// A request that must fail. A send is one that is too long for a receive of half its length.
pub(super) fn mistake(rng: &mut Rng, mtu: u32, id: u32) -> Message {
    use Operation::*;

    let length = rng.u32(16..6 * mtu);
    let rdma = |key| Rdma {
        address: base_of(key),
        key,
        immediate: None,
    };
    let forbidden = metaroce_transport::Atomic {
        address: base_of(BAD_KEY),
        key: BAD_KEY,
        op: AtomicOp::Add,
        operand: id.into(),
    };
    let mistakes = [
        (Write(rdma(BAD_KEY)), length, Status::RemoteAccess),
        (Read(rdma(BAD_KEY)), length, Status::RemoteAccess),
        (Atomic(forbidden), 8, Status::RemoteAccess),
        (
            Send(Trailer::Immediate(id)),
            length,
            Status::RemoteInvalidRequest,
        ),
        (Write(rdma(id)), length, Status::LocalProtection),
        (Read(rdma(id)), length, Status::LocalProtection),
        (Invalid(Status::LocalOperation), 0, Status::LocalOperation),
    ];
    let (operation, length, status) = pick(rng, &mistakes);
    Message {
        request: request(operation, length),
        accessible: match status {
            Status::LocalProtection => rng.u32(..length),
            _ => length,
        },
        status,
    }
}
