//! A folder's record of the files that `tune` wrote there. It lies in the folder, so the two move together.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::folder::unless_absent;
use crate::{FileError, Result, write_file};

pub const MANIFEST: &str = ".tune-files.json";
const VERSION: u32 = 1;
/// The size from which an unchanged mtime is trusted. A smaller file is hashed: an edit may fall within one clock tick.
const TRUSTED_BY_TIME_BYTES: u64 = 64 << 20;

/// Whether `tune` may replace what is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileState {
    /// Nothing is there, or an empty file, as `mktemp` leaves one.
    Vacant,
    Unchanged,
    Changed,
    /// The manifest does not list the file.
    Foreign,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    bytes: u64,
    crc32: u32,
    modified: Option<Duration>,
}

impl Stamp {
    pub fn of(path: &Path) -> Result<Self> {
        File::open(path).and_then(|file| Self::read(&file)).map_err(FileError::io("read", path))
    }

    pub fn read(mut file: &File) -> io::Result<Self> {
        file.rewind()?;
        let (metadata, mut hash) = (file.metadata()?, crc32fast::Hasher::new());
        let mut reader = BufReader::with_capacity(1 << 20, file);
        while let block @ [_, ..] = reader.fill_buf()? {
            let len = block.len();
            hash.update(block);
            reader.consume(len);
        }
        Ok(Self { bytes: metadata.len(), crc32: hash.finalize(), modified: modified(&metadata) })
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.bytes, self.crc32) == (other.bytes, other.crc32)
    }
}

fn modified(metadata: &fs::Metadata) -> Option<Duration> {
    metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    /// Each file's latest stamp and the one before, since a kill may come before the rename.
    files: BTreeMap<String, Vec<Stamp>>,
    #[serde(skip)]
    dir: PathBuf,
}

impl Manifest {
    /// Loads a folder's manifest. One that cannot be read counts as empty.
    pub fn load(dir: &Path) -> Self {
        let stored =
            fs::read(dir.join(MANIFEST)).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        let mut files = stored.filter(|stored| stored.version == VERSION).unwrap_or_default().files;
        // A folder may have come from someone else, so drop names that point outside it.
        files.retain(|name, _| Path::new(name).components().all(|part| matches!(part, Component::Normal(_))));
        Self { version: VERSION, files, dir: dir.to_owned() }
    }

    pub fn save(&self) -> Result<()> {
        let path = self.dir.join(MANIFEST);
        if self.files.is_empty() {
            return unless_absent(fs::remove_file(&path), &path);
        }
        write_file(&path, &serde_json::to_vec(self).expect("names and numbers are JSON"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn record(&mut self, name: &str, stamps: Vec<Stamp>) {
        self.files.insert(name.to_owned(), stamps);
    }

    pub fn forget(&mut self, name: &str) {
        self.files.remove(name);
    }

    /// A file's state, with its stamp if it is unchanged.
    pub fn state(&self, name: &str) -> Result<(FileState, Option<Stamp>)> {
        let path = self.dir.join(name);
        let metadata = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((FileState::Vacant, None)),
            found => found.map_err(FileError::io("read", &path))?,
        };
        if path.exists() && !path.is_file() {
            return Err(FileError::NotAFile(path));
        } else if metadata.len() == 0 {
            return Ok((FileState::Vacant, None));
        }
        let Some(stamps) = self.files.get(name).filter(|_| !metadata.is_symlink()) else {
            return Ok((FileState::Foreign, None));
        };
        let same_size = || stamps.iter().filter(|stamp| stamp.bytes == metadata.len());
        let by_time = same_size().find(|stamp| {
            stamp.bytes >= TRUSTED_BY_TIME_BYTES
                && stamp.modified.is_some()
                && stamp.modified == modified(&metadata)
        });
        let current = match by_time {
            None if same_size().next().is_some() => Some(Stamp::of(&path)?),
            found => found.copied(),
        };
        let unchanged = current.filter(|current| stamps.iter().any(|stamp| stamp.has_content_of(current)));
        Ok((if unchanged.is_some() { FileState::Unchanged } else { FileState::Changed }, unchanged))
    }
}
