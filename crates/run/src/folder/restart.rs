//! `--restart`: deletes the results that `tune` wrote in a run's folder, and nothing else.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tooltune_export::Variant;
use tooltune_files::{Batch, FileError, Folder};

use super::dir::RunDir;
use super::migration;
use super::report_page::{CONTENTS, PAGE};

pub struct Restart<'a> {
    pub dir: &'a Path,
    pub force: bool,
}

impl Restart<'_> {
    /// Fails if [`Self::clear`] would delete something of the user's.
    pub fn check(&self) -> Result<()> {
        if let Some(path) = RunDir::new(self.dir).output().foreign_entry().filter(|_| !self.force) {
            bail!(FileError::Foreign(path));
        }
        migration::adopt_page(self.dir, PAGE)?;
        Batch::new(self.dir, self.force).check(self.own_results())?;
        for dir in self.export_folders() {
            let batch = Batch::new(&dir, self.force);
            batch.check(batch.recorded())?;
        }
        Ok(())
    }

    /// Later results go first, so that a kill leaves an earlier state of the same run.
    pub fn clear(&self) -> Result<()> {
        self.check()?;
        for dir in self.export_folders() {
            let mut batch = Batch::new(&dir, self.force);
            batch.recorded().iter().for_each(|name| batch.remove(name));
            batch.commit()?;
            // The folder stays if it holds anything else.
            let _ = fs::remove_dir(dir);
        }
        // An evaluation that ends now must find the run either whole or gone.
        let (lock, run, contents) = (Folder::lock(self.dir)?, RunDir::new(self.dir), self.dir.join(CONTENTS));
        if run.record()?.is_some() && contents.exists() {
            fs::remove_file(&contents).with_context(|| format!("cannot remove {}", contents.display()))?;
        }
        run.output().clear(&lock)?;
        let mut batch = Batch::new(self.dir, self.force);
        self.own_results().iter().for_each(|name| batch.remove(name));
        Ok(batch.commit_in(&lock)?)
    }

    /// The final adapter and the page: not the record, nor a file that `--answers` wrote there.
    fn own_results(&self) -> Vec<String> {
        let recorded = Batch::new(self.dir, false).recorded().into_iter();
        recorded.filter(|name| name.starts_with("adapter/")).chain([PAGE.to_owned()]).collect()
    }

    /// The safetensors folders within `export/`, and then `export/` itself.
    fn export_folders(&self) -> Vec<PathBuf> {
        let exports = RunDir::new(self.dir).export_dir();
        let within = fs::read_dir(&exports).into_iter().flatten().flatten();
        let within = within.filter(|entry| Variant::is_folder_name(&entry.file_name().to_string_lossy()));
        within.map(|entry| entry.path()).chain([exports]).filter(|dir| dir.is_dir()).collect()
    }
}
