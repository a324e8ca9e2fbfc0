//! The operations for the CPU: threaded, in vector instructions chosen at run time.
//!
//! Tensors between operations are always f32. [`Precision::Bf16`] halves what is kept for the backward
//! pass, and lets the large products use 16-bit factors: bf16 where there are instructions for it, else integers.

mod adamw;
pub(crate) mod attention;
pub(crate) mod buffer;
mod columns;
mod gated;
mod host;
mod isa;
pub(crate) mod linear;
mod lora;
pub(crate) mod loss;
mod math;
mod matmul;
#[cfg(target_arch = "aarch64")]
mod neon;
mod norm;
mod rope;
mod sample;
mod saved;
mod weights;

use burn::tensor::{Device, Tensor};

use crate::{
    Activation, AdamW, Backend, Columns, Frozen, HeadNorms, Heads, KvCache, Layout, Lineage, Lora, Moments,
    Norm, Operation, Ops, Precision, Recomputable, Rotation,
};
use buffer::Buffer;
use host::Host;
pub(crate) use isa::Isa;
use matmul::{Kernel, Rows};
pub(crate) use saved::Recomputation;
use weights::Stack;

#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    isa: Isa,
    precision: Precision,
}

impl Cpu {
    pub(crate) fn new(isa: Isa, precision: Precision) -> Self {
        Self { isa, precision }
    }

    /// The kernel for products with frozen matrices, and for attention.
    fn large_kernel(self) -> Kernel {
        match self.precision {
            Precision::F32 => Kernel::f32(self.isa),
            Precision::Bf16 => Kernel::fastest(self.isa),
        }
    }
}

impl Ops for Cpu {
    fn name(&self) -> String {
        let precision = if self.precision == Precision::F32 { "f32" } else { "bf16" };
        format!("cpu ({} threads, {}, {precision})", rayon::current_num_threads(), self.isa.name())
    }

    fn backend(&self) -> Backend {
        Backend::Cpu
    }

    fn device(&self) -> Device {
        Device::flex()
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn embed(&self, table: &Frozen, ids: &[u32], scale: f32) -> Tensor<2> {
        let table = Stack::new(self.isa, std::slice::from_ref(table));
        let embedded = Host::from_rows([ids.len(), table.cols], 0, |_, token, row| {
            table.read(ids[token] as usize, 0, row);
            math::scale(self.isa, row, scale);
        });
        embedded.into_tensor()
    }

    fn linear(&self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        Cpu::linear(*self, x, projections, lora)
    }

    fn rms_norm(&self, x: Tensor<2>, norm: &Norm) -> Recomputable {
        Cpu::rms_norm(*self, x, norm)
    }

    fn add(&self, x: Tensor<2>, y: Tensor<2>) -> Tensor<2> {
        let terms = [Host::of(&x), Host::of(&y)];
        let sum = Host::from_rows(terms[0].shape(), 0, |_, row, sum| {
            sum.copy_from_slice(terms[0].row(row));
            math::add_scaled(self.isa, sum, terms[1].row(row), 1.0);
        });
        sum.record(Operation::Add, [x, y], || |dy: Host| [Some(dy.clone()), Some(dy)])
    }

    fn scale(&self, x: Tensor<2>, factor: f32) -> Tensor<2> {
        let isa = self.isa;
        let scaled = move |x: Host| {
            Host::from_rows(x.shape(), 0, |_, row, y| {
                y.copy_from_slice(x.row(row));
                math::scale(isa, y, factor);
            })
        };
        scaled(Host::of(&x)).record(Operation::Add, [x], || move |dy| [Some(scaled(dy))])
    }

    fn rope(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        norms: Option<&HeadNorms>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        Cpu::rope(*self, qkv, heads, norms, rotation)
    }

    fn attention(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Recomputable {
        Cpu::attention(*self, qkv, heads, layout, window, scale)
    }

    fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
        Cpu::append_kv(*self, qkv, cache, lineage);
    }

    fn cached_attention(&self, qkv: &Tensor<2>, cache: &KvCache, lineage: &Lineage, scale: f32) -> Tensor<2> {
        Cpu::cached_attention(*self, qkv, cache, lineage, scale)
    }

    fn logits(&self, hidden: Tensor<2>, head: &Frozen) -> Tensor<2> {
        Cpu::linear(*self, hidden.into(), std::slice::from_ref(head), None)
    }

    fn sample(&self, logits: Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32> {
        Cpu::sample(*self, &logits, temperature, keys)
    }

    fn gated(&self, gate_up: Tensor<2>, activation: Activation) -> Recomputable {
        Cpu::gated(*self, gate_up, activation)
    }

    fn select(&self, input: Tensor<2>, rows: &[u32]) -> Tensor<2> {
        let (x, isa) = (Host::of(&input), self.isa);
        let y = Host::from_rows([rows.len(), x.cols], 0, |_, index, y| {
            y.copy_from_slice(x.row(rows[index] as usize))
        });
        y.record(Operation::Select, [input], || {
            let (rows, shape) = (rows.to_vec(), x.shape());
            move |dy| {
                let mut dx = Buffer::zeroed(shape[0] * shape[1]);
                for (index, row) in rows.into_iter().enumerate() {
                    math::add_scaled(isa, &mut dx[row as usize * dy.cols..], dy.row(index), 1.0);
                }
                [Some(Host::new(dx, shape))]
            }
        })
    }

    fn join_columns(&self, left: Columns, right: Columns) -> Tensor<2> {
        columns::join(left, right)
    }

    fn concat(&self, pieces: Vec<Tensor<2>>) -> Tensor<2> {
        let pieces: Vec<_> = pieces.iter().map(Host::of).collect();
        let rows: Vec<_> = pieces.iter().flat_map(|piece| piece.chunks(piece.cols)).collect();
        Host::from_rows([rows.len(), pieces[0].cols], 0, |_, row, y| y.copy_from_slice(rows[row]))
            .into_tensor()
    }

    fn log_probs(
        &self,
        hidden: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2> {
        Cpu::log_probs(*self, hidden, head, soft_cap, targets)
    }

    fn global_norm(&self, tensors: &[Tensor<2>]) -> f32 {
        Cpu::global_norm(*self, tensors)
    }

    fn adamw(
        &self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    ) {
        Cpu::adamw(*self, step, weights, gradients, moments);
    }
}
