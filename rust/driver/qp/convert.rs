// SPDX-License-Identifier: GPL-2.0

//! Between the words of verbs and those of the transport.
//!
//! Verbs keep an immediate in network byte order; the transport takes the number that it spells.

use crate::queue::{
    self,
    ArrivalKind, //
};
use metaroce_abstractions::rdma::{
    self,
    QpAttr,
    QpEvent,
    QpType,
    Remote,
    WcStatus, //
};
use metaroce_transport::{
    self as transport,
    wire::{
        self,
        Atomic,
        AtomicOp,
        Backoff,
        Trailer, //
    },
    Access,
    Event,
    Limits,
    Operation,
    Rdma,
    Status, //
};

#[inline]
fn operation(operation: &queue::Operation) -> Operation {
    use queue::Operation as Posted;

    let rdma = |remote: Remote, immediate: Option<u32>| Rdma {
        address: remote.addr,
        key: remote.rkey,
        immediate: immediate.map(u32::from_be),
    };
    let atomic = |remote: Remote, op, operand| {
        Operation::Atomic(Atomic {
            address: remote.addr,
            key: remote.rkey,
            op,
            operand,
        })
    };
    match *operation {
        Posted::Send => Operation::Send(Trailer::None),
        Posted::SendWithImm(imm) => Operation::Send(Trailer::Immediate(u32::from_be(imm))),
        Posted::SendWithInvalidate(key) => Operation::Send(Trailer::Invalidate(key)),
        Posted::Write(remote) => Operation::Write(rdma(remote, None)),
        Posted::WriteWithImm(remote, imm) => Operation::Write(rdma(remote, Some(imm))),
        Posted::Read(remote) => Operation::Read(rdma(remote, None)),
        Posted::ReadWithImm(remote, imm) => Operation::Read(rdma(remote, Some(imm))),
        Posted::CompareSwap(remote, old, new) => atomic(remote, AtomicOp::CompareSwap(old), new),
        Posted::FetchAdd(remote, operand) => atomic(remote, AtomicOp::Add, operand),
        Posted::FetchMin(remote, operand) => atomic(remote, AtomicOp::Min, operand),
        Posted::FetchMax(remote, operand) => atomic(remote, AtomicOp::Max, operand),
        Posted::FetchAnd(remote, operand) => atomic(remote, AtomicOp::And, operand),
        Posted::FetchOr(remote, operand) => atomic(remote, AtomicOp::Or, operand),
        Posted::LocalInvalidate(_) | Posted::BindWindow(..) | Posted::Register(_) => {
            Operation::Local
        }
        Posted::Invalid(WcStatus::LocalLength) => Operation::Invalid(Status::LocalLength),
        Posted::Invalid(WcStatus::RemoteAccess) => Operation::Invalid(Status::RemoteAccess),
        Posted::Invalid(_) => Operation::Invalid(Status::LocalOperation),
    }
}

#[inline]
pub(super) fn request(request: &queue::Request) -> transport::Request {
    transport::Request {
        operation: operation(&request.operation),
        length: request.length,
        // A retransmission reads memory again, so a key must outlive the requests before this one.
        fence: request.fence || matches!(request.operation, queue::Operation::LocalInvalidate(_)),
        completion_fence: request.completion_fence,
        solicited: request.solicited,
    }
}

#[inline]
pub(super) fn status(status: Status) -> WcStatus {
    match status {
        Status::Success => WcStatus::Success,
        Status::LocalLength => WcStatus::LocalLength,
        Status::LocalOperation => WcStatus::LocalQpOperation,
        Status::LocalProtection => WcStatus::LocalProtection,
        Status::LocalAccess => WcStatus::LocalAccess,
        Status::Bind => WcStatus::WindowBind,
        Status::BadResponse => WcStatus::BadResponse,
        Status::RemoteInvalidRequest => WcStatus::RemoteInvalidRequest,
        Status::RemoteAccess => WcStatus::RemoteAccess,
        Status::RemoteOperation => WcStatus::RemoteOperation,
        Status::RetryExceeded => WcStatus::RetryExceeded,
        Status::RnrRetryExceeded => WcStatus::RnrRetryExceeded,
        Status::Timeout => WcStatus::ResponseTimeout,
        Status::Flushed | Status::FlushedComplete => WcStatus::Flushed,
    }
}

#[inline]
pub(super) fn arrival(arrival: transport::Arrival) -> queue::Arrival {
    use transport::ArrivalKind::*;

    let kind = match (arrival.kind, arrival.trailer) {
        (_, Trailer::None) => ArrivalKind::Send,
        (_, Trailer::Invalidate(key)) => ArrivalKind::SendWithInvalidate(key),
        (Send, Trailer::Immediate(imm)) => ArrivalKind::SendWithImm(imm.to_be()),
        (Write, Trailer::Immediate(imm)) => ArrivalKind::WriteWithImm(imm.to_be()),
        (Read, Trailer::Immediate(imm)) => ArrivalKind::ReadWithImm(imm.to_be()),
    };
    queue::Arrival {
        kind,
        length: arrival.length,
        solicited: arrival.solicited,
        ..Default::default()
    }
}

#[inline]
pub(super) fn access(access: Access) -> rdma::Access {
    match access {
        Access::Read => rdma::Access::REMOTE_READ,
        Access::Write => rdma::Access::REMOTE_WRITE,
        Access::Atomic => rdma::Access::REMOTE_ATOMIC,
    }
}

pub(super) fn event(event: Event) -> QpEvent {
    match event {
        Event::Access => QpEvent::AccessError,
        Event::InvalidRequest => QpEvent::InvalidRequest,
        Event::Fatal => QpEvent::Fatal,
    }
}

#[inline]
pub(super) fn remote(range: &wire::Remote) -> Remote {
    Remote {
        addr: range.address,
        rkey: range.key,
    }
}

/// An unreliable connection is carried as a reliable one, with the default limits.
pub(super) fn limits(qp_type: QpType, attr: &QpAttr) -> Limits {
    if qp_type == QpType::Uc {
        return Limits::default();
    }
    Limits {
        timeout: attr.timeout,
        retry_count: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        max_reads: attr.max_rd_atomic,
    }
}

/// On RC, the backoff for `min_rnr_timer`, whose codes from 1 on stand for 1, 2, 3, 4, 6, 8, 12 and so on
/// times ten microseconds. Zero follows the last.
pub(super) fn rnr_backoff(qp_type: QpType, attr: &QpAttr) -> Option<Backoff> {
    let steps: u64 = match attr.min_rnr_timer % 32 {
        0 => 1 << 16,
        1 => 1,
        code => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    (qp_type == QpType::Rc).then(|| Backoff::at_least(steps * 10_000))
}
