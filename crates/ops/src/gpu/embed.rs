//! Rows of the embedding table.

use burn::tensor::Tensor;

use super::Gpu;
use crate::Frozen;

impl Gpu {
    pub(super) fn look_up(&self, _table: &Frozen, _ids: &[u32], _scale: f32) -> Tensor<2> {
        todo!()
    }
}
