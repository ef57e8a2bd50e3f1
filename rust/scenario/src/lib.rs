// SPDX-License-Identifier: GPL-2.0

//! Reads a scenario file, and expands it to a [`Plan`] that the simulator or the lab can run.
//!
//! The file becomes a tree of entries, which its variants, its sweep and the command line override.
//! Each resulting tree is checked, and expanded to nodes, links, connections and events.
//! `Documentation/experiments.rst` defines the format.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod document;
mod events;
mod expand;
mod ideal;
mod limits;
mod links;
pub mod plan;
mod quantity;
pub mod routes;
mod settings;
mod topology;
mod variants;
mod workload;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fmt, path};

use document::Entry;
pub use limits::Backend;
use limits::{Budget, FILE_BYTES};
pub use plan::Plan;
pub use settings::Assignments;

/// The version of the file format, and of the plan.
pub const VERSION: u64 = 1;

/// What is wrong with a scenario.
#[derive(Debug)]
pub struct Error {
    /// Where. `None` stands for the command line, or for the file as a whole.
    pub line: Option<usize>,
    /// What, and what would be right.
    pub message: String,
    /// Whether the other back end could run it.
    pub is_unsupported: bool,
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(line: Option<usize>, message: impl fmt::Display) -> Self {
        Self {
            line,
            message: message.to_string(),
            is_unsupported: false,
        }
    }

    fn in_variant(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.message += &format!(" (in the variant {name:?})");
        }
        self
    }

    /// The message as a compiler would print it.
    pub fn in_file(&self, path: &Path) -> String {
        let line = self.line.map_or(String::new(), |line| format!(":{line}"));
        format!("{}{line}: {}", path.display(), self.message)
    }
}

/// What the command line adds to a scenario.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Each is a `KEY=VALUE` that overrides the file, its variants and its sweep.
    pub set: Vec<String>,
    /// The names of the `[[variant]]`s to keep. None stands for all.
    pub variants: Vec<String>,
}

/// Reads the scenario at `path`.
pub fn load(path: &Path, backend: Backend, options: &Options) -> Result<Plan> {
    let mut bytes = Vec::new();
    let absolute = File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .and_then(|_| path::absolute(path))
        .map_err(|error| Error::new(None, error))?;
    if bytes.len() as u64 > FILE_BYTES {
        let message = format!("the file exceeds the limit of {FILE_BYTES} bytes");
        return Err(Error::new(None, message));
    }
    parse(&bytes, &absolute, backend, options)
}

/// Reads a scenario. `path` gives it its name, and the directory of the files that it names.
pub fn parse(bytes: &[u8], path: &Path, backend: Backend, options: &Options) -> Result<Plan> {
    let root = Entry::parse(bytes)?;
    match root.get("version") {
        Some(version) if version.text().is_ok_and(|it| it == VERSION.to_string()) => {}
        Some(version) => return Err(version.error(format!("only version = {VERSION} is known"))),
        None => return Err(root.error(format!("begin the file with version = {VERSION}"))),
    }
    root.allow(&[expand::KEYS, &FILE_KEYS].concat())?;

    let text = |key| root.read(key, |entry| entry.text().map(String::from));
    let mut description = text("description")?.unwrap_or_default();
    if !options.set.is_empty() {
        description = format!("{description} With {}.", options.set.join(", "));
    }
    let packages = root.get("packages").map_or(&[][..], Entry::items);
    let (sweep, cases) = variants::cases(&root, options)?;
    let mut plan = Plan {
        version: VERSION,
        name: (path.file_stem().unwrap_or_default().to_string_lossy()).into(),
        title: text("title")?.unwrap_or_default(),
        description: description.trim().into(),
        packages: packages.iter().map(package).collect::<Result<_>>()?,
        directory: path.parent().unwrap_or(path).into(),
        sweep,
        variants: Vec::new(),
        skipped: Vec::new(),
    };

    let mut budget = Budget::new(backend);
    for case in cases {
        match expand::variant(&case, &plan.directory, &mut budget) {
            Ok(variant) => plan.variants.push(variant),
            Err(error) if error.is_unsupported => plan.skipped.push(error.in_variant(&case.name())),
            Err(error) => return Err(error.in_variant(&case.name())),
        }
    }
    if plan.variants.is_empty() {
        return Err(plan.skipped.swap_remove(0));
    }
    Ok(plan)
}

/// The keys that concern the whole file, and so cannot be varied.
const FILE_KEYS: [&str; 6] = [
    "version",
    "title",
    "description",
    "packages",
    "variant",
    "sweep",
];

fn package(entry: &Entry) -> Result<String> {
    entry.convert("names of Debian packages, such as \"iperf3\"", |name| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_valid =
            name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "+-.".contains(c));
        is_valid.then(|| name.into())
    })
}
