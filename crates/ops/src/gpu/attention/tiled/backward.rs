//! The backward pass.
//!
//! With `dot` the product of a query's output and its gradient, a score's gradient is
//! `weight * (weight's gradient - dot)`. Its two terms each take one product: term 0 of queries and keys, and
//! term 1 of the output's gradient and values. With two teams, each makes the term of its own number.
//!
//! Slots 0 and 1 hold the visited run for the two terms while the next arrives in 2 and 3, and then they swap.

use std::f32::consts::LOG2_E;

use cubecl::{frontend::barrier::copy_async, prelude::*};

use super::{
    BLOCK, Column, RUN, TEAM, Tiling,
    exchange::Exchange,
    fragments::{SCORES, exp2, own_column, own_row, row_dot, write, zeros},
    last_first,
    mask::{Mask, Visits},
    slots::{Slots, await_copies},
};
use crate::gpu::{
    attention::Sizes,
    mma::{Accumulator, FragmentA, TileRow},
};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Saved {
    pub qkv: Box<[TileRow]>,
    pub dy: Box<[TileRow]>,
    pub log_sums: Box<[f32]>,
    pub dots: Box<[f32]>,
}

/// A block of queries visits runs of keys and values. Each team sums its part of the head.
#[cube(launch_unchecked)]
pub(super) fn tiled_queries(
    saved: &mut Saved,
    output: &[TileRow],
    visits: &Visits,
    gradient: &mut [u32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (head, block, team) = (CUBE_POS_X as usize, last_first(sizes), team(tiling));
    let (first, heads, tokens) = (block * BLOCK, sizes.heads(), sizes.tokens);
    let queries = Column { head, heads, tokens };
    let outputs = Column { head, heads: sizes.query_heads, tokens };
    let keys = Column { head: sizes.keys_of(head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };
    let (start, end) = (visits.start(block), visits.start(block + 1));

    let mut slots = Slots::new(4usize, tiling);
    slots.fetch_block(&saved.qkv, &queries, first, 0usize);
    slots.fetch_block(&saved.dy, &outputs, first, 2usize);
    let held = hold(&slots, tiling);
    slots.fetch(&saved.qkv, &keys, visits.token(start), 0usize);
    slots.fetch(&saved.qkv, &values, visits.token(start), 1usize);
    slots.fetch_block(output, &outputs, first, 2usize);
    await_copies();
    let offsets = saved.offsets_by_row(&held, &slots.hold(2usize), head * sizes.padded + first, tiling);
    let mut sums = zeros(comptime![tiling.tiles / tiling.teams]);

    for visit in start..end {
        let (slot, next) = ((visit - start) % 2 * 2, visits.token(min(visit + 1, end - 1)));
        let mask = visits.mask(visit, first, sizes.window, true);
        await_copies();
        if visit + 1 < end {
            slots.fetch(&saved.qkv, &keys, next, 2 - slot);
            slots.fetch(&saved.qkv, &values, next, 3 - slot);
        }
        let mut pulls = slots.scores(held.index(0usize), slot + team);
        into_term(&mut pulls, team, offsets.index(0usize), sizes.scale, &mask);
        if comptime![tiling.teams == 2] {
            let mut exchange = Exchange::new(2usize);
            exchange.give(&pulls, team);
            sync_cube();
            multiply(&mut pulls, &exchange.take(1 - team));
        } else {
            let mut other = slots.scores(held.index(1usize), slot + 1);
            into_term(&mut other, 1usize, offsets.index(1usize), sizes.scale, &mask);
            multiply(&mut pulls, &other);
        }
        slots.gather(&mut sums, &pulls, slot, team, tiling.teams);
    }
    write(&sums, Accumulator::new(sizes.scale), gradient, &queries, first, team, tiling.teams, tiling);
}

/// A block of keys and values visits runs of queries, in each head of its group. Whoever makes term 0 sums the
/// values' gradient, and whoever makes term 1 the keys'.
#[cube(launch_unchecked)]
pub(super) fn tiled_keys(
    saved: &Saved,
    visits: &Visits,
    gradient: &mut [u32],
    sizes: &Sizes,
    #[comptime] tiling: Tiling,
) {
    let (first_head, block, team) = (CUBE_POS_X as usize * sizes.group, CUBE_POS_Y as usize, team(tiling));
    let (first, heads, tokens) = (block * BLOCK, sizes.heads(), sizes.tokens);
    let keys = Column { head: sizes.keys_of(first_head), heads, tokens };
    let values = Column { head: keys.head + sizes.key_heads, heads, tokens };
    let (start, end) = (visits.start(block), visits.start(block + 1));

    let mut slots = Slots::new(4usize, tiling);
    let mut offsets = Shared::<[f32]>::new_aligned_slice(comptime![4 * RUN], 16usize);
    slots.fetch_block(&saved.qkv, &keys, first, 0usize);
    slots.fetch_block(&saved.qkv, &values, first, 2usize);
    let held = hold(&slots, tiling);
    saved.fetch_queries(&mut slots, &mut offsets, first_head, visits.token(start), 0usize, sizes);
    let mut sums = Sequence::<Array<Accumulator>>::new();
    #[unroll]
    for _ in 0..comptime![2 / tiling.teams] {
        sums.push(zeros(tiling.tiles));
    }

    let mut slot = 0usize;
    for visit in start..end {
        let mask = visits.mask(visit, first, sizes.window, false);
        for member in 0..sizes.group {
            let wraps = member + 1 == sizes.group;
            let next_visit = visit + usize::cast_from(wraps);
            let next = visits.token(min(next_visit, end - 1));
            await_copies();
            if next_visit < end {
                let head = first_head + select(wraps, 0usize, member + 1);
                saved.fetch_queries(&mut slots, &mut offsets, head, next, 2 - slot, sizes);
            }
            let mut weights = slots.scores(held.index(0usize), slot + team);
            into_term(&mut weights, team, &offsets_by_column(&offsets, slot + team), sizes.scale, &mask);
            if comptime![tiling.teams == 2] {
                let mut exchange = Exchange::new(1usize);
                if team == 0 {
                    exchange.give(&weights, 0usize);
                }
                sync_cube();
                if team == 1 {
                    multiply(&mut weights, &exchange.take(0usize));
                }
            } else {
                let mut pulls = slots.scores(held.index(1usize), slot + 1);
                into_term(&mut pulls, 1usize, &offsets_by_column(&offsets, slot + 1), sizes.scale, &mask);
                multiply(&mut pulls, &weights);
                slots.gather(sums.index_mut(1usize), &pulls, slot, 0usize, 1usize);
            }
            slots.gather(sums.index_mut(0usize), &weights, slot + 1 - team, 0usize, 1usize);
            slot = 2 - slot;
        }
    }

    #[unroll]
    for turn in 0..comptime![2 / tiling.teams] {
        let of_values = team + turn == 0;
        let column = Column { head: select(of_values, values.head, keys.head), heads, tokens };
        let factors = Accumulator::new(select(of_values, 1.0f32, sizes.scale));
        write(sums.index(turn), factors, gradient, &column, first, 0usize, 1usize, tiling);
    }
}

#[cube]
pub(super) fn team(#[comptime] tiling: Tiling) -> usize {
    UNIT_POS as usize / TEAM % tiling.teams
}

/// The left factor of each term that this warp makes, from the two blocks on their way to `slots`.
#[cube]
pub(super) fn hold(slots: &Slots, #[comptime] tiling: Tiling) -> Sequence<Array<FragmentA>> {
    await_copies();
    let mut held = Sequence::new();
    #[unroll]
    for turn in 0..comptime![2 / tiling.teams] {
        held.push(slots.hold(2 * (team(tiling) + turn)));
    }
    sync_cube();
    held
}

/// Turns `products` into `term`. `offsets` are their queries' log sums for term 0, and their dots for term 1.
#[cube]
pub(super) fn into_term(
    products: &mut Array<f32>,
    term: usize,
    offsets: &Array<f32>,
    scale: f32,
    mask: &Mask,
) {
    if term == 0 {
        #[unroll]
        for score in 0..SCORES {
            products[score] = exp2(products[score] * (scale * LOG2_E) - offsets[score]);
        }
    } else {
        #[unroll]
        for score in 0..SCORES {
            products[score] -= offsets[score];
        }
    }
    mask.hide(products, 0.0f32);
}

#[cube]
pub(super) fn multiply(term: &mut Array<f32>, other: &Array<f32>) {
    #[unroll]
    for score in 0..SCORES {
        term[score] *= other[score];
    }
}

#[cube]
impl Saved {
    /// The offsets of each term that this warp makes, for the block whose log sums start at `first`. The team
    /// that holds the gradient of the `outputs` computes the dots, and writes them for the keys' kernel.
    fn offsets_by_row(
        &mut self,
        held: &Sequence<Array<FragmentA>>,
        outputs: &Array<FragmentA>,
        first: usize,
        #[comptime] tiling: Tiling,
    ) -> Sequence<Array<f32>> {
        let last = comptime![2 / tiling.teams - 1];
        let mut dots = Array::<f32>::new(2usize);
        #[unroll]
        for half in 0..2usize {
            dots[half] = row_dot(held.index(last), outputs, half, tiling);
            if team(tiling) + last == 1 && own_column(0usize) == 0 {
                self.dots[first + own_row(half)] = dots[half];
            }
        }
        let mut of_terms = Sequence::<Array<f32>>::new();
        #[unroll]
        for turn in 0..comptime![last + 1] {
            let mut offsets = Array::<f32>::new(SCORES);
            #[unroll]
            for score in 0..SCORES {
                let half = comptime![score / 2 % 2];
                offsets[score] =
                    select(team(tiling) + turn == 0, self.log_sums[first + own_row(half)], dots[half]);
            }
            of_terms.push(offsets);
        }
        of_terms
    }

    /// Starts to copy what each term needs of the run of queries at `first`, to `slot` and the next.
    fn fetch_queries(
        &self,
        slots: &mut Slots,
        offsets: &mut Shared<[f32]>,
        head: usize,
        first: usize,
        slot: usize,
        sizes: &Sizes,
    ) {
        let tokens = sizes.tokens;
        slots.fetch(&self.qkv, &Column { head, heads: sizes.heads(), tokens }, first, slot);
        slots.fetch(&self.dy, &Column { head, heads: sizes.query_heads, tokens }, first, slot + 1);
        let at = 4 * UNIT_POS as usize;
        if at < RUN {
            let (from, to) = (head * sizes.padded + first + at, slot * RUN + at);
            copy_async(&self.log_sums[from..from + 4], &mut offsets[to..to + 4], 4u32);
            copy_async(&self.dots[from..from + 4], &mut offsets[to + RUN..to + RUN + 4], 4u32);
        }
    }
}

/// The offsets for the run of queries in `slot`.
#[cube]
fn offsets_by_column(fetched: &Shared<[f32]>, slot: usize) -> Array<f32> {
    let mut offsets = Array::<f32>::new(SCORES);
    #[unroll]
    for score in 0..SCORES {
        offsets[score] = fetched[slot * RUN + own_column(score)];
    }
    offsets
}
