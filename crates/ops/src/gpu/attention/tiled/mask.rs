//! The runs that a block visits, and which of its scores against each count.

use cubecl::prelude::*;

use super::{
    RUN,
    fragments::{SCORES, own_column, own_row},
};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Visits {
    positions: Box<[u32]>,
    ends: Box<[u32]>,
    /// As [`Runs`](crate::gpu::attention::visits::Runs) makes them.
    lists: Box<[u32]>,
}

#[derive(CubeType)]
pub(super) struct Mask {
    /// Whether the whole block and the whole run see each other, which leaves nothing to hide.
    whole: bool,
    /// A bit for each of this lane's scores.
    seen: u32,
}

#[cube]
impl Visits {
    /// The first visit of `block`, which ends those of the block before. Each block has at least one.
    pub(super) fn start(&self, block: usize) -> usize {
        self.lists[block] as usize
    }

    /// The first token of the run that `visit` goes to.
    pub(super) fn token(&self, visit: usize) -> usize {
        self.lists[visit] as usize / 2 * RUN
    }

    /// The mask of `visit`, for the block at `first`. That block is of queries, or else of keys.
    pub(super) fn mask(&self, visit: usize, first: usize, window: u32, #[comptime] of_queries: bool) -> Mask {
        let whole = self.lists[visit] % 2 == 1;
        let mut seen = 0u32;
        if !whole {
            let run = self.token(visit);
            #[unroll]
            for score in 0..SCORES {
                let (own, other) = (first + own_row(comptime![score / 2 % 2]), run + own_column(score));
                let sees =
                    if of_queries { self.sees(own, other, window) } else { self.sees(other, own, window) };
                seen |= select(sees, comptime![1u32 << score], 0u32);
            }
        }
        Mask { whole, seen }
    }

    fn sees(&self, query: usize, key: usize, window: u32) -> bool {
        let (end, distance) = (self.ends[key] as usize, self.positions[query] - self.positions[key]);
        key <= query && query < end && distance < window
    }
}

#[cube]
impl Mask {
    /// Replaces the unseen `scores`, which may be anything: NaN too, where they come from the padding.
    pub(super) fn hide(&self, scores: &mut Array<f32>, hidden: f32) {
        if !self.whole {
            #[unroll]
            for score in 0..SCORES {
                scores[score] = select(self.seen & comptime![1u32 << score] != 0, scores[score], hidden);
            }
        }
    }
}
