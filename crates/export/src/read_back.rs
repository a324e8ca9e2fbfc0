//! An exported GGUF file as a checkpoint, so that the engine can run what servers will load.

use std::path::{Path, PathBuf};

use tooltune_weights::{Architecture, Checkpoint, Tensors, Weight, WeightsError};

use crate::gguf::GgufFile;
use crate::{ExportError, Result, layout};

/// Opens a file that was exported from a model of this architecture. One that has changed since is an error.
pub fn read_gguf(path: &Path, architecture: &Architecture) -> Result<Checkpoint> {
    let damaged = |problem: String| ExportError::Damaged { path: path.to_owned(), problem };
    let file = GgufFile::open(path).map_err(|error| damaged(error.to_string()))?;
    for weight in Weight::all(architecture) {
        let (name, shape) = (weight.gguf_name(architecture), weight.stored_shape(architecture));
        if file.shape(&name) != Some(&shape) {
            return Err(damaged(format!("it has no {name} of shape {shape:?}, so it is of another model")));
        }
    }
    Ok(Checkpoint::new(
        architecture.clone(),
        Stored { file, path: path.to_owned(), architecture: architecture.clone() },
    ))
}

struct Stored {
    file: GgufFile,
    path: PathBuf,
    architecture: Architecture,
}

impl Tensors for Stored {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<(), WeightsError> {
        let Self { file, path, architecture } = self;
        let (group, cols) = (layout::row_group(architecture, weight), weight.shape(architecture).1);
        let rows = first / cols / group * group..(first + out.len()).div_ceil(cols).next_multiple_of(group);
        let stored = file.rows(&weight.gguf_name(architecture), rows.clone());
        let stored = stored.map_err(|cause| WeightsError::Read { path: path.clone(), cause })?;

        let mut values = vec![0.0; stored.len()];
        for (row, stored) in stored.chunks_exact(cols).enumerate() {
            values[layout::checkpoint_row(row, group) * cols..][..cols].copy_from_slice(stored);
        }
        out.copy_from_slice(&values[first - rows.start * cols..][..out.len()]);
        if weight.is_norm() {
            let factor = layout::gain_factor(architecture, weight);
            out.iter_mut().for_each(|gain| *gain = *gain / factor - architecture.norm_offset);
        }
        Ok(())
    }
}

/// Whether `tune` wrote this file and its checksum still holds.
pub fn is_intact_gguf(path: &Path) -> bool {
    GgufFile::open(path).is_ok()
}
