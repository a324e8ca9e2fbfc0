//! A run's folder. The training loop writes the metrics, checkpoints and adapter; this is the rest.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tooltune_eval::Curves;
use tooltune_files::{Batch, Folder};
use tooltune_train::Output;
use tooltune_weights::ADAPTER_FILES;

use super::adapter::{Origin, StoredAdapter};
use super::report_page::{CONTENTS, PAGE};
use crate::config::{CONFIG_FILE, Config, ConfigFile, RUNS, Values};
use crate::text::shell_path;

const LOCK_FILE: &str = ".lock";

pub struct RunDir(PathBuf);

impl RunDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn of(config: &Config) -> Self {
        Self::new(&config.train.out)
    }

    /// The runs under `checkpoints/`, and the one `elsewhere`.
    fn all(elsewhere: Option<PathBuf>) -> Vec<Self> {
        let folders = fs::read_dir(RUNS).into_iter().flatten().flatten().map(|entry| entry.path());
        folders.chain(elsewhere).map(Self).filter(|run| run.0.join(CONFIG_FILE).is_file()).collect()
    }

    /// The run whose final adapter has this id.
    pub fn of_adapter(id: &str, elsewhere: Option<PathBuf>) -> Option<Self> {
        Self::all(elsewhere).into_iter().find(|run| run.adapter(None).is_ok_and(|adapter| adapter.id == id))
    }

    /// The run that finished last.
    pub fn newest_finished(elsewhere: Option<PathBuf>) -> Result<Self> {
        let runs = Self::all(elsewhere);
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

    /// The recorded config of a run that has weights to resume from.
    pub fn earlier(&self) -> Result<Option<Config>> {
        let record = self.record()?.filter(|_| self.has_weights());
        record.map(|record| Config::new(record, &Values::default())).transpose()
    }

    /// Fails if [`Self::write_record`] would undo the user's edits.
    pub fn claim_record(&self, config: &Config, force: bool) -> Result<()> {
        // `record` has refused any config.toml that is not tune's.
        Folder::lock(&self.0)?.adopt(CONFIG_FILE, |_| true)?;
        if self.has_on_record(config)? {
            Ok(())
        } else {
            Ok(Batch::new(&self.0, force).check([CONFIG_FILE])?)
        }
    }

    fn has_on_record(&self, Config { values, resolved, .. }: &Config) -> Result<bool> {
        Ok(self.record()?.is_some_and(|record| {
            record.values.to_table() == values.in_effect().to_table()
                && record.resolved.as_ref() == Some(resolved)
        }))
    }

    pub fn write_record(&self, config: &Config, force: bool) -> Result<()> {
        if self.has_on_record(config)? {
            return Ok(());
        }
        let mut batch = Batch::new(&self.0, force);
        batch.write(CONFIG_FILE, config.resolved.to_toml(&config.values)?)?;
        Ok(batch.commit()?)
    }

    /// Whether the record is still that of the run that `config` was read from.
    pub fn is_still(&self, config: &Config) -> bool {
        let now =
            self.record().ok().flatten().and_then(|record| Config::new(record, &config.values.free()).ok());
        now.is_some_and(|now| {
            now.resolved.data_fingerprint == config.resolved.data_fingerprint
                && now.values.changes_from(&config.values).is_empty()
        })
    }

    /// Puts the final adapter on record, so that a restart notices if it is edited.
    pub fn record_adapter(&self) -> Result<()> {
        let folder = Folder::lock(&self.0)?;
        Ok(ADAPTER_FILES.iter().try_for_each(|name| folder.record(&format!("adapter/{name}")))?)
    }

    pub fn is_finished(&self) -> bool {
        self.output().adapter(None).exists()
    }

    /// Whether there is an adapter, a checkpoint or a reference, which a change of settings would spoil.
    fn has_weights(&self) -> bool {
        self.is_finished() || !self.output().steps().is_empty() || self.output().has_reference()
    }

    /// The final adapter, or a checkpoint's.
    pub fn adapter(&self, step: Option<usize>) -> Result<StoredAdapter> {
        let path = self.output().adapter(step);
        if path.is_dir() {
            return StoredAdapter::open(&path, step.map_or(Origin::Run, Origin::Checkpoint));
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

    /// Whether the final adapter is that of this step's checkpoint.
    pub fn has_ended_with(&self, step: usize) -> bool {
        matches!([None, Some(step)].map(|step| self.adapter(step)), [Ok(last), Ok(own)] if last.id == own.id)
    }

    /// The curves up to the last step on record.
    pub fn curves(&self) -> Curves {
        let metrics = File::open(self.output().metrics()).map(BufReader::new);
        let lines = metrics.into_iter().flat_map(|file| file.lines().map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_str(&line).ok()).collect()
    }

    /// The files that tell of the run.
    pub fn records(&self) -> [PathBuf; 4] {
        [self.0.join(CONFIG_FILE), self.output().metrics(), self.0.join(CONTENTS), self.0.join(PAGE)]
    }

    pub fn export_dir(&self) -> PathBuf {
        self.0.join("export")
    }

    pub fn output(&self) -> Output<'_> {
        Output(&self.0)
    }
}

impl fmt::Display for RunDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
