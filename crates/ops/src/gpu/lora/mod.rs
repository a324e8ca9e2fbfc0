//! The adapters' thin products, in f32: `h = scale dropout(x) Aᵀ` and `y += h Bᵀ`.
//!
//! Two kernels make them all, and apply the dropout masks as they read. [`narrow`] sums across columns,
//! for `h` and its gradient. [`sweep`] walks down the tokens: it adds to `y`, or sums B's gradient, or
//! sums A's and adds to `x`'s in one pass.

mod mask;
mod narrow;
mod sweep;

use std::ops::Range;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{Gpu, product::View, tensor::Matrix};
use crate::{Frozen, Lora, frozen::stacked, memory::gpu::linear::RANKS};
use mask::Masks;

/// Up to [`RANKS`] ranks of one projection's adapter.
struct Slice {
    projection: usize,
    ranks: Range<usize>,
    /// The projection's columns of `y`, which are also its rows of B.
    outputs: Range<usize>,
}

/// What one slice has to do with one side: rows of A or of Bᵀ, and their columns of `x` or of `y`.
struct Side<'a> {
    factor: &'a Matrix,
    ranks: Range<usize>,
    cols: Range<usize>,
    /// The dropout masks, and the projection whose masks apply.
    masks: Option<(&'a Masks, usize)>,
}

/// A [`Side`] for a kernel. Columns are counted in vectors.
#[derive(CubeLaunch, CubeType)]
struct Strip {
    tokens: usize,
    /// The length of a row, in the activations as in the factor.
    stride: usize,
    first_column: usize,
    width: usize,
    first_rank: usize,
    ranks: usize,
    projection_key: u32,
    threshold: u32,
}

pub(super) struct Adapters {
    gpu: Gpu,
    a: Matrix,
    b: Matrix,
    /// The adapters' scale, times what keeps the mean under dropout: the kernels' masks are zero or one.
    scale: f32,
    masks: Option<Masks>,
    slices: Vec<Slice>,
}

impl Adapters {
    pub(super) fn new(gpu: &Gpu, lora: &Lora, projections: &[Frozen], tokens: usize) -> Self {
        let (a, b) = (Matrix::of(&lora.a), Matrix::of(&lora.b));
        let rank = b.cols;
        assert_eq!(a.shape(), [projections.len() * rank, projections[0].cols], "the shape of LoRA's A");
        assert_eq!(
            b.rows,
            projections.iter().map(|matrix| matrix.rows).sum::<usize>(),
            "the rows of LoRA's B"
        );
        assert_eq!([a.dtype(), b.dtype()], [DType::F32; 2], "the types of LoRA's A and B");
        let slices = stacked(projections).enumerate().flat_map(|(projection, (outputs, _))| {
            let slice = move |first: usize| Slice {
                projection,
                ranks: first..rank.min(first + RANKS),
                outputs: outputs.clone(),
            };
            (0..rank).step_by(RANKS).map(slice)
        });
        let scale = lora.scale * lora.dropout.as_ref().map_or(1.0, |dropout| dropout.kept());
        let masks = lora.dropout.as_ref().map(|dropout| Masks::new(gpu, dropout, tokens));
        Self { gpu: gpu.clone(), a, b, scale, masks, slices: slices.collect() }
    }

    /// Adds `h Bᵀ` to `y`, and returns each slice's `h`.
    pub(super) fn forward(&self, x: &Matrix, y: &Matrix) -> Vec<Matrix> {
        let b = self.transposed_b();
        let forward = |slice| {
            let h = self.gpu.narrow(&self.input_side(slice), x, self.scale);
            self.gpu.sweep(&output_side(slice, &b), &h, Some(y), None);
            h
        };
        self.slices.iter().map(forward).collect()
    }

    /// Adds the adapters' share to `dx`, and returns the gradients of A and B.
    pub(super) fn backward(&self, x: &Matrix, h: &[Matrix], dy: &Matrix, dx: Option<&Matrix>) -> [Matrix; 2] {
        let (gpu, b) = (&self.gpu, self.transposed_b());
        let [da, db] = [&self.a, &self.b].map(|factor| gpu.empty(factor.shape(), DType::F32));
        for (slice, h) in self.slices.iter().zip(h) {
            let (input, output) = (self.input_side(slice), output_side(slice, &b));
            gpu.sweep(&output, h, None, Some((dy, View::of(&db).transposed())));
            let dh = gpu.narrow(&output, dy, self.scale);
            gpu.sweep(&input, &dh, dx, Some((x, View::of(&da))));
        }
        [da, db]
    }

    fn input_side(&self, slice: &Slice) -> Side<'_> {
        let first = slice.projection * self.b.cols;
        Side {
            factor: &self.a,
            ranks: first + slice.ranks.start..first + slice.ranks.end,
            cols: 0..self.a.cols,
            masks: self.masks.as_ref().map(|masks| (masks, slice.projection)),
        }
    }

    /// Bᵀ, which has a row for each rank, as A has.
    fn transposed_b(&self) -> Matrix {
        let transposed = self.gpu.empty([self.b.cols, self.b.rows], DType::F32);
        self.gpu.sum_parts(&self.b, 1.0, &View::of(&transposed).transposed());
        transposed
    }
}

fn output_side<'a>(slice: &Slice, transposed_b: &'a Matrix) -> Side<'a> {
    Side { factor: transposed_b, ranks: slice.ranks.clone(), cols: slice.outputs.clone(), masks: None }
}

impl Side<'_> {
    /// The columns that a unit takes at once, which are a vector of the factor's f32.
    fn vector_size(&self, gpu: &Gpu) -> usize {
        gpu.vector_size(DType::F32, &[self.factor.cols, self.cols.start, self.cols.end, 4])
    }

    fn strip(&self, tokens: usize, vector_size: usize) -> StripLaunch {
        let [key, threshold] = self.masks.map_or([0; 2], |(masks, projection)| masks.scalars(projection));
        let [stride, first, width] =
            [self.factor.cols, self.cols.start, self.cols.len()].map(|columns| columns / vector_size);
        StripLaunch::new(tokens, stride, first, width, self.ranks.start, self.ranks.len(), key, threshold)
    }

    fn token_keys(&self) -> Option<BufferArg> {
        self.masks.map(|(masks, _)| masks.token_keys.arg())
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

/// One vector of the factor, or zeros beyond the strip's ranks or width.
#[cube]
fn factor_at<N: Size>(
    factor: &[Vector<f32, N>],
    strip: &Strip,
    rank: usize,
    column: usize,
) -> Vector<f32, N> {
    let row = strip.first_rank + min(rank, strip.ranks - 1);
    let value = factor[row * strip.stride + strip.first_column + min(column, strip.width - 1)];
    select(rank < strip.ranks && column < strip.width, value, Vector::new(0.0f32))
}

/// Where a vector of the activations is. Beyond the strip it is the nearest inside, so loads need no branch.
#[cube]
fn activation_index(strip: &Strip, token: usize, column: usize) -> usize {
    min(token, strip.tokens - 1) * strip.stride + strip.first_column + min(column, strip.width - 1)
}
