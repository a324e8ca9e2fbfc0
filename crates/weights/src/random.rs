//! Seeded weights that are a pure function of their place, so any block can be made alone, on any thread.

use crate::{Architecture, Result, Tensors, Weight};

pub(crate) struct Random {
    pub architecture: Architecture,
    pub seed: u64,
}

impl Tensors for Random {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        fill(&self.architecture, self.seed, weight, first, out);
        Ok(())
    }
}

/// All values are exact in bf16. A matrix has variance `1 / columns`, which keeps activations, logits and gradients
/// near unit size at any width. Norms vary around their identity, so that a norm in the wrong place shows.
fn fill(architecture: &Architecture, seed: u64, weight: Weight, first: usize, out: &mut [f32]) {
    let (mean, deviation) = match weight.is_norm() {
        true => (1.0 - architecture.norm_offset, 0.1),
        false => (0.0, (weight.shape(architecture).1 as f32).sqrt().recip()),
    };
    let tensor = match weight {
        Weight::Embedding => 0,
        Weight::Head => 1,
        Weight::FinalNorm => 2,
        Weight::Norm(layer, norm) => {
            16 * layer
                + 3
                + architecture.layers[layer].norms.iter().take_while(|module| module.role != norm).count()
        }
        Weight::Projection(layer, projection) => 16 * layer + 9 + projection as usize,
    };
    let stream = mix(mix(seed) ^ tensor as u64);
    for (index, value) in (first as u64..).zip(out) {
        let drawn = mean + deviation * bell(mix(stream.wrapping_add(index)));
        *value = f32::from_bits(drawn.to_bits() & 0xffff_0000);
    }
}

/// SplitMix64's output for the state `n`.
fn mix(n: u64) -> u64 {
    let z = n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The sum of three uniform numbers in (-1, 1): close to normal, with variance 1.
fn bell(bits: u64) -> f32 {
    let uniform = |shift: u32| i32::from((bits >> shift) as i16);
    (uniform(0) + uniform(16) + uniform(32)) as f32 / 32768.0
}
