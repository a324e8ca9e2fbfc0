//! Frozen projections with their adapters.

use burn::tensor::Tensor;

use super::Gpu;
use crate::{Frozen, Lora};

impl Gpu {
    pub(super) fn project(&self, _x: Tensor<2>, _projections: &[Frozen], _lora: Option<Lora>) -> Tensor<2> {
        todo!()
    }
}
