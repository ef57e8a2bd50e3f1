// SPDX-License-Identifier: GPL-2.0

//! Turns a seed into a fabric, two endpoints' attributes, their workloads and the faults.

use fastrand::Rng;
use metaroce_transport::{
    settings::{self, Framing, Key, Protocols},
    Limits, Settings, TagConfig,
};

use super::workload::{self, Bounds};
use super::{pick, Kind};
use crate::check::{Message, StreamRules};
use crate::endpoint::{Paging, Setup, TagSetup};
use crate::fabric::{Faults, Hop, LinkSpec, Topology};
use crate::roce::PSNS;
use crate::time::{Nanos, MS, SECOND, US};
use crate::world::{End, Nic};

/// The settings that vary beside the switches and choices, each with the values worth trying.
const VARIED: &[(Key, &[&str])] = &[
    (Key::TxFlows, &["1", "2", "3", "16", "256"]),
    (Key::RxFlows, &["1", "3", "8"]),
    (Key::AverageWindow, &["1", "32"]),
    (Key::PortMigrationLimit, &["0", "4"]),
    (Key::PortDebounceUs, &["0", "100000"]),
    (Key::RtoMinUs, &["10", "200", "20000"]),
    (Key::RtoOffsetUs, &["0", "20"]),
    (Key::RtoBurst, &["0", "5"]),
    (Key::RtoLinearRetries, &["0", "20"]),
    (Key::RtoEntropyRetries, &["1", "3"]),
    (Key::DefaultRttUs, &["10", "1000"]),
    (Key::MaxAckAge, &["4", "100"]),
    (Key::BrnrBackoff, &["1", "4", "14"]),
    (Key::HrnrBackoff, &["2", "14"]),
    (Key::ResponderReads, &["1", "4"]),
    (Key::HoldPackets, &["0", "1", "8"]),
    (Key::Epsilon, &["2.5", "100"]),
    (Key::Beta, &["0.125", "1"]),
    (Key::Lambda, &["0.125"]),
    (Key::QwndMin, &["2", "8"]),
    (Key::FwndMax, &["1", "4", "256"]),
    (Key::InitialWindow, &["1", "8", "1000"]),
    (Key::FastStartBurst, &["1", "100"]),
    (Key::FastStartIdleMs, &["1"]),
    (Key::TargetDelayUs, &["5", "100"]),
    (Key::RateCapGbps, &["1"]),
    (Key::OmegaUs, &["0", "1"]),
    (Key::FwndFloor, &["0", "8"]),
];

/// The settings on which both ends must agree.
const AGREED: [Key; 4] = [
    Key::Encapsulation,
    Key::SolicitedBit,
    Key::ReducingAtomics,
    Key::Trimming,
];

/// A fault, or the end of one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Disruption {
    /// Every frame now meets these faults.
    Impair(Faults),
    /// A link of this plane silently drops everything.
    Cut(usize, Hop),
    /// The faults of every link are gone.
    Mend,
    /// Only these ports of an end are up.
    Ports(End, u16),
    /// An end's allocations fail with this chance.
    Shortage(End, f64),
    /// An end's memory is paged in this way.
    Paging(End, Paging),
}

impl Disruption {
    /// Spares a RoCEv2 end its last port, as the wire checker must see each packet. If the fabric
    /// `is_ordered`, leaves only the faults under which packets arrive in order, and once.
    fn for_roce(self, is_ordered: bool) -> Self {
        match self {
            Self::Impair(Faults { loss, .. }) if is_ordered => Self::Impair(Faults {
                loss,
                ..Faults::default()
            }),
            Self::Ports(end, ports) if is_ordered || ports == 0 => Self::Cut(0, Hop::ToHost(end)),
            other => other,
        }
    }
}

/// What a queue pair promises.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Service {
    Reliable,
    /// The last message waits until the faults are over, and must then be delivered.
    Unreliable {
        is_ordered: bool,
    },
}

/// The requests of one tag in one direction, and how the programs at both ends behave.
#[derive(Debug)]
pub(crate) struct Job {
    pub(super) requester: End,
    pub(super) tag: u8,
    pub(super) first_id: u32,
    pub(crate) messages: Vec<Message>,
    pub(super) service: Service,
    pub(super) rules: StreamRules,
    /// The most requests that are outstanding.
    pub(super) depth: usize,
    /// The most receives that are.
    pub(super) receive_depth: u32,
    /// The longest that the programs take to react to a completion.
    pub(super) delay: Nanos,
}

