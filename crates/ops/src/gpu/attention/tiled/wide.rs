//! Heads of 512, which are too wide for one warp's registers.
//!
//! A cube owns one run of tokens, and a team's four warps take it as if it were a block: the first two hold the left
//! halves of its heads, and the others the right halves. Each makes the scores of its half, adds its partner's, and
//! sums its half of the result. The halves of a visited run take two slots, so there is no room to copy a run ahead.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;

use super::{
    Attention, BLOCK, Column, RUN, Sizes, TEAM, Tiling,
    backward::{Saved, SavedLaunch, hold, into_term, multiply, team},
    exchange::Exchange,
    forward::Softmax,
    fragments::{SCORES, own_column, own_row, write, zeros},
    mask::{Mask, Visits},
    slots::{Slots, await_copies},
};
use crate::gpu::{
    mma::{Accumulator, TileRow},
    tensor::Matrix,
};

pub(super) const HEAD: usize = 512;
/// The first of the two slots of each term's factor: queries or keys, and the output's gradient or values.
const TERM_0: usize = 0;
const TERM_1: usize = 2;

impl Attention {
    fn cube_a_run(&self, tiling: Tiling, heads: usize) -> (CubeCount, CubeDim) {
        let runs = self.qkv.rows.div_ceil(RUN);
        (CubeCount::Static(heads as u32, runs as u32, 1), CubeDim::new_1d(tiling.units() as u32))
    }

    pub(super) fn wide_forward(&self, tiling: Tiling, output: &Matrix) {
        let (grid, cube) = self.cube_a_run(tiling, self.heads.query);
        let (client, visits) = (&self.gpu.client, self.visits(self.forest.keys_of_queries(&self.gpu)));
        let (qkv, output, log_sums) = (self.qkv.words(), output.words(), self.log_sums.arg());
        // SAFETY: tokens are clamped to the matrices' rows, and the other arrays are padded to whole blocks.
        unsafe {
            tiled_wide_attention::launch_unchecked(
                client,
                grid,
                cube,
                qkv,
                visits,
                output,
                log_sums,
                self.sizes(),
                tiling,
            );
        }
    }

    pub(super) fn wide_backward(&self, tiling: Tiling, output: &Matrix, dy: &Matrix, gradient: &Matrix) {
        let (client, tiling, dots) = (&self.gpu.client, Tiling { teams: 2, ..tiling }, self.dots(output, dy));
        let saved = || SavedLaunch::new(self.qkv.words(), dy.words(), self.log_sums.arg(), dots.arg());
        let (grid, cube) = self.cube_a_run(tiling, self.heads.query);
        let visits = self.visits(self.forest.keys_of_queries(&self.gpu));
        // SAFETY: as in the forward pass.
        unsafe {
            tiled_wide_queries::launch_unchecked(
                client,
                grid,
                cube,
                saved(),
                visits,
                gradient.words(),
                self.sizes(),
                tiling,
            );
        }
        let (grid, cube) = self.cube_a_run(tiling, self.heads.key_value);
        let visits = self.visits(self.forest.queries_of_keys(&self.gpu));
        // SAFETY: as in the forward pass.
        unsafe {
            tiled_wide_keys::launch_unchecked(
                client,
                grid,
                cube,
                saved(),
                visits,
                gradient.words(),
                self.sizes(),
                tiling,
            );
        }
    }
}

/// Which half of a head this warp holds.
#[cube]
fn side() -> usize {
    UNIT_POS as usize % TEAM / comptime![TEAM / 2]
}

/// One half of a head, as a head of its own.
#[cube]
fn half_of(column: &Column, side: usize) -> Column {
    Column { head: 2 * column.head + side, heads: 2 * column.heads, tokens: column.tokens }
}

/// Starts to copy both halves of the run at `first`, to `slot` and the next.
#[cube]
fn fetch_halves(slots: &mut Slots, matrix: &[TileRow], column: &Column, first: usize, slot: usize) {
    slots.fetch(matrix, &half_of(column, 0usize), first, slot);
    slots.fetch(matrix, &half_of(column, 1usize), first, slot + 1);
}

