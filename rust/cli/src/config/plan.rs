// SPDX-License-Identifier: GPL-2.0

//! The steps from one layout to another, in an order that the module accepts.

use super::layout::{show_prefixes, show_value, Layout, Prefixes, Profile};
use anyhow::{ensure, Context, Result};
use metaroce_transport::settings::{Key, INHERIT};
use std::{fmt, path::PathBuf};

/// One write to the kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// With its first plane.
    AddDevice(String),
    RemoveDevice,
    AddPlane(String),
    RemovePlane(String),
    AddProfile(String),
    RemoveProfile(String),
    Setting(Key, u32),
    Override(String, Key, Option<u32>),
    Prefixes(String, Prefixes),
    /// A congestion control algorithm, and its object. These two are the host's, and no device's.
    Load(String, PathBuf),
    Unload(String, PathBuf),
    /// For a profile, or else the device.
    LoadKeys(Option<String>, PathBuf),
    /// It undoes that in name only, since the module gives no key back.
    RestoreKeys,
}

/// A step, and the one that undoes it.
pub struct Change {
    pub device: String,
    pub step: Step,
    pub undo: Step,
}

impl Change {
    /// Loads the algorithm `name`.
    pub fn load((name, path): (&String, &PathBuf)) -> Self {
        let step = Step::Load(name.clone(), path.clone());
        Self {
            device: "cc".into(),
            undo: step.simulate(&mut Layout::default()),
            step,
        }
    }
}

/// The text of a profile's setting.
pub fn show_override(key: Key, value: Option<u32>) -> String {
    value.map_or(INHERIT.into(), |value| show_value(key, value))
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddDevice(netdev) => write!(out, "add the device on {netdev}"),
            Self::Load(name, path) => write!(out, "load {name} from {}", path.display()),
            Self::Unload(name, _) => write!(out, "unload {name}"),
            Self::RemoveDevice => write!(out, "remove the device"),
            Self::AddPlane(netdev) => write!(out, "add a plane on {netdev}"),
            Self::RemovePlane(netdev) => write!(out, "remove the plane on {netdev}"),
            Self::AddProfile(name) => write!(out, "add profile {name}"),
            Self::RemoveProfile(name) => write!(out, "remove profile {name}"),
            Self::Setting(key, value) => {
                write!(out, "set {}={}", key.name(), show_value(*key, *value))
            }
            Self::Override(name, key, value) => {
                write!(
                    out,
                    "set {}={} in profile {name}",
                    key.name(),
                    show_override(*key, *value)
                )
            }
            Self::LoadKeys(None, path) => write!(out, "load {}", path.display()),
            Self::LoadKeys(Some(name), path) => {
                write!(out, "load {} in profile {name}", path.display())
            }
            Self::RestoreKeys => write!(out, "load the earlier keys"),
            Self::Prefixes(name, prefixes) => {
                write!(
                    out,
                    "set prefixes={} in profile {name}",
                    show_prefixes(prefixes, ",")
                )
            }
        }
    }
}

impl Step {
    /// Applies the step to `layout` as the module would, and returns its inverse.
    fn simulate(&self, layout: &mut Layout) -> Self {
        fn profile<'a>(layout: &'a mut Layout, name: &str) -> &'a mut Profile {
            layout.profiles.entry(name.into()).or_default()
        }

        match self.clone() {
            Self::AddDevice(netdev) => {
                layout.planes.insert(0, netdev);
                Self::RemoveDevice
            }
            Self::RemoveDevice => {
                let first = std::mem::take(layout).planes.into_values().next();
                Self::AddDevice(first.unwrap_or_default())
            }
            Self::AddPlane(netdev) => {
                let free = (0..)
                    .take_while(|index| layout.planes.contains_key(index))
                    .count();
                layout.planes.insert(free as u64, netdev.clone());
                Self::RemovePlane(netdev)
            }
            Self::RemovePlane(netdev) => {
                layout.planes.retain(|_, found| *found != netdev);
                Self::AddPlane(netdev)
            }
            Self::AddProfile(name) => {
                profile(layout, &name);
                Self::RemoveProfile(name)
            }
            Self::RemoveProfile(name) => {
                layout.profiles.remove(&name);
                Self::AddProfile(name)
            }
            Self::Setting(key, value) => Self::Setting(
                key,
                std::mem::replace(layout.settings.value_mut(key), value),
            ),
            Self::Override(name, key, value) => {
                let old = profile(layout, &name).get(key);
                profile(layout, &name).set(key, value);
                Self::Override(name, key, old)
            }
            Self::Prefixes(name, prefixes) => {
                let old = std::mem::replace(&mut profile(layout, &name).prefixes, prefixes);
                Self::Prefixes(name, old)
            }
            Self::Load(name, path) => Self::Unload(name, path),
            Self::Unload(name, path) => Self::Load(name, path),
            Self::LoadKeys(..) | Self::RestoreKeys => Self::RestoreKeys,
        }
    }
}