/// Everything that a seed decides in advance.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) topology: Topology,
    pub(super) nic: Nic,
    pub(crate) start: Nanos,
    pub(crate) setups: [Setup; 2],
    pub(crate) jobs: Vec<Job>,
    /// With their times since the start.
    pub(super) disruptions: Vec<(Nanos, Disruption)>,
    /// When an endpoint that is not ready at the start becomes so.
    pub(super) ready_after: Nanos,
    /// When every fault ends.
    pub(super) heal_after: Nanos,
    /// How each end's memory is paged when there are no faults.
    pub(super) paging: [Paging; 2],
}

impl Plan {
    /// A `long_run` sends enough on one flow for its FSNs to wrap.
    pub(crate) fn new(rng: &mut Rng, kind: Kind, long_run: bool) -> Self {
        let topology = topology(rng, long_run);
        let rtt = 8 * topology.switch.delay + 8 * 8192 * 1000 / topology.switch.mbps;
        let heal_after = pick(rng, &[20 * rtt, 20 * MS, 300 * MS, 2 * SECOND]);
        let mut setups = setups(rng, &topology, kind, long_run);
        let paging = [(); 2].map(|()| Paging {
            starts_missing: rng.u8(..8) == 0 && !long_run,
            eviction: 0.0,
            fetch_time: pick(rng, &[0, rtt, 10 * rtt]),
        });
        let mut disruptions = disruptions(rng, &topology, &paging, rtt, heal_after);

        let service = match kind {
            Kind::Metaroce | Kind::Rocev2 => Service::Reliable,
            Kind::MetaroceUc => Service::Unreliable { is_ordered: true },
            Kind::Rocev2Uc => Service::Unreliable {
                is_ordered: rng.bool(),
            },
        };
        if kind.is_roce() {
            for setup in &mut setups {
                set_timers(rng, setup, heal_after + 500 * rtt);
            }
            let is_ordered = service == Service::Unreliable { is_ordered: true };
            for (_, disruption) in &mut disruptions {
                *disruption = disruption.for_roce(is_ordered);
            }
        }
        Self {
            nic: Nic {
                budget: pick(rng, &[1, 4, 15, 64]),
                backlog: pick(rng, &[rtt / 8, SECOND]),
                coalescing: pick(rng, &[0, rtt / 8, rtt]),
                urgent_acks: rng.bool(),
            },
            // Timestamps soon wrap.
            start: (rng.u64(1..100) << 32) - rng.u64(..20 * rtt),
            jobs: jobs(rng, &setups, service, rtt, long_run),
            disruptions,
            paging,
            ready_after: rng.u64(..heal_after),
            heal_after,
            topology,
            setups,
        }
    }

    /// The tag on which a request is to fail, if one is.
    pub(super) fn failing(&self) -> Option<u8> {
        self.jobs
            .iter()
            .find(|job| job.rules.may_fail)
            .map(|job| job.tag)
    }
}

/// Gives a RoCEv2 end the shortest timeout whose retries outlast `outage`.
fn set_timers(rng: &mut Rng, setup: &mut Setup, outage: Nanos) {
    setup.config.rnr_timer = Some(pick(rng, &[10 * US, 640 * US, 10_240 * US]));
    setup.limits.timeout = (outage / 6 / 4096).max(1).ilog2() as u8 + 1;
    setup.config.settings.qp_timeout_min = 1;
}

fn topology(rng: &mut Rng, long_run: bool) -> Topology {
    let threshold = pick(rng, &[2_000, 20_000, 200_000]);
    let switch = LinkSpec {
        mbps: pick(rng, &[200, 10_000, 400_000]),
        delay: pick(rng, &[US / 2, 5 * US, 125 * US]),
        buffer: pick(rng, &[30_000, 200_000, 4_000_000]),
        ecn: rng.bool().then_some((threshold, 2 * threshold)),
        trim: rng.u8(..4) == 0,
    };
    Topology {
        planes: if long_run {
            1
        } else {
            pick(rng, &[1, 1, 2, 4])
        },
        leaves: 2,
        hosts_per_leaf: 1,
        spines: pick(rng, &[1, 2, 4]),
        nic: LinkSpec {
            mbps: switch.mbps * pick(rng, &[1, 8]),
            buffer: u64::MAX,
            ecn: None,
            ..switch
        },
        switch,
    }
}

