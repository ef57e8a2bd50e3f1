// SPDX-License-Identifier: GPL-2.0

//! Setting up a connection, and letting it send.

use super::{
    convert,
    host::{Host, Kernel},
    pair::{State, Visit, BUDGET},
    paths::Paths,
    turns::{Progress, Turn},
};
use crate::settings::ProfileName;
use core::mem::MaybeUninit;
use kernel::prelude::*;
use metaroce_abstractions::rdma::{QpAttr, QpType};
use metaroce_transport::{wire::Successor, Config, Connection, Settings, Stop};

/// The connection of a queue pair.
pub(super) struct Reliable {
    pub(super) connection: Connection<Kernel>,
    pub(super) paths: Paths,
    /// The profile that its settings came from.
    pub(super) profile: Option<ProfileName>,
    /// Whether any data has come from the peer.
    pub(super) established: bool,
    /// What continues the run of the connection's latest packet.
    pub(super) successor: Option<Successor>,
    turn: Turn,
}

/// With this many connections, a device's traffic spreads over the network's paths by itself.
const CROWD: u32 = 8;

/// The packets that fast start then puts on a flow: enough to fill a batch.
const CROWD_BURST: u32 = 16;

/// The window that each flow then reaches before another opens: two batches.
const CROWD_WINDOW: u32 = 2 * CROWD_BURST;

/// Keeps a connection among many on few flows. It may never send enough for the windows of more to
/// grow, and each flow's window bounds its batches.
fn favour_batches(settings: &mut Settings, connections: u32) {
    if connections < CROWD {
        return;
    }
    if settings.fast_start_burst == Settings::DEFAULT.fast_start_burst {
        settings.fast_start_burst = CROWD_BURST;
    }
    if settings.average_window == Settings::DEFAULT.average_window {
        settings.average_window = CROWD_WINDOW;
    }
}

impl State {
    /// Creates the connection in `room`, with the attributes that the queue pair has at RTR.
    // Its frame holds several kilobytes, which must be gone before the visit transmits.
    #[inline(never)]
    pub(super) fn connect(
        &mut self,
        visit: &mut Visit<'_>,
        attr: &QpAttr,
        room: KBox<MaybeUninit<Reliable>>,
    ) -> Result {
        let (pair, device, now) = (visit.pair, visit.device, visit.now);
        let peer = self.addresses.pairs().first().ok_or(EINVAL)?.dgid;
        let (settings, profile) = device.settings.choose(pair.profile, peer.0.into())?;
        let mut config = Config {
            local_qp: pair.number,
            remote_qp: attr.dest_qp_num,
            mtu: attr.path_mtu.bytes(),
            ordered_placement: pair.qp_type != QpType::Driver,
            rnr_backoff: convert::rnr_backoff(pair.qp_type, attr),
            settings,
        };
        let paths = Paths::new(&self.addresses, &config, &device.ports, now)?;
        if profile.is_none() && paths.usable().len() == 1 {
            favour_batches(&mut config.settings, device.qps.turns.connections());
        }

        let count = self.lanes.iter().count();
        let mut tags = pair
            .account
            .charge(|flags| KVec::with_capacity(count, flags))?;
        self.lanes
            .iter()
            .try_for_each(|lane| tags.push_within_capacity(lane.config))?;

        let (lanes, rights) = (&mut self.lanes, attr.access);
        let mut host = Host {
            visit,
            lanes,
            paths: &paths,
            rights,
            payload: &[],
        };
        let connection =
            Connection::new(&mut host, now, config, &tags, paths.usable()).ok_or(ENOMEM)?;
        let turn = Turn::enrol(&device.qps);
        let reliable = Reliable {
            connection,
            paths,
            profile,
            established: false,
            successor: None,
            turn,
        };
        self.reliable = Some(KBox::write(room, reliable));

        for tag in self.lanes.tags() {
            if self.lanes.get(tag).is_some_and(|lane| lane.has_failed()) {
                self.fail_tag(visit, tag);
            }
        }
        if core::mem::take(&mut self.refused) {
            self.with_connection(visit, &[], |connection, host, now| {
                connection.announce_ready(host, now);
            });
        }
        Ok(())
    }

    /// Drops the connection, with every request and receive that it has.
    pub(super) fn disconnect(&mut self, visit: &Visit<'_>) {
        if let Some(reliable) = self.reliable.take() {
            reliable.turn.retire(&visit.device.qps, &visit.pair.place);
        }
    }

    /// Tells the connection of any change to its paths.
    #[inline]
    pub(super) fn follow_planes(&mut self, visit: &mut Visit<'_>) {
        let (ports, now) = (&visit.device.ports, visit.now);
        let Some(Reliable { paths, .. }) = self.reliable.as_deref_mut() else {
            return;
        };
        if paths.is_stale(ports, now) && paths.survey(&self.addresses, ports, now) {
            self.with_connection(visit, &[], |connection, host, now| {
                let paths = host.paths;
                connection.set_paths(host, now, paths.usable());
            });
        }
    }

    /// Has the connection send what it may, and tells whether it stopped short of that.
    #[inline]
    pub(super) fn transmit(&mut self, visit: &mut Visit<'_>) -> bool {
        self.follow_planes(visit);
        let Some(Reliable {
            connection,
            paths,
            turn,
            ..
        }) = self.reliable.as_deref_mut()
        else {
            return false;
        };
        let (pair, qps, now) = (visit.pair, &visit.device.qps, visit.now);
        let (lanes, rights) = (&mut self.lanes, self.attr.access);
        let mut host = Host {
            visit,
            lanes,
            paths,
            rights,
            payload: &[],
        };

        // The first round may only find that the connection needs a seat, and get it one.
        (0..2).all(|_| {
            let before = host.visit.sent;
            let budget = turn
                .allowance(qps, &pair.place, now)
                .min(BUDGET.saturating_sub(before));
            let progress = Progress {
                wants_more: connection.transmit(&mut host, now, budget) == Stop::Budget,
                sent: host.visit.sent.wrapping_sub(before),
            };
            turn.settle(
                qps,
                (pair.number, &pair.place),
                progress,
                || connection.in_flight(),
                now,
            )
        })
    }
}
