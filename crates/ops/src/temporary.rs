//! TEMPORARY: the old signatures, which shadow those of [`Ops`].

use burn::tensor::Tensor;

use crate::{Activation, Engine, Frozen, Heads, KvCache, Layout, Lora, Norm, Ops};

impl Engine {
    // TEMPORARY: call the engine itself, once the methods below are gone
    pub fn ops(&self) -> &dyn Ops {
        &*self.0
    }

    // TEMPORARY: use ops().linear
    pub fn linear(&self, x: Tensor<2>, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        self.0.linear(x.into(), projections, lora)
    }

    // TEMPORARY: use ops().rms_norm
    pub fn rms_norm(&self, x: Tensor<2>, norm: &Norm) -> Tensor<2> {
        self.0.rms_norm(x, norm).into_tensor()
    }

    // TEMPORARY: use ops().attention
    pub fn attention(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Tensor<2> {
        self.0.attention(qkv, heads, layout, window, scale).into_tensor()
    }

    // TEMPORARY: use ops().gated
    pub fn gated(&self, gate_up: Tensor<2>, activation: Activation) -> Tensor<2> {
        self.0.gated(gate_up, activation).into_tensor()
    }

    // TEMPORARY: use append_kv
    pub fn remember(&self, qkv: &Tensor<2>, cache: &mut KvCache) {
        self.append_kv(qkv, cache);
    }

    // TEMPORARY: use log_probs
    pub fn cross_entropy(&self, hidden: Tensor<2>, head: &Frozen, targets: &[u32]) -> Tensor<2> {
        -self.log_probs(hidden, head, targets).sum_dim(0)
    }
}
