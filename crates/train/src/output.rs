//! What training keeps in a run's folder. A folder there appears, and disappears, by one rename.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Result, TrainError};

pub(crate) const ADAPTER: &str = "adapter";
/// Where a folder is while it is written or deleted.
const IN_PROGRESS: &str = ".partial";

/// The training loop's files in the run folder that this names.
#[derive(Clone, Copy)]
pub struct Output<'a>(pub &'a Path);

impl Output<'_> {
    pub fn metrics(self) -> PathBuf {
        self.0.join("metrics.jsonl")
    }

    /// A checkpoint's adapter, or else the result, which exists once the run has finished.
    pub fn adapter(self, step: Option<usize>) -> PathBuf {
        step.map_or(self.0.to_owned(), |step| self.checkpoint(step)).join(ADAPTER)
    }

    pub(crate) fn checkpoint(self, step: usize) -> PathBuf {
        self.0.join(format!("step-{step}"))
    }

    /// Those that have a checkpoint, oldest first.
    pub fn steps(self) -> Vec<usize> {
        let entries = fs::read_dir(self.0).into_iter().flatten().flatten();
        let step = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("step-")?.parse().ok();
        let mut steps: Vec<_> =
            entries.filter_map(step).filter(|&step| self.checkpoint(step).is_dir()).collect();
        steps.sort_unstable();
        steps
    }

    /// Deletes it all, later results first, so that a kill leaves an earlier state of the same run.
    pub fn clear(self) -> Result<()> {
        self.remove(&self.adapter(None))?;
        self.steps().into_iter().rev().try_for_each(|step| self.remove(&self.checkpoint(step)))?;
        unless_absent(fs::remove_file(self.metrics()), &self.metrics())
    }

    /// Keeps the `count` newest checkpoints up to step `done`.
    pub(crate) fn prune(self, done: usize, count: usize) -> Result<()> {
        let mut older = self.steps().into_iter().rev().filter(|&step| step <= done).skip(count);
        older.try_for_each(|step| self.remove(&self.checkpoint(step)))
    }

    pub(crate) fn publish(self, dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        // Only a damaged checkpoint can be in the way.
        self.remove(dir)?;
        let partial = self.0.join(IN_PROGRESS);
        fill(&partial)?;
        fs::rename(&partial, dir).map_err(TrainError::io("create", dir))
    }

    /// Also clears what a killed run left in progress.
    fn remove(self, dir: &Path) -> Result<()> {
        let partial = self.0.join(IN_PROGRESS);
        unless_absent(fs::remove_dir_all(&partial), &partial)?;
        unless_absent(fs::rename(dir, &partial).and_then(|()| fs::remove_dir_all(&partial)), dir)
    }
}

fn unless_absent(removal: io::Result<()>, path: &Path) -> Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removal => removal.map_err(TrainError::io("remove", path)),
    }
}
