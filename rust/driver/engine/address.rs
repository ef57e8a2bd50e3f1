// SPDX-License-Identifier: GPL-2.0

//! The addresses that a program gives a connection: pairs, and pools to pair up (spec 10.8).

use crate::{
    limits::MAX_PATHS,
    net::{Flow, Ports},
};
use kernel::{prelude::*, sync::rcu};
use metaroce_abstractions::{
    alloc::Account,
    error::EADDRNOTAVAIL,
    rdma::{AhAttr, Gid, Handle, PORT},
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
pub(crate) struct Address {
    kind: Kind,
    av: AhAttr,
}

impl Address {
    pub(crate) fn pair(av: AhAttr) -> Self {
        Self {
            kind: Kind::Pair,
            av,
        }
    }

    /// Checks the address in a program's command, if it has one.
    pub(crate) fn read(
        (ib, ports): (&Handle, &Ports),
        given: &uapi::metaroce_address,
    ) -> Result<Option<Self>> {
        let kind = match given.kind.into() {
            _ if given.reserved != [0; 3] => return Err(EINVAL),
            uapi::metaroce_address_kind_METAROCE_ADDRESS_NONE => return Ok(None),
            uapi::metaroce_address_kind_METAROCE_ADDRESS_PAIR => Kind::Pair,
            uapi::metaroce_address_kind_METAROCE_ADDRESS_SOURCE_POOL => Kind::Source,
            uapi::metaroce_address_kind_METAROCE_ADDRESS_DESTINATION_POOL => Kind::Destination,
            _ => return Err(EINVAL),
        };
        let (sgid, (ifindex, netns)) = match Gid(given.sgid) {
            _ if kind == Kind::Destination => Default::default(),
            sgid if sgid != Gid::default() => (
                sgid,
                ports.interface_with(sgid.0.into()).ok_or(EADDRNOTAVAIL)?,
            ),
            _ if u32::from(given.port_num) == PORT => {
                let entry = ib.gid(given.sgid_index.into()).or(Err(EINVAL))?;
                let namespace = entry.netdev.namespace(&rcu::read_lock()).ok_or(ENODEV)?;
                (entry.gid, (entry.netdev.index(), namespace.cookie()))
            }
            _ => return Err(EINVAL),
        };
        let av = AhAttr {
            sgid,
            ifindex: ifindex as i32,
            netns,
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

/// The addresses of a queue pair.
#[derive(Default)]
pub(crate) struct Addresses {
    /// Given or made from the pools, in the order in which they came.
    pairs: KVec<AhAttr>,
    /// The members of both pools.
    pooled: KVec<Address>,
}

/// How many pairs and members of pools there were.
#[derive(Clone, Copy)]
pub(crate) struct Mark(usize, usize);

impl Addresses {
    pub(crate) fn pairs(&self) -> &[AhAttr] {
        &self.pairs
    }

    /// Whether packets that arrive as `flow` can be for these addresses. Another container or VRF
    /// may well have the same ones.
    #[inline]
    pub(crate) fn admit(&self, flow: &Flow, ports: &Ports) -> bool {
        let admits = |av: &AhAttr| {
            let own = av.ifindex as u32;
            av.netns == flow.netns && (own == flow.ifindex || ports.delivers(flow, own))
        };
        self.pairs.is_empty() || self.pairs.iter().any(admits)
    }

    /// The position of `dgid` in the destination pool.
    pub(super) fn pool_index(&self, dgid: Gid) -> Option<u8> {
        let mut pool = self
            .pooled
            .iter()
            .filter(|member| member.kind == Kind::Destination);
        pool.position(|member| member.av.dgid == dgid)
            .map(|index| index as u8)
    }

    /// Adds `address` unless it is there. Fails with `ENOSPC` if it would make too many paths, and
    /// may then have added some.
    pub(crate) fn add(&mut self, address: Address, account: &Account) -> Result {
        let Address { kind, av } = address;
        if kind == Kind::Pair {
            return add_pair(&mut self.pairs, av, account);
        }
        let pool = || self.pooled.iter().filter(|member| member.kind == kind);
        if pool().any(|member| same_ends(&member.av, &av)) {
            return Ok(());
        }
        if pool().count() >= MAX_PATHS as usize {
            return Err(ENOSPC);
        }
        for other in self.pooled.iter().filter(|member| member.kind != kind) {
            let (from, to) = if kind == Kind::Source {
                (av, other.av)
            } else {
                (other.av, av)
            };
            let pair = AhAttr {
                dgid: to.dgid,
                ..from
            };
            if same_family(&pair) {
                add_pair(&mut self.pairs, pair, account)?;
            }
        }
        Ok(account.charge(|flags| self.pooled.push(address, flags))?)
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark(self.pairs.len(), self.pooled.len())
    }

    /// Forgets what was added since `mark`.
    pub(crate) fn rewind(&mut self, Mark(pairs, pooled): Mark) {
        self.pairs.truncate(pairs);
        self.pooled.truncate(pooled);
    }
}

fn add_pair(pairs: &mut KVec<AhAttr>, av: AhAttr, account: &Account) -> Result {
    if pairs.iter().any(|pair| same_ends(pair, &av)) {
        return Ok(());
    }
    if pairs.len() >= MAX_PATHS as usize {
        return Err(ENOSPC);
    }
    Ok(account.charge(|flags| pairs.push(av, flags))?)
}