/// The run that a cube owns.
#[derive(CubeType)]
struct Own {
    first: usize,
    /// Where a block would start that has the run's tokens in this warp's rows. It may wrap below zero.
    as_block: usize,
    /// The visits of the block that the run lies in.
    start: usize,
    end: usize,
}

#[cube]
impl Own {
    fn new(run: usize, visits: &Visits) -> Own {
        let (first, block) = (run * RUN, run * RUN / BLOCK);
        Own {
            first,
            as_block: first - side() * RUN,
            start: visits.start(block),
            end: visits.start(block + 1),
        }
    }

    /// The last queries see the most, so they start first.
    fn of_queries(visits: &Visits, sizes: &Sizes) -> Own {
        Own::new((sizes.tokens - 1) / RUN - CUBE_POS_Y as usize, visits)
    }
}

/// The sum of what the warps of both halves gave as `term`. Both get the same bits.
#[cube]
fn whole_scores(exchange: &Exchange, term: usize) -> Array<f32> {
    let mut scores = exchange.take(term);
    let partners = exchange.take_from(term, UNIT_POS as usize + comptime![TEAM / 2]);
    #[unroll]
    for score in 0..SCORES {
        scores[score] += partners[score];
    }
    scores
}

#[cube(launch_unchecked)]
fn tiled_wide_attention(
    qkv: &[TileRow],
    visits: &Visits,
    output: &mut [u32],
    log_sums: &mut [f32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (head, heads, tokens) = (CUBE_POS_X as usize, sizes.heads(), sizes.tokens);
    let own = Own::of_queries(visits, sizes);
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };

    let mut slots = Slots::new(4usize, tiling);
    let mut exchange = Exchange::new(1usize);
    fetch_halves(&mut slots, qkv, &Column { head, heads, tokens }, own.first, TERM_1);
    fetch_halves(&mut slots, qkv, &keys, visits.token(own.start), TERM_0);
    await_copies();
    let queries = slots.hold(TERM_1);
    let mut weighted = zeros(tiling.tiles);
    let mut softmax = Softmax::new(sizes.scale * LOG2_E);

    for visit in own.start..own.end {
        let mask = visits.mask(visit, own.as_block, sizes.window, true);
        await_copies();
        fetch_halves(&mut slots, qkv, &values, visits.token(visit), TERM_1);
        exchange.give(&slots.scores(&queries, TERM_0 + side()), 0usize);
        await_copies();
        if visit + 1 < own.end {
            fetch_halves(&mut slots, qkv, &keys, visits.token(visit + 1), TERM_0);
        }
        let mut scores = whole_scores(&exchange, 0usize);
        mask.hide(&mut scores, f32::NEG_INFINITY);
        softmax.raise_bases(&scores, &mut weighted, tiling);
        softmax.weigh(&mut scores);
        slots.gather(&mut weighted, &scores, TERM_1 + side(), 0usize, 1usize);
    }

    // Both halves write the same log sums.
    let factors = softmax.finish(log_sums, head * sizes.padded + own.as_block);
    let column = half_of(&Column { head, heads: sizes.query_heads, tokens }, side());
    write(&weighted, factors, output, &column, own.as_block, 0usize, 1usize, tiling);
}

/// One term of the scores' gradient. `of_queries` has each query's offset for it, and the block's own start at `first`.
/// The queries are this warp's rows, or else the visited tokens.
#[cube]
fn whole_term(
    exchange: &Exchange,
    #[comptime] term: usize,
    of_queries: &[f32],
    first: usize,
    #[comptime] by_row: bool,
    scale: f32,
    mask: &Mask,
) -> Array<f32> {
    let mut offsets = Array::<f32>::new(SCORES);
    #[unroll]
    for score in 0..SCORES {
        let query = if by_row { own_row(comptime![score / 2 % 2]) } else { own_column(score) };
        offsets[score] = of_queries[first + query];
    }
    let mut products = whole_scores(exchange, term.runtime());
    into_term(&mut products, term.runtime(), &offsets, scale, mask);
    products
}

