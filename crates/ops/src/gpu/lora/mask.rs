//! The masks of [`Dropout`], computed on the device.

use cubecl::prelude::*;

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
pub(in crate::gpu) fn mix(x: u32) -> u32 {
    let first = (x ^ (x >> 16)) * FIRST_FACTOR;
    let second = (first ^ (first >> 13)) * SECOND_FACTOR;
    second ^ (second >> 16)
}
