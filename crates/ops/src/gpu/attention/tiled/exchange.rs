//! Shared memory through which warps that hold the same rows combine their scores.

use cubecl::prelude::*;

use super::{TEAM, fragments::SCORES};
use crate::gpu::mma::Accumulator;

/// Passes a warp's scores to the same lanes of other warps.
#[derive(CubeType)]
pub(super) struct Exchange {
    terms: Shared<[Accumulator]>,
}

#[cube]
impl Exchange {
    pub(super) fn new(#[comptime] terms: usize) -> Self {
        Exchange { terms: Shared::new_aligned_slice(comptime![terms * SCORES / 4 * TEAM], 16usize) }
    }

    pub(super) fn give(&mut self, values: &Array<f32>, term: usize) {
        #[unroll]
        for part in 0..comptime![SCORES / 4] {
            let mut vector = Accumulator::new(0.0f32);
            #[unroll]
            for at in 0..4usize {
                vector.insert(at, values[comptime![4 * part + at]]);
            }
            self.terms[exchanged_at(term, UNIT_POS as usize, part)] = vector;
        }
    }

    /// What the warp in this one's place in its team gave as `term`.
    pub(super) fn take(&self, term: usize) -> Array<f32> {
        self.take_from(term, UNIT_POS as usize)
    }

    /// What `unit`, or the one in its place in another team, gave as `term`.
    pub(super) fn take_from(&self, term: usize, unit: usize) -> Array<f32> {
        let mut values = Array::<f32>::new(SCORES);
        #[unroll]
        for part in 0..comptime![SCORES / 4] {
            let vector = self.terms[exchanged_at(term, unit, part)];
            #[unroll]
            for at in 0..4usize {
                values[comptime![4 * part + at]] = vector.extract(at);
            }
        }
        values
    }
}

#[cube]
fn exchanged_at(term: usize, unit: usize, #[comptime] part: usize) -> usize {
    (term * comptime![SCORES / 4] + part) * TEAM + unit % TEAM
}
