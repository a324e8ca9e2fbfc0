//! Sampling by the Gumbel-max trick: the largest logit after Gumbel noise is a draw from the softmax.
//!
//! The noise is a hash of a row's key and a token's id, so a draw does not depend on the rest of its batch.

use crate::mix;

/// No noise is above this.
pub(crate) const LARGEST_NOISE: f32 = 23.0;
/// The distance between two uniform samples, which have 32 bits.
pub(crate) const UNIFORM_STEP: f32 = 1.0 / (1u64 << 32) as f32;
pub(crate) const BELOW_ONE: f32 = 1f32.next_down();
/// Below this, `-ln(1 - u)` is summed as a series. The winning noise comes from the smallest `u`, of which
/// `1 - u` would keep few bits.
pub(crate) const SERIES_LIMIT: f32 = 1.0 / 64.0;

/// The key of the draw of the token at `position` in the answer to prompt number `prompt`.
pub fn draw_key(seed: u64, prompt: usize, position: usize) -> u32 {
    let words = [seed as u32, (seed >> 32) as u32, prompt as u32, position as u32];
    words.into_iter().fold(0, |key: u32, word| mix(mix(key.wrapping_add(1)) ^ word))
}

pub(crate) fn gumbel_noise(key: u32, id: u32) -> f32 {
    let u = ((mix(mix(id) ^ key) as f32 + 0.5) * UNIFORM_STEP).min(BELOW_ONE);
    let exponential = if u < SERIES_LIMIT { u * (1.0 + u * (0.5 + u / 3.0)) } else { -(1.0 - u).ln() };
    -exponential.ln()
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Tensor, TensorData};

    use super::*;
    use crate::{Engine, Precision};

    #[test]
    fn draws_follow_the_softmax_at_their_temperature() {
        let engine = Engine::cpu(Precision::F32);
        // As likely as the first are the last 1,000 together, and the second is twice as likely.
        let row = [vec![0.0, 2.0 * 2f32.ln()], vec![-2.0 * 1000f32.ln(); 1000]].concat();
        let logits = Tensor::from_data(TensorData::new(row.repeat(4000), [4000, 1002]), &engine.device());
        let keys = Vec::from_iter((0..4000).map(|draw| draw_key(0, draw / 50, draw % 50)));
        let ids = engine.sample(logits, 2.0, &keys);
        for (id, expected) in [(0, 1000), (1, 2000)] {
            let count = ids.iter().filter(|&&drawn| drawn == id).count();
            assert!(count.abs_diff(expected) < 100, "{count} of id {id}");
        }
    }

    #[test]
    fn the_smallest_sample_gives_the_largest_noise() {
        assert!((LARGEST_NOISE - 1.0..LARGEST_NOISE).contains(&gumbel_noise(0, 0)));
    }
}
