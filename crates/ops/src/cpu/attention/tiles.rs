//! Which keys a block of queries must visit, and which of their scores are hidden.

use std::ops::Range;

use super::{KEYS, Lanes, QUERIES};
use crate::{
    Layout,
    cpu::{Isa, isa::vectorized, matmul::blocks},
};

/// Consecutive queries, and the runs of keys that at least one of them may see.
pub(super) struct Block {
    pub queries: Range<usize>,
    pub key_tiles: Vec<Range<usize>>,
    /// Every query sees all of these keys, so their scores need no mask.
    seen_by_all: Range<usize>,
    sight: Sight,
}

struct Sight {
    layout: Layout,
    window: i32,
    first_query: usize,
    /// The position of each query; lanes past the last repeat it.
    positions: [i32; QUERIES],
}

pub(super) fn plan(layout: &Layout, window: Option<usize>) -> Vec<Block> {
    let (position, end) = (layout.position(), layout.end());
    let window = window.map_or(i32::MAX, |window| window.min(i32::MAX as usize) as i32);
    let block = |queries: Range<usize>| {
        let positions =
            std::array::from_fn(|lane| position[(queries.start + lane).min(queries.end - 1)] as i32);
        let shallowest = positions.into_iter().fold(i32::MAX, i32::min);
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut key = 0;
        while key < queries.end {
            // A subtree that closes before the block is skipped whole.
            if end[key] as usize <= queries.start {
                key = end[key] as usize;
                continue;
            }
            if shallowest - (position[key] as i32) < window {
                match runs.last_mut() {
                    Some(run) if run.end == key && !key.is_multiple_of(KEYS) => run.end += 1,
                    // A word may hold two keys. The one that this adds is hidden like any other.
                    _ => runs.push(key - key % 2..key + 1),
                }
            }
            key += 1;
        }
        let deepest = positions.into_iter().fold(0, i32::max);
        let is_seen_by_all = |&key: &usize| {
            key <= queries.start
                && end[key] as usize >= queries.end
                && deepest - (position[key] as i32) < window
        };
        let first = runs.iter().cloned().flatten().find(is_seen_by_all).unwrap_or(0);
        let seen_by_all = first..first + (first..queries.end).take_while(is_seen_by_all).count();
        let sight = Sight { layout: layout.clone(), window, first_query: queries.start, positions };
        Block { queries, key_tiles: runs, seen_by_all, sight }
    };
    blocks(0..layout.tokens(), QUERIES).map(block).collect()
}

/// The tiles of several blocks, each with its block's place among them, a cell at a time.
pub(super) fn by_cell<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Vec<(usize, &'a Range<usize>)> {
    let of_block =
        |(member, block): (usize, &'a Block)| block.key_tiles.iter().map(move |keys| (member, keys));
    let mut tiles: Vec<_> = blocks.into_iter().enumerate().flat_map(of_block).collect();
    // Stable, so that every sum runs in the order that it has when the blocks go one by one.
    tiles.sort_by_key(|(_, keys)| keys.start / KEYS);
    tiles
}

impl Block {
    /// Sets the score of every pair that the layout or the window forbids to minus infinity.
    pub(super) fn hide(&self, isa: Isa, keys: Range<usize>, scores: &mut [Lanes]) {
        if keys.start < self.seen_by_all.start || keys.end > self.seen_by_all.end {
            hide(isa, &self.sight, keys, scores);
        }
    }
}

vectorized! {
    fn hide(sight: &Sight, keys: Range<usize>, scores: &mut [Lanes]) {
        let deepest = sight.positions.into_iter().fold(0, i32::max);
        let (position, end) = (sight.layout.position(), sight.layout.end());
        for (key, scores) in keys.zip(scores) {
            let [from, to] = [key as i32, end[key] as i32].map(|token| token - sight.first_query as i32);
            let at = position[key] as i32;
            if from <= 0 && to >= QUERIES as i32 && deepest - at < sight.window {
                continue;
            }
            for (lane, (score, position)) in (0..QUERIES as i32).zip(scores.iter_mut().zip(&sight.positions)) {
                let seen = (from <= lane) & (lane < to) & (position - at < sight.window);
                *score = if seen { *score } else { f32::NEG_INFINITY };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_visited(positions: impl Iterator<Item = u32>, window: Option<usize>) -> usize {
        let blocks = plan(&Layout::from_positions(positions.collect()), window);
        blocks.last().unwrap().key_tiles.iter().map(Range::len).sum()
    }

    #[test]
    fn keys_that_no_query_of_a_block_sees_are_skipped() {
        assert_eq!(keys_visited(0..1024, None), 1024);
        assert_eq!(keys_visited(0..1024, Some(101)), 100 + QUERIES);
        assert_eq!(keys_visited((0..900).chain(0..124), None), 124);
        assert_eq!(keys_visited((0..900).chain(50..174), None), 174);
    }
}