/// The changes so far, and the layout that they lead to.
struct Planner<'a> {
    device: &'a str,
    layout: Layout,
    changes: Vec<Change>,
}

impl Planner<'_> {
    /// Adds a step, unless it changes nothing.
    fn take(&mut self, step: Step) {
        let undo = step.simulate(&mut self.layout);
        if undo != step {
            self.changes.push(Change {
                device: self.device.into(),
                step,
                undo,
            });
        }
    }

    /// A plane's index pairs it with the peer's, so one at the wrong index is removed.
    fn planes(&mut self, wanted: &Layout) -> Result<()> {
        let mut wrong = self.layout.planes.clone();
        wrong.retain(|index, netdev| wanted.planes.get(index) != Some(netdev));
        ensure!(
            wrong.is_empty() || wrong.len() < self.layout.planes.len(),
            "{0} cannot replace all its planes at once; run `rdma link delete {0}` first",
            self.device
        );
        wrong
            .into_values()
            .rev()
            .for_each(|netdev| self.take(Step::RemovePlane(netdev)));
        for (index, netdev) in &wanted.planes {
            if self.layout.planes.is_empty() {
                self.take(Step::AddDevice(netdev.clone()));
                // Until then it speaks plaintext.
                self.take(Step::Setting(Key::Encryption, wanted.settings.encryption));
            } else if !self.layout.planes.contains_key(index) {
                self.take(Step::AddPlane(netdev.clone()));
            }
        }
        Ok(())
    }

    /// A prefix leaves one profile before it joins another.
    fn prefixes(&mut self, wanted: &[(String, Profile)]) {
        for (name, profile) in wanted {
            let mut kept = self.layout.profiles[name].prefixes.clone();
            kept.retain(|prefix| profile.prefixes.contains(prefix));
            let moves = |prefix| {
                wanted
                    .iter()
                    .any(|(_, other)| other.prefixes.contains(prefix))
            };
            if self.layout.profiles[name]
                .prefixes
                .difference(&kept)
                .any(moves)
            {
                self.take(Step::Prefixes(name.clone(), kept));
            }
        }
        for (name, profile) in wanted {
            self.take(Step::Prefixes(name.clone(), profile.prefixes.clone()));
        }
    }

    /// A rule binds two settings, and loosening either is always allowed, so there is always a
    /// next step that keeps every rule.
    fn settings(&mut self, wanted: &Layout, profiles: &[(String, Profile)]) -> Result<()> {
        let own = Key::ALL
            .iter()
            .map(|&key| Step::Setting(key, wanted.settings.value(key)));
        let overrides = profiles.iter().flat_map(|(name, profile)| {
            Key::of_profiles().map(|key| Step::Override(name.clone(), key, profile.get(key)))
        });
        let mut pending: Vec<_> = own.chain(overrides).collect();
        while !pending.is_empty() {
            let next = pending.iter().position(|step| {
                let undo = step.simulate(&mut self.layout);
                let allowed = undo == *step || self.layout.check().is_ok();
                undo.simulate(&mut self.layout);
                allowed
            });
            self.take(pending.remove(next.context("no order of the changes keeps the rules")?));
        }
        Ok(())
    }
}

