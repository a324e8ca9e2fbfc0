//! The adapters without tensor cores, in f32, for any shape and one projection at a time.
//!
//! Two kernels make all their products. [`narrow`] sums across columns,
//! for `h` and its gradient. [`sweep`] walks down the tokens: it adds to `y`, or sums B's gradient, or
//! sums A's and adds to `x`'s in one pass.

mod narrow;
mod sweep;

use std::ops::Range;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{
    Adapters,
    mask::{Masks, mix},
};
use crate::{
    gpu::{Gpu, product::View, tensor::Matrix},
    memory::gpu::linear::RANKS,
};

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

impl Adapters {
    fn slices(&self) -> impl Iterator<Item = Slice> {
        let rank = self.b.cols;
        self.outputs.iter().enumerate().flat_map(move |(projection, outputs)| {
            let slice = move |first: usize| Slice {
                projection,
                ranks: first..rank.min(first + RANKS),
                outputs: outputs.clone(),
            };
            (0..rank).step_by(RANKS).map(slice)
        })
    }

    /// Adds `h Bᵀ` to `y`, and returns each slice's `h`.
    pub(in crate::gpu) fn forward(&self, x: &Matrix, y: &Matrix) -> Vec<Matrix> {
        let b = self.transposed_b();
        let forward = |slice| {
            let h = self.gpu.narrow(&self.input_side(&slice), x, self.scale);
            self.gpu.sweep(&output_side(&slice, &b), &h, Some(y), None);
            h
        };
        self.slices().map(forward).collect()
    }

    /// Adds the adapters' share to `dx`, and returns the gradients of A and B.
    pub(in crate::gpu) fn backward(
        &self,
        x: &Matrix,
        h: &[Matrix],
        dy: &Matrix,
        dx: Option<&Matrix>,
    ) -> [Matrix; 2] {
        let (gpu, b) = (&self.gpu, self.transposed_b());
        let [da, db] = [&self.a, &self.b].map(|factor| gpu.empty(factor.shape(), DType::F32));
        for (slice, h) in self.slices().zip(h) {
            let (input, output) = (self.input_side(&slice), output_side(&slice, &b));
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

/// What `token`'s mask is drawn from.
#[cube]
fn mask_seed(token_keys: &ComptimeOption<&[u32]>, strip: &Strip, token: usize) -> u32 {
    #[comptime]
    match token_keys {
        ComptimeOption::Some(keys) => mix(keys[min(token, strip.tokens - 1)] ^ strip.projection_key),
        ComptimeOption::None => 0u32.runtime(),
    }
}

/// One for each input of vector `column` that is kept, and zero for each that is dropped.
#[cube]
fn kept_inputs<N: Size>(seed: u32, strip: &Strip, column: usize) -> Vector<f32, N> {
    let first = seed + (column * N::value()) as u32;
    let mut mask = Vector::<f32, N>::empty();
    #[unroll]
    for index in 0..N::value() {
        mask.insert(index, select(mix(first + index as u32) < strip.threshold, 0.0f32, 1.0f32));
    }
    mask
}
