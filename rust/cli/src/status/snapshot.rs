// SPDX-License-Identifier: GPL-2.0

//! The state of the devices at one moment. It is also the form of the JSON output.

use super::health::{Activity, Health, Totals};
use crate::{
    key::Encryption,
    system::{
        configfs::{self, Configfs},
        rdma::{self, Details, Link},
    },
};
use anyhow::Result;
use serde::Serialize;
use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

#[derive(Serialize)]
pub struct Snapshot {
    #[serde(skip)]
    taken: Instant,
    pub devices: Vec<Device>,
}

#[derive(Serialize)]
pub struct Device {
    pub name: String,
    pub active: bool,
    pub qp_count: usize,
    #[serde(flatten)]
    pub activity: Activity,
    pub encryption: Encryption,
    pub planes: Vec<Plane>,
    pub counters: BTreeMap<String, u64>,
    pub qps: Vec<Qp>,
}

#[derive(Serialize)]
pub struct Plane {
    #[serde(flatten)]
    pub link: configfs::Plane,
    pub flow_count: usize,
    /// The mean over its busy flows.
    pub srtt_us: u64,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Serialize)]
pub struct Qp {
    pub number: u64,
    pub tag: u64,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: &'static str,
    pub pid: Option<u64>,
    /// The name of the program, or of the module in brackets.
    pub owner: String,
    pub peer: Option<String>,
    pub peer_number: Option<u64>,
    pub profile: Option<String>,
    /// It is `auto` until one is chosen.
    pub protocol: Option<String>,
    #[serde(flatten)]
    pub window: Window,
    /// The window that it shares with the other connections to its destination.
    pub aggregate_window: Option<u64>,
    /// The loss on the way there that congestion control has found to be random.
    pub random_loss_permille: Option<u64>,
    #[serde(flatten)]
    pub activity: Activity,
    pub flows: Vec<Flow>,
}

/// Congestion state, which queue pairs and flows both have.
#[derive(Serialize)]
pub struct Window {
    pub window: u64,
    pub in_flight: u64,
    pub srtt_us: u64,
}

#[derive(Serialize)]
pub struct Flow {
    pub flow: u64,
    pub plane: u64,
    pub source_port: u64,
    pub path_up: bool,
    #[serde(flatten)]
    pub window: Window,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(skip)]
    recent: Totals,
    #[serde(flatten)]
    pub activity: Activity,
}

fn number(details: &Details, name: &str) -> u64 {
    details.numbers.get(name).copied().unwrap_or(0)
}

impl Window {
    fn new(details: &Details) -> Self {
        Self {
            window: number(details, "window"),
            in_flight: number(details, "in_flight"),
            srtt_us: number(details, "srtt_us"),
        }
    }
}

impl Flow {
    fn new(details: &Details) -> Self {
        Self {
            flow: number(details, "flow"),
            plane: number(details, "plane"),
            source_port: number(details, "sport"),
            path_up: number(details, "path_up") != 0,
            window: Window::new(details),
            totals: Totals {
                delivered: number(details, "delivered"),
                delivered_bytes: number(details, "delivered_bytes"),
                marked: number(details, "marked"),
                retransmitted: number(details, "retransmitted"),
                spurious: number(details, "spurious"),
                timeouts: number(details, "timeouts"),
            },
            recent: Totals::default(),
            activity: Activity::default(),
        }
    }
}

/// What some flows did together.
fn together<'a>(flows: impl IntoIterator<Item = &'a Flow>, seconds: f64) -> Activity {
    let sum = flows
        .into_iter()
        .map(|flow| flow.recent)
        .fold(Totals::default(), Totals::plus);
    Activity::new(sum, seconds)
}

impl Qp {
    fn new(qp: rdma::QueuePair) -> Self {
        let program = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).ok();
        let owner = qp
            .module
            .map(|module| format!("[{module}]"))
            .or_else(|| program(qp.pid?));
        let text = |name| {
            qp.details
                .texts
                .get(name)
                .filter(|text| !text.is_empty())
                .cloned()
        };
        Self {
            number: qp.number,
            tag: number(&qp.details, "tag"),
            kind: qp.kind,
            state: qp.state,
            pid: qp.pid,
            // A program chooses its name, which must not drive the reader's terminal.
            owner: owner.unwrap_or_default().replace(char::is_control, ""),
            peer: text("peer"),
            peer_number: qp.peer_number.filter(|_| text("peer").is_some()),
            profile: text("profile"),
            protocol: text("protocol"),
            window: Window::new(&qp.details),
            aggregate_window: qp.details.numbers.get("aggregate_window").copied(),
            random_loss_permille: qp.details.numbers.get("random_loss_permille").copied(),
            activity: Activity::default(),
            flows: qp.flows.iter().map(Flow::new).collect(),
        }
    }

    fn measure(&mut self, earlier: Option<&Self>, seconds: f64) {
        for flow in &mut self.flows {
            let before = earlier.and_then(|qp| qp.flows.iter().find(|old| old.flow == flow.flow));
            flow.recent = flow
                .totals
                .since(before.map(|old| old.totals).unwrap_or_default());
            flow.activity = Activity::new(flow.recent, seconds);
        }
        // A lossy path carries little and has no queue, so its RTT is no baseline.
        let sound = self
            .flows
            .iter()
            .filter(|flow| flow.activity.health == Health::Ok);
        let best = sound
            .map(|flow| flow.window.srtt_us)
            .min()
            .unwrap_or(u64::MAX);
        for flow in &mut self.flows {
            flow.activity.compare_rtt(flow.window.srtt_us, best);
            if !flow.path_up {
                flow.activity.health = Health::Down;
            }
        }
        self.activity = together(&self.flows, seconds);
    }
}

