//! Frozen projections with their adapters. `x` is `[tokens, inputs]`, `y` is `[tokens, outputs]`.
//!
//! The adapters read a factor as it is converted for the base's product, and add their share to its result as
//! that is written. Only a way to compute `x` again and the adapters' low-rank `h` are saved.

use burn::tensor::Tensor;

use super::{
    Cpu,
    buffer::Buffer,
    host::Host,
    lora::{self, Adapters},
    matmul::{Epilogue, Left, Right, ViewMut},
    saved::Recomputation,
    weights::Stack,
};
use crate::{
    Frozen, Lora, Operation, Recomputable,
    memory::{KernelMemory, LinearShape, ValueBytes},
};

/// In bf16, the base's product holds its left factor in 16 bits: `x` forward, and `dy` backward.
pub(crate) fn memory(shape: LinearShape, bytes: ValueBytes) -> KernelMemory {
    let left_factor = |width| if bytes.saves_copies() { shape.tokens * width * bytes.saved } else { 0 };
    KernelMemory {
        kept: lora::low_rank_bytes(shape),
        forward_scratch: left_factor(shape.inputs),
        backward_scratch: left_factor(shape.outputs) + lora::backward_scratch_bytes(shape),
        ..KernelMemory::NONE
    }
}

impl Cpu {
    pub(super) fn linear(self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        let Recomputable { tensor: input, recomputation } = x;
        let (x, base) = (Host::of(&input), Stack::new(self.isa, projections));
        let (kernel, shape, x_shape) = (self.large_kernel(), [x.rows, base.rows], x.shape());
        let Some(lora) = lora else {
            let y = self.base_product(&kernel.left(x.view()), whole(&base).transposed(), shape, &());
            return y.record(Operation::Linear, [input], || {
                move |dy| [Some(self.base_product(&kernel.left(dy.view()), whole(&base), x_shape, &()))]
            });
        };

        let adapters = Adapters::new(self.isa, kernel, &lora, projections);
        let mut left = kernel.unfilled_left(x.view());
        let h = adapters.project_down(&x, &mut left);
        let y = self.base_product(&left, whole(&base).transposed(), shape, &adapters.output_share(&h));
        drop(left);
        let needs_dx = input.is_tracked();
        y.record(Operation::Linear, [input, lora.a, lora.b], || {
            let x = recomputation.unwrap_or_else(|| Recomputation::copy(self.save(&x)));
            move |dy| {
                let mut left = kernel.unfilled_left(dy.view());
                let [dh, da, db] = adapters.backward(&x, &h, &dy, &mut left);
                let dx = needs_dx
                    .then(|| self.base_product(&left, whole(&base), x_shape, &adapters.input_share(&dh)));
                [dx, Some(da), Some(db)]
            }
        })
    }

    fn base_product(self, left: &Left, right: Right, shape: [usize; 2], epilogue: &impl Epilogue) -> Host {
        let mut out = Buffer::dirty(shape[0] * shape[1]);
        self.large_kernel().multiply_parallel(
            left,
            &right,
            ViewMut::new(&mut out, shape, shape[1]),
            epilogue,
        );
        Host::new(out, shape)
    }
}

fn whole(base: &Stack) -> Right<'_> {
    Right::new(base, 0..base.rows, 0..base.cols)
}
