//! An exported GGUF file as a checkpoint, so that the engine can run what servers will load.

use std::path::{Path, PathBuf};

use tooltune_weights::{Checkpoint, Family, ModelConfig, Tensors, Weight, WeightsError};

use crate::gguf::GgufFile;
use crate::{ExportError, Result, architecture};

/// Opens a file that was exported from a model of this config. One that has changed since is an error.
pub fn read_gguf(path: &Path, config: &ModelConfig) -> Result<Checkpoint> {
    let damaged = |problem: String| ExportError::Damaged { path: path.to_owned(), problem };
    let file = GgufFile::open(path).map_err(|error| damaged(error.to_string()))?;
    for weight in Weight::all(config) {
        let (name, shape) = (architecture::name(config.family, weight), weight.stored_shape(config));
        if file.shape(&name) != Some(&shape) {
            return Err(damaged(format!("it has no {name} of shape {shape:?}, so it is of another model")));
        }
    }
    Ok(Checkpoint::new(config.clone(), Stored { file, path: path.to_owned(), config: config.clone() }))
}

struct Stored {
    file: GgufFile,
    path: PathBuf,
    config: ModelConfig,
}

impl Tensors for Stored {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<(), WeightsError> {
        let Self { file, path, config } = self;
        let (group, cols) = (architecture::row_group(config, weight), weight.shape(config).1);
        let rows = first / cols / group * group..(first + out.len()).div_ceil(cols).next_multiple_of(group);
        let stored = file.rows(&architecture::name(config.family, weight), rows.clone());
        let stored = stored.map_err(|cause| WeightsError::Read { path: path.clone(), cause })?;

        let mut values = vec![0.0; stored.len()];
        for (row, stored) in stored.chunks_exact(cols).enumerate() {
            values[architecture::checkpoint_row(row, group) * cols..][..cols].copy_from_slice(stored);
        }
        out.copy_from_slice(&values[first - rows.start * cols..][..out.len()]);
        if weight.is_norm() && config.family == Family::Gemma3 {
            let factor = architecture::gain_factor(config, weight);
            out.iter_mut().for_each(|gain| *gain = *gain / factor - 1.0);
        }
        Ok(())
    }
}

/// Whether `tune` wrote this file and its checksum still holds.
pub fn is_intact_gguf(path: &Path) -> bool {
    GgufFile::open(path).is_ok()
}