fn settings(rng: &mut Rng, kind: Kind) -> Settings {
    let mut settings = Settings::DEFAULT;
    let share = pick(rng, &[0.0, 0.1, 0.4]);
    // The simulator does not encrypt.
    let is_simulated = |key: &&Key| !["encryption", "cipher"].contains(&key.name());
    for &key in Key::ALL.iter().filter(is_simulated) {
        let values = match key.kind() {
            settings::Kind::Choice(words) => Some(words),
            settings::Kind::Switch => Some(&["off", "on"][..]),
            _ => VARIED.iter().find(|row| row.0 == key).map(|row| row.1),
        };
        if let Some(values) = values.filter(|_| rng.f64() < share) {
            // A value that conflicts with another leaves the default.
            let _ = settings.set(key, pick(rng, values));
        }
    }
    if kind.is_roce() {
        (settings.protocol, settings.encapsulation) =
            (Protocols::RoceV2 as u32, Framing::Udp as u32);
    } else {
        settings.protocol = Settings::DEFAULT.protocol;
    }
    settings
}

/// A PSN that soon wraps, or whose CSN and MSN do.
fn psn(rng: &mut Rng, kind: Kind) -> u32 {
    if kind.is_roce() {
        let most = pick(rng, &[32, 1000, PSNS]);
        return PSNS - rng.u32(1..=most);
    }
    let [csn, msn] = [(); 2].map(|()| u32::from(rng.u16(..32).wrapping_neg()));
    let any = rng.u32(..);
    pick(rng, &[(csn << 16) | msn, any])
}

fn setups(rng: &mut Rng, topology: &Topology, kind: Kind, long_run: bool) -> [Setup; 2] {
    let mut first = Setup::new(settings(rng, kind));
    first.link = topology.link();
    first.config.reliable = matches!(kind, Kind::Metaroce | Kind::Rocev2);
    first.config.local_qp = rng.u32(..);
    first.config.mtu = 256 << rng.u32(..6);
    first.config.ordered_placement = rng.bool() || kind != Kind::Metaroce;
    if kind.is_roce() {
        first.config.local_qp = rng.u32(3..PSNS - 1);
        first.config.mtu = first.config.mtu.min(4096);
    }
    let numbers = if first.config.ordered_placement {
        &[0][..]
    } else {
        &[0, 1, 77, 255][..rng.usize(1..=4)]
    };
    let tag = |&tag| TagSetup {
        config: TagConfig {
            tag,
            receive_psn: psn(rng, kind),
            ..TagConfig::default()
        },
        send_psn: psn(rng, kind),
    };
    first.tags = numbers.iter().map(tag).collect();

    let mut second = first.peer();
    second.config.settings = settings(rng, kind);
    second.ready = rng.u8(..8) != 0;
    for key in AGREED {
        *second.config.settings.value_mut(key) = first.config.settings.value(key);
    }
    if rng.u8(..4) == 0 && kind == Kind::Metaroce {
        // Another implementation places packets as they come.
        (second.greets, second.config.ordered_placement) = (false, false);
    }
    let may_reorder = !first.config.ordered_placement;
    [first, second].map(|mut setup| {
        setup.limits = Limits {
            timeout: 22,
            max_reads: pick(rng, &[1, 4, 16, 128]),
            ..Limits::default()
        };
        setup.doorbell_cost = Nanos::from(setup.config.local_qp % 3) * 5 * US;
        if long_run {
            setup.config.settings.tx_flows = 1;
        }

        for tag in &mut setup.tags {
            tag.config.shared_receives = rng.u8(..4) == 0;
            tag.config.unordered_requests = may_reorder && rng.u8(..3) == 0;
            tag.config.unordered_receives = may_reorder && rng.u8(..3) == 0;
        }
        setup
    })
}

