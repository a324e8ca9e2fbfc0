//! Add.

use burn::tensor::Tensor;

use super::Gpu;

impl Gpu {
    pub(super) fn sum(&self, _x: Tensor<2>, _y: Tensor<2>) -> Tensor<2> {
        todo!()
    }
}
