//! The softmax of a tile and its gradient. A row is a key and a lane is a query, so nothing is ever
//! summed across a vector.

use super::{Lanes, QUERIES};
use crate::cpu::{isa::vectorized, math};

/// The softmax's denominator so far, as `sum * exp(largest)`.
pub(super) struct Running {
    pub largest: Lanes,
    pub sum: Lanes,
}

impl Running {
    pub(super) fn new() -> Self {
        // Finite, so that a query that has seen no key yet gets no `inf - inf`.
        Self { largest: [f32::MIN; QUERIES], sum: [0.0; QUERIES] }
    }
}

vectorized! {
    /// Turns scores into weights relative to the largest score so far, and rescales `output` to match.
    pub(super) fn absorb(scores: &mut [Lanes], running: &mut Running, output: &mut [Lanes]) {
        let mut largest = running.largest;
        for scores in scores.iter() {
            for lane in 0..QUERIES {
                largest[lane] = math::larger(largest[lane], scores[lane]);
            }
        }
        let (mut shrink, mut sum) = ([0.0; QUERIES], running.sum);
        for lane in 0..QUERIES {
            shrink[lane] = math::exp(running.largest[lane] - largest[lane]);
            sum[lane] *= shrink[lane];
        }
        for scores in scores {
            for lane in 0..QUERIES {
                scores[lane] = math::exp(scores[lane] - largest[lane]);
                sum[lane] += scores[lane];
            }
        }
        *running = Running { largest, sum };
        scale_lanes_inline(output, &shrink);
    }

    pub(super) fn scale_lanes(rows: &mut [Lanes], factors: &Lanes) {
        scale_lanes_inline(rows, factors);
    }

    /// Turns scores into weights again, and the weights' gradients into the scores'. `mean` is each
    /// query's weighted mean of the former.
    pub(super) fn differentiate(scores: &mut [Lanes], gradients: &mut [Lanes], log_sum: &Lanes, mean: &Lanes) {
        for (scores, gradients) in scores.iter_mut().zip(gradients) {
            for lane in 0..QUERIES {
                scores[lane] = math::exp(scores[lane] - log_sum[lane]);
                gradients[lane] = scores[lane] * (gradients[lane] - mean[lane]);
            }
        }
    }
}

#[inline(always)]
fn scale_lanes_inline(rows: &mut [Lanes], factors: &Lanes) {
    for row in rows {
        row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}