fn jobs(
    rng: &mut Rng,
    setups: &[Setup; 2],
    service: Service,
    rtt: Nanos,
    long_run: bool,
) -> Vec<Job> {
    let tags = setups[0].tags.len();
    let (reliable, is_roce) = (service == Service::Reliable, setups[0].is_roce());
    let failing =
        (rng.u8(..6) == 0 && reliable && !long_run).then(|| (rng.usize(..2), rng.usize(..tags)));
    let extended = setups.iter().all(|setup| setup.greets);
    let mut jobs = Vec::new();
    let mut first_id = 0;
    for (requester, index) in (0..2).flat_map(|end| (0..tags).map(move |index| (end, index))) {
        let config = &setups[requester].config;
        let [ours, theirs] = [requester, requester ^ 1].map(|end| setups[end].tags[index].config);
        let bounds = Bounds {
            mtu: config.mtu,
            packets: pick(rng, &[1, 3, 10, 60]),
            extended,
            reducing_atomics: !is_roce && (extended || config.settings.reducing_atomics != 0),
            reliable,
            read_immediates: !is_roce,
            short_sends: config.settings.send_last == 0,
        };
        let count = pick(rng, &[0, 2, 40, 400]) / (tags as u32 * bounds.packets.isqrt());
        let mut messages = workload::messages(rng, bounds, first_id, count + 1);
        let special = rng.u32(..=count);
        let replaced = &mut messages[special as usize];
        if failing == Some((requester, index)) {
            let mistake = workload::mistake(rng, config.mtu, first_id + special);
            // No receive of a shared queue can be made too short for one message alone. Without
            // Send Last, a send that fills its receive is taken to end there.
            let omits = setups.iter().any(|it| it.config.settings.send_last == 0);
            if mistake.arrival().is_none() || !(theirs.shared_receives || omits) {
                *replaced = mistake;
            }
        } else if long_run && reliable && jobs.is_empty() {
            *replaced = workload::giant(rng, bounds, !theirs.shared_receives, first_id + special);
        }
        if !reliable {
            messages.push(workload::short_send(config.mtu, first_id + count + 1));
        }
        let next_id = first_id + messages.len() as u32;
        jobs.push(Job {
            service,
            requester,
            tag: ours.tag,
            first_id,
            messages,
            rules: StreamRules {
                ordered_placement: setups[0].config.ordered_placement,
                ordered_requests: !ours.unordered_requests,
                ordered_receives: !theirs.unordered_receives,
                private_receives: reliable && !theirs.shared_receives,
                may_fail: failing.is_some_and(|(_, tag)| tag == index),
                fails_silently: is_roce,
            },
            depth: pick(rng, &[1, 4, 32, 1000, 1000]),
            receive_depth: pick(rng, &[1, 3, 16, 1000]),
            delay: pick(rng, &[0, 0, rtt, 10 * rtt]),
        });
        first_id = next_id;
    }
    jobs
}

fn faults(rng: &mut Rng, rtt: Nanos) -> Faults {
    let [loss, duplicate, reorder] = [(); 3].map(|()| pick(rng, &[0.0, 0.01, 0.05, 0.3]));
    Faults {
        loss,
        duplicate,
        reorder: (reorder, pick(rng, &[rtt / 4, 2 * rtt])),
        delay_spike: (pick(rng, &[0.0, 0.01]), pick(rng, &[20, 200]) * rtt),
    }
}

fn disruptions(
    rng: &mut Rng,
    topology: &Topology,
    paging: &[Paging; 2],
    rtt: Nanos,
    end: Nanos,
) -> Vec<(Nanos, Disruption)> {
    let mut disruptions = vec![(0, Disruption::Impair(faults(rng, rtt)))];
    let evict = |rng: &mut Rng, side: End| {
        let eviction = pick(rng, &[0.0, 0.01, 0.2, 0.9]);
        Disruption::Paging(
            side,
            Paging {
                eviction,
                ..paging[side]
            },
        )
    };
    if rng.u8(..4) == 0 {
        disruptions.extend([0, 1].map(|side| (0, evict(rng, side))));
    }
    for _ in 0..pick(rng, &[0, 2, 8]) {
        let (side, plane) = (rng.usize(..2), rng.usize(..topology.planes));
        let (leaf, spine) = (side, rng.usize(..topology.spines));
        let disruption = match rng.u8(..8) {
            0 => Disruption::Impair(faults(rng, rtt)),
            1 => Disruption::Cut(plane, Hop::Between(leaf, topology.leaves + spine)),
            2 => Disruption::Cut(plane, Hop::FromHost(side)),
            3 => Disruption::Ports(side, rng.u16(..) & topology.link().ports),
            4 => Disruption::Shortage(side, pick(rng, &[0.2, 1.0])),
            5 => evict(rng, side),
            _ => Disruption::Mend,
        };
        let latest = pick(rng, &[1, 10 * rtt, 100 * rtt, end]).min(end);
        disruptions.push((rng.u64(..latest), disruption));
    }
    disruptions
}
