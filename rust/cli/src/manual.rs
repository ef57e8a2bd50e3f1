// SPDX-License-Identifier: GPL-2.0

//! The manual pages and the completions, made from the definition of the command line.

use crate::Arguments;
use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use std::{fs, path::PathBuf};

/// Write the manual pages and the completions, for installing
#[derive(clap::Args)]
pub struct Manual {
    directory: PathBuf,
}

/// The command line without this subcommand, which completions would offer although it is hidden.
fn public() -> Command {
    let all = Arguments::command();
    Command::new("metaroce")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .long_about(all.get_long_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(all.get_arguments())
        .subcommands(
            all.get_subcommands()
                .filter(|command| !command.is_hide_set()),
        )
}

impl Manual {
    pub fn run(self) -> Result<bool> {
        fs::create_dir_all(&self.directory)?;
        // `help` needs no page of its own.
        let mut command = public().disable_help_subcommand(true);
        command.build();
        let nested = command.get_subcommands().flat_map(Command::get_subcommands);
        for page in command.get_subcommands().chain(nested).chain([&command]) {
            // An empty date would shift the other fields of the title.
            let page = Man::new(page.clone()).date(" ");
            let source = concat!("metaroce ", env!("CARGO_PKG_VERSION"));
            page.source(source).generate_to(&self.directory)?;
        }
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut public(), "metaroce", &self.directory)?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_public_command_line_is_consistent_and_lacks_this() {
        let command = super::public();
        assert!(command.find_subcommand("doctor").is_some());
        assert!(command.find_subcommand("manual").is_none());
        command.debug_assert();
    }
}
