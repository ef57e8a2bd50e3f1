// SPDX-License-Identifier: GPL-2.0

//! Writing and reading the CSV files.

use crate::{
    rows::{About, Row, FILES},
    PAGE, PICTURE,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim, Writer};
use std::{
    collections::{btree_map::Entry, BTreeMap},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// A directory that is being filled with rows.
pub struct Recording {
    directory: PathBuf,
    files: BTreeMap<&'static str, Writer<File>>,
}

impl Recording {
    /// Makes `directory`, or removes an earlier recording from it. It replaces no other file.
    pub fn create(directory: &Path, about: &About) -> Result<Self> {
        let shown = directory.display();
        fs::create_dir_all(directory).with_context(|| format!("cannot make {shown}"))?;
        let mut is_recording = false;
        // A file that cannot be read as ours is somebody else's.
        let _ = read(directory, |_: About| is_recording = true);
        for name in FILES.iter().chain(&[PAGE, PICTURE]) {
            let path = directory.join(name);
            if path.symlink_metadata().is_err() {
                continue;
            }
            if !is_recording {
                bail!("{shown} has a {name} that is not a recording's; choose another directory");
            }
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        let mut recording = Self {
            directory: directory.into(),
            files: BTreeMap::new(),
        };
        recording.add(about)?;
        recording.flush()?;
        Ok(recording)
    }

    /// Appends a row to its file.
    pub fn add<R: Row>(&mut self, row: &R) -> Result<()> {
        let path = || self.directory.join(R::FILE);
        let failure = || format!("cannot write {}", path().display());
        let file = match self.files.entry(R::FILE) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => {
                let file = File::create_new(path()).with_context(failure)?;
                place.insert(Writer::from_writer(file))
            }
        };
        file.serialize(row).with_context(failure)
    }

    /// Writes out the rows that are still buffered.
    pub fn flush(&mut self) -> Result<()> {
        self.files.iter_mut().try_for_each(|(name, file)| {
            let path = self.directory.join(name);
            (file.flush()).with_context(|| format!("cannot write {}", path.display()))
        })
    }

    /// Does that for the last time.
    pub fn finish(mut self) -> Result<()> {
        self.flush()
    }
}

/// Replaces a file in one step. A symbolic link is replaced, not followed.
pub(crate) fn replace(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let (path, draft) = (directory.join(name), directory.join(format!(".{name}.new")));
    // If one is left that cannot be removed, the next step says so.
    let _ = fs::remove_file(&draft);
    (File::create_new(&draft).and_then(|mut file| file.write_all(bytes)))
        .and_then(|()| fs::rename(&draft, &path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces the file that holds `rows`.
pub fn write<R: Row>(directory: &Path, rows: &[R]) -> Result<()> {
    let mut text = Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| text.serialize(row))?;
    text.flush()?;
    replace(directory, R::FILE, text.get_ref())
}

/// Gives `take` each row of a file in `directory`. A file that is missing has none.
pub fn read<R: Row>(directory: &Path, mut take: impl FnMut(R)) -> Result<()> {
    try_read(directory, |row| {
        take(row);
        Ok(())
    })
}

/// The same, where `take` may refuse a row.
pub(crate) fn try_read<R: Row>(
    directory: &Path,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    records(&directory.join(R::FILE), &mut |record, header| {
        let row = record.deserialize(Some(header));
        take(row.map_err(|error| explain(error, record, header))?)
    })
}

/// Gives `take` each record that is not blank, and the header. An error gets the file and the line.
fn records(
    path: &Path,
    take: &mut dyn FnMut(&StringRecord, &StringRecord) -> Result<()>,
) -> Result<()> {
    let failure = || format!("cannot read {}", path.display());
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file.with_context(failure)?,
    };
    let mut reader = ReaderBuilder::new()
        .trim(Trim::Headers)
        .flexible(true)
        .from_reader(&file);
    let header = reader.headers().with_context(failure)?.clone();
    if header.len() == 1 {
        bail!(
            "{}: line 1 must name the columns, with commas between them",
            path.display()
        );
    }
    let mut record = StringRecord::new();
    while reader.read_record(&mut record).with_context(failure)? {
        let is_short = record.len() < header.len() || record.iter().next_back() == Some("");
        let line = record.position().map_or(0, |it| it.line());
        let taken = match record.as_slice() {
            "" => Ok(()),
            _ => check_length(&record, &header).and_then(|()| take(&record, &header)),
        };
        if taken.is_err() && is_short && is_cut_at(&file, reader.position().byte()) {
            break;
        }
        taken.with_context(|| format!("{}:{line}", path.display()))?;
    }
    Ok(())
}

fn check_length(record: &StringRecord, header: &StringRecord) -> Result<()> {
    let (cells, columns) = (record.len(), header.len());
    ensure!(
        cells == columns,
        "it has {cells} cells for {columns} columns"
    );
    Ok(())
}

/// Whether a file ends at `offset` within a line, as it does if its writer was killed.
fn is_cut_at(file: &File, offset: u64) -> bool {
    let mut bytes = [0; 2];
    let length = file.read_at(&mut bytes, offset.saturating_sub(1));
    matches!(length, Ok(1)) && !matches!(bytes[0], b'\n' | b'\r')
}

/// Names the column and the cell, where the library would give a number.
fn explain(error: csv::Error, record: &StringRecord, header: &StringRecord) -> anyhow::Error {
    let ErrorKind::Deserialize { err, .. } = error.kind() else {
        return error.into();
    };
    let cell = |at| header.get(at).zip(record.get(at));
    match err.field().and_then(|at| cell(at as usize)) {
        Some((column, cell)) => anyhow!("{column} is {cell:?}: {}", err.kind()),
        None => anyhow!("{}", err.kind()),
    }
}
