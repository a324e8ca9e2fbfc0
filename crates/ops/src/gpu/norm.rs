//! RMSNorm.

use burn::tensor::Tensor;

use super::Gpu;
use crate::Norm;

impl Gpu {
    pub(super) fn normalize(&self, _x: Tensor<2>, _norm: &Norm) -> Tensor<2> {
        todo!()
    }
}
