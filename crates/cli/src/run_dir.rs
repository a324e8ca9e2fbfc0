//! A run's folder. The training loop writes the metrics, checkpoints and adapter; this is the rest.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use tooltune_export::Quant;

use crate::config::{ConfigFile, Resolved, Values};
use crate::ui::shell_path;

pub const RUNS: &str = "checkpoints";
pub const CONFIG_FILE: &str = "config.toml";
const METRICS_FILE: &str = "metrics.jsonl";
const ADAPTER: &str = "adapter";
const LOCK_FILE: &str = ".lock";

pub struct RunDir(PathBuf);

impl RunDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// The run under `checkpoints/` that finished last.
    pub fn newest_finished() -> Result<Self> {
        let folders = fs::read_dir(RUNS).into_iter().flatten().flatten();
        let runs: Vec<_> =
            folders.map(|entry| Self(entry.path())).filter(|run| run.0.join(CONFIG_FILE).is_file()).collect();
        let finished_at = |run: &Self| fs::metadata(run.0.join(ADAPTER)).and_then(|dir| dir.modified()).ok();
        if let Some((_, newest)) = runs.iter().filter_map(|run| Some((finished_at(run)?, &run.0))).max() {
            return Ok(Self::new(newest));
        }
        match runs.iter().find_map(|run| Some((run, run.steps().pop()?))) {
            Some((run, step)) => bail!(
                "no run under {RUNS}/ has finished; finish one, or take a checkpoint with --run {} --step {step}",
                shell_path(&run.0)
            ),
            None => {
                bail!(
                    "there is no finished run under {RUNS}/; train first, or name a run with --run or --config"
                )
            }
        }
    }

    /// Creates the folder and keeps other trainers out of it until the file is dropped or the process dies.
    pub fn lock(&self) -> Result<File> {
        let file = fs::create_dir_all(&self.0)
            .and_then(|()| File::create(self.0.join(LOCK_FILE)))
            .with_context(|| format!("cannot write to the run folder {self} (train.out)"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another tune is training in {self}; wait for it, or add --set train.out=DIR")
            }
            // Some network file systems have no locks, and training on them must still be possible.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
        }
    }

    /// The run's `config.toml`. Files with a run's names that tune did not write are an error.
    pub fn record(&self) -> Result<Option<ConfigFile>> {
        let path = self.0.join(CONFIG_FILE);
        if !path.exists() {
            ensure!(
                !self.has_weights() && !self.0.join(METRICS_FILE).exists(),
                "{self} holds training output but no {CONFIG_FILE} of tune's; use another folder"
            );
            return Ok(None);
        }
        let record = ConfigFile::read(&path)?;
        ensure!(
            record.resolved.is_some(),
            "{} is not one that tune wrote; use another folder",
            path.display()
        );
        Ok(Some(record))
    }

    pub fn write_record(&self, values: &Values, resolved: &Resolved) -> Result<()> {
        Ok(tooltune_weights::write_file(&self.0.join(CONFIG_FILE), resolved.to_toml(values)?.as_bytes())?)
    }

    pub fn is_finished(&self) -> bool {
        self.0.join(ADAPTER).exists()
    }

    /// Whether there is anything that a change of settings would spoil.
    pub fn has_weights(&self) -> bool {
        self.is_finished() || !self.steps().is_empty()
    }

    /// The final adapter's folder, or a checkpoint's.
    pub fn adapter(&self, step: Option<usize>) -> Result<PathBuf> {
        let path = step.map_or(self.0.clone(), |step| self.checkpoint(step)).join(ADAPTER);
        if path.is_dir() {
            return Ok(path);
        }
        let steps: Vec<_> = self.steps().iter().map(usize::to_string).collect();
        let choice = match steps.join(", ") {
            steps if steps.is_empty() => "it has no checkpoints".to_owned(),
            steps => format!("--step can pick one of its checkpoints: {steps}"),
        };
        match step {
            Some(step) => bail!("{self} has no checkpoint of step {step}; {choice}"),
            None => bail!("{self} has not finished, and `tune train` resumes it; {choice}"),
        }
    }

    /// The last line of the metrics, or null if they are gone.
    pub fn last_metrics(&self) -> serde_json::Value {
        let metrics = fs::read_to_string(self.0.join(METRICS_FILE)).unwrap_or_default();
        metrics.lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default()
    }

    pub fn export_dir(&self) -> PathBuf {
        self.0.join("export")
    }

    /// Deletes what tune wrote, and nothing else. Later results go first, so that what a kill leaves
    /// is an earlier state of the same run.
    pub fn clear(&self) -> Result<()> {
        let exports =
            Quant::ALL.iter().flat_map(|quant| ["model", "base"].map(|of| format!("{of}-{quant}.gguf")));
        for name in ["Modelfile".to_owned()].into_iter().chain(exports) {
            remove(&self.export_dir().join(name), fs::remove_file)?;
        }
        let discarded = self.0.join(".discarded");
        let checkpoints = self.steps().into_iter().rev().map(|step| self.checkpoint(step));
        for folder in [self.0.join(ADAPTER)].into_iter().chain(checkpoints) {
            remove(&discarded, fs::remove_dir_all)?;
            remove(&folder, |folder| fs::rename(folder, &discarded))?;
        }
        remove(&discarded, fs::remove_dir_all)?;
        remove(&self.0.join(METRICS_FILE), fs::remove_file)
    }

    fn checkpoint(&self, step: usize) -> PathBuf {
        self.0.join(format!("step-{step}"))
    }

    fn steps(&self) -> Vec<usize> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let step = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("step-")?.parse().ok();
        let mut steps: Vec<_> =
            entries.filter_map(step).filter(|&step| self.checkpoint(step).is_dir()).collect();
        steps.sort_unstable();
        steps
    }
}

fn remove<'a>(path: &'a Path, how: impl FnOnce(&'a Path) -> io::Result<()>) -> Result<()> {
    match how(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

impl fmt::Display for RunDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
