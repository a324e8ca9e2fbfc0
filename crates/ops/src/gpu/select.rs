//! Select.

use burn::tensor::Tensor;

use super::Gpu;

impl Gpu {
    pub(super) fn pick(&self, _x: Tensor<2>, _rows: &[u32]) -> Tensor<2> {
        todo!()
    }
}
