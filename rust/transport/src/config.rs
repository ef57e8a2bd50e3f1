// SPDX-License-Identifier: GPL-2.0

//! The attributes of a connection, as set through verbs.

use crate::{Nanos, Settings};

/// The most paths that a connection can use (7.5).
pub const MAX_PATHS: usize = 16;

/// The attributes that are known at RTR.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// This end's queue pair number.
    pub local_qp: u32,
    /// The peer's.
    pub remote_qp: u32,
    /// The payload of a full packet: a power of two from 256 to 8192.
    pub mtu: u32,
    /// Whether lost packets are sent again. They are not on `IBV_QPT_UC`.
    pub reliable: bool,
    /// Whether writes and reads take effect in order, as programs expect of `IBV_QPT_RC`.
    pub ordered_placement: bool,
    /// The minimum RNR backoff to ask of the peer. It overrides the setting `brnr_backoff`.
    pub rnr_timer: Option<Nanos>,
    /// `max_dest_rd_atomic`. On RoCEv2, zero refuses the peer's reads and atomics.
    pub max_dest_reads: u8,
    /// Its settings.
    pub settings: Settings,
    /// Whether those come from a profile.
    pub has_profile: bool,
}

impl Config {
    /// The full packets in `bytes`.
    #[inline]
    pub(crate) fn whole_packets(&self, bytes: u64) -> u32 {
        let packets = bytes.wrapping_shr(self.mtu.trailing_zeros());
        packets.try_into().unwrap_or(u32::MAX)
    }

    /// The packets of a message of `length` bytes. An empty one has one.
    #[inline]
    pub(crate) fn packets(&self, length: u32) -> u32 {
        self.whole_packets(length.saturating_sub(1).into())
            .saturating_add(1)
    }

    /// The offset and the length of a packet's part of `length` bytes.
    #[inline]
    pub(crate) fn part(&self, length: u32, packet: u32) -> (u32, u32) {
        let offset = packet.saturating_mul(self.mtu);
        (offset, length.saturating_sub(offset).min(self.mtu))
    }

    /// Whether a payload of `length` bytes holds `expected` bytes and at most padding (5.2.5).
    #[inline]
    pub(crate) fn fits(&self, length: u32, expected: u32) -> bool {
        let padding = self.settings.framing().undisclosed_pad();
        length == expected
            || length % 4 == 0
                && length
                    .checked_sub(expected)
                    .is_some_and(|excess| excess <= padding)
    }
}

/// The attributes of a tag that are known at RTR.
#[derive(Clone, Copy, Debug, Default)]
pub struct TagConfig {
    /// The tag.
    pub tag: u8,
    /// The first CSN and MSN to expect, in the upper and lower half (10.3).
    pub receive_psn: u32,
    /// Whether receives come from a shared queue.
    pub shared_receives: bool,
    /// Whether requests complete as soon as they are delivered (3.3.2).
    pub unordered_requests: bool,
    /// The same for receives.
    pub unordered_receives: bool,
}

/// The attributes that are known at RTS, in the encodings of `ibv_modify_qp`.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Stands for 4.096 us times two to this power. Zero stands for the setting `qp_timeout`.
    pub timeout: u8,
    /// The connection fails after one more than this many timeouts without progress (10.4).
    pub retry_count: u8,
    /// How often to try again when the peer has no receive. Seven is for ever.
    pub rnr_retry: u8,
    /// The reads and atomics that may be outstanding, on all tags together.
    pub max_reads: u8,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            max_reads: 16,
        }
    }
}

/// A path to the peer: a local port, and the addresses that the host keeps for it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Path {
    /// The bit that stands for its far end in the peer's active port set, if that is known.
    pub remote_port: Option<u8>,
}
