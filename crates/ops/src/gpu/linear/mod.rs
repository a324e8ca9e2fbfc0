//! Frozen projections with their adapters. `x` is `[tokens, inputs]`, `y` is `[tokens, outputs]`.
//!
//! The base's product writes a result first, and the adapters add their share to it. Only `x` and the
//! adapters' low-rank `h` are saved: the backward pass expands the weights again.

use burn::tensor::Tensor;

use super::{
    Gpu,
    lora::Adapters,
    product::{View, Write},
    tensor::Matrix,
};
use crate::{Frozen, Lora, Operation};

impl Gpu {
    pub(super) fn linear(&self, input: Tensor<2>, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        if let Some(y) = self.decoding_linear(&input, projections, lora.as_ref()) {
            return y;
        }
        let x = self.input(&input);
        let y = self.base_forward(&x, projections);
        let Some(lora) = lora else {
            return y.record(Operation::Linear, [input], || {
                let (gpu, base) = (self.clone(), projections.to_vec());
                move |dy| [Some(gpu.base_backward(&dy, &base))]
            });
        };

        let adapters = Adapters::new(self, &lora, projections, x.rows);
        let h = adapters.forward(&x, &y);
        let needs_dx = input.is_tracked();
        y.record(Operation::Linear, [input, lora.a, lora.b], || {
            let (gpu, base) = (self.clone(), projections.to_vec());
            move |dy| {
                let dx = needs_dx.then(|| gpu.base_backward(&dy, &base));
                let [da, db] = adapters.backward(&x, &h, &dy, dx.as_ref());
                [dx, Some(da), Some(db)]
            }
        })
    }

    fn base_forward(&self, x: &Matrix, base: &[Frozen]) -> Matrix {
        let y = self.activation([x.rows, base.iter().map(|projection| projection.rows).sum()]);
        self.for_each_panel(base, usize::MAX, |outputs, weights| {
            self.product(&View::of(x), &weights.transposed(), &View::of(&y).cols(outputs), Write::Replace);
        });
        y
    }

    fn base_backward(&self, dy: &Matrix, base: &[Frozen]) -> Matrix {
        let dx = self.activation([dy.rows, base[0].cols]);
        self.for_each_panel(base, usize::MAX, |outputs, weights| {
            let write = Write::term_at(outputs.start);
            self.product(&View::of(dy).cols(outputs), &weights, &View::of(&dx), write);
        });
        dx
    }
}
