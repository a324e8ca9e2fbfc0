//! Frozen projections with their adapters. `x` is `[tokens, inputs]`, `y` is `[tokens, outputs]`.
//!
//! The adapters write their share of a result first, and the base's product is added to it. Only a way to
//! compute `x` again and the adapters' low-rank `h` are saved.

use burn::tensor::Tensor;

use super::{
    Cpu,
    buffer::Buffer,
    host::Host,
    lora::{self, Adapters},
    matmul::{Right, ViewMut, Write},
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
    let base_backward = left_factor(shape.outputs) + shape.adapter_bytes();
    KernelMemory {
        kept: lora::low_rank_bytes(shape),
        forward_scratch: left_factor(shape.inputs),
        backward_scratch: lora::backward_scratch_bytes(shape).max(base_backward),
        ..KernelMemory::NONE
    }
}

impl Cpu {
    pub(super) fn linear(self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        let Recomputable { tensor: input, recomputation } = x;
        let (x, base) = (Host::of(&input), Stack::new(self.isa, projections));
        let shape = [x.rows, base.rows];
        let mut y = Buffer::dirty(x.rows * base.rows);
        let Some(lora) = lora else {
            let y = self.base_product(&x, whole(&base).transposed(), y, shape, Write::Replace);
            let (x_shape, dx) = (x.shape(), x.len());
            return y.record(Operation::Linear, [input], || {
                move |dy| {
                    [Some(self.base_product(&dy, whole(&base), Buffer::dirty(dx), x_shape, Write::Replace))]
                }
            });
        };

        let adapters = Adapters::new(self.isa, &lora, projections);
        let h = adapters.forward(&x, &mut y);
        let y = self.base_product(&x, whole(&base).transposed(), y, shape, Write::Add);
        let needs_dx = input.is_tracked();
        y.record(Operation::Linear, [input, lora.a, lora.b], || {
            let x_shape = x.shape();
            let x = recomputation.unwrap_or_else(|| Recomputation::copy(self.save(&x)));
            move |dy| {
                let mut dx = needs_dx.then(|| Buffer::dirty(x_shape[0] * x_shape[1]));
                let [da, db] = adapters.backward(&x, &h, &dy, dx.as_deref_mut().unwrap_or_default());
                let dx = dx.map(|dx| self.base_product(&dy, whole(&base), dx, x_shape, Write::Add));
                [dx, Some(da), Some(db)]
            }
        })
    }

    fn base_product(
        self,
        left: &Host,
        right: Right,
        mut out: Buffer,
        shape: [usize; 2],
        write: Write,
    ) -> Host {
        let kernel = self.large_kernel();
        kernel.multiply_parallel(
            &kernel.left(left.view()),
            &right,
            ViewMut::new(&mut out, shape, shape[1]),
            write,
        );
        Host::new(out, shape)
    }
}

fn whole(base: &Stack) -> Right<'_> {
    Right::new(base, 0..base.rows, 0..base.cols)
}
