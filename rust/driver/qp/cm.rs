// SPDX-License-Identifier: GPL-2.0

//! What the device must know of the connection manager's requests (IBA 12.6.5).
//!
//! rdma_cm does not ask the port for its MTU. It proposes what would fit the netdev behind RoCE's
//! headers, which are shorter than MetaRoCE's and leave out whatever the route adds. The device
//! therefore lowers the proposal as the request leaves, and holds its own queue pair to that.

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use metaroce_abstractions::rdma::Mtu;

/// As much of a management datagram as is looked at.
pub(super) const HEAD_LEN: usize = PATH_MTU + 1;

const CLASS: usize = 1;
const ATTRIBUTE: usize = 16;
const BODY: usize = 24;
const LOCAL_QPN: usize = BODY + 32;
const STARTING_PSN: usize = BODY + 44;
/// The upper half of this byte.
const PATH_MTU: usize = BODY + 50;

const CLASS_CM: u8 = 0x07;
const REQ: u16 = 0x0010;
const SIDR_REQ: u16 = 0x0017;

fn attribute(mad: &[u8]) -> Option<u16> {
    let attribute = u16::from_be_bytes(*mad.get(ATTRIBUTE..)?.first_chunk()?);
    (mad.get(CLASS) == Some(&CLASS_CM)).then_some(attribute)
}

/// Whether `mad` is for a listener: a request to connect, or to resolve a service.
pub(super) fn is_for_listener(mad: &[u8]) -> bool {
    matches!(attribute(mad), Some(REQ | SIDR_REQ))
}

/// A request to connect.
pub(super) struct Request {
    /// The queue pair that it is made for.
    pub(super) qp: u32,
    psn: u32,
    mtu: Mtu,
}

impl Request {
    pub(super) fn parse(mad: &[u8; HEAD_LEN]) -> Option<Self> {
        let u24 = |at: usize| u32::from_be_bytes([0, mad[at], mad[at + 1], mad[at + 2]]);
        (attribute(mad)? == REQ).then_some(Self {
            qp: u24(LOCAL_QPN),
            psn: u24(STARTING_PSN),
            mtu: Mtu::from_raw((mad[PATH_MTU] >> 4).into())?,
        })
    }
}

/// Makes `mad`, a request to connect, propose `mtu`.
pub(super) fn set_path_mtu(mad: &mut [u8], mtu: Mtu) {
    if let Some(byte) = mad.get_mut(PATH_MTU) {
        *byte = (mtu as u8) << 4 | *byte & 0xf;
    }
}

/// The path MTU that was last proposed for a queue pair, below the PSN that tells that request
/// from any other. Zero if there has been none.
pub(super) struct Proposal(Atomic<u32>);

impl Proposal {
    pub(super) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// The MTU that was proposed with `psn` as the first to receive.
    pub(super) fn get(&self, psn: u32) -> Option<Mtu> {
        let word = self.0.load(Relaxed);
        Mtu::from_raw(word & 0xff).filter(|_| word >> 8 == psn)
    }

    /// The MTU that `request` is to propose, given the `room` for a payload on its paths. A request
    /// that is sent again keeps it, since the peer may have had the first.
    pub(super) fn make(&self, request: &Request, room: impl FnOnce() -> Option<u32>) -> Mtu {
        self.get(request.psn).unwrap_or_else(|| {
            let room = room().unwrap_or(u32::MAX);
            let mtu = (Mtu::Bytes256 as u32..=request.mtu as u32)
                .filter_map(Mtu::from_raw)
                .rfind(|mtu| mtu.bytes() <= room)
                .unwrap_or(Mtu::Bytes256);
            self.0.store(request.psn << 8 | mtu as u32, Relaxed);
            mtu
        })
    }
}
