//! AdamW.

use burn::tensor::Tensor;

use super::Gpu;
use crate::{AdamW, Moments};

impl Gpu {
    pub(super) fn norm(&self, _tensors: &[Tensor<2>]) -> f32 {
        todo!()
    }

    pub(super) fn update(
        &self,
        _step: &AdamW,
        _weights: &mut [Tensor<2>],
        _gradients: &[Tensor<2>],
        _moments: &mut [Moments],
    ) {
        todo!()
    }
}
