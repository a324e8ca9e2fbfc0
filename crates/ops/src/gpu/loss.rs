//! The head and its cross entropy.

use burn::tensor::Tensor;

use super::Gpu;
use crate::Frozen;

impl Gpu {
    pub(super) fn head_loss(&self, _hidden: Tensor<2>, _head: &Frozen, _targets: &[u32]) -> Tensor<2> {
        todo!()
    }
}
