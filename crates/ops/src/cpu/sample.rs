//! Draws a token from each row of logits.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Cpu, host::Host, math};
use crate::sampling::{LARGEST_NOISE, gumbel_noise};

impl Cpu {
    pub(super) fn sample(self, logits: &Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32> {
        let logits = Host::of(logits);
        assert_eq!(logits.rows, keys.len(), "a key for each row");
        let draw = |(logits, &key): (&[f32], &u32)| {
            let largest = math::maximum(self.isa, logits);
            let top = logits.iter().position(|&logit| logit == largest).unwrap_or(0) as u32;
            if temperature == 0.0 {
                return top;
            }
            let score = |id: u32| logits[id as usize] + temperature * gumbel_noise(key, id);
            let mut best = (top, score(top));
            for (id, logit) in (0..).zip(logits) {
                // Most tokens could not win with any noise, and are spared its two logarithms.
                if logit + temperature * LARGEST_NOISE >= best.1 {
                    let score = score(id);
                    if score > best.1 || score == best.1 && id < best.0 {
                        best = (id, score);
                    }
                }
            }
            best.0
        };
        logits.par_chunks(logits.cols).zip(keys).map(draw).collect()
    }
}
