//! RoPE.

use burn::tensor::Tensor;

use super::Gpu;
use crate::{Heads, Norm, Rotation};

impl Gpu {
    pub(super) fn rotate(
        &self,
        _x: Tensor<2>,
        _heads: Heads,
        _norms: Option<&[Norm; 2]>,
        _rotation: &Rotation,
    ) -> Tensor<2> {
        todo!()
    }
}
