//! An adapter on disk, and the id that ties scores and exports to it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use digest_io::IoWrapper;
use sha2::{Digest, Sha256};
use tooltune_weights::ADAPTER_FILES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The run's final adapter.
    Run,
    Checkpoint(usize),
    /// PEFT or Unsloth trained it.
    Elsewhere,
}

#[derive(Clone)]
pub struct StoredAdapter {
    pub dir: PathBuf,
    pub origin: Origin,
    /// A hash of the adapter's files.
    pub id: String,
}

impl StoredAdapter {
    pub fn open(dir: &Path, origin: Origin) -> Result<Self> {
        let mut hash = IoWrapper(Sha256::new());
        for path in ADAPTER_FILES.map(|name| dir.join(name)) {
            let read = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut hash));
            read.with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self { dir: dir.to_owned(), origin, id: hex::encode(&hash.0.finalize()[..8]) })
    }

    pub fn step(&self) -> Option<usize> {
        if let Origin::Checkpoint(step) = self.origin { Some(step) } else { None }
    }

    /// Whether a restart has deleted or replaced the adapter since it was opened. A pruned checkpoint does not count.
    pub fn is_replaced(&self) -> bool {
        Self::open(&self.dir, self.origin).map_or(self.step().is_none(), |now| now.id != self.id)
    }
}
