// SPDX-License-Identifier: GPL-2.0

//! The addresses that a program gives a connection: pairs, and pools to pair up (spec 10.8).

use crate::{device::Device, limits::MAX_PATHS};
use kernel::prelude::*;
use metaroce_abstractions::{
    alloc::Account,
    error::EADDRNOTAVAIL,
    rdma::{AhAttr, Gid, PORT},
    uapi,
};

/// Which of its two addresses an [`Address`] has.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Kind {
    Pair,
    Source,
    Destination,
}

/// A pair of addresses, or a member of a pool.
#[derive(Clone, Copy)]
pub(super) struct Address {
    kind: Kind,
    av: AhAttr,
}

impl Address {
    pub(super) fn pair(av: AhAttr) -> Self {
        Self {
            kind: Kind::Pair,
            av,
        }
    }

    /// Checks the address in a program's command, if it has one.
    pub(super) fn read(device: &Device, given: &uapi::metaroce_address) -> Result<Option<Self>> {
        let kind = match given.kind.into() {
            _ if given.reserved != [0; 3] => return Err(EINVAL),
            uapi::metaroce_address_kind_METAROCE_ADDRESS_NONE => return Ok(None),
            uapi::metaroce_address_kind_METAROCE_ADDRESS_PAIR => Kind::Pair,
            uapi::metaroce_address_kind_METAROCE_ADDRESS_SOURCE_POOL => Kind::Source,
            uapi::metaroce_address_kind_METAROCE_ADDRESS_DESTINATION_POOL => Kind::Destination,
            _ => return Err(EINVAL),
        };
        let (sgid, ifindex) = match Gid(given.sgid) {
            _ if kind == Kind::Destination => Default::default(),
            sgid if sgid != Gid::default() => (
                sgid,
                device
                    .ports
                    .interface_with(sgid.0.into())
                    .ok_or(EADDRNOTAVAIL)? as i32,
            ),
            _ if u32::from(given.port_num) == PORT => device.ib.gid(given.sgid_index)?,
            _ => return Err(EINVAL),
        };
        let av = AhAttr {
            sgid,
            ifindex,
            dgid: if kind == Kind::Source {
                Gid::default()
            } else {
                Gid(given.dgid)
            },
            sgid_index: given.sgid_index,
            hop_limit: given.hop_limit,
            traffic_class: given.traffic_class,
            ..Default::default()
        };
        let valid = kind != Kind::Pair || same_family(&av);
        valid.then_some(Some(Self { kind, av })).ok_or(EINVAL)
    }
}

fn same_family(av: &AhAttr) -> bool {
    let is_ipv4 = |gid: Gid| core::net::Ipv6Addr::from(gid.0).to_ipv4_mapped().is_some();
    is_ipv4(av.sgid) == is_ipv4(av.dgid)
}

fn same_ends(a: &AhAttr, b: &AhAttr) -> bool {
    (a.sgid, a.dgid) == (b.sgid, b.dgid)
}

/// The addresses of a queue pair, in the order in which they were given.
#[derive(Default)]
pub(super) struct Addresses(KVec<Address>);

impl Addresses {
    fn of(&self, kind: Kind) -> impl Iterator<Item = &AhAttr> {
        self.0
            .iter()
            .filter(move |address| address.kind == kind)
            .map(|address| &address.av)
    }

    /// The pairs that were given, and then those that the pools make.
    pub(super) fn pairs(&self) -> impl Iterator<Item = AhAttr> + '_ {
        let pooled = self.of(Kind::Source).flat_map(|source| {
            self.of(Kind::Destination).map(|to| AhAttr {
                dgid: to.dgid,
                ..*source
            })
        });
        let is_new = |av: &AhAttr| !self.of(Kind::Pair).any(|pair| same_ends(pair, av));
        Iterator::chain(
            self.of(Kind::Pair).copied(),
            pooled.filter(same_family).filter(is_new),
        )
    }

    /// Adds `address` unless it is there. Fails with `ENOSPC` if it would make too many paths.
    pub(super) fn add(&mut self, address: Address, account: &Account) -> Result {
        if self.of(address.kind).any(|av| same_ends(av, &address.av)) {
            return Ok(());
        }
        account.charge(|flags| self.0.push(address, flags))?;
        if self.pairs().count().max(self.of(address.kind).count()) > MAX_PATHS as usize {
            self.0.pop();
            return Err(ENOSPC);
        }
        Ok(())
    }

    /// A mark to [return to](Self::rewind).
    pub(super) fn mark(&self) -> usize {
        self.0.len()
    }

    pub(super) fn rewind(&mut self, mark: usize) {
        self.0.truncate(mark);
    }
}
