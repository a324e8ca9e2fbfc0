//! The adapters on tensor cores, with their factors and `h` rounded to bf16, as under autocast.
//!
//! A warp holds some columns of the factors in registers and walks down the tokens, so each pass reads its
//! activations once for all projections. Sums across cubes are left as parts, and added in a fixed order.

mod input;
mod output;
mod tile;
mod walk;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::Adapters;
use crate::{
    Activation, Operation,
    gpu::{
        gated::curve,
        mma::WARP,
        product::{View, Write},
        tensor::Matrix,
    },
    memory::gpu::linear::RANKS,
};
use input::{BACKWARD_WARPS, InputsLaunch, Variant, lora_down, lora_down_backward};
use output::{OutputsLaunch, lora_up, lora_up_backward};
use tile::{COLUMNS, FactorLaunch, HALVES, TOKENS};
use walk::{CUBE_COLUMNS, EndsLaunch, SPAN, WARPS, WalkLaunch, lora_join};

const MOST_PROJECTIONS: usize = 3;
/// The tiles of tokens that repay a cube for loading its factors.
const STEPS: usize = 16;
/// About as many warps as the largest cards run at once.
const RESIDENT_WARPS: usize = 2048;
/// An adapter's gradient is summed over the tokens in at most this many parts.
const GRADIENT_PARTS: usize = 16;

/// Adapters whose shapes suit the kernels. Wider ones than [`RANKS`] take a pass for each slice of that many.
pub(in crate::gpu) struct Tiled<'a> {
    adapters: &'a Adapters,
    tokens: usize,
}

/// Where the adapters' share of the input's gradient goes.
pub(in crate::gpu) enum InputGradient<'a> {
    Unwanted,
    Plain(&'a Matrix, Write),
    /// The input is a gate and `up`. Their gradient `out` is made from the adapters' share and from `base`.
    Gated {
        activation: Activation,
        base: &'a Matrix,
        out: &'a Matrix,
    },
}

impl Adapters {
    pub(in crate::gpu) fn tiled(&self, tokens: usize) -> Option<Tiled<'_>> {
        let mut widths = self.outputs.iter().map(|outputs| outputs.len()).chain([self.a.cols]);
        let suits = self.gpu.has_mma_for(Operation::Linear)
            && self.outputs.len() <= MOST_PROJECTIONS
            && widths.all(|width| width.is_multiple_of(SPAN * COLUMNS));
        suits.then_some(Tiled { adapters: self, tokens })
    }
}