/// Each team makes the products of its own term, and sums a quarter of the head.
#[cube(launch_unchecked)]
fn tiled_wide_queries(
    saved: &Saved,
    visits: &Visits,
    gradient: &mut [u32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (head, heads, tokens, team) = (CUBE_POS_X as usize, sizes.heads(), sizes.tokens, team(tiling));
    let own = Own::of_queries(visits, sizes);
    let queries = Column { head, heads, tokens };
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };
    let known = head * sizes.padded + own.as_block;

    let mut slots = Slots::new(4usize, tiling);
    let mut exchange = Exchange::new(2usize);
    fetch_halves(&mut slots, &saved.qkv, &queries, own.first, TERM_0);
    fetch_halves(
        &mut slots,
        &saved.dy,
        &Column { head, heads: sizes.query_heads, tokens },
        own.first,
        TERM_1,
    );
    let held = hold(&slots, tiling);
    let mut sums = zeros(comptime![tiling.tiles / tiling.teams]);

    for visit in own.start..own.end {
        fetch_halves(&mut slots, &saved.qkv, &keys, visits.token(visit), TERM_0);
        fetch_halves(&mut slots, &saved.qkv, &values, visits.token(visit), TERM_1);
        let mask = visits.mask(visit, own.as_block, sizes.window, true);
        await_copies();
        exchange.give(&slots.scores(held.index(0usize), 2 * team + side()), team);
        sync_cube();
        let mut pulls = whole_term(&exchange, 0usize, &saved.log_sums, known, true, sizes.scale, &mask);
        multiply(&mut pulls, &whole_term(&exchange, 1usize, &saved.dots, known, true, sizes.scale, &mask));
        slots.gather(&mut sums, &pulls, TERM_0 + side(), team, tiling.teams);
        sync_cube();
    }
    let factors = Accumulator::new(sizes.scale);
    write(&sums, factors, gradient, &half_of(&queries, side()), own.as_block, team, tiling.teams, tiling);
}

/// Team 0 sums the values' gradient, and team 1 the keys'.
#[cube(launch_unchecked)]
fn tiled_wide_keys(
    saved: &Saved,
    visits: &Visits,
    gradient: &mut [u32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (first_head, heads, tokens) = (CUBE_POS_X as usize * sizes.group, sizes.heads(), sizes.tokens);
    let (own, team) = (Own::new(CUBE_POS_Y as usize, visits), team(tiling));
    let keys = Column { head: sizes.keys_of(first_head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };

    let mut slots = Slots::new(4usize, tiling);
    let mut exchange = Exchange::new(2usize);
    fetch_halves(&mut slots, &saved.qkv, &keys, own.first, TERM_0);
    fetch_halves(&mut slots, &saved.qkv, &values, own.first, TERM_1);
    let held = hold(&slots, tiling);
    let mut sums = zeros(tiling.tiles);

    // One loop over visits and heads: with two, what the inner one hoists spills on sm_100.
    for step in own.start * sizes.group..own.end * sizes.group {
        let (visit, head) = (step / sizes.group, first_head + step % sizes.group);
        let run = visits.token(visit);
        fetch_halves(&mut slots, &saved.qkv, &Column { head, heads, tokens }, run, TERM_0);
        fetch_halves(&mut slots, &saved.dy, &Column { head, heads: sizes.query_heads, tokens }, run, TERM_1);
        await_copies();
        exchange.give(&slots.scores(held.index(0usize), 2 * team + side()), team);
        sync_cube();
        let (known, mask) =
            (head * sizes.padded + run, visits.mask(visit, own.as_block, sizes.window, false));
        let mut weights = whole_term(&exchange, 0usize, &saved.log_sums, known, false, sizes.scale, &mask);
        if team == 1 {
            multiply(
                &mut weights,
                &whole_term(&exchange, 1usize, &saved.dots, known, false, sizes.scale, &mask),
            );
        }
        slots.gather(&mut sums, &weights, 2 * (1 - team) + side(), 0usize, 1usize);
        sync_cube();
    }
    let column = half_of(&Column { head: select(team == 0, values.head, keys.head), heads, tokens }, side());
    let factors = Accumulator::new(select(team == 0, 1.0f32, sizes.scale));
    write(&sums, factors, gradient, &column, own.as_block, 0usize, 1usize, tiling);
}
