//! Seeded inputs, so that an engine and the reference get the same ones.

use std::array;

use burn::tensor::{Device, TensorData};
use half::bf16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Frozen, Layout, Nf4};

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    fn float(&mut self) -> f32 {
        self.0.random_range(-1.0..1.0)
    }

    pub fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.float()).collect()
    }

    pub fn indices(&mut self, count: usize, bound: usize) -> Vec<u32> {
        (0..count).map(|_| self.below(bound) as u32).collect()
    }

    pub fn matrix(&mut self, shape: [usize; 2], scale: f32) -> TensorData {
        TensorData::new(self.floats(shape[0] * shape[1]).into_iter().map(|x| x * scale).collect(), shape)
    }

    pub fn frozen(&mut self, shape: [usize; 2], nf4: bool, device: &Device) -> Frozen {
        let count = shape[0] * shape[1];
        if !nf4 {
            return Frozen::bf16(shape, self.floats(count).into_iter().map(bf16::from_f32).collect(), device);
        }
        let matrix = Nf4 {
            codes: (0..count.div_ceil(2)).map(|_| self.0.random()).collect(),
            levels: array::from_fn(|_| self.float()),
            scale_codes: (0..count.div_ceil(64)).map(|_| self.0.random()).collect(),
            scale_levels: array::from_fn(|_| self.float()),
            group_scales: self.floats(count.div_ceil(64 * 256)),
            scale_offset: 0.3,
        };
        Frozen::nf4(shape, matrix, device)
    }

    /// Long chains that now and then branch off higher up, or start a new tree.
    pub fn forest(&mut self, tokens: usize) -> Layout {
        let mut positions = vec![0];
        while positions.len() < tokens {
            let next = positions[positions.len() - 1] + 1;
            positions.push(match self.below(80) {
                0 => 0,
                1 | 2 => self.below(next as usize) as u32,
                _ => next,
            });
        }
        Layout::from_positions(positions)
    }
}
