//! A base model's weights, handed out tensor by tensor in the form that training keeps them.

use std::path::Path;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tooltune_files::PendingFile;

use crate::random::{Random, Repeating};
use crate::shards::{SINGLE_FILE, Shards};
use crate::{Architecture, Nf4Matrix, Norm, Projection, Result, Weight, safetensors_header};

/// Values that a thread reads and converts at a time.
const CHUNK: usize = 1 << 16;

/// How the frozen projections are held during training.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    #[default]
    Nf4,
    Bf16,
}

/// A row-major matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct Bf16Matrix {
    pub rows: usize,
    pub cols: usize,
    pub values: Vec<bf16>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Matrix {
    Nf4(Nf4Matrix),
    Bf16(Bf16Matrix),
}

/// Where a checkpoint's values come from.
pub trait Tensors: Send + Sync {
    /// Fills `out` with a tensor's values as transformers stores them, from its element `first` on.
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()>;

    /// The matrix, if it is stored in NF4.
    fn nf4(&self, _: Weight) -> Option<Result<Nf4Matrix>> {
        None
    }

    /// Whether a layer is stored, even if the config does not count it.
    fn has_layer(&self, _: usize) -> bool {
        false
    }
}

pub struct Checkpoint {
    architecture: Architecture,
    tensors: Box<dyn Tensors>,
}

impl Checkpoint {
    pub fn new(architecture: Architecture, tensors: impl Tensors + 'static) -> Self {
        Self { architecture, tensors: Box::new(tensors) }
    }

    /// Opens a folder with `config.json` and safetensors. Names, shapes and file sizes are checked now;
    /// values are read when asked for. Vision and audio towers are ignored.
    pub fn open(dir: &Path) -> Result<Self> {
        let architecture = Architecture::from_dir(dir)?;
        Shards::open(dir, &architecture).map(|shards| Self::new(architecture, shards))
    }

    /// Seeded weights of a healthy scale, made as they are asked for.
    pub fn random(architecture: Architecture, seed: u64) -> Self {
        Self::new(architecture.clone(), Random { architecture, seed })
    }

    /// As [`Self::random`], but every matrix repeats one short run of values. It is far quicker to make, for timing.
    pub fn repeating(architecture: Architecture, seed: u64) -> Self {
        Self::new(architecture.clone(), Repeating::new(Random { architecture, seed }))
    }

    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The number of stored layers past those that the config counts. As in transformers, they are left out.
    pub fn unused_layers(&self) -> usize {
        (self.architecture.layers.len()..).take_while(|&layer| self.tensors.has_layer(layer)).count()
    }

    /// A norm's gain: its stored weight plus [`Architecture::norm_offset`].
    pub fn norm(&self, layer: usize, norm: Norm) -> Result<Vec<f32>> {
        self.gain(Weight::Norm(layer, norm))
    }

    pub fn final_norm(&self) -> Result<Vec<f32>> {
        self.gain(Weight::FinalNorm)
    }

    /// The embedding table, `[vocab_size, hidden_size]`, without [`Architecture::embedding_scale`].
    pub fn embedding(&self) -> Result<Bf16Matrix> {
        self.bf16_matrix(Weight::Embedding)
    }

    /// The output head, or `None` when the embedding serves as the head.
    pub fn head(&self) -> Result<Option<Bf16Matrix>> {
        (!self.architecture.tie_word_embeddings).then(|| self.bf16_matrix(Weight::Head)).transpose()
    }

    pub fn projection(&self, layer: usize, projection: Projection, base: Base) -> Result<Matrix> {
        let weight = Weight::Projection(layer, projection);
        match self.architecture.base_of(layer, projection, base) {
            Base::Bf16 => self.bf16_matrix(weight).map(Matrix::Bf16),
            Base::Nf4 => self.nf4_matrix(weight).map(Matrix::Nf4),
        }
    }

    /// The matrix in NF4: as it is stored, or else quantized as bitsandbytes does it.
    pub fn nf4_matrix(&self, weight: Weight) -> Result<Nf4Matrix> {
        let (rows, cols) = weight.shape(&self.architecture);
        let quantize =
            || Nf4Matrix::quantize_from(rows, cols, |first, out| self.tensors.read(weight, first, out));
        self.tensors.nf4(weight).unwrap_or_else(quantize)
    }

    /// Fills `out` with a tensor's values, exactly as stored, from the start of `first_row` on.
    pub fn read_rows(&self, weight: Weight, first_row: usize, out: &mut [f32]) -> Result<()> {
        self.tensors.read(weight, first_row * weight.shape(&self.architecture).1, out)
    }

    /// [`Self::norm`] or [`Self::final_norm`], by its tensor.
    pub fn gain(&self, weight: Weight) -> Result<Vec<f32>> {
        let mut gain = vec![0.0; weight.shape(&self.architecture).1];
        self.tensors.read(weight, 0, &mut gain)?;
        gain.iter_mut().for_each(|value| *value += self.architecture.norm_offset);
        Ok(gain)
    }

    /// Writes `model.safetensors` in bf16.
    pub fn write_weights(&self, dir: &Path) -> Result<()> {
        let mut file = PendingFile::create(&dir.join(SINGLE_FILE))?;
        file.write(&safetensors_header(self.architecture(), false))?;
        for weight in Weight::all(self.architecture()) {
            file.write(bytemuck::cast_slice(&self.bf16_matrix(weight)?.values))?;
        }
        Ok(file.commit()?)
    }

    /// Any tensor, rounded to bf16.
    pub fn bf16_matrix(&self, weight: Weight) -> Result<Bf16Matrix> {
        let (rows, cols) = weight.shape(&self.architecture);
        let mut values: Vec<bf16> = bytemuck::zeroed_vec(rows * cols);
        values.par_chunks_mut(CHUNK).enumerate().try_for_each(|(chunk, values)| {
            let mut wide = vec![0.0; values.len()];
            self.tensors.read(weight, chunk * CHUNK, &mut wide).map(|()| values.convert_from_f32_slice(&wide))
        })?;
        Ok(Bf16Matrix { rows, cols, values })
    }
}
