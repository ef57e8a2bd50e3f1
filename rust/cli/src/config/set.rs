// SPDX-License-Identifier: GPL-2.0

//! `set`.

use super::{
    commit::{commit, show},
    layout::{self, Layout},
    plan::plan,
};
use crate::{
    key::Encryption,
    system::{configfs::Configfs, rdma::Link},
    uapi::PROFILE_NAME_SIZE,
    Usage,
};
use anyhow::{ensure, Context, Result};
use metaroce_transport::Settings;

/// Change a device's settings
///
/// Either all the changes are made, or none. A queue pair takes its settings when it connects, so
/// those already connected keep theirs. The value `default` restores a default; in a profile,
/// `inherit` gives way to the device's value, and `prefixes=PREFIX,...` names the destinations
/// that get the profile. `metaroce get --describe` explains the settings.
#[derive(clap::Args)]
pub struct Set {
    /// The device
    device: String,
    /// The new values
    #[arg(value_name = "KEY=VALUE", required = true)]
    assignments: Vec<String>,
    /// Change this profile instead, and add it if it is missing
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
}

fn assign(layout: &mut Layout, profile: Option<&str>, assignment: &str) -> Result<()> {
    let (name, text) = (assignment.split_once('='))
        .with_context(|| format!("{assignment:?} is not of the form KEY=VALUE"))?;
    let profile = profile.map(|name| layout.profiles.entry(name.into()).or_default());
    if name == "prefixes" {
        let profile = profile.context("prefixes belong to a profile: add --profile NAME")?;
        profile.prefixes = layout::parse_prefixes(text)?;
        return Ok(());
    }
    let key = layout::parse_key(name, &["prefixes"])?;
    let default = Settings::DEFAULT.get(key).to_string();
    let text = if text == "default" { &default } else { text };
    match profile {
        Some(profile) => profile.set(key, layout::parse_override(key, text)?),
        None => *layout.settings.value_mut(key) = layout::parse_value(key, text)?,
    }
    Ok(())
}

impl Set {
    fn applied_to(&self, mut layout: Layout) -> Result<Layout, Usage> {
        for assignment in &self.assignments {
            assign(&mut layout, self.profile.as_deref(), assignment).map_err(Usage)?;
        }
        Ok(layout)
    }

    pub fn run(self, json: bool) -> Result<bool> {
        // A wrong command line is reported as such, whether or not there is a device.
        self.applied_to(Layout::default())?;
        Link::named(&self.device)?;
        let current = Layout::read(&Configfs::open()?, &self.device)?;
        ensure!(
            !current.planes.is_empty(),
            "{} is being removed",
            self.device
        );
        let profile = self.profile.as_deref();
        if let Some(name) = profile.filter(|&name| !current.profiles.contains_key(name)) {
            layout::check_name("profile", name, PROFILE_NAME_SIZE).map_err(Usage)?;
        }
        let wanted = self.applied_to(current.clone())?;
        let changes = plan(&self.device, current, &wanted)?;
        commit(&changes)?;
        show(&changes, json)?;
        Encryption::read(&Configfs::open()?, &self.device)?.warn();
        Ok(true)
    }
}
