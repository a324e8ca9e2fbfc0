//! One walk down the tokens, for `total += mask(low factor)`, `gradient = lowᵀ mask(wide)`, or both.
//!
//! A unit keeps one vector of columns of the factor and of its gradient in registers, for all ranks.

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{RANKS, Side, Strip, activation_index, factor_at, kept_inputs, mask_seed};
use crate::gpu::{Gpu, product::View, tensor::Matrix};

/// Units that read adjacent vectors of one token.
const LANES: usize = 32;
/// Groups of lanes, which take turns at the tokens.
const GROUPS: usize = 4;
const UNITS: usize = GROUPS * LANES;
/// Tokens whose loads a unit has under way at once.
const BATCH: usize = 4;
/// Tokens whose `low` is in shared memory at once.
const STAGE: usize = 256;
/// The tokens are summed in at most this many parts.
const PARTS: usize = 16;
/// A token's ranks are read four at a time.
const QUADS: usize = RANKS / 4;

type Quad = Vector<f32, Const<4>>;

impl Gpu {
    /// `low` is `[tokens, ranks]`. `gradient` is `wide`, and the whole factor's gradient, shaped as it is.
    pub(super) fn sweep(
        &self,
        side: &Side,
        low: &Matrix,
        total: Option<&Matrix>,
        gradient: Option<(&Matrix, View)>,
    ) {
        let wide = gradient.as_ref().map(|&(wide, _)| wide);
        let activations = total.or(wide).expect("a sweep has work to do");
        for matrix in total.iter().chain(&wide) {
            let expected = ([low.rows, side.factor.cols], self.dtype);
            assert_eq!((matrix.shape(), matrix.dtype()), expected, "an adapter's activations");
        }
        let (size, count) = (side.vector_size(self), low.rows.div_ceil(STAGE).min(PARTS));
        let parts = wide.map(|_| self.empty([count, side.ranks.len() * side.cols.len()], DType::F32));
        // SAFETY: the strip is inside the activations and the factor, and the kernel keeps to the strip.
        unsafe {
            sweep::launch_unchecked(
                &self.client,
                CubeCount::Static((side.cols.len() / size).div_ceil(LANES) as u32, count as u32, 1),
                CubeDim::new_1d(UNITS as u32),
                size,
                low.arg(),
                side.factor.arg(),
                side.token_keys().into(),
                total.map(Matrix::arg).into(),
                wide.map(Matrix::arg).into(),
                parts.as_ref().map(Matrix::arg).into(),
                side.strip(low.rows, size),
                [side.masks.is_some(), total.is_some(), wide.is_some()],
                activations.elem(),
            );
        }
        if let Some((parts, (_, gradient))) = parts.zip(gradient) {
            self.sum_parts(&parts, 1.0, &gradient.rows(side.ranks.clone()).cols(side.cols.clone()));
        }
    }
}

#[cube(launch_unchecked)]
fn sweep<E: Float, N: Size>(
    low: &[f32],
    factor: &[Vector<f32, N>],
    token_keys: ComptimeOption<&[u32]>,
    mut total: ComptimeOption<&mut [Vector<E, N>]>,
    wide: ComptimeOption<&[Vector<E, N>]>,
    parts: ComptimeOption<&mut [Vector<f32, N>]>,
    strip: Strip,
    // CubeCL's cache key counts the options that are given, but not which they are.
    #[comptime] _given: [bool; 3],
    #[define(E)] _elem: ElemType,
) {
    let column = CUBE_POS_X as usize * LANES + UNIT_POS as usize % LANES;
    let mut factors = Array::<Vector<f32, N>>::new(RANKS);
    let mut sums = Array::<Vector<f32, N>>::new(RANKS);
    #[unroll]
    for rank in 0..RANKS {
        if total.is_some() {
            factors[rank] = factor_at(factor, &strip, rank, column);
        }
        sums[rank] = Vector::new(0.0f32);
    }

    let mut lows = Shared::<[Quad]>::new_slice(STAGE * QUADS);
    let mut seeds = Shared::<[u32]>::new_slice(STAGE);
    let mut totals = Array::<Vector<E, N>>::new(BATCH);
    let mut wides = Array::<Vector<E, N>>::new(BATCH);
    let mut start = CUBE_POS_Y as usize * STAGE;
    while start < strip.tokens {
        let count = min(STAGE, strip.tokens - start);
        stage(low, &token_keys, &strip, start, count, &mut lows, &mut seeds);
        sync_cube();
        let mut first = UNIT_POS as usize / LANES * BATCH;
        while first < count && column < strip.width {
            #[unroll]
            for turn in 0..BATCH {
                let at = activation_index(&strip, start + first + turn, column);
                #[comptime]
                if let ComptimeOption::Some(total) = &total {
                    totals[turn] = total[at];
                }
                #[comptime]
                if let ComptimeOption::Some(wide) = &wide {
                    wides[turn] = wide[at];
                }
            }
            #[unroll]
            for turn in 0..BATCH {
                let token = first + turn;
                let mut kept = Vector::<f32, N>::new(1.0f32);
                if token_keys.is_some() {
                    kept = kept_inputs::<N>(seeds[token], &strip, column);
                }
                let ranks = ranks_of(&lows, token);
                if wide.is_some() {
                    add_outer(&ranks, Vector::cast_from(wides[turn]) * kept, &mut sums);
                }
                #[comptime]
                if let ComptimeOption::Some(total) = &mut total {
                    let sum = fma(combine(&ranks, &factors), kept, Vector::cast_from(totals[turn]));
                    if token < count {
                        total[activation_index(&strip, start + token, column)] = Vector::cast_from(sum);
                    }
                }
            }
            first += GROUPS * BATCH;
        }
        sync_cube();
        start += CUBE_COUNT_Y as usize * STAGE;
    }
    #[comptime]
    if let ComptimeOption::Some(parts) = parts {
        join_groups(&sums, &strip, column, parts);
    }
}

