//! The contents of `step-N/`.
//!
//! AdamW's moments have an adapter's shapes, so they are stored as two more adapters. That keeps the
//! format free of how the engine happens to stack its tensors.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tooltune_files::{sha256, write_file};
use tooltune_model::{Adapters, Model};
use tooltune_ops::Moments;
use tooltune_weights::Adapter;

use crate::output::{ADAPTER, MANIFEST, PARTS};
use crate::{Output, Result, State, TrainError};

const FORMAT: u32 = 1;
const WEIGHTS: &str = "adapter_model.safetensors";

#[derive(Deserialize)]
struct Versioned {
    format_version: u32,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    step: usize,
    /// The hash of each part's weights.
    sha256: BTreeMap<String, String>,
}

pub(crate) struct Checkpoints<'a> {
    output: Output<'a>,
    model: &'a Model,
    base_model: &'a str,
    /// The step of the checkpoint that was last loaded or saved; zero for none.
    latest: usize,
    latest_at: Instant,
}

impl<'a> Checkpoints<'a> {
    pub(crate) fn new(output: Output<'a>, model: &'a Model, base_model: &'a str) -> Self {
        Self { output, model, base_model, latest: 0, latest_at: Instant::now() }
    }

    /// The checkpoint that a run would resume from if it failed now.
    pub(crate) fn kept(&self) -> Option<PathBuf> {
        (self.latest > 0).then(|| self.output.checkpoint(self.latest))
    }

    /// The time since the last checkpoint, or since the run began or resumed.
    pub(crate) fn age(&self) -> Duration {
        self.latest_at.elapsed()
    }

    /// Runs `work`, and turns a device fault or a full card into an error that names the checkpoint that is kept.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.model.engine().guard(work).map_err(|fault| TrainError::Device { fault, kept: self.kept() })?
    }

    /// Loads the newest checkpoint that is whole. `skipped` gets the error of each newer one.
    pub(crate) fn resume(&mut self, mut skipped: impl FnMut(&TrainError)) -> Result<Option<State>> {
        for step in self.output.steps().into_iter().rev() {
            self.latest = step;
            match self.guard(|| self.load(step)) {
                Ok(state) => return Ok(Some(state)),
                Err(error) if error.is_damage() => skipped(&error),
                Err(error) => return Err(error),
            }
        }
        self.latest = 0;
        Ok(None)
    }

    /// The adapters of a checkpoint.
    pub(crate) fn adapters(&self, step: usize) -> Result<Adapters> {
        self.part(step, ADAPTER)
    }

    fn part(&self, step: usize, name: &str) -> Result<Adapters> {
        let dir = self.output.checkpoint(step);
        let manifest: Manifest = read_versioned(&dir.join(MANIFEST), FORMAT)?;
        if manifest.step != step {
            return Err(TrainError::Damaged {
                path: dir,
                reason: format!("it holds step {}", manifest.step),
            });
        }
        let path = dir.join(name).join(WEIGHTS);
        if manifest.sha256.get(name) != Some(&digest(&path)?) {
            return Err(TrainError::Damaged { path, reason: "it has changed since it was saved".into() });
        }
        self.read(&dir.join(name))
    }

    fn load(&self, step: usize) -> Result<State> {
        let [adapters, first, second] = PARTS.map(|name| self.part(step, name));
        let (adapters, first, second) = (adapters?, first?, second?);
        let pairs = first.tensors().iter().cloned().zip(second.tensors().iter().cloned());
        Ok(State {
            step,
            earlier_steps: 0,
            adapters,
            moments: pairs.map(|(first, second)| Moments { first, second }).collect(),
        })
    }

    /// Writes a checkpoint of `state`, unless its step has one.
    pub(crate) fn save(&mut self, state: &State) -> Result<()> {
        if state.step == self.latest {
            return Ok(());
        }
        let first = state.adapters.map(|index, _| state.moments[index].first.clone());
        let second = state.adapters.map(|index, _| state.moments[index].second.clone());
        self.output.publish(&self.output.checkpoint(state.step), |dir| {
            let mut sha256 = BTreeMap::new();
            for (name, values) in PARTS.into_iter().zip([&state.adapters, &first, &second]) {
                self.write(values, &dir.join(name))?;
                sha256.insert(name.to_owned(), digest(&dir.join(name).join(WEIGHTS))?);
            }
            let manifest = Manifest { format_version: FORMAT, step: state.step, sha256 };
            let json = serde_json::to_vec_pretty(&manifest).expect("numbers and strings are JSON");
            Ok(write_file(&dir.join(MANIFEST), &json)?)
        })?;
        self.latest = state.step;
        self.latest_at = Instant::now();
        Ok(())
    }

    /// Writes the run's result.
    pub(crate) fn finish(&self, adapters: &Adapters) -> Result<()> {
        self.output.publish(&self.output.adapter(None), |dir| self.write(adapters, dir))
    }

    pub(crate) fn read(&self, dir: &Path) -> Result<Adapters> {
        Ok(Adapters::from_stored(&Adapter::load(dir, self.model.architecture())?, self.model))
    }

    pub(crate) fn write(&self, values: &Adapters, dir: &Path) -> Result<()> {
        let architecture = self.model.architecture();
        let stored = self.guard(|| Ok(values.to_stored(architecture)))?;
        Ok(stored.save(dir, architecture, self.base_model)?)
    }
}

/// Reads a JSON file whose `format_version` is at most `known`.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path, known: u32) -> Result<T> {
    let json = fs::read(path).map_err(TrainError::io("read", path))?;
    let damaged =
        |error: serde_json::Error| TrainError::Damaged { path: path.to_owned(), reason: error.to_string() };
    let Versioned { format_version: found } = serde_json::from_slice(&json).map_err(damaged)?;
    if found > known {
        return Err(TrainError::NewerFormat { path: path.parent().unwrap_or(path).to_owned(), found, known });
    }
    serde_json::from_slice(&json).map_err(damaged)
}

fn digest(path: &Path) -> Result<String> {
    File::open(path).and_then(sha256).map_err(TrainError::io("read", path))
}
