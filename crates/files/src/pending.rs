//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::manifest::Stamp;
use crate::{FileError, Result, folder, folder_of};

const SUFFIX: &str = ".partial";

/// Replaces `path` with `bytes` in one step.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write(bytes)?;
    file.commit()
}

/// A file under a temporary name beside its destination. Dropped without a commit, it vanishes.
pub struct PendingFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl PendingFile {
    /// Starts a file for `path`. Creates its folder, and deletes what killed writers of `path` left there.
    pub fn create(path: &Path) -> Result<Self> {
        let (dir, prefix) =
            (folder_of(path), format!(".{}.", path.file_name().unwrap_or_default().display()));
        fs::create_dir_all(dir).map_err(FileError::io("write", dir))?;
        remove_abandoned(dir, &prefix);
        loop {
            // Open the file ourselves: `tempfile` would make it private to its owner, and servers run as other users.
            let file = tempfile::Builder::new()
                .prefix(&prefix)
                .suffix(SUFFIX)
                .make_in(dir, |temporary| File::create_new(temporary))
                .map_err(FileError::io("write", path))?;
            // The lock marks the file as in use. Where a file system has no locks, `remove_abandoned` gets none either.
            let _ = file.as_file().lock();
            // Before the lock was taken, another writer may have deleted the file as abandoned.
            if file.path().exists() {
                return Ok(Self { file, path: path.to_owned() });
            }
        }
    }

    /// The destination.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file_mut().write_all(bytes).map_err(FileError::io("write", &self.path))
    }

    /// Replaces bytes that were written earlier.
    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.seek(SeekFrom::Start(offset)).map_err(FileError::io("write", &self.path))?;
        self.write(bytes)
    }

    /// Flushes the file to the disk and renames it over its destination.
    pub fn commit(self) -> Result<()> {
        let dir = folder_of(&self.path).to_owned();
        self.sync()?;
        self.rename()?;
        folder::sync(&dir)
    }

    pub(crate) fn stamp(&self) -> Result<Stamp> {
        // Through the handle that holds the lock, since on Windows no other may read.
        Stamp::read(self.file.as_file()).map_err(FileError::io("read", self.file.path()))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.as_file().sync_all().map_err(FileError::io("write", &self.path))
    }

    pub(crate) fn rename(mut self) -> Result<()> {
        // Not `persist`, which on Windows cannot replace a file that is open.
        fs::rename(self.file.path(), &self.path).map_err(FileError::io("write", &self.path))?;
        self.file.disable_cleanup(true);
        Ok(())
    }
}

/// Deletes killed writers' temporary files, ignoring errors. A killed export may leave many gigabytes.
fn remove_abandoned(dir: &Path, prefix: &str) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_pending =
            entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX));
        // NFS grants an exclusive lock only on a file that is open for writing.
        if is_pending
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
