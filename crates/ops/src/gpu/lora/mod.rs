//! The adapters' thin products: `h = scale dropout(x) Aᵀ` and `y += h Bᵀ`. Kernels draw the dropout masks as they read.

mod mask;
mod plain;
mod tiled;

use std::ops::Range;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{Gpu, product::View, tensor::Matrix};
use crate::{Frozen, Lora, frozen::stacked};
use mask::Masks;
pub(super) use mask::mix;
pub(super) use tiled::{InputGradient, Tiled};

pub(super) struct Adapters {
    gpu: Gpu,
    a: Matrix,
    b: Matrix,
    /// The adapters' scale, times what keeps the mean under dropout: the kernels' masks are zero or one.
    scale: f32,
    masks: Option<Masks>,
    /// Each projection's columns of `y`, which are also its rows of B.
    outputs: Vec<Range<usize>>,
}

impl Adapters {
    pub(super) fn new(gpu: &Gpu, lora: &Lora, projections: &[Frozen], tokens: usize) -> Self {
        let (a, b) = (Matrix::of(&lora.a), Matrix::of(&lora.b));
        let outputs = Vec::from_iter(stacked(projections).map(|(outputs, _)| outputs));
        assert_eq!(a.shape(), [outputs.len() * b.cols, projections[0].cols], "the shape of LoRA's A");
        assert_eq!(b.rows, outputs[outputs.len() - 1].end, "the rows of LoRA's B");
        assert_eq!([a.dtype(), b.dtype()], [DType::F32; 2], "the types of LoRA's A and B");
        let scale = lora.scale * lora.dropout.as_ref().map_or(1.0, |dropout| dropout.kept());
        let masks = lora.dropout.as_ref().map(|dropout| Masks::new(gpu, dropout, tokens));
        Self { gpu: gpu.clone(), a, b, scale, masks, outputs }
    }
}

impl Gpu {
    /// Writes to `out` the sum of the matrices of its shape that `parts` holds, in their order, times `scale`.
    fn sum_parts(&self, parts: &Matrix, scale: f32, out: &View) {
        let (window, [rows, cols]) = (out.window, out.window.shape);
        let ((cubes, dim), [row_stride, col_stride]) = (self.spread(rows * cols), window.strides());
        let place = PlaceLaunch::new(rows * cols, cols, window.offset, row_stride, col_stride);
        sum_parts::launch(&self.client, cubes, dim, parts.arg(), out.matrix.arg(), place, scale);
    }
}

#[derive(CubeLaunch, CubeType)]
struct Place {
    len: usize,
    cols: usize,
    offset: usize,
    row_stride: usize,
    col_stride: usize,
}

#[cube(launch)]
fn sum_parts(parts: &[f32], out: &mut [f32], place: Place, scale: f32) {
    if ABSOLUTE_POS < place.len {
        let mut sum = 0.0f32;
        for part in 0..parts.len() / place.len {
            sum += parts[part * place.len + ABSOLUTE_POS];
        }
        let (row, col) = (ABSOLUTE_POS / place.cols, ABSOLUTE_POS % place.cols);
        out[place.offset + row * place.row_stride + col * place.col_stride] = sum * scale;
    }
}
