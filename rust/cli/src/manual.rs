// SPDX-License-Identifier: GPL-2.0

//! The manual pages and the completions, made from the definition of the command line.

use crate::Arguments;
use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use std::{fs, path::PathBuf};

/// Write the manual pages and the completions, for installing
#[derive(clap::Args)]
pub struct Manual {
    directory: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<bool> {
        fs::create_dir_all(&self.directory)?;
        let mut command = Arguments::command();
        command.build();
        let shown = || {
            command
                .get_subcommands()
                .filter(|command| !command.is_hide_set())
        };
        for page in shown().chain([&command]) {
            let source = concat!("metaroce ", env!("CARGO_PKG_VERSION"));
            clap_mangen::Man::new(page.clone())
                .source(source)
                .generate_to(&self.directory)?;
        }
        // Completions would offer a hidden subcommand too.
        let mut public = Command::new("metaroce")
            .disable_help_flag(true)
            .disable_help_subcommand(true)
            .args(command.get_arguments())
            .subcommands(shown());
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut public, "metaroce", &self.directory)?;
        }
        Ok(true)
    }
}
