//! The kernels of a decoding step, which has one token for each of a few sequences.

mod sample;

use std::slice;

use burn::tensor::{DType, Tensor};

use super::{
    Gpu,
    product::{View, Write},
};
use crate::Frozen;

impl Gpu {
    pub(super) fn logits(&self, hidden: &Tensor<2>, head: &Frozen) -> Tensor<2> {
        let (hidden, head) = (self.input(hidden), slice::from_ref(head));
        let logits = self.empty([hidden.rows, head[0].rows], DType::F32);
        self.for_each_panel(head, usize::MAX, |ids, rows| {
            let out = View::of(&logits).cols(ids);
            self.product(&View::of(&hidden), &rows.transposed(), &out, Write::Replace);
        });
        logits.into_tensor()
    }
}
