//! From wide activations to a slice's ranks: `low = scale mask(wide) factorᵀ`.
//!
//! A unit keeps the sums of a few tokens by all ranks in registers, so each value of the factor that it
//! reads from shared memory serves several tokens.

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{RANKS, Side, Strip, activation_index, factor_at, kept_inputs, mask_seed};
use crate::gpu::{Gpu, product::View, tensor::Matrix};

const UNITS: usize = 128;
/// Units that share tokens, and read adjacent vectors of them.
const LANES: usize = 8;
const UNIT_TOKENS: usize = 4;
const CUBE_TOKENS: usize = UNITS / LANES * UNIT_TOKENS;
/// Vectors of each rank of the factor that are in shared memory at once.
const STAGE: usize = 64;
/// The columns are summed in at most this many parts, so that a row of tokens makes enough cubes.
const PARTS: usize = 8;
/// The stride of the lanes' sums: one more than the units, which spreads a column over the memory's banks.
const PADDED: usize = UNITS + 1;

impl Gpu {
    /// Returns `[tokens, ranks]` in f32.
    pub(super) fn narrow(&self, side: &Side, wide: &Matrix, scale: f32) -> Matrix {
        assert_eq!(wide.cols, side.factor.cols, "the width of an adapter's activations");
        let (size, shape) = (side.vector_size(self), [wide.rows, side.ranks.len()]);
        let count = (side.cols.len() / size).div_ceil(STAGE).min(PARTS);
        let parts = self.empty([count, shape[0] * shape[1]], DType::F32);
        // SAFETY: the strip is inside `wide` and the factor, and the kernel keeps to the strip.
        unsafe {
            narrow::launch_unchecked(
                &self.client,
                CubeCount::Static(wide.rows.div_ceil(CUBE_TOKENS) as u32, count as u32, 1),
                CubeDim::new_1d(UNITS as u32),
                size,
                wide.arg(),
                side.factor.arg(),
                side.token_keys().into(),
                parts.arg(),
                side.strip(wide.rows, size),
                wide.elem(),
            );
        }
        let low = self.empty(shape, DType::F32);
        self.sum_parts(&parts, scale, &View::of(&low));
        low
    }
}

#[cube(launch_unchecked)]
fn narrow<E: Float, N: Size>(
    wide: &[Vector<E, N>],
    factor: &[Vector<f32, N>],
    token_keys: ComptimeOption<&[u32]>,
    parts: &mut [f32],
    strip: Strip,
    #[define(E)] _elem: ElemType,
) {
    let unit = UNIT_POS as usize;
    let first_token = CUBE_POS_X as usize * CUBE_TOKENS + unit / LANES * UNIT_TOKENS;
    let mut seeds = Array::<u32>::new(UNIT_TOKENS);
    #[unroll]
    for token in 0..UNIT_TOKENS {
        seeds[token] = mask_seed(&token_keys, &strip, first_token + token);
    }
    let mut sums = Array::<f32>::new(UNIT_TOKENS * RANKS);
    #[unroll]
    for index in 0..UNIT_TOKENS * RANKS {
        sums[index] = 0.0f32;
    }

    let mut staged = Shared::<[Vector<f32, N>]>::new_slice(RANKS * STAGE);
    let mut ahead = Array::<Vector<E, N>>::new(UNIT_TOKENS);
    let mut values = Array::<Vector<f32, N>>::new(UNIT_TOKENS);
    let mut start = CUBE_POS_Y as usize * STAGE;
    while start < strip.width {
        load(wide, &strip, first_token, start + unit % LANES, &mut ahead);
        #[unroll]
        for turn in 0..RANKS * STAGE / UNITS {
            let index = turn * UNITS + unit;
            staged[index] = factor_at(factor, &strip, index / STAGE, start + index % STAGE);
        }
        sync_cube();
        let mut column = unit % LANES;
        while column < min(STAGE, strip.width - start) {
            #[unroll]
            for token in 0..UNIT_TOKENS {
                values[token] = Vector::cast_from(ahead[token]);
                if token_keys.is_some() {
                    values[token] *= kept_inputs::<N>(seeds[token], &strip, start + column);
                }
            }
            // The next loads are under way while these values are multiplied.
            if column + LANES < STAGE {
                load(wide, &strip, first_token, start + column + LANES, &mut ahead);
            }
            #[unroll]
            for rank in 0..RANKS {
                add_dots(&values, staged[rank * STAGE + column], &mut sums, rank);
            }
            column += LANES;
        }
        sync_cube();
        start += CUBE_COUNT_Y as usize * STAGE;
    }
    join_lanes(&sums, &strip, first_token, parts);
}

#[cube]
fn load<E: Float, N: Size>(
    wide: &[Vector<E, N>],
    strip: &Strip,
    first_token: usize,
    column: usize,
    values: &mut Array<Vector<E, N>>,
) {
    #[unroll]
    for token in 0..UNIT_TOKENS {
        values[token] = wide[activation_index(strip, first_token + token, column)];
    }
}

#[cube]
fn add_dots<N: Size>(
    values: &Array<Vector<f32, N>>,
    factor: Vector<f32, N>,
    sums: &mut Array<f32>,
    #[comptime] rank: usize,
) {
    #[unroll]
    for token in 0..UNIT_TOKENS {
        let value = values[token];
        let mut sum = sums[token * RANKS + rank];
        #[unroll]
        for index in 0..N::value() {
            sum = fma(value.extract(index), factor.extract(index), sum);
        }
        sums[token * RANKS + rank] = sum;
    }
}

/// Adds up the lanes' sums, a token at a time, and writes them to this cube's part.
#[cube]
fn join_lanes(sums: &Array<f32>, strip: &Strip, first_token: usize, parts: &mut [f32]) {
    let unit = UNIT_POS as usize;
    let mut shown = Shared::<[f32]>::new_slice(RANKS * PADDED);
    #[unroll]
    for token in 0..UNIT_TOKENS {
        #[unroll]
        for rank in 0..RANKS {
            shown[rank * PADDED + unit] = sums[token * RANKS + rank];
        }
        sync_cube();
        let mut rank = unit % LANES;
        while rank < strip.ranks && first_token + token < strip.tokens {
            let mut sum = 0.0f32;
            #[unroll]
            for lane in 0..LANES {
                sum += shown[rank * PADDED + unit / LANES * LANES + lane];
            }
            parts[(CUBE_POS_Y as usize * strip.tokens + first_token + token) * strip.ranks + rank] = sum;
            rank += LANES;
        }
        sync_cube();
    }
}
