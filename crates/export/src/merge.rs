//! The values of each exported tensor, a block of rows at a time, with the adapter merged in.

use std::ops::Range;

use half::bf16;
use tooltune_weights::{Adapter, Base, Checkpoint, LoraPair, Nf4Matrix, Weight};

use crate::Result;
use crate::gguf::TensorInfo;

/// About this many values make a block, which then stays in a core's cache from reading to encoding.
const BLOCK_VALUES: usize = 1 << 17;

pub(crate) struct Tensor {
    pub info: TensorInfo,
    pub source: Source,
}

pub(crate) enum Source {
    /// With `interleaved_head`, each head of that many rows is reordered for ggml's RoPE.
    Matrix {
        weight: Weight,
        interleaved_head: Option<usize>,
    },
    Norm {
        weight: Weight,
        factor: f32,
    },
    Values(Vec<f32>),
}

impl Tensor {
    /// Ranges of rows that cover the tensor and split no head. A vector is one row.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        let (rows, step) = match (&self.source, &self.info.shape[..]) {
            (Source::Matrix { interleaved_head, .. }, &[rows, cols]) => {
                (rows, BLOCK_VALUES.div_ceil(cols).next_multiple_of(interleaved_head.unwrap_or(1)))
            }
            _ => (1, 1),
        };
        (0..rows).step_by(step).map(|first| first..rows.min(first + step)).collect()
    }
}

pub(crate) struct Merge<'a> {
    pub checkpoint: &'a Checkpoint,
    pub tuning: Option<(Adapter, Base)>,
}

impl Merge<'_> {
    pub fn rows_of<'a>(&'a self, tensor: &'a Tensor) -> Result<Rows<'a>> {
        // The scales' offset is a mean over the whole matrix, so NF4 cannot be made by the block.
        let nf4 = match (&tensor.source, &self.tuning) {
            (&Source::Matrix { weight: weight @ Weight::Projection(..), .. }, Some((_, Base::Nf4))) => {
                Some(self.checkpoint.nf4_matrix(weight)?)
            }
            _ => None,
        };
        Ok(Rows { merge: self, source: &tensor.source, nf4 })
    }
}

pub(crate) struct Rows<'a> {
    merge: &'a Merge<'a>,
    source: &'a Source,
    nf4: Option<Nf4Matrix>,
}

impl Rows<'_> {
    /// The values of one of [`Tensor::blocks`].
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let checkpoint = self.merge.checkpoint;
        match *self.source {
            Source::Values(ref values) => Ok(values.clone()),
            Source::Norm { weight, factor } => {
                Ok(checkpoint.gain(weight)?.iter().map(|gain| gain * factor).collect())
            }
            Source::Matrix { weight, interleaved_head } => {
                let cols = weight.shape(checkpoint.config()).1;
                let mut values = vec![0.0; rows.len() * cols];
                self.read_frozen(weight, rows.start, &mut values)?;
                if let (Weight::Projection(layer, projection), Some((adapter, _))) =
                    (weight, &self.merge.tuning)
                {
                    add_lora(adapter, &adapter.layers[layer][projection as usize], rows.start, &mut values);
                }
                Ok(match interleaved_head {
                    Some(head_dim) => interleave_halves(&values, head_dim, cols),
                    None => values,
                })
            }
        }
    }

    /// The weights as training saw them or, with no adapter, as they are stored.
    fn read_frozen(&self, weight: Weight, first_row: usize, values: &mut [f32]) -> Result<()> {
        if let Some(nf4) = &self.nf4 {
            nf4.expand_rows(first_row, values);
            return Ok(());
        }
        self.merge.checkpoint.read_rows(weight, first_row, values)?;
        if self.merge.tuning.is_some() {
            values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32());
        }
        Ok(())
    }
}

/// Adds `scale * B A` to the rows from `first_row` on.
fn add_lora(adapter: &Adapter, pair: &LoraPair, first_row: usize, values: &mut [f32]) {
    let cols = pair.a.len() / adapter.r;
    for (row, b) in values.chunks_exact_mut(cols).zip(pair.b.chunks_exact(adapter.r).skip(first_row)) {
        for (b, a) in b.iter().zip(pair.a.chunks_exact(cols)) {
            let factor = adapter.scale() * b;
            row.iter_mut().zip(a).for_each(|(value, a)| *value += factor * a);
        }
    }
}

/// transformers rotates element `i` of a head with `i + head_dim / 2`; ggml's Llama rotates neighbours.
fn interleave_halves(values: &[f32], head_dim: usize, cols: usize) -> Vec<f32> {
    let mut out = Vec::with_capacity(values.len());
    for head in values.chunks_exact(head_dim * cols) {
        let (first, second) = head.split_at(head.len() / 2);
        for (first, second) in first.chunks_exact(cols).zip(second.chunks_exact(cols)) {
            out.extend_from_slice(first);
            out.extend_from_slice(second);
        }
    }
    out
}