impl Plane {
    /// Whether a busy queue pair has flows on it, and gives none of them a window.
    fn is_avoided(&self, qps: &[Qp]) -> bool {
        let avoids = |qp: &Qp| {
            let here = qp.flows.iter().filter(|flow| flow.plane == self.link.index);
            here.map(|flow| flow.window.window).max() == Some(0)
        };
        let mut busy = qps.iter().filter(|qp| qp.activity.bits_per_second > 0.0);
        self.link.is_ready() && busy.any(avoids)
    }

    fn measure(&mut self, qps: &[Qp], seconds: f64) {
        let all = qps.iter().flat_map(|qp| &qp.flows);
        let flows: Vec<_> = all.filter(|flow| flow.plane == self.link.index).collect();
        let busy: Vec<_> = flows
            .iter()
            .filter(|flow| flow.recent.delivered != 0)
            .collect();
        let mostly = |health| {
            2 * flows
                .iter()
                .filter(|flow| flow.activity.health == health)
                .count()
                > flows.len()
        };
        self.flow_count = flows.len();
        self.srtt_us =
            busy.iter().map(|flow| flow.window.srtt_us).sum::<u64>() / busy.len().max(1) as u64;
        self.activity = together(flows.iter().copied(), seconds);
        if !self.link.up || mostly(Health::Down) {
            self.activity.health = Health::Down;
        } else if mostly(Health::Slow) {
            self.activity.health = self.activity.health.max(Health::Slow);
        } else if self.activity.health == Health::Idle && self.is_avoided(qps) {
            self.activity.health = Health::Avoided;
        }
    }
}

impl Device {
    fn read(link: &Link) -> Result<Self> {
        let plane = |link| Plane {
            link,
            flow_count: 0,
            srtt_us: 0,
            activity: Activity::default(),
        };
        let mut qps: Vec<_> = link.queue_pairs()?.into_iter().map(Qp::new).collect();
        qps.sort_by_key(|qp| qp.number);
        let configfs = Configfs::open()?;
        let mut device = Self {
            name: link.name.clone(),
            active: link.active,
            qp_count: qps.len(),
            activity: Activity::default(),
            encryption: Encryption::read(&configfs, &link.name)?,
            planes: configfs
                .planes(&link.name)?
                .into_iter()
                .map(plane)
                .collect(),
            counters: link.counters()?,
            qps,
        };
        device
            .planes
            .iter_mut()
            .for_each(|plane| plane.measure(&device.qps, 1.0));
        Ok(device)
    }

    fn measure(&mut self, earlier: &Self, seconds: f64) {
        let before: HashMap<_, _> = earlier.qps.iter().map(|qp| (qp.number, qp)).collect();
        for qp in &mut self.qps {
            qp.measure(before.get(&qp.number).copied(), seconds);
        }
        self.planes
            .iter_mut()
            .for_each(|plane| plane.measure(&self.qps, seconds));
        self.activity = together(self.qps.iter().flat_map(|qp| &qp.flows), seconds);
    }
}

impl Snapshot {
    /// Reads the device `name`, or all of them. Nothing has a rate yet.
    pub fn take(name: Option<&str>) -> Result<Self> {
        let mut devices = Vec::new();
        for link in Link::select(name)? {
            match Device::read(&link) {
                Ok(device) => devices.push(device),
                // It was removed meanwhile.
                Err(_) if name.is_none() && Link::named(&link.name).is_err() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self {
            taken: Instant::now(),
            devices,
        })
    }

    pub fn has_flows(&self) -> bool {
        self.devices
            .iter()
            .flat_map(|device| &device.qps)
            .any(|qp| !qp.flows.is_empty())
    }

    /// Fills in what has happened since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        let seconds = (self.taken - earlier.taken).as_secs_f64();
        for device in &mut self.devices {
            if let Some(before) = earlier.devices.iter().find(|old| old.name == device.name) {
                device.measure(before, seconds);
            }
        }
        self
    }

    /// Sorts the queue pairs by the health of their worst flow, and then by rate.
    pub fn rank(&mut self) {
        for device in &mut self.devices {
            device.qps.sort_by_key(|qp| {
                let worst = qp.flows.iter().map(|flow| flow.activity.health).max();
                // By the order of magnitude only, so that equals do not swap places all the time.
                let rate = (qp.activity.bits_per_second as u64).checked_ilog10();
                (std::cmp::Reverse((worst, rate)), qp.number)
            });
        }
    }
}
