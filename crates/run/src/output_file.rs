//! A file that the user has named for a command to write.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tooltune_files::{Batch, PendingFile};

pub struct OutputFile {
    batch: Batch,
    name: String,
}

impl OutputFile {
    /// Fails now if writing would lose something. Not even `force` gives up one of the command's `inputs`.
    pub fn claim<'a>(path: &Path, force: bool, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let target = path.canonicalize().ok();
        ensure!(
            target.is_none() || inputs.into_iter().all(|input| input.canonicalize().ok() != target),
            "{} is read by this command, and would be lost; write to another file",
            path.display()
        );
        let (batch, name) = Batch::for_file(path, force)?;
        Ok(Self { batch, name })
    }

    pub fn path(&self) -> PathBuf {
        self.batch.dir().join(&self.name)
    }

    pub fn write(self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write_with(|file| Ok(file.write(bytes.as_ref())?))
    }

    pub fn write_with<T>(mut self, fill: impl FnOnce(&mut PendingFile) -> Result<T>) -> Result<T> {
        let mut file = self.batch.create(&self.name)?;
        let filled = fill(&mut file)?;
        self.batch.add(file);
        self.batch.commit()?;
        Ok(filled)
    }
}
