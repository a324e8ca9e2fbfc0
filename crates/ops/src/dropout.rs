//! Dropout masks as a pure function, so that they are recomputed and never stored.

use std::sync::Arc;

/// Which inputs of each projection's adapter are zeroed.
///
/// A mask depends on the token's key and not on its place in the row, so packing and sharing
/// prefixes leave the gradient as it is.
#[derive(Clone)]
pub struct Dropout {
    pub probability: f32,
    /// A hash of each token's prefix.
    pub token_keys: Arc<[u32]>,
    /// For each projection, a hash of the seed, the step, the layer and the projection.
    pub projection_keys: Vec<u32>,
}

impl Dropout {
    pub(crate) fn mask(&self, projection: usize, token: usize) -> Mask {
        Mask {
            seed: mix(self.token_keys[token] ^ self.projection_keys[projection]),
            threshold: self.threshold(),
            kept: self.kept(),
        }
    }

    /// An input is dropped if its hash is below this.
    pub(crate) fn threshold(&self) -> u32 {
        (f64::from(self.probability) * 2f64.powi(32)) as u32
    }

    /// What the kept inputs are multiplied by, to keep the mean unchanged.
    pub(crate) fn kept(&self) -> f32 {
        1.0 / (1.0 - self.probability)
    }
}

/// The mask of one token in one projection.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    seed: u32,
    threshold: u32,
    kept: f32,
}

impl Mask {
    /// Zero for a dropped input; for the others, what keeps the mean unchanged.
    #[inline(always)]
    pub(crate) fn factor(self, column: u32) -> f32 {
        if mix(self.seed.wrapping_add(column)) < self.threshold { 0.0 } else { self.kept }
    }
}

/// The factors of MurmurHash3's finalizer.
pub(crate) const MIX_FACTORS: [u32; 2] = [0x85eb_ca6b, 0xc2b2_ae35];

/// A bijection in which every input bit moves every output bit.
#[inline(always)]
pub fn mix(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(MIX_FACTORS[0]);
    let x = (x ^ (x >> 13)).wrapping_mul(MIX_FACTORS[1]);
    x ^ (x >> 16)
}
