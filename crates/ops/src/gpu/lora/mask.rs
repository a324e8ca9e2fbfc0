//! The masks of [`Dropout`], computed on the device.

use cubecl::prelude::*;

use super::Strip;
use crate::{
    Dropout,
    dropout::MIX_FACTORS,
    gpu::{Gpu, tensor::Matrix},
};

const FIRST_FACTOR: u32 = MIX_FACTORS[0];
const SECOND_FACTOR: u32 = MIX_FACTORS[1];

pub(super) struct Masks {
    pub token_keys: Matrix,
    projection_keys: Vec<u32>,
    threshold: u32,
}

impl Masks {
    pub(super) fn new(gpu: &Gpu, dropout: &Dropout, tokens: usize) -> Self {
        Self {
            token_keys: gpu.upload(&dropout.token_keys[..tokens]),
            projection_keys: dropout.projection_keys.clone(),
            threshold: dropout.threshold(),
        }
    }

    /// The projection's key and the threshold.
    pub(super) fn scalars(&self, projection: usize) -> [u32; 2] {
        [self.projection_keys[projection], self.threshold]
    }
}

/// The twin of [`crate::mix`].
#[cube]
fn mix(x: u32) -> u32 {
    let first = (x ^ (x >> 16)) * FIRST_FACTOR;
    let second = (first ^ (first >> 13)) * SECOND_FACTOR;
    second ^ (second >> 16)
}

/// What `token`'s mask is drawn from.
#[cube]
pub(super) fn seed(token_keys: &ComptimeOption<&[u32]>, strip: &Strip, token: usize) -> u32 {
    #[comptime]
    match token_keys {
        ComptimeOption::Some(keys) => mix(keys[min(token, strip.tokens - 1)] ^ strip.projection_key),
        ComptimeOption::None => 0u32.runtime(),
    }
}

/// One for each input of vector `column` that is kept, and zero for each that is dropped.
#[cube]
pub(super) fn kept<N: Size>(seed: u32, strip: &Strip, column: usize) -> Vector<f32, N> {
    let first = seed + (column * N::value()) as u32;
    let mut mask = Vector::<f32, N>::empty();
    #[unroll]
    for index in 0..N::value() {
        mask.insert(index, select(mix(first + index as u32) < strip.threshold, 0.0f32, 1.0f32));
    }
    mask
}