impl Tiled<'_> {
    pub(in crate::gpu) fn slices(&self) -> usize {
        self.adapters.b.cols.div_ceil(RANKS)
    }

    /// Returns each slice's `h`. If `gated`, `x` is a gate and `up`, and their activation goes to the matrix given.
    pub(in crate::gpu) fn down(&self, x: &Matrix, gated: Option<(Activation, &Matrix)>) -> Vec<Matrix> {
        let Adapters { gpu, a, outputs, .. } = self.adapters;
        let down = |slice| {
            let (x, gated) = match gated {
                Some((_, activated)) if slice > 0 => (activated, None),
                _ => (x, gated),
            };
            let (activation, activated) = gated.unzip();
            let variant = self.variant(activation);
            let across = a.cols.div_ceil(variant.warps() * SPAN * COLUMNS);
            let parts = self.low_rank_parts(across * outputs.len());
            let (grid, walk) = self.walk(across, usize::MAX);
            // SAFETY: tokens are clamped to the matrices' rows, and a warp beyond their columns touches none.
            unsafe {
                lora_down::launch_unchecked(
                    &gpu.client,
                    grid,
                    cube(variant.warps()),
                    x.words(),
                    a.arg(),
                    self.token_keys().into(),
                    activated.map(Matrix::words).into(),
                    parts.arg(),
                    self.factor_a(slice),
                    self.inputs(activation),
                    walk,
                    variant,
                );
            }
            self.join(&parts, ends(outputs.iter().map(|_| across)))
        };
        (0..self.slices()).map(down).collect()
    }

    /// Writes `h Bᵀ` to `y`.
    pub(in crate::gpu) fn up(&self, h: &[Matrix], y: &Matrix, write: Write) {
        for (slice, h) in h.iter().enumerate() {
            let (grid, walk) = self.walk(self.output_cubes().sum(), usize::MAX);
            let Adapters { gpu, b, .. } = self.adapters;
            // SAFETY: as in `down`.
            unsafe {
                lora_up::launch_unchecked(
                    &gpu.client,
                    grid,
                    cube(WARPS),
                    h.arg(),
                    b.arg(),
                    y.words(),
                    self.factor_b(slice),
                    self.outputs(),
                    walk,
                    write == Write::Add || slice > 0,
                );
            }
        }
    }

    /// Returns the gradient of each slice's `h`, and of B.
    pub(in crate::gpu) fn up_backward(&self, h: &[Matrix], dy: &Matrix) -> (Vec<Matrix>, Matrix) {
        let Adapters { gpu, b, .. } = self.adapters;
        let across = self.output_cubes().sum();
        let db_parts = self.gradient_parts(b, across * WARPS);
        let backward = |(slice, h): (usize, &Matrix)| {
            let dh_parts = self.low_rank_parts(across);
            let (grid, walk) = self.walk(across, db_parts.rows);
            // SAFETY: as in `down`.
            unsafe {
                lora_up_backward::launch_unchecked(
                    &gpu.client,
                    grid,
                    cube(WARPS),
                    dy.words(),
                    h.arg(),
                    b.arg(),
                    dh_parts.arg(),
                    db_parts.arg(),
                    self.factor_b(slice),
                    self.outputs(),
                    walk,
                );
            }
            self.join(&dh_parts, ends(self.output_cubes()))
        };
        (h.iter().enumerate().map(backward).collect(), self.gradient(b, &db_parts))
    }

    /// Returns the gradient of A.
    pub(in crate::gpu) fn down_backward(&self, x: &Matrix, dh: &[Matrix], dx: InputGradient) -> Matrix {
        let Adapters { gpu, a, .. } = self.adapters;
        let (activation, base, out, adds) = match dx {
            InputGradient::Unwanted => (None, None, None, false),
            InputGradient::Plain(out, write) => (None, None, Some(out), write == Write::Add),
            InputGradient::Gated { activation, base, out } => {
                (Some(activation), Some(base), Some(out), false)
            }
        };
        assert!(activation.is_none() || dh.len() == 1, "a gate's gradient needs every rank at once");
        let across = a.cols.div_ceil(BACKWARD_WARPS * COLUMNS);
        let da_parts = self.gradient_parts(a, across * BACKWARD_WARPS);
        for (slice, dh) in dh.iter().enumerate() {
            let (grid, walk) = self.walk(across, da_parts.rows);
            let has_gradient = out.is_some();
            // SAFETY: as in `down`.
            unsafe {
                lora_down_backward::launch_unchecked(
                    &gpu.client,
                    grid,
                    cube(BACKWARD_WARPS),
                    x.words(),
                    dh.arg(),
                    a.arg(),
                    self.token_keys().into(),
                    base.map(Matrix::words).into(),
                    out.map(Matrix::words).into(),
                    da_parts.arg(),
                    self.factor_a(slice),
                    self.inputs(activation),
                    walk,
                    Variant {
                        has_gradient,
                        adds: adds || has_gradient && slice > 0,
                        ..self.variant(activation)
                    },
                );
            }
        }
        self.gradient(a, &da_parts)
    }

    fn steps(&self) -> usize {
        self.tokens.div_ceil(TOKENS)
    }

    /// A grid that is `across` cubes wide and at most `most_down` long.
    fn walk(&self, across: usize, most_down: usize) -> (CubeCount, WalkLaunch) {
        let steps = self.steps().div_ceil(most_down).max(STEPS);
        let down = self.steps().div_ceil(steps);
        (CubeCount::Static(across as u32, down as u32, 1), WalkLaunch::new(self.tokens, steps))
    }

    /// A row for each cube down the tokens. Each is written and read again, so there are only enough to fill a card.
    fn gradient_parts(&self, factor: &Matrix, warps_across: usize) -> Matrix {
        let steps =
            self.steps().div_ceil((RESIDENT_WARPS / warps_across).clamp(1, GRADIENT_PARTS)).max(STEPS);
        self.adapters.gpu.empty([self.steps().div_ceil(steps), factor.len()], DType::F32)
    }

    fn gradient(&self, factor: &Matrix, parts: &Matrix) -> Matrix {
        let gradient = self.adapters.gpu.empty(factor.shape(), DType::F32);
        self.adapters.gpu.sum_parts(parts, 1.0, &View::of(&gradient));
        gradient
    }

    fn low_rank_parts(&self, count: usize) -> Matrix {
        self.adapters.gpu.empty([count, self.steps() * TOKENS * RANKS], DType::F32)
    }

    /// Low-rank values in bf16, two to a word, in the order of the tensor cores' fragments.
    fn join(&self, parts: &Matrix, ends: EndsLaunch) -> Matrix {
        let Adapters { gpu, outputs, scale, .. } = self.adapters;
        let (low, len) = (gpu.empty([outputs.len(), parts.cols / 2], DType::F32), self.steps() * HALVES);
        let (grid, cube) = gpu.spread(outputs.len() * len);
        lora_join::launch(&gpu.client, grid, cube, parts.arg(), low.arg(), ends, len, *scale);
        low
    }

    fn ranks(&self, slice: usize) -> usize {
        RANKS.min(self.adapters.b.cols - slice * RANKS)
    }

    fn factor_a(&self, slice: usize) -> FactorLaunch {
        let inputs = self.adapters.a.cols;
        FactorLaunch::new(slice * RANKS * inputs, inputs, 1, self.ranks(slice), self.adapters.a.len())
    }

    fn factor_b(&self, slice: usize) -> FactorLaunch {
        FactorLaunch::new(slice * RANKS, 1, self.adapters.b.cols, self.ranks(slice), self.adapters.b.len())
    }

    fn token_keys(&self) -> Option<BufferArg> {
        self.adapters.masks.as_ref().map(|masks| masks.token_keys.arg())
    }

    fn inputs(&self, activation: Option<Activation>) -> InputsLaunch {
        let Adapters { a, b, masks, outputs, .. } = self.adapters;
        let scalars = |projection| masks.as_ref().map_or([0; 2], |masks| masks.scalars(projection));
        let keys = (0..outputs.len()).map(|projection| scalars(projection)[0]).collect();
        InputsLaunch::new(
            a.cols,
            b.cols * a.cols,
            keys,
            scalars(0)[1],
            curve(activation.unwrap_or(Activation::Silu)),
        )
    }

    fn variant(&self, activation: Option<Activation>) -> Variant {
        let Adapters { masks, outputs, .. } = self.adapters;
        let (masked, gated) = (masks.is_some(), activation.is_some());
        Variant { projections: outputs.len(), masked, gated, has_gradient: false, adds: false }
    }

    fn output_cubes(&self) -> impl Iterator<Item = usize> {
        self.adapters.outputs.iter().map(|outputs| outputs.len().div_ceil(CUBE_COLUMNS))
    }

    fn outputs(&self) -> OutputsLaunch {
        OutputsLaunch::new(
            ends(self.adapters.outputs.iter().map(|outputs| outputs.len())),
            ends(self.output_cubes()),
        )
    }
}

fn cube(warps: usize) -> CubeDim {
    CubeDim::new_1d((warps * WARP) as u32)
}

fn ends(mut lengths: impl Iterator<Item = usize>) -> EndsLaunch {
    let mut end = 0;
    let [first, second, third] = [(); MOST_PROJECTIONS].map(|()| {
        end += lengths.next().unwrap_or(0);
        end
    });
    EndsLaunch::new(first, second, third)
}
