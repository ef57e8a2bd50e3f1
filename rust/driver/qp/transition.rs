// SPDX-License-Identifier: GPL-2.0

//! Which changes of state are allowed, and the attributes that each one takes.
//!
//! The core's own table has no column for `IB_QPT_DRIVER`, and knows nothing of tags.

use kernel::prelude::*;
use metaroce_abstractions::rdma::{
    QpMask as M,
    QpState,
    QpType, //
};

/// The attributes that a transition must have, and those that it may have besides.
struct Rule {
    required: M,
    optional: M,
}

fn rule(required: M, optional: M) -> Option<Rule> {
    Some(Rule { required, optional })
}

fn connected(from: QpState, to: QpState, reliable: bool) -> Option<Rule> {
    use QpState::*;

    let basics = M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS;
    let if_reliable = |mask| if reliable { mask } else { M::NONE };
    let responder = if_reliable(M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER);
    let requester = if_reliable(M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC);
    let running =
        M::CUR_STATE | M::ACCESS_FLAGS | M::PATH_MIG_STATE | if_reliable(M::MIN_RNR_TIMER);
    // Spec 10.3: each tag takes its sequence numbers in a call that changes no state.
    let sequence = M::RQ_PSN | M::SQ_PSN;

    match (from, to) {
        (Reset, Reset) => rule(M::NONE, sequence),
        (Reset, Init) => rule(basics, M::NONE),
        // Spec 10.8.1: each address vector adds a pair of addresses.
        (Init, Init) => rule(M::NONE, basics | sequence | M::AV),
        (Init, Rtr) => rule(
            M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | responder,
            M::ACCESS_FLAGS | M::PKEY_INDEX,
        ),
        (Rtr, Rtr) => rule(M::SQ_PSN, M::NONE),
        (Rtr, Rts) => rule(requester | M::SQ_PSN, running),
        (Rts | Sqd, Rts) => rule(M::NONE, running),
        (Sqd, Sqd) => rule(M::NONE, basics | requester | responder | M::PATH_MIG_STATE),
        _ => None,
    }
}

fn datagram(from: QpState, to: QpState, port: M) -> Option<Rule> {
    use QpState::*;

    let keys = M::PKEY_INDEX | M::QKEY;
    match (from, to) {
        (Reset, Init) => rule(keys | port, M::NONE),
        (Init, Init) => rule(M::NONE, keys | port),
        (Init, Rtr) | (Sqd, Sqd) => rule(M::NONE, keys),
        (Rtr, Rts) => rule(M::SQ_PSN, M::CUR_STATE | M::QKEY),
        (Rts | Sqd | Sqe, Rts) => rule(M::NONE, M::CUR_STATE | M::QKEY),
        _ => None,
    }
}

fn any_type(from: QpState, to: QpState) -> Option<Rule> {
    use QpState::*;

    match (from, to) {
        (Reset, Error) => None,
        (_, Reset | Error) => rule(M::NONE, M::NONE),
        (Rts, Sqd) => rule(M::NONE, M::EN_SQD_ASYNC_NOTIFY),
        _ => None,
    }
}

/// Fails with `EINVAL` unless a queue pair may go `from` one state `to` another with `mask`.
pub(super) fn check(qp_type: QpType, from: QpState, to: QpState, mask: M) -> Result {
    let rule = match qp_type {
        QpType::Gsi => datagram(from, to, M::NONE),
        QpType::Ud => datagram(from, to, M::PORT),
        QpType::Uc => connected(from, to, false),
        QpType::Rc | QpType::Driver => connected(from, to, true),
    };
    rule.or_else(|| any_type(from, to))
        .filter(|rule| mask.contains(rule.required))
        .filter(|rule| (rule.required | rule.optional | M::STATE).contains(mask))
        .map(drop)
        .ok_or(EINVAL)
}