/// Fills shared memory for `count` tokens from `start`. Missing ranks, and the rest of a batch, are zero.
#[cube]
fn stage(
    low: &[f32],
    token_keys: &ComptimeOption<&[u32]>,
    strip: &Strip,
    start: usize,
    count: usize,
    lows: &mut [Quad],
    seeds: &mut [u32],
) {
    let mut index = UNIT_POS as usize;
    while index < count.div_ceil(BATCH) * BATCH * QUADS {
        let token = index / QUADS;
        let row = (start + min(token, count - 1)) * strip.ranks;
        let mut quad = Quad::empty();
        #[unroll]
        for offset in 0..4usize {
            let rank = index % QUADS * 4 + offset;
            let value = low[row + min(rank, strip.ranks - 1)];
            quad.insert(offset, select(token < count && rank < strip.ranks, value, 0.0f32));
        }
        lows[index] = quad;
        if index.is_multiple_of(QUADS) {
            seeds[token] = mask_seed(token_keys, strip, start + token);
        }
        index += UNITS;
    }
}

#[cube]
fn ranks_of(lows: &[Quad], token: usize) -> Array<f32> {
    let mut ranks = Array::<f32>::new(RANKS);
    #[unroll]
    for index in 0..QUADS {
        let quad = lows[token * QUADS + index];
        #[unroll]
        for offset in 0..4usize {
            ranks[index * 4 + offset] = quad.extract(offset);
        }
    }
    ranks
}

#[cube]
fn add_outer<N: Size>(ranks: &Array<f32>, value: Vector<f32, N>, sums: &mut Array<Vector<f32, N>>) {
    #[unroll]
    for rank in 0..RANKS {
        sums[rank] = fma(Vector::new(ranks[rank]), value, sums[rank]);
    }
}

#[cube]
fn combine<N: Size>(ranks: &Array<f32>, factors: &Array<Vector<f32, N>>) -> Vector<f32, N> {
    let mut sum = Vector::<f32, N>::new(0.0f32);
    #[unroll]
    for rank in 0..RANKS {
        sum = fma(Vector::new(ranks[rank]), factors[rank], sum);
    }
    sum
}

/// Adds up the groups' sums, each group one rank in each round, and writes them to this cube's part.
#[cube]
fn join_groups<N: Size>(
    sums: &Array<Vector<f32, N>>,
    strip: &Strip,
    column: usize,
    parts: &mut [Vector<f32, N>],
) {
    let unit = UNIT_POS as usize;
    let mut shown = Shared::<[Vector<f32, N>]>::new_slice(GROUPS * UNITS);
    #[unroll]
    for round in 0..RANKS / GROUPS {
        #[unroll]
        for offset in 0..GROUPS {
            shown[offset * UNITS + unit] = sums[round * GROUPS + offset];
        }
        sync_cube();
        let mut sum = Vector::<f32, N>::new(0.0f32);
        #[unroll]
        for group in 0..GROUPS {
            sum += shown[unit / LANES * UNITS + group * LANES + unit % LANES];
        }
        let rank = round * GROUPS + unit / LANES;
        if rank < strip.ranks && column < strip.width {
            parts[(CUBE_POS_Y as usize * strip.ranks + rank) * strip.width + column] = sum;
        }
        sync_cube();
    }
}
