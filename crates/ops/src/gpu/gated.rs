//! Gated.

use burn::tensor::Tensor;

use super::Gpu;
use crate::Activation;

impl Gpu {
    pub(super) fn gate(&self, _x: Tensor<2>, _activation: Activation) -> Tensor<2> {
        todo!()
    }
}