/// The changes that turn `current`, which has no planes if the device is missing, into `wanted`.
pub fn plan(device: &str, current: Layout, wanted: &Layout) -> Result<Vec<Change>> {
    wanted.check()?;
    let mut planner = Planner {
        device,
        layout: current,
        changes: Vec::new(),
    };
    planner.planes(wanted)?;

    // A profile is emptied before it is removed, so that each step is easy to undo.
    let mut unwanted: Vec<_> = planner.layout.profiles.keys().cloned().collect();
    unwanted.retain(|name| !wanted.profiles.contains_key(name));
    let emptied = unwanted
        .iter()
        .map(|name| (name.clone(), Profile::default()));
    let profiles: Vec<_> = emptied.chain(wanted.profiles.clone()).collect();

    for name in wanted.profiles.keys() {
        if !planner.layout.profiles.contains_key(name) {
            planner.take(Step::AddProfile(name.clone()));
        }
    }
    planner.settings(wanted, &profiles)?;
    planner.prefixes(&profiles);
    unwanted
        .into_iter()
        .for_each(|name| planner.take(Step::RemoveProfile(name)));
    Ok(planner.changes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    const BOUND_KEYS: [(Key, [u32; 3]); 6] = [
        (Key::RtoMinUs, [100, 5000, 900_000]),
        (Key::RtoMaxMs, [1, 10, 1000]),
        (Key::MaxAckAge, [2, 200, 8000]),
        (Key::FwndMax, [4, 128, 256]),
        (Key::QwndMin, [1, 16, 200]),
        (Key::InitialWindow, [1, 32, 256]),
    ];

    fn random_layout(rng: &mut Rng) -> Layout {
        let mut layout = Layout::default();
        let mut netdevs = ["eth1", "eth2", "eth3"];
        rng.shuffle(&mut netdevs);
        let netdevs = ["eth0"].iter().chain(&netdevs[..rng.usize(..=3)]);
        layout.planes = (0..).zip(netdevs.map(ToString::to_string)).collect();
        for _ in 0..40 {
            let (key, values) = BOUND_KEYS[rng.usize(..BOUND_KEYS.len())];
            let value = values[rng.usize(..values.len())];
            let name = format!("p{}", rng.u8(..8));
            let prefix = || format!("10.{}.0.0/16", value % 7).parse().unwrap();
            let step = match rng.u8(..4) {
                0 => Step::Setting(key, value),
                1 => Step::Prefixes(name, [prefix()].into()),
                2 => Step::RemoveProfile(name),
                _ => Step::Override(name, key, Some(value)),
            };
            let mut changed = layout.clone();
            step.simulate(&mut changed);
            if changed.check().is_ok() {
                layout = changed;
            }
        }
        layout
    }

    #[test]
    fn every_step_there_and_back_keeps_the_rules() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let start = if seed % 10 == 0 {
                Layout::default()
            } else {
                random_layout(rng)
            };
            let wanted = random_layout(rng);
            let changes = plan("mr0", start.clone(), &wanted).unwrap();

            let mut layout = start.clone();
            let mut walk = |steps: &mut dyn Iterator<Item = &Step>| {
                for step in steps {
                    step.simulate(&mut layout);
                    assert!(layout.check().is_ok(), "seed {seed}: {step}");
                }
                layout.clone()
            };
            assert_eq!(walk(&mut changes.iter().map(|change| &change.step)), wanted);
            assert_eq!(
                walk(&mut changes.iter().rev().map(|change| &change.undo)),
                start
            );
            assert!(plan("mr0", wanted.clone(), &wanted).unwrap().is_empty());
        }
    }

    #[test]
    fn a_device_in_use_is_never_made_anew() {
        let on = |netdev: &str| Layout {
            planes: [(0, netdev.into())].into(),
            ..Layout::default()
        };
        let error = plan("mr0", on("eth0"), &on("eth1")).err().unwrap();
        assert!(error.to_string().contains("rdma link delete mr0"));
    }
}
