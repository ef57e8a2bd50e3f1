// SPDX-License-Identifier: GPL-2.0

//! When a requester tries again, and when it gives up.
//!
//! Programs give timeouts of up to seconds, and a packet lost at the end of a burst draws no NAK.
//! So once the peer has answered, retries also come early, by the round-trip time. Those do not
//! count against `retry_cnt`.

use crate::{
    roce::context::Cx,
    util::{nanos, Rtt, MS, US},
    Limits, Nanos, Settings,
};

/// The least wait before an early retry. A peer in software may well stall for less.
const EARLIEST: Nanos = 10 * MS;

/// The value of `rnr_retry` that sets no limit.
const RNR_FOR_EVER: u8 = 7;

/// Which timer has expired.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Expiry {
    Early,
    Timeout,
}

#[derive(Debug, Default)]
pub(super) struct Retry {
    limits: Limits,
    /// The local ACK timeout, if there is one.
    timeout: Option<Nanos>,
    timeout_at: Nanos,
    early_at: Nanos,
    /// The retries of each kind since the last progress.
    retries: u8,
    rnr_retries: u8,
    early_retries: u32,
    /// Whether the peer has ever answered.
    heard: bool,
    pub(super) rtt: Rtt,
    pub(super) min_rtt: Nanos,
}

impl Retry {
    pub(super) fn set_limits(&mut self, limits: &Limits, settings: &Settings) {
        let exponent = match limits.timeout {
            0 => settings.qp_timeout,
            timeout => timeout.into(),
        };
        let raised = exponent.max(settings.qp_timeout_min).min(31);
        self.timeout = (exponent != 0).then_some(4096u64.wrapping_shl(raised));
        self.limits = *limits;
    }

    /// Begins a wait for the peer.
    #[inline]
    pub(super) fn restart<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.timeout_at = self.timeout.map_or(Nanos::MAX, |it| cx.wake_after(it));
        self.restart_early(cx);
    }

    /// Notes that the peer has sent something, if nothing new.
    #[inline]
    pub(super) fn heard<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.heard = true;
        self.restart_early(cx);
    }

    #[inline]
    pub(super) fn progress<H>(&mut self, cx: &mut Cx<'_, H>) {
        (self.retries, self.rnr_retries, self.early_retries) = (0, 0, 0);
        self.heard = true;
        self.restart(cx);
    }

    #[inline]
    pub(super) fn measured(&mut self, sample: Nanos, settings: &Settings) {
        let least = self.rtt.known().map_or(sample, |_| self.min_rtt);
        self.min_rtt = least.min(sample);
        self.rtt.update(sample, settings.rtt_gain_flow);
    }

    /// The timer that has expired, if one has. It runs again.
    pub(super) fn expiry<H>(&mut self, cx: &mut Cx<'_, H>) -> Option<Expiry> {
        if cx.is_due(self.timeout_at) {
            self.restart(cx);
            Some(Expiry::Timeout)
        } else if cx.is_due(self.early_at) {
            self.early_retries = self.early_retries.saturating_add(1);
            self.restart_early(cx);
            Some(Expiry::Early)
        } else {
            None
        }
    }

    /// Uses up one of `retry_cnt`, if one is left.
    pub(super) fn take(&mut self) -> bool {
        self.retries = self.retries.saturating_add(1);
        self.retries <= self.limits.retry_count
    }

    /// Uses up one of `rnr_retry`, if one is left. The NAK shows that the peer is there.
    pub(super) fn take_rnr(&mut self) -> bool {
        (self.retries, self.early_retries) = (0, 0);
        self.rnr_retries = self.rnr_retries.saturating_add(1);
        self.limits.rnr_retry >= RNR_FOR_EVER || self.rnr_retries <= self.limits.rnr_retry
    }

    /// The wait before the next early retry.
    #[inline]
    pub(super) fn early_wait(&self, settings: &Settings) -> Nanos {
        let assumed = || Rtt::first(nanos(settings.default_rtt_us, US));
        let rtt = self.rtt.known().unwrap_or_else(assumed);
        rtt.timeout(settings, self.early_retries).max(EARLIEST)
    }

    #[inline]
    fn restart_early<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.early_at = match self.heard && self.limits.retry_count != 0 {
            true => cx.wake_after(self.early_wait(&cx.config.settings)),
            false => Nanos::MAX,
        };
    }
}
