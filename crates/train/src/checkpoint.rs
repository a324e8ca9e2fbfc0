//! The contents of `step-N/`.
//!
//! AdamW's moments have an adapter's shapes, so they are stored as two more adapters. That keeps the
//! format free of how the engine happens to stack its tensors.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

use digest_io::IoWrapper;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tooltune_files::write_file;
use tooltune_model::{Adapters, Model};
use tooltune_ops::Moments;
use tooltune_weights::Adapter;

use crate::output::{MANIFEST, PARTS};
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
    /// Of each part's weights.
    sha256: BTreeMap<String, String>,
}

pub(crate) struct Checkpoints<'a> {
    pub output: Output<'a>,
    pub model: &'a Model,
    pub base_model: &'a str,
}

impl Checkpoints<'_> {
    /// The newest checkpoint that is whole. `skipped` hears of each that is not.
    pub(crate) fn newest(&self, mut skipped: impl FnMut(&TrainError)) -> Result<Option<State>> {
        for step in self.output.steps().into_iter().rev() {
            match self.load(step) {
                Ok(state) => return Ok(Some(state)),
                Err(error @ TrainError::NewerFormat { .. }) => return Err(error),
                // It may well be whole, and to pass it over would be to train its steps again.
                Err(TrainError::Io { action, path, error }) if error.kind() != ErrorKind::NotFound => {
                    return Err(TrainError::Io { action, path, error });
                }
                Err(error) => skipped(&error),
            }
        }
        Ok(None)
    }

    fn load(&self, step: usize) -> Result<State> {
        let dir = self.output.checkpoint(step);
        let path = dir.join(MANIFEST);
        let json = fs::read(&path).map_err(TrainError::io("read", &path))?;
        let damaged =
            |error: serde_json::Error| TrainError::Damaged { path: path.clone(), reason: error.to_string() };
        let Versioned { format_version } = serde_json::from_slice(&json).map_err(damaged)?;
        if format_version > FORMAT {
            return Err(TrainError::NewerFormat { path: dir, found: format_version, known: FORMAT });
        }
        let manifest: Manifest = serde_json::from_slice(&json).map_err(damaged)?;
        if manifest.step != step {
            return Err(TrainError::Damaged {
                path: dir,
                reason: format!("it holds step {}", manifest.step),
            });
        }
        let part = |name: &str| {
            let path = dir.join(name).join(WEIGHTS);
            if manifest.sha256.get(name) != Some(&digest(&path)?) {
                return Err(TrainError::Damaged { path, reason: "it has changed since it was saved".into() });
            }
            Ok(Adapters::from_stored(&Adapter::load(&dir.join(name), self.model.architecture())?, self.model))
        };
        let [adapters, first, second] = PARTS.map(part);
        let (adapters, first, second) = (adapters?, first?, second?);
        let pairs = first.tensors().iter().cloned().zip(second.tensors().iter().cloned());
        Ok(State {
            step,
            adapters,
            moments: pairs.map(|(first, second)| Moments { first, second }).collect(),
        })
    }

    pub(crate) fn save(&self, state: &State) -> Result<()> {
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
        })
    }

    /// Writes the run's result.
    pub(crate) fn finish(&self, adapters: &Adapters) -> Result<()> {
        self.output.publish(&self.output.adapter(None), |dir| self.write(adapters, dir))
    }

    fn write(&self, values: &Adapters, dir: &Path) -> Result<()> {
        let architecture = self.model.architecture();
        Ok(values.to_stored(architecture).save(dir, architecture, self.base_model)?)
    }
}

fn digest(path: &Path) -> Result<String> {
    let mut hash = IoWrapper(Sha256::new());
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hash))
        .map_err(TrainError::io("read", path))?;
    Ok(hex::encode(hash.0.finalize()))
}
