//! What a lane holds of its warp's 16 rows.
//!
//! A lane has two rows, the second 8 below the first. Its scores against a run are four accumulators laid
//! end to end, so score `i` is in its row `i / 2 % 2`.

use cubecl::prelude::*;

use super::{Column, RUN, SIDE, TEAM, Tiling};
use crate::gpu::mma::{self, Accumulator, FragmentA, Pair, WARP, lane, pack, unpack};

/// A lane's scores against one run.
pub(super) const SCORES: usize = SIDE * RUN / WARP;

/// The first row of the block that this warp holds.
#[cube]
pub(super) fn warp_row() -> usize {
    UNIT_POS as usize % TEAM / WARP * SIDE
}

/// Where in the block this lane's row `half` is.
#[cube]
pub(super) fn own_row(#[comptime] half: usize) -> usize {
    warp_row() + lane() / 4 + comptime![8 * half]
}

/// Which token of the run this lane's `score` is against.
#[cube]
pub(super) fn own_column(#[comptime] score: usize) -> usize {
    lane() % 4 * 2 + comptime![score / 4 * 8 + score % 2]
}

/// Sums for `tiles` tiles, each of which is two accumulators wide.
#[cube]
pub(super) fn zeros(#[comptime] tiles: usize) -> Array<Accumulator> {
    mma::zeros(comptime![2 * tiles])
}

/// A factor for each of this lane's rows, to multiply an accumulator by.
#[cube]
pub(super) fn by_row(upper: f32, lower: f32) -> Accumulator {
    let mut factors = Accumulator::new(upper);
    factors.insert(2usize, lower);
    factors.insert(3usize, lower);
    factors
}

/// The largest or the sum of `value` over the four lanes that share a row.
#[cube]
pub(super) fn across_row(value: f32, #[comptime] largest: bool) -> f32 {
    let mut result = value;
    // CubeCL's shuffles take in only the lanes that arrive together.
    sync_plane();
    #[unroll]
    for distance in 1..3u32 {
        let other = plane_shuffle_xor(result, distance);
        if largest {
            result = max(result, other);
        } else {
            result += other;
        }
    }
    result
}

/// The dot product of this lane's row `half` of `left` with the same row of `right`.
#[cube]
pub(super) fn row_dot(
    left: &Array<FragmentA>,
    right: &Array<FragmentA>,
    #[comptime] half: usize,
    #[comptime] tiling: Tiling,
) -> f32 {
    let mut sums = Pair::new(0.0f32);
    #[unroll]
    for at in 0..comptime![2 * tiling.tiles] {
        let (tile, word) = (comptime![at / 2], comptime![at % 2 * 2 + half]);
        sums += unpack(left[tile].extract(word)) * unpack(right[tile].extract(word));
    }
    across_row(sums.extract(0usize) + sums.extract(1usize), false)
}

/// Two to the power of `x`, in one instruction.
#[cube]
pub(super) fn exp2(x: f32) -> f32 {
    let x = f32::cast_from(x);
    let power: f32;
    gpu_asm!("ex2.approx.ftz.f32 {power}, {x};", power = out(_) power, x = in(_) x, options(pure, nomem));
    power
}

/// Writes `sums` times `factors` to the block at `first`. They are part `part` of a head cut into `parts`.
#[cube]
#[allow(clippy::too_many_arguments)]
pub(super) fn write(
    sums: &Array<Accumulator>,
    factors: Accumulator,
    matrix: &mut [u32],
    column: &Column,
    first: usize,
    part: usize,
    #[comptime] parts: usize,
    #[comptime] tiling: Tiling,
) {
    let words = comptime![tiling.tiles * SIDE / 2 / parts];
    #[unroll]
    for half in 0..2usize {
        let token = first + own_row(half);
        if token < column.tokens {
            let start = ((token * column.heads + column.head) * parts + part) * words + lane() % 4;
            let (left, right) = (comptime![2 * half], comptime![2 * half + 1]);
            let factor = factors.extract(left);
            #[unroll]
            for at in 0..comptime![words / 4] {
                let sum = sums[at];
                matrix[start + comptime![4 * at]] =
                    pack(sum.extract(left) * factor, sum.extract(right) * factor);
            }
        }
    }
}
