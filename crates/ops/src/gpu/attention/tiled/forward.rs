//! The forward pass: a block of queries visits runs of keys and values.

use cubecl::prelude::*;

use super::{
    Forest, Tiling, last_first, sees,
    workspace::{Column, Workspace, zeros},
};
use crate::gpu::{attention::Sizes, launch::cube_max};

const LOWEST: f32 = f32::MIN;
/// Weights are relative to a score that may lag this far behind the largest, so sums are seldom rescaled.
const LAG: f32 = 5.0;

#[cube(launch_unchecked)]
pub(super) fn tiled_attention<E: Float, N: Size>(
    qkv: &[Vector<E, N>],
    forest: &Forest<N>,
    output: &mut [Vector<E, N>],
    log_sums: &mut [f32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
    #[define(E)] _elem: ElemType,
) {
    let (head, block) = (CUBE_POS_X as usize, last_first(sizes, tiling));
    let (first, heads, tokens) = (block * tiling.block, sizes.heads(), sizes.tokens);
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };

    let mut space = Workspace::<E, N>::new(1usize, tiling);
    let mut queries = space.registers();
    space.hold(&mut queries, 0usize, qkv, &Column { head, heads, tokens }, first);
    let query = forest.token(first + space.own_row());
    let turns = space.turns();
    let mut scores = Array::<Vector<f32, N>>::new(turns);
    let mut weighted = zeros(tiling.tiles, tiling.side);
    let mut base = LOWEST.runtime();
    let mut sum = 0.0f32;

    for visit in forest.visits[block]..forest.visits[block + 1] {
        let run = forest.visits[visit as usize] as usize;
        space.stage(qkv, &keys, run * tiling.run, 0usize);
        space.stage(qkv, &values, run * tiling.run, 1usize);
        sync_cube();
        space.score(&queries, 0usize);
        sync_plane();

        let mut largest = LOWEST.runtime();
        #[unroll]
        for turn in 0..turns {
            let mut vector = space.scores[space.own_score(turn)];
            #[unroll]
            for offset in 0..N::value() {
                let key = forest.token_in(run * tiling.run_width + space.own_column(turn), offset);
                let score =
                    select(sees(&query, &key, sizes.window), vector.extract(offset) * sizes.scale, LOWEST);
                vector.insert(offset, score);
                largest = max(largest, score);
            }
            scores[turn] = vector;
        }
        sync_plane();
        largest = across_row(largest, true, tiling);
        let rises = largest > base + LAG;
        let shrink = select(rises, (base - largest).exp(), 1.0f32);
        // All planes or none: lavapipe takes a plane's barrier for the cube's, and would lose count.
        if cube_max(f32::cast_from(rises && base > LOWEST)) > 0.0 {
            space.rescale(&mut weighted, shrink);
        }
        base = select(rises, largest, base);
        sum *= shrink;

        #[unroll]
        for turn in 0..turns {
            let mut vector = scores[turn];
            #[unroll]
            for offset in 0..N::value() {
                let score = vector.extract(offset);
                let weight = select(score == LOWEST, 0.0f32, (score - base).exp());
                vector.insert(offset, weight);
                sum += weight;
            }
            let at = space.own_score(turn);
            space.weights[at] = Vector::cast_from(vector);
        }
        sync_plane();
        space.gather(&weighted, tiling.tiles, space.first_row, 1usize, 0usize);
        sync_cube();
    }

    sum = across_row(sum, false, tiling);
    let column = Column { head, heads: sizes.query_heads, tokens };
    space.write(&weighted, tiling.tiles, 1.0 / sum, output, &column, first, 0usize);
    if space.own_column(0usize) == 0 {
        log_sums[head * sizes.padded + query.index] = base + sum.ln();
    }
}

/// The largest or the sum of `value` over the units that share a row.
#[cube]
fn across_row(value: f32, #[comptime] largest: bool, #[comptime] tiling: Tiling) -> f32 {
    let mut result = value;
    #[unroll]
    for bit in comptime![tiling.side.ilog2()]..comptime![tiling.plane.ilog2()] {
        let other = plane_shuffle_xor(result, 1u32 << bit);
        if largest {
            result = max(result, other);
        } else {
            result += other;
        }
    }
    result
}
