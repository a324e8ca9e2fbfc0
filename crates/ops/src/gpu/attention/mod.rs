//! Attention.

use burn::tensor::Tensor;

use super::Gpu;
use crate::{Heads, Layout};

impl Gpu {
    pub(super) fn attend(
        &self,
        _qkv: Tensor<2>,
        _heads: Heads,
        _layout: &Layout,
        _window: Option<usize>,
        _scale: f32,
    ) -> Tensor<2> {
        todo!()
    }
}
