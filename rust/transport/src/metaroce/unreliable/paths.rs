// SPDX-License-Identifier: GPL-2.0

//! The one path that an unreliable connection sends on, so that its packets stay in order.
//!
//! No ack shows whether that path works. So an end with several probes them all while it sends, and
//! leaves its own only when that fails. A probe has a greeting for its payload, which gives the peer
//! this end's addresses.

use super::base;
use crate::{
    metaroce::{
        addresses::Addresses,
        wire::{Control, ControlKind, Echo, Greeting},
    },
    util::MS,
    Class, Config, Counter, FlowStatus, Host, Nanos, Path, Platform, Steering, Trace, MAX_PATHS,
};

const PROBE_INTERVAL: Nanos = 25 * MS;

/// The probes in a row that a failed path has not answered.
const FAILED: u8 = 4;

/// How often the peer's greetings may prompt this end's. Two ends whose answers are lost would
/// otherwise go on for ever.
const MAX_PROMPTS: u8 = 8;

pub(super) struct Paths {
    /// Each path's probes since its last answer, or `None` while it cannot be used.
    unanswered: [Option<u8>; MAX_PATHS],
    has_several: bool,
    current: u8,
    port: u16,
    /// Whether something has use for more probes, and the earliest time for them.
    is_wanted: bool,
    next_probe: Nanos,
    prompts: u8,
}

impl Paths {
    pub(super) fn new(paths: &[Option<Path>], port: u16) -> Self {
        let mut this = Self {
            unanswered: [Some(0); MAX_PATHS],
            has_several: false,
            current: 0,
            port,
            // Even with one path: a peer that connected first learns that it can now be heard.
            is_wanted: true,
            next_probe: 0,
            prompts: 0,
        };
        this.update(paths);
        this.current = this.best().map_or(0, |(_, path)| path);
        this
    }

    /// Replaces the list, and leaves a path that is gone.
    pub(super) fn set<P: Platform>(
        &mut self,
        host: &mut impl Host<P>,
        config: &Config,
        paths: &[Option<Path>],
    ) {
        self.update(paths);
        if let (None, Some((_, path))) = (self.own(), self.best()) {
            self.fail_over(host, config, path);
        }
    }

    #[inline]
    pub(super) fn steering(&self) -> Steering {
        Steering {
            path: self.current,
            flow: 0,
            port: self.port,
            class: Class::Data,
        }
    }

    pub(super) fn status(&self) -> FlowStatus {
        FlowStatus {
            path: self.current,
            port: self.port,
            path_up: self.own().is_some_and(|probes| probes < FAILED),
            ..FlowStatus::default()
        }
    }

    /// Notes that there is data to send.
    #[inline]
    pub(super) fn used<P: Platform>(&mut self, addresses: &Addresses<P>) {
        self.is_wanted |= self.has_several || !addresses.local.is_empty();
    }

    /// Notes a greeting of the peer, which may have been unable to take this end's before.
    pub(super) fn greeted<P: Platform>(&mut self, addresses: &Addresses<P>) {
        if !addresses.local.is_empty() && self.own() != Some(0) && self.prompts < MAX_PROMPTS {
            (self.is_wanted, self.prompts) = (true, self.prompts.saturating_add(1));
        }
    }

    /// Notes the answer to the probe with this id.
    pub(super) fn answered(&mut self, id: u16) {
        if let Some(Some(probes)) = self.unanswered.get_mut(usize::from(id)) {
            *probes = 0;
        }
    }

    /// Sends the probes that are due, and returns when to call again.
    #[inline]
    pub(super) fn probe<P: Platform>(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        addresses: &Addresses<P>,
    ) -> Nanos {
        let is_in_doubt = self.has_several && matches!(self.own(), Some(1..=FAILED));
        if !self.is_wanted && !is_in_doubt {
            return Nanos::MAX;
        }
        if self.next_probe <= now {
            (self.is_wanted, self.next_probe) = (false, now.saturating_add(PROBE_INTERVAL));
            self.send_probes(host, now, config, addresses);
            if !self.has_several {
                return Nanos::MAX;
            }
        }
        self.next_probe
    }

    /// Leaves a path that has failed, and sends an echo request on each. Its id is the path.
    #[cold]
    fn send_probes<P: Platform>(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        addresses: &Addresses<P>,
    ) {
        // The latest probe of a path that works may still be on its way.
        if let (Some(FAILED..), Some((..=1, path))) = (self.own(), self.best()) {
            self.fail_over(host, config, path);
        }
        let (payload, steering) = (addresses.payload(), self.steering());
        let length = Greeting::LEN.saturating_add(payload.length());
        let greeting = Greeting {
            epoch: 1,
            ..Greeting::default()
        };
        for (path, probes) in (0..=u8::MAX).zip(&mut self.unanswered) {
            let Some(probes) = probes else {
                continue;
            };
            *probes = probes.saturating_add(1);
            let request = Control {
                kind: ControlKind::EchoRequest(Echo {
                    flows: 1,
                    ports: host.link().ports,
                    ..Echo::default()
                }),
                id: path.into(),
                timestamp: now as u32,
            };
            let mut header = request.encode(&base(config), length, config.settings.framing());
            greeting.append_to(&mut header);
            // Only registered memory can fail.
            let _ = host.transmit(Steering { path, ..steering }, (&header, payload));
            host.count(Counter::ProbesSent, 1);
        }
    }

    /// A path that comes back has yet to show that it works.
    fn update(&mut self, paths: &[Option<Path>]) {
        for (index, probes) in self.unanswered.iter_mut().enumerate() {
            let path = paths.get(index).copied().flatten();
            *probes = path.and(probes.or(Some(FAILED)));
        }
        self.has_several = self.unanswered.iter().flatten().nth(1).is_some();
    }

    /// The unanswered probes of the current path.
    #[inline]
    fn own(&self) -> Option<u8> {
        *self.unanswered.get(usize::from(self.current))?
    }

    /// The fewest unanswered probes, and the first path that has them.
    fn best(&self) -> Option<(u8, u8)> {
        let paths = self.unanswered.iter().zip(0..=u8::MAX);
        paths
            .filter_map(|(probes, path)| Some(((*probes)?, path)))
            .min()
    }

    fn fail_over<P: Platform>(&mut self, host: &mut impl Host<P>, config: &Config, path: u8) {
        self.current = path;
        host.count(Counter::PathFailovers, 1);
        let change = Trace::PathChange {
            flow: 0,
            path,
            port: self.port,
        };
        host.trace(config.local_qp, change);
    }
}
