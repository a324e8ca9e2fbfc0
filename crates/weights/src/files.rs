//! Reading JSON, and writing files that appear whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Result, WeightsError};

/// The largest real file of this kind, Gemma's `tokenizer.json`, has 33 MB.
const MAX_JSON_BYTES: u64 = 256 << 20;

/// Parses one of a model folder's JSON files.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    if fs::metadata(path).map_err(WeightsError::reading(path))?.len() > MAX_JSON_BYTES {
        return Err(WeightsError::invalid(path, format!("it is over {} MiB", MAX_JSON_BYTES >> 20)));
    }
    let text = fs::read_to_string(path).map_err(WeightsError::reading(path))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|e| WeightsError::invalid(path, e))
}

/// Replaces `path` with `bytes` in one step.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write(bytes)?;
    file.commit()
}

pub(crate) fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    write_file(path, format!("{value:#}\n").as_bytes())
}

/// A file under a temporary name beside its destination. Dropped without `commit`, it vanishes.
pub struct PendingFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl PendingFile {
    /// Also creates the destination's folder.
    pub fn create(path: &Path) -> Result<Self> {
        let dir = folder_of(path);
        fs::create_dir_all(dir).map_err(WeightsError::writing(dir))?;
        // Opened here because `tempfile` would make it private to its owner, and servers run as other users.
        let file = tempfile::Builder::new()
            .suffix(".partial")
            .make_in(dir, |temporary| File::create_new(temporary))
            .map_err(WeightsError::writing(path))?;
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file_mut().write_all(bytes).map_err(WeightsError::writing(&self.path))
    }

    /// Flushes the file to the disk and gives it its name.
    pub fn commit(self) -> Result<()> {
        let failed = WeightsError::writing(&self.path);
        self.file.as_file().sync_all().map_err(&failed)?;
        self.file.persist(&self.path).map_err(|e| failed(e.error))?;
        #[cfg(unix)]
        File::open(folder_of(&self.path)).and_then(|dir| dir.sync_all()).map_err(&failed)?;
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
