// SPDX-License-Identifier: GPL-2.0

//! The multicast groups of a device.

use crate::{
    limits::{MAX_MULTICAST_GROUPS, MAX_MULTICAST_QPS},
    net::{Membership, Ports},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Mutex,
};
use metaroce_abstractions::{new_bh_lock, rdma::Gid, sync::BhLock};

/// The queue pair that a multicast datagram is addressed to.
pub(crate) const MULTICAST_QP: u32 = 0xff_ffff;

/// The numbers of a group's queue pairs. Zero marks a free slot.
type Members = [u32; MAX_MULTICAST_QPS as usize];

const NOBODY: Members = [0; MAX_MULTICAST_QPS as usize];

#[pin_data]
pub(crate) struct Groups {
    /// The lock also serialises changes to `members`.
    #[pin]
    joined: Mutex<KVec<(Gid, Membership)>>,
    #[pin]
    members: BhLock<RBTree<Gid, Members>>,
}

impl Groups {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            joined <- new_mutex!(KVec::new(), "Groups::joined"),
            members <- new_bh_lock!(RBTree::new(), "Groups::members"),
        })
    }

    /// The queue pairs that are in `group` now.
    pub(super) fn members(&self, group: Gid) -> Members {
        self.members.lock().get(&group).copied().unwrap_or(NOBODY)
    }

    /// Adds a queue pair to `group`, unless it is there. Fails with `ENOMEM` beyond the limits.
    pub(crate) fn attach(&self, ports: &Ports, group: Gid, number: u32) -> Result {
        let mut joined = self.joined.lock();
        if !joined.iter().any(|(gid, _)| *gid == group) {
            if joined.len() >= MAX_MULTICAST_GROUPS as usize {
                return Err(ENOMEM);
            }
            let node = RBTreeNode::new(group, NOBODY, GFP_KERNEL_ACCOUNT)?;
            joined.push((group, ports.join(group.0.into())?), GFP_KERNEL)?;
            self.members.lock().insert(node);
        }
        let mut tree = self.members.lock();
        let members = tree.get_mut(&group).ok_or(EINVAL)?;
        if !members.contains(&number) {
            *members
                .iter_mut()
                .find(|member| **member == 0)
                .ok_or(ENOMEM)? = number;
        }
        Ok(())
    }

    /// Takes a queue pair out of the groups that `matches`. Fails with `EINVAL` if it was in none.
    pub(crate) fn detach(&self, number: u32, matches: impl Fn(Gid) -> bool) -> Result {
        let mut result = Err(EINVAL);
        self.joined.lock().retain(|&mut (group, _)| {
            let mut tree = self.members.lock();
            let Some(members) = tree.get_mut(&group).filter(|_| matches(group)) else {
                return true;
            };
            if let Some(member) = members.iter_mut().find(|member| **member == number) {
                (*member, result) = (0, Ok(()));
            }
            *members != NOBODY || tree.remove(&group).is_none()
        });
        result
    }
}
