// SPDX-License-Identifier: GPL-2.0

//! `modify_qp`: setting attributes, and going from state to state.

use super::{
    context::{is_datagram, QpContext, State},
    transition,
};
use crate::{
    engine::{self, Address, Io},
    limits::MAX_RD_ATOMIC,
    queue::TagQueues,
};
use metaroce_transport::{Input, Limits};

use kernel::prelude::*;
use metaroce_abstractions::{
    error::EOPNOTSUPP,
    rdma::{Handle, QpAttr, QpMask, QpState, QpType, Udata},
    uapi,
};

/// The bits of a PSN that the core carries.
const PSN_BITS: u32 = 24;

/// The arguments of one call, after the steps that may sleep.
struct Change {
    tag: u8,
    attr: QpAttr,
    mask: QpMask,
    /// From the core's address vector, and from the program's command.
    addresses: [Option<Address>; 2],
}

impl QpContext {
    /// Changes the queue pair, or one tag of it. Changes nothing if it fails.
    pub(crate) fn modify(
        &self,
        (ib, tag): (&Handle, u8),
        (attr, mask): (&QpAttr, QpMask),
        udata: Option<&mut Udata<'_>>,
    ) -> Result {
        let command: uapi::metaroce_modify_qp = udata
            .map(|udata| udata.read())
            .transpose()?
            .unwrap_or_default();
        if command.flags != 0 || command.reserved != [0; 2] {
            return Err(EOPNOTSUPP);
        }
        if u32::from(attr.max_rd_atomic.max(attr.max_dest_rd_atomic)) > MAX_RD_ATOMIC {
            return Err(EINVAL);
        }
        // InfiniBand's types have only the low bits, and MetaRoCE's own has all 32.
        let high_mask = if self.qp_type == QpType::Driver {
            u8::MAX
        } else {
            0
        };
        let psn = |low: u32, high: u8| {
            (low % (1 << PSN_BITS)) | (u32::from(high & high_mask) << PSN_BITS)
        };

        let change = Change {
            tag,
            attr: QpAttr {
                sq_psn: psn(attr.sq_psn, command.sq_psn_high),
                rq_psn: psn(attr.rq_psn, command.rq_psn_high),
                ..*attr
            },
            mask,
            addresses: [
                mask.contains(QpMask::AV).then(|| Address::pair(attr.av)),
                Address::read((ib, &self.qps.shared.ports), &command.address)?,
            ],
        };
        self.run(|state, io| {
            // Spec 10.6.3: only the first tag moves the queue pair, for as long as it exists.
            if tag != 0 && state.queues.get(0).is_some() {
                state.modify_tag(io, &change)
            } else {
                state.modify(self, io, &change)
            }
        })
    }

    /// The attributes as `tag` has them.
    pub(crate) fn query(&self, tag: u8) -> QpAttr {
        self.state.lock().attr_of(tag)
    }
}

impl State {
    fn attr_of(&self, tag: u8) -> QpAttr {
        self.queues.get(tag).map_or(self.attr, |queues| QpAttr {
            state: if queues.has_failed() {
                QpState::Error
            } else {
                self.attr.state
            },
            sq_psn: queues.send_psn,
            rq_psn: queues.config.receive_psn,
            ..self.attr
        })
    }

    fn set_psns(&mut self, tag: u8, attr: &QpAttr) {
        if let Some(queues) = self.queues.get_mut(tag) {
            (queues.send_psn, queues.config.receive_psn) = (attr.sq_psn, attr.rq_psn);
        }
    }

    /// Sets the sequence numbers of a tag that are not in use yet, or puts it in error.
    fn modify_tag(&mut self, io: &mut Io<'_, '_>, change: &Change) -> Result {
        // Queue pair attributes are ignored here, but a path must not be dropped silently.
        if change.mask == QpMask::NONE && change.addresses.iter().any(Option::is_some) {
            return Err(EINVAL);
        }
        let old = self.attr_of(change.tag);
        let mut new = old;
        new.update(&change.attr, change.mask);
        let receiving = !matches!(old.state, QpState::Reset | QpState::Init);
        let sending = receiving && old.state != QpState::Rtr;
        if (receiving && new.rq_psn != old.rq_psn) || (sending && new.sq_psn != old.sq_psn) {
            return Err(EINVAL);
        }
        self.set_psns(change.tag, &new);
        if new.state == QpState::Error {
            self.fail_tag(io, change.tag);
        }
        Ok(())
    }

