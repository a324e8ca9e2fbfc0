//! The backward pass. One team of planes computes a tile's scores, and the other its weights' gradients.
//!
//! With `dot` the product of a query's output and its gradient, a score's gradient is
//! `weight * (weight's gradient - dot)`.

use cubecl::prelude::*;

use super::{
    Forest, PLANES, Tiling, element, last_first, sees,
    workspace::{Column, Workspace, zeros},
};
use crate::gpu::attention::Sizes;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Saved<E: Float, N: Size> {
    qkv: Box<[Vector<E, N>]>,
    dy: Box<[Vector<E, N>]>,
    log_sums: Box<[Vector<f32, N>]>,
    dots: Box<[Vector<f32, N>]>,
}

/// Between the products, the whole cube shares a tile: a unit takes this many vectors of one row.
fn turns(tiling: Tiling) -> usize {
    tiling.block * tiling.run_width / (2 * PLANES * tiling.plane)
}

#[cube]
fn own_column(#[comptime] turn: usize, #[comptime] tiling: Tiling) -> usize {
    (turn * 2 * PLANES * tiling.plane + UNIT_POS as usize) / tiling.block
}

/// A block of queries visits runs of keys and values. Each team sums half of the head.
#[cube(launch_unchecked)]
pub(super) fn tiled_queries<E: Float, N: Size>(
    saved: &Saved<E, N>,
    forest: &Forest<N>,
    gradient: &mut [Vector<E, N>],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
    #[define(E)] _elem: ElemType,
) {
    let (head, block) = (CUBE_POS_X as usize, last_first(sizes, tiling));
    let (first, heads, tokens) = (block * tiling.block, sizes.heads(), sizes.tokens);
    let queries = Column { head, heads, tokens };
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };

    let mut space = Workspace::<E, N>::new(2usize, tiling);
    let mut held = space.registers();
    space.hold(&mut held, 0usize, &saved.qkv, &queries, first);
    space.hold(&mut held, 1usize, &saved.dy, &Column { head, heads: sizes.query_heads, tokens }, first);
    let row = UNIT_POS as usize % tiling.block;
    let query = forest.token(first + row);
    let log_sum = element(&saved.log_sums, head * sizes.padded + query.index);
    let dot = element(&saved.dots, head * sizes.padded + query.index);
    let (team, tiles) = (space.team, comptime![tiling.tiles / 2]);
    let sums = zeros(tiles, tiling.side);

    for visit in forest.visits[block]..forest.visits[block + 1] {
        let run = forest.visits[visit as usize] as usize;
        space.stage(&saved.qkv, &keys, run * tiling.run, 0usize);
        space.stage(&saved.qkv, &values, run * tiling.run, 1usize);
        sync_cube();
        space.score(&held, team);
        sync_cube();
        #[unroll]
        for turn in 0..comptime![turns(tiling)] {
            let column = own_column(turn, tiling);
            let at = row * tiling.run_stride + column;
            let weights = (space.scores[at] * Vector::new(sizes.scale) - Vector::new(log_sum)).exp();
            let mut pulls =
                weights * (space.scores[at + tiling.block * tiling.run_stride] - Vector::new(dot));
            #[unroll]
            for offset in 0..N::value() {
                let seen =
                    sees(&query, &forest.token_in(run * tiling.run_width + column, offset), sizes.window);
                pulls.insert(offset, select(seen, pulls.extract(offset), 0.0f32));
            }
            space.weights[at] = Vector::cast_from(pulls);
        }
        sync_cube();
        space.gather(&sums, tiles, space.first_row, 0usize, team * tiles);
        sync_cube();
    }
    space.write(&sums, tiles, sizes.scale, gradient, &queries, first, team * tiles);
}

/// A block of keys and values visits runs of queries, in each head of its group. The team that holds the
/// keys sums the values' gradient, and the other the keys'.
#[cube(launch_unchecked)]
pub(super) fn tiled_keys<E: Float, N: Size>(
    saved: &Saved<E, N>,
    forest: &Forest<N>,
    gradient: &mut [Vector<E, N>],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
    #[define(E)] _elem: ElemType,
) {
    let (first_head, block) = (CUBE_POS_X as usize * sizes.group(), CUBE_POS_Y as usize);
    let (first, heads, tokens) = (block * tiling.block, sizes.heads(), sizes.tokens);
    let keys = Column { head: sizes.keys_of(first_head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };

    let mut space = Workspace::<E, N>::new(2usize, tiling);
    let mut held = space.registers();
    space.hold(&mut held, 0usize, &saved.qkv, &keys, first);
    space.hold(&mut held, 1usize, &saved.qkv, &values, first);
    let (row, team) = (UNIT_POS as usize % tiling.block, space.team);
    let key = forest.token(first + row);
    let sums = zeros(tiling.tiles, tiling.side);

    for head in first_head..first_head + sizes.group() {
        for visit in forest.visits[block]..forest.visits[block + 1] {
            let run = forest.visits[visit as usize] as usize;
            space.stage(&saved.qkv, &Column { head, heads, tokens }, run * tiling.run, 0usize);
            space.stage(
                &saved.dy,
                &Column { head, heads: sizes.query_heads, tokens },
                run * tiling.run,
                1usize,
            );
            sync_cube();
            space.score(&held, team);
            sync_cube();
            #[unroll]
            for turn in 0..comptime![turns(tiling)] {
                let column = own_column(turn, tiling);
                let (at, queries) = (row * tiling.run_stride + column, run * tiling.run_width + column);
                let (second, known) =
                    (at + tiling.block * tiling.run_stride, head * sizes.padded / N::value() + queries);
                let mut weights = (space.scores[at] * Vector::new(sizes.scale) - saved.log_sums[known]).exp();
                let mut pulls = weights * (space.scores[second] - saved.dots[known]);
                #[unroll]
                for offset in 0..N::value() {
                    let seen = sees(&forest.token_in(queries, offset), &key, sizes.window);
                    weights.insert(offset, select(seen, weights.extract(offset), 0.0f32));
                    pulls.insert(offset, select(seen, pulls.extract(offset), 0.0f32));
                }
                space.weights[at] = Vector::cast_from(weights);
                space.weights[second] = Vector::cast_from(pulls);
            }
            sync_cube();
            space.gather(&sums, tiling.tiles, space.first_score, 1 - team, 0usize);
            sync_cube();
        }
    }
    let summed = Column { head: select(team == 0, values.head, keys.head), heads, tokens };
    space.write(
        &sums,
        tiling.tiles,
        select(team == 0, 1.0f32, sizes.scale),
        gradient,
        &summed,
        first,
        0usize,
    );
}
