//! The forward pass: a block of queries visits runs of keys and values.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;

use super::{
    BLOCK, Column, Tiling,
    fragments::{SCORES, across_row, by_row, exp2, own_column, own_row, write, zeros},
    last_first,
    mask::Visits,
    slots::{Slots, await_copies},
};
use crate::gpu::{
    attention::Sizes,
    mma::{Accumulator, TileRow},
};

const KEYS: usize = 0;
const VALUES: usize = 1;
/// A weight may reach two to this power before its row's base is raised, so sums are seldom rescaled.
const LAG: f32 = 7.0;

/// Writes `log_sums` to base 2.
#[cube(launch_unchecked)]
pub(super) fn tiled_attention(
    qkv: &[TileRow],
    visits: &Visits,
    output: &mut [u32],
    log_sums: &mut [f32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (head, block) = (CUBE_POS_X as usize, last_first(sizes));
    let (first, heads, tokens) = (block * BLOCK, sizes.heads(), sizes.tokens);
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };
    let (start, end) = (visits.start(block), visits.start(block + 1));

    let mut slots = Slots::new(2usize, tiling);
    slots.fetch_block(qkv, &Column { head, heads, tokens }, first, 0usize);
    await_copies();
    let queries = slots.hold(0usize);
    sync_cube();
    slots.fetch(qkv, &keys, visits.token(start), KEYS);
    let mut weighted = zeros(tiling.tiles);
    let mut softmax = Softmax::new(sizes.scale * LOG2_E);

    for visit in start..end {
        let (run, next) = (visits.token(visit), visits.token(min(visit + 1, end - 1)));
        let mask = visits.mask(visit, first, sizes.window, true);
        await_copies();
        slots.fetch(qkv, &values, run, VALUES);
        let mut scores = slots.scores(&queries, KEYS);
        await_copies();
        if visit + 1 < end {
            slots.fetch(qkv, &keys, next, KEYS);
        }
        mask.hide(&mut scores, f32::NEG_INFINITY);
        softmax.raise_bases(&scores, &mut weighted, tiling);
        softmax.weigh(&mut scores);
        slots.gather(&mut weighted, &scores, VALUES, 0usize, 1usize);
    }

    let factors = softmax.finish(log_sums, head * sizes.padded + first);
    let column = Column { head, heads: sizes.query_heads, tokens };
    write(&weighted, factors, output, &column, first, 0usize, 1usize, tiling);
}

/// The online softmax of a lane's two rows, in powers of two.
#[derive(CubeType)]
pub(super) struct Softmax {
    scale: f32,
    /// The scaled score whose weight is 1. It is finite, so a hidden score weighs 0 even before any is seen.
    bases: Array<f32>,
    /// Of this lane's weights alone.
    sums: Array<f32>,
}

#[cube]
impl Softmax {
    pub(super) fn new(scale: f32) -> Self {
        let mut bases = Array::<f32>::new(2usize);
        let mut sums = Array::<f32>::new(2usize);
        #[unroll]
        for half in 0..2usize {
            bases[half] = f32::MIN;
            sums[half] = 0.0f32;
        }
        Softmax { scale, bases, sums }
    }

    /// If any of the warp's `scores` is too far above its base, moves every base up to its row's largest.
    pub(super) fn raise_bases(
        &mut self,
        scores: &Array<f32>,
        weighted: &mut Array<Accumulator>,
        #[comptime] tiling: Tiling,
    ) {
        let mut largest = Array::<f32>::new(2usize);
        #[unroll]
        for half in 0..2usize {
            let mut most = scores[comptime![2 * half]];
            #[unroll]
            for at in 1..comptime![SCORES / 2] {
                most = max(most, scores[comptime![at / 2 * 4 + 2 * half + at % 2]]);
            }
            largest[half] = most * self.scale;
        }
        let excess = max(largest[0] - self.bases[0], largest[1] - self.bases[1]);
        // CubeCL's votes take in only the lanes that arrive together.
        sync_plane();
        if plane_any(excess > LAG) {
            let mut shrink = Array::<f32>::new(2usize);
            #[unroll]
            for half in 0..2usize {
                let base = max(self.bases[half], across_row(largest[half], true));
                shrink[half] = exp2(self.bases[half] - base);
                self.bases[half] = base;
                self.sums[half] *= shrink[half];
            }
            let factors = by_row(shrink[0], shrink[1]);
            #[unroll]
            for at in 0..comptime![2 * tiling.tiles] {
                weighted[at] *= factors;
            }
        }
    }

    /// Writes the log sums of the block whose own start at `first`, and returns the factors that normalize its rows.
    pub(super) fn finish(&mut self, log_sums: &mut [f32], first: usize) -> Accumulator {
        #[unroll]
        for half in 0..2usize {
            let sum = across_row(self.sums[half], false);
            self.sums[half] = sum;
            if own_column(0usize) == 0 {
                log_sums[first + own_row(half)] = self.bases[half] + sum.ln() * LOG2_E;
            }
        }
        by_row(1.0 / self.sums[0], 1.0 / self.sums[1])
    }

    /// Turns `scores` into weights, and adds those to the sums.
    pub(super) fn weigh(&mut self, scores: &mut Array<f32>) {
        #[unroll]
        for score in 0..SCORES {
            let half = comptime![score / 2 % 2];
            let weight = exp2(scores[score] * self.scale - self.bases[half]);
            scores[score] = weight;
            self.sums[half] += weight;
        }
    }
}
