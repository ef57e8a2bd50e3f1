// SPDX-License-Identifier: GPL-2.0

//! The steps of a rotation. Hosts that are one step apart understand each other.

use super::file::{hex_key, random_key, KeyText};
use anyhow::{bail, Result};
use metaroce_transport::psp::{HexKey, KeyFile};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Step {
    /// Add a new key, to receive with
    Add,
    /// Send with the new key
    Switch,
    /// Remove the old key
    Retire,
}

impl Step {
    /// The one that `file` is ready for.
    fn next(file: &KeyFile<'_>) -> Self {
        match file.keys {
            [Some(_), Some(_)] if file.send == file.newest => Self::Retire,
            [Some(_), Some(_)] => Self::Switch,
            _ => Self::Add,
        }
    }

    fn apply<'a>(self, mut file: KeyFile<'a>, new: HexKey<'a>) -> Result<KeyFile<'a>> {
        let (next, other) = (Self::next(&file), 1 - file.send);
        match self {
            _ if self != next => bail!(
                "the next step for this file is {}; load it on every host first",
                format!("{next:?}").to_lowercase()
            ),
            Self::Add => (file.keys[other], file.newest) = (Some(new), other),
            Self::Switch => file.send = other,
            Self::Retire => file.keys[other] = None,
        }
        Ok(file)
    }

    /// Changes the file at `path`, and returns its new text.
    pub fn take(self, path: &Path) -> Result<KeyText> {
        let (old, digits) = (KeyText::read(path)?, random_key()?);
        let text = KeyText::new(&self.apply(old.parse()?, hex_key(&digits)?)?)?;
        text.replace(path)?;
        Ok(text)
    }

    /// What the user is to do after it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Add => "Load it on every host, and then take the step switch.",
            Self::Switch => "Load it on every host, and then take the step retire.",
            Self::Retire => "Load it on every host. That ends the rotation.",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_steps_have_each_others_sending_key() {
        let keys = Vec::from_iter((0..7).map(|_| random_key().unwrap()));
        let mut keys = keys.iter().map(|it| hex_key(it).unwrap());
        let mut file = KeyFile {
            keys: [keys.next(), None],
            send: 0,
            newest: 0,
        };
        let ids = |file: &KeyFile<'_>| KeyText::new(file).unwrap().ids().unwrap();
        let first = ids(&file);
        let steps = [Step::Add, Step::Switch, Step::Retire];
        for (step, new) in steps.into_iter().cycle().zip(keys) {
            let mut wrong = steps.iter().filter(|&&other| other != step);
            assert!(wrong.all(|other| other.apply(file, new).is_err()));
            let before = ids(&file);
            file = step.apply(file, new).unwrap();
            let after = ids(&file);
            for (sender, receiver) in [(&before, &after), (&after, &before)] {
                let key = sender.iter().find(|it| it.send).unwrap();
                assert!(receiver.iter().any(|it| it.fingerprint == key.fingerprint));
            }
        }
        assert!(matches!(&ids(&file)[..], [last] if last.number == 0 && *last != first[0]));
    }
}
