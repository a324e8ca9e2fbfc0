//! The kernels of a decoding step, which has one token for each of a few sequences.

mod cache;
mod low_rank;
mod product;
mod sample;

use std::slice;

use burn::tensor::{DType, Tensor};

use super::{
    Gpu,
    product::{View, Write},
    tensor::Matrix,
};
use crate::{
    Frozen, Lora, Operation,
    profile::{Direction, lap},
};
pub(super) use cache::seen_slots;

impl Gpu {
    /// [`Ops::linear`](crate::Ops::linear) without expanding the weights, if the tokens are few and nothing is trained.
    ///
    /// `x` makes the left factor of `input`.
    pub(super) fn decoding_linear(
        &self,
        input: &Tensor<2>,
        x: impl FnOnce() -> Matrix,
        projections: &[Frozen],
        lora: Option<&Lora>,
    ) -> Option<Tensor<2>> {
        let trains = |lora: &Lora| lora.a.is_tracked() || lora.b.is_tracked() || lora.dropout.is_some();
        let suits = self.has_mma_for(Operation::Linear)
            && product::suits([input.dims()[0], projections[0].cols], projections);
        (suits && !input.is_tracked() && !lora.is_some_and(trains)).then(|| {
            let y = self.product_of_few(&x(), projections, lora, self.dtype);
            lap(Operation::Linear, Direction::Forward);
            y.into_tensor()
        })
    }

    pub(super) fn logits(&self, hidden: &Tensor<2>, head: &Frozen) -> Tensor<2> {
        let (hidden, head) = (self.input(hidden), slice::from_ref(head));
        if self.has_mma_for(Operation::Sample) && product::suits(hidden.shape(), head) {
            return self.product_of_few(&hidden, head, None, DType::F32).into_tensor();
        }
        let logits = self.empty([hidden.rows, head[0].rows], DType::F32);
        self.for_each_panel(head, usize::MAX, |ids, rows| {
            let out = View::of(&logits).cols(ids);
            self.product(&View::of(&hidden), &rows.transposed(), &out, Write::Replace);
        });
        logits.into_tensor()
    }
}