    fn modify(&mut self, qp: &QpContext, io: &mut Io<'_, '_>, change: &Change) -> Result {
        let old = self.attr_of(change.tag);
        let mut new = old;
        new.update(&change.attr, change.mask);
        let (from, to) = (old.state, new.state);
        if change.mask.contains(QpMask::CUR_STATE) && new.current_state != from {
            return Err(EINVAL);
        }
        let connects = (from, to) == (QpState::Init, QpState::Rtr) && !is_datagram(qp.qp_type);
        let addressed = change.addresses.iter().any(Option::is_some)
            || (connects && !self.endpoint.addresses.pairs().is_empty());
        let mask = if addressed {
            change.mask | QpMask::AV
        } else {
            change.mask
        };
        transition::check(qp.qp_type, from, to, mask)?;
        if from == QpState::Error && !mask.contains(QpMask::STATE) {
            return Ok(());
        }

        if let Some(proposed) = qp.proposal.get(new.rq_psn).filter(|_| connects) {
            new.path_mtu = new.path_mtu.min(proposed);
        }

        let mark = self.endpoint.addresses.mark();
        self.set_psns(change.tag, &new);
        let mut addresses = change.addresses.into_iter().flatten();
        let added =
            addresses.try_for_each(|new| self.endpoint.addresses.add(new, &self.endpoint.account));
        let done = added.and_then(|()| match connects {
            true => self.connect(qp, io, &new),
            false => Ok(()),
        });
        if done.is_err() {
            self.endpoint.addresses.rewind(mark);
            self.set_psns(change.tag, &old);
            return done;
        }
        self.attr = QpAttr {
            av: self
                .endpoint
                .addresses
                .pairs()
                .first()
                .copied()
                .unwrap_or_default(),
            ..new
        };
        self.endpoint.rights = self.attr.access;
        self.enter(qp, io, from);
        Ok(())
    }

    fn connect(&mut self, qp: &QpContext, io: &mut Io<'_, '_>, attr: &QpAttr) -> Result {
        self.endpoint
            .connect(io, &mut self.queues, (qp.qp_type, attr), qp.profile)?;
        for tag in self.queues.tags() {
            if self.queues.get(tag).is_some_and(TagQueues::has_failed) {
                self.fail_tag(io, tag);
            }
        }
        Ok(())
    }

    /// Runs the entry actions of the current state, on coming `from` another.
    fn enter(&mut self, qp: &QpContext, io: &mut Io<'_, '_>, from: QpState) {
        self.queues.sending = self.attr.state == QpState::Rts;
        self.attr.draining =
            self.attr.state == QpState::Sqd && (from == QpState::Rts || self.attr.draining);
        match self.attr.state {
            QpState::Reset if from != QpState::Reset => self.reset(io),
            QpState::Init => self
                .queues
                .iter_mut()
                .for_each(|queues| queues.receive.set_open(true)),
            QpState::Rts => self.start_sending(qp, io, from),
            QpState::Error => {
                self.handle(io, Input::Fail);
                self.queues
                    .tags()
                    .for_each(|tag| self.queues.fail(tag, None));
            }
            QpState::Reset | QpState::Rtr | QpState::Sqd | QpState::Sqe => {}
        }
    }

    fn start_sending(&mut self, qp: &QpContext, io: &mut Io<'_, '_>, from: QpState) {
        self.queues
            .iter_mut()
            .for_each(|queues| queues.send.set_open(true));
        self.handle(io, Input::Limits(limits(&self.attr)));
        self.handle(
            io,
            Input::RnrTimer(engine::rnr_timer(qp.qp_type, &self.attr)),
        );
        for tag in self.queues.tags().filter(|_| from == QpState::Rtr) {
            if let Some(psn) = self.queues.get(tag).map(|it| it.send_psn) {
                self.handle(io, Input::Start(tag, psn));
            }
        }
        self.poll_all_queues(qp, io);
    }

    fn reset(&mut self, io: &mut Io<'_, '_>) {
        self.endpoint.reset(io, &mut self.queues, false);
        self.queues.iter_mut().for_each(TagQueues::reset);
        self.attr = QpAttr::default();
    }
}

fn limits(attr: &QpAttr) -> Limits {
    Limits {
        timeout: attr.timeout,
        retry_count: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        max_reads: attr.max_rd_atomic,
    }
}
