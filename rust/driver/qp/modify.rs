// SPDX-License-Identifier: GPL-2.0

//! `modify_qp`: setting attributes, and going from state to state.

use super::{
    address::{Address, Addresses},
    convert,
    linger::Linger,
    pair::{Pair, State, Visit},
    reliable::Reliable,
    transition,
};
use crate::limits::MAX_RD_ATOMIC;
use core::mem::MaybeUninit;
use kernel::prelude::*;
use metaroce_abstractions::{
    error::EOPNOTSUPP,
    rdma::{QpAttr, QpMask, QpState, Udata},
    uapi,
};

/// The bits of a PSN that the core carries.
const PSN_BITS: u32 = 24;

/// One call, with all that had to sleep done.
struct Change {
    tag: u8,
    attr: QpAttr,
    mask: QpMask,
    /// From the core's address vector, and from the program's command.
    addresses: [Option<Address>; 2],
    /// For the connection, if this is the way to RTR.
    room: Option<KBox<MaybeUninit<Reliable>>>,
}

impl Pair {
    /// Changes the queue pair, or one tag of it. Changes nothing if it fails.
    pub(super) fn modify(
        &self,
        tag: u8,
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
        let psn = |low: u32, high: u8| (low % (1 << PSN_BITS)) | (u32::from(high) << PSN_BITS);
        let connects = attr.state == QpState::Rtr && !self.is_datagram();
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
                Address::read(&self.device, &command.address)?,
            ],
            room: connects
                .then(|| KBox::new_uninit(GFP_KERNEL_ACCOUNT))
                .transpose()?,
        };
        self.visit(None, |state, visit| {
            // Spec 10.6.3: only the first tag moves the queue pair, for as long as it exists.
            if tag != 0 && state.lanes.get(0).is_some() {
                state.modify_tag(visit, &change)
            } else {
                state.modify(visit, change)
            }
        })
    }

    /// The attributes as `tag` has them.
    pub(super) fn query(&self, tag: u8) -> QpAttr {
        self.state.lock().attr_of(tag)
    }
}

impl State {
    fn attr_of(&self, tag: u8) -> QpAttr {
        self.lanes.get(tag).map_or(self.attr, |lane| QpAttr {
            state: if lane.has_failed() {
                QpState::Error
            } else {
                self.attr.state
            },
            sq_psn: lane.send_psn,
            rq_psn: lane.config.receive_psn,
            ..self.attr
        })
    }

    fn set_psns(&mut self, tag: u8, attr: &QpAttr) {
        if let Some(lane) = self.lanes.get_mut(tag) {
            (lane.send_psn, lane.config.receive_psn) = (attr.sq_psn, attr.rq_psn);
        }
    }

    /// Sets the sequence numbers of a tag that are not in use yet, or puts it in error.
    fn modify_tag(&mut self, visit: &mut Visit<'_>, change: &Change) -> Result {
        // Attributes of the whole queue pair are ignored here, but a path must not be lost so.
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
            self.fail_tag(visit, change.tag);
        }
        Ok(())
    }

    fn modify(&mut self, visit: &mut Visit<'_>, change: Change) -> Result {
        let old = self.attr_of(change.tag);
        let mut new = old;
        new.update(&change.attr, change.mask);
        let (from, to) = (old.state, new.state);
        if change.mask.contains(QpMask::CUR_STATE) && new.current_state != from {
            return Err(EINVAL);
        }
        let connects = (from, to) == (QpState::Init, QpState::Rtr) && !visit.pair.is_datagram();
        let addressed = change.addresses.iter().any(Option::is_some)
            || (connects && !self.addresses.pairs().is_empty());
        let mask = if addressed {
            change.mask | QpMask::AV
        } else {
            change.mask
        };
        transition::check(visit.pair.qp_type, from, to, mask)?;
        if from == QpState::Error && !mask.contains(QpMask::STATE) {
            return Ok(());
        }

        let mark = self.addresses.mark();
        self.set_psns(change.tag, &new);
        let mut addresses = change.addresses.into_iter().flatten();
        let added = addresses.try_for_each(|new| self.addresses.add(new, &visit.pair.account));
        let done = added.and_then(|()| match change.room {
            Some(room) if connects => self.connect(visit, &new, room),
            _ => Ok(()),
        });
        if done.is_err() {
            self.addresses.rewind(mark);
            self.set_psns(change.tag, &old);
            return done;
        }
        self.attr = QpAttr {
            av: self.addresses.pairs().first().copied().unwrap_or_default(),
            ..new
        };
        self.enter(visit, from);
        Ok(())
    }

    /// Does what the present state asks for, on coming `from` another.
    fn enter(&mut self, visit: &mut Visit<'_>, from: QpState) {
        self.lanes.sending = self.attr.state == QpState::Rts;
        self.attr.draining =
            self.attr.state == QpState::Sqd && (from == QpState::Rts || self.attr.draining);
        match self.attr.state {
            QpState::Reset if from != QpState::Reset => self.reset(visit),
            QpState::Init => self
                .lanes
                .iter_mut()
                .for_each(|lane| lane.receive.set_open(true)),
            QpState::Rts => self.start_sending(visit, from),
            QpState::Error => {
                self.with_connection(visit, &[], |connection, host, now| {
                    connection.fail(host, now)
                });
                self.lanes.tags().for_each(|tag| self.lanes.fail(tag, None));
            }
            QpState::Reset | QpState::Rtr | QpState::Sqd | QpState::Sqe => {}
        }
    }

    fn start_sending(&mut self, visit: &mut Visit<'_>, from: QpState) {
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.send.set_open(true));
        if let Some(Reliable { connection, .. }) = self.reliable.as_deref_mut() {
            connection.set_limits(convert::limits(visit.pair.qp_type, &self.attr));
            connection.set_rnr_backoff(convert::rnr_backoff(visit.pair.qp_type, &self.attr));
            for lane in self.lanes.iter().filter(|_| from == QpState::Rtr) {
                connection.start_tag(lane.config.tag, lane.send_psn);
            }
        }
        self.attend_all(visit);
    }

    fn reset(&mut self, visit: &Visit<'_>) {
        self.disconnect(visit);
        self.lanes.iter_mut().for_each(|lane| lane.reset());
        self.attr = QpAttr::default();
        self.addresses = Addresses::default();
        self.linger = Linger::new();
        self.refused = false;
    }
}
