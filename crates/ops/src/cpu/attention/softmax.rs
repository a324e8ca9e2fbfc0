//! The softmax of a tile and its gradient. A row is a key and a lane is a query, so nothing is ever
//! summed across a vector.

use super::{Lanes, QUERIES};
use crate::cpu::{
    Isa,
    isa::vectorized,
    math,
    matmul::{Kernel, Panels, ShortRows, View},
};

/// The softmax's denominator so far, as `sum * exp(largest)`. `largest` may lag a little behind the largest score.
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

/// Turns scores into weights relative to the largest score so far, and rescales `output` to match. Returns the
/// weights as a right factor of `kernel`, whose words must have no steps.
pub(super) fn absorb<'a>(
    isa: Isa,
    kernel: Kernel,
    scores: &'a mut [Lanes],
    running: &mut Running,
    output: &mut [Lanes],
) -> Panels<'a> {
    #[cfg(target_arch = "x86_64")]
    if kernel.rounds_natively() {
        // SAFETY: the instructions are present.
        unsafe { super::bf16::absorb(scores, running, output) };
        return kernel.unpacked(scores.as_flattened(), QUERIES);
    }
    absorb_floats(isa, scores, running, output);
    kernel.paired(scores, &mut [0.0; QUERIES]);
    kernel.unpacked(scores.as_flattened(), QUERIES)
}

/// A tile's weights and the gradients of its scores, as left factors with a row for each key.
pub(super) struct Differentiated {
    pub left: [ShortRows; 2],
    steps: Lanes,
}

impl Differentiated {
    pub(super) fn new(kernel: Kernel, keys: usize) -> Self {
        Self { left: [(); 2].map(|()| ShortRows::new(kernel, [keys, QUERIES])), steps: [0.0; QUERIES] }
    }

    /// Takes a tile's scores and its weights' gradients, of which `count` lanes have a query. `statistics` are the log
    /// of each query's denominator, and its weighted mean of those gradients. Returns the scores' gradients as a
    /// right factor.
    pub(super) fn set<'a>(
        &'a mut self,
        isa: Isa,
        [scores, gradients]: [&'a mut [Lanes]; 2],
        statistics: [&Lanes; 2],
        count: usize,
    ) -> Panels<'a> {
        let kernel = self.left[0].kernel;
        #[cfg(target_arch = "x86_64")]
        if kernel.rounds_natively() {
            let left = self.left.each_mut().map(ShortRows::words_mut);
            // SAFETY: the instructions are present.
            unsafe { super::bf16::differentiate(scores, gradients, statistics, left) };
            return kernel.unpacked(gradients.as_flattened(), QUERIES);
        }
        differentiate(isa, scores, gradients, statistics[0], statistics[1]);
        for (left, tile) in self.left.iter_mut().zip([&*scores, &*gradients]) {
            left.fill(0, View::new(tile.as_flattened(), [tile.len(), count], QUERIES));
        }
        kernel.paired(gradients, &mut self.steps)
    }
}

vectorized! {
    fn absorb_floats(scores: &mut [Lanes], running: &mut Running, output: &mut [Lanes]) {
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
    fn differentiate(scores: &mut [Lanes], gradients: &mut [Lanes], log_sum: &Lanes, mean: &Lanes) {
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
