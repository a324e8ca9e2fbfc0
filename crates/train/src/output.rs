//! What training keeps in a run's folder. A folder there appears, and disappears, by one rename.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tooltune_files::{FileError, Folder};
use tooltune_weights::ADAPTER_FILES;

use crate::{Result, TrainError};

pub(crate) const ADAPTER: &str = "adapter";
/// A checkpoint's manifest, and its folders.
pub(crate) const MANIFEST: &str = "checkpoint.json";
pub(crate) const PARTS: [&str; 3] = [ADAPTER, "first-moment", "second-moment"];
/// The preference stage's pairs, beside its reference's `adapter/`.
pub(crate) const PAIRS: &str = "pairs.json";
/// macOS's Finder leaves this file in every folder that it shows.
const FINDER_FILE: &str = ".DS_Store";

/// The training loop's files within a run's folder.
#[derive(Clone, Copy)]
pub struct Output<'a>(pub &'a Path);

impl Output<'_> {
    pub fn metrics(self) -> PathBuf {
        self.0.join("metrics.jsonl")
    }

    /// TensorBoard finds the file by the `tfevents` in its name.
    pub(crate) fn events(self) -> PathBuf {
        self.0.join("events.out.tfevents.tune")
    }

    pub(crate) fn preference(self) -> PathBuf {
        self.0.join("preference")
    }

    /// Whether a preference stage has begun. Its reference is then trained weights, as a checkpoint is.
    pub fn has_reference(self) -> bool {
        self.preference().join(PAIRS).exists()
    }

    /// A checkpoint's adapter, or else the result, which exists once the run has finished.
    pub fn adapter(self, step: Option<usize>) -> PathBuf {
        step.map_or(self.0.to_owned(), |step| self.checkpoint(step)).join(ADAPTER)
    }

    pub(crate) fn checkpoint(self, step: usize) -> PathBuf {
        self.0.join(format!("step-{step}"))
    }

    /// The steps that have a checkpoint, oldest first.
    pub fn steps(self) -> Vec<usize> {
        let entries = fs::read_dir(self.0).into_iter().flatten().flatten();
        let step = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("step-")?.parse().ok();
        let mut steps: Vec<_> =
            entries.filter_map(step).filter(|&step| self.checkpoint(step).is_dir()).collect();
        steps.sort_unstable();
        steps
    }

    /// Something that the user has put into the adapter's folder or a checkpoint, and [`Self::clear`] would delete.
    pub fn foreign_entry(self) -> Option<PathBuf> {
        let checkpoints = self.steps().into_iter().map(|step| self.checkpoint(step));
        checkpoints.chain([self.adapter(None), self.preference()]).find_map(|dir| foreign_entry(&dir))
    }

    /// Deletes all of training's files, later results first, so that a kill leaves an earlier state of the same run.
    pub fn clear(self, run: &Folder) -> Result<()> {
        run.remove_folder(&self.adapter(None))?;
        self.steps().into_iter().rev().try_for_each(|step| run.remove_folder(&self.checkpoint(step)))?;
        run.remove_folder(&self.preference())?;
        let mut logs = [self.events(), self.metrics()].into_iter().filter(|log| log.exists());
        logs.try_for_each(|log| fs::remove_file(&log).map_err(TrainError::io("remove", &log)))
    }

    /// Keeps the `count` newest checkpoints up to step `done`, the `best`, and any that holds something of the user's.
    pub(crate) fn prune(self, done: usize, count: usize, best: Option<usize>) -> Result<()> {
        let older = self
            .steps()
            .into_iter()
            .rev()
            .filter(|&step| step <= done)
            .skip(count)
            .filter(|&step| Some(step) != best);
        let mut ours = older.map(|step| self.checkpoint(step)).filter(|dir| foreign_entry(dir).is_none());
        Ok(ours.try_for_each(|dir| Folder::lock(self.0)?.remove_folder(&dir))?)
    }

    /// Writes the folder `dir` whole or not at all. What it replaces can only be a damaged checkpoint.
    pub(crate) fn publish(self, dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        match foreign_entry(dir) {
            Some(path) => Err(FileError::Foreign(path).into()),
            None => Folder::lock(self.0)?.write_folder(dir, fill),
        }
    }
}

fn foreign_entry(dir: &Path) -> Option<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().find_map(|entry| {
        match &*entry.file_name().to_string_lossy() {
            name if PARTS.contains(&name) => foreign_entry(&entry.path()),
            name if [MANIFEST, PAIRS, FINDER_FILE].contains(&name) || ADAPTER_FILES.contains(&name) => None,
            _ => Some(entry.path()),
        }
    })
}
