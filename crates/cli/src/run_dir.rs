//! A run's folder. The training loop writes the metrics, checkpoints and adapter; this is the rest.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tooltune_export::{MERGED_FILES, Quant};
use tooltune_train::Output;

use crate::config::{Config, ConfigFile, Resolved, Values};
use crate::ui::shell_path;
use crate::{model_card, run_report};

pub const RUNS: &str = "checkpoints";
pub const CONFIG_FILE: &str = "config.toml";
/// Within the folder of exports.
pub const MERGED: &str = "merged";
const LOCK_FILE: &str = ".lock";

pub struct RunDir(PathBuf);

impl RunDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// The run that finished last, of those under `checkpoints/` and one `elsewhere`.
    pub fn newest_finished(elsewhere: Option<PathBuf>) -> Result<Self> {
        let folders = fs::read_dir(RUNS).into_iter().flatten().flatten().map(|entry| entry.path());
        let runs: Vec<_> =
            folders.chain(elsewhere).map(Self).filter(|run| run.0.join(CONFIG_FILE).is_file()).collect();
        let finished_at =
            |run: &Self| fs::metadata(run.output().adapter(None)).and_then(|dir| dir.modified()).ok();
        if let Some((_, newest)) = runs.iter().filter_map(|run| Some((finished_at(run)?, &run.0))).max() {
            return Ok(Self::new(newest));
        }
        match runs.iter().find_map(|run| Some((run, run.output().steps().pop()?))) {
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

    pub fn is_at(&self, path: &Path) -> bool {
        self.0.canonicalize().is_ok_and(|own| path.canonicalize().is_ok_and(|other| other == own))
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
                !self.has_weights() && !self.output().metrics().exists(),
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

    /// The record of a run that has something to go on from.
    pub fn earlier(&self) -> Result<Option<Config>> {
        let record = self.record()?.filter(|_| self.has_weights());
        record.map(|record| Config::new(record, &Values::default())).transpose()
    }

    pub fn write_record(&self, values: &Values, resolved: &Resolved) -> Result<()> {
        Ok(tooltune_weights::write_file(&self.0.join(CONFIG_FILE), resolved.to_toml(values)?.as_bytes())?)
    }

    pub fn is_finished(&self) -> bool {
        self.output().adapter(None).exists()
    }

    /// Whether there is anything that a change of settings would spoil.
    pub fn has_weights(&self) -> bool {
        self.is_finished() || !self.output().steps().is_empty()
    }

    /// The final adapter's folder, or a checkpoint's.
    pub fn adapter(&self, step: Option<usize>) -> Result<PathBuf> {
        let path = self.output().adapter(step);
        if path.is_dir() {
            return Ok(path);
        }
        let steps: Vec<_> = self.output().steps().iter().map(usize::to_string).collect();
        let choice = match steps.join(", ") {
            steps if steps.is_empty() => "it has no checkpoints".to_owned(),
            steps => format!("--step can pick one of its checkpoints: {steps}"),
        };
        match step {
            Some(step) => bail!("{self} has no checkpoint of step {step}; {choice}"),
            None => bail!("{self} has not finished, and `tune train` resumes it; {choice}"),
        }
    }

    /// The final adapter's folder, or else the last checkpoint's.
    pub fn newest_adapter(&self) -> PathBuf {
        self.output().adapter(self.output().steps().pop().filter(|_| !self.is_finished()))
    }

    /// The last line of the metrics, or null if they are gone.
    pub fn last_metrics(&self) -> serde_json::Value {
        let metrics = fs::read_to_string(self.output().metrics()).unwrap_or_default();
        metrics.lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default()
    }

    pub fn export_dir(&self) -> PathBuf {
        self.0.join("export")
    }

    /// Deletes what tune wrote, and nothing else.
    pub fn clear(&self) -> Result<()> {
        let exports =
            Quant::ALL.iter().flat_map(|quant| ["model", "base"].map(|of| format!("{of}-{quant}.gguf")));
        let merged =
            MERGED_FILES.into_iter().chain([model_card::FILE]).map(|name| format!("{MERGED}/{name}"));
        let others = ["Modelfile", model_card::FILE].map(str::to_owned);
        let exports = exports.chain(merged).chain(others).map(|name| self.export_dir().join(name));
        for path in exports.chain([run_report::PAGE, run_report::CONTENTS].map(|name| self.0.join(name))) {
            if path.exists() {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(self.output().clear()?)
    }

    fn output(&self) -> Output<'_> {
        Output(&self.0)
    }
}

impl fmt::Display for RunDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
