// SPDX-License-Identifier: GPL-2.0

//! Writing and reading the CSV files.

use crate::{
    rows::{About, Row, FILES},
    PAGE, PICTURE,
};
use anyhow::{anyhow, bail, Context, Result};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim, Writer};
use std::{
    collections::{btree_map::Entry, BTreeMap},
    fs::{self, File},
    io,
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

/// Replaces a whole file.
pub(crate) fn write<R: Row>(directory: &Path, rows: &[R]) -> Result<()> {
    let path = directory.join(R::FILE);
    let written = Writer::from_path(&path).and_then(|mut file| {
        rows.iter().try_for_each(|row| file.serialize(row))?;
        Ok(file.flush()?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))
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
    let mut reader = ReaderBuilder::new().trim(Trim::Headers).from_reader(file);
    let header = reader.headers().with_context(failure)?.clone();
    if header.len() == 1 {
        bail!(
            "{}: line 1 must name the columns, with commas between them",
            path.display()
        );
    }
    let mut record = StringRecord::new();
    while reader.read_record(&mut record).with_context(failure)? {
        if !record.as_slice().is_empty() {
            let line = record.position().map_or(0, |it| it.line());
            take(&record, &header).with_context(|| format!("{}:{line}", path.display()))?;
        }
    }
    Ok(())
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
