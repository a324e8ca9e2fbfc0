//! A base model's weights, handed out tensor by tensor in the form that training keeps them.

use std::path::Path;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::shards::Shards;
use crate::{Family, ModelConfig, Nf4Matrix, Norm, Projection, Result, Weight, random};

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

/// Row-major.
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

pub struct Checkpoint {
    config: ModelConfig,
    source: Source,
}

enum Source {
    Files(Shards),
    Random { seed: u64 },
}

impl Checkpoint {
    /// Opens a folder with `config.json` and safetensors. Names, shapes and file sizes are checked now;
    /// values are read when asked for. A vision tower is ignored.
    pub fn open(dir: &Path) -> Result<Self> {
        let config = ModelConfig::from_dir(dir)?;
        Ok(Self { source: Source::Files(Shards::open(dir, &config)?), config })
    }

    /// Seeded weights of a healthy scale, made as they are asked for.
    pub fn random(config: ModelConfig, seed: u64) -> Self {
        Self { config, source: Source::Random { seed } }
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// What the normalized values are multiplied by. Gemma stores this less 1.
    pub fn norm(&self, layer: usize, norm: Norm) -> Result<Vec<f32>> {
        self.gain(Weight::Norm(layer, norm))
    }

    pub fn final_norm(&self) -> Result<Vec<f32>> {
        self.gain(Weight::FinalNorm)
    }

    /// `[vocab_size, hidden_size]`, without Gemma's factor of `sqrt(hidden_size)`.
    pub fn embedding(&self) -> Result<Bf16Matrix> {
        self.bf16_matrix(Weight::Embedding)
    }

    /// `None` when the embedding serves as the head.
    pub fn head(&self) -> Result<Option<Bf16Matrix>> {
        (!self.config.tie_word_embeddings).then(|| self.bf16_matrix(Weight::Head)).transpose()
    }

    pub fn projection(&self, layer: usize, projection: Projection, base: Base) -> Result<Matrix> {
        let weight = Weight::Projection(layer, projection);
        match base {
            Base::Bf16 => self.bf16_matrix(weight).map(Matrix::Bf16),
            Base::Nf4 => self.nf4_matrix(weight).map(Matrix::Nf4),
        }
    }

    /// Quantized from the stored precision, as bitsandbytes does it.
    pub fn nf4_matrix(&self, weight: Weight) -> Result<Nf4Matrix> {
        let (rows, cols) = weight.shape(&self.config);
        Nf4Matrix::quantize_from(rows, cols, |first, out| self.read(weight, first, out))
    }

    /// Fills `out` with a tensor's values, exactly as stored, from the start of `first_row` on.
    pub fn read_rows(&self, weight: Weight, first_row: usize, out: &mut [f32]) -> Result<()> {
        self.read(weight, first_row * weight.shape(&self.config).1, out)
    }

    /// [`Self::norm`] or [`Self::final_norm`], by its tensor.
    pub fn gain(&self, weight: Weight) -> Result<Vec<f32>> {
        let mut gain = vec![0.0; weight.shape(&self.config).1];
        self.read(weight, 0, &mut gain)?;
        if self.config.family == Family::Gemma3 {
            gain.iter_mut().for_each(|value| *value += 1.0);
        }
        Ok(gain)
    }

    pub(crate) fn bf16_matrix(&self, weight: Weight) -> Result<Bf16Matrix> {
        let (rows, cols) = weight.shape(&self.config);
        let mut values: Vec<bf16> = bytemuck::zeroed_vec(rows * cols);
        values.par_chunks_mut(CHUNK).enumerate().try_for_each(|(chunk, values)| {
            let mut wide = vec![0.0; values.len()];
            self.read(weight, chunk * CHUNK, &mut wide).map(|()| values.convert_from_f32_slice(&wide))
        })?;
        Ok(Bf16Matrix { rows, cols, values })
    }

    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        match &self.source {
            Source::Files(shards) => shards.read(weight, first, out),
            Source::Random { seed } => {
                random::fill(&self.config, *seed, weight, first, out);
                Ok(())
            }
        }
    }
}
