//! The operations for a GPU: CubeCL kernels, which run on CUDA and on Vulkan.
//!
//! Every activation between operations, and its gradient, is contiguous and of the engine's activation
//! type. Adapters, their gradients, norm weights, angles, the loss and all sums are f32.

mod adamw;
mod attention;
mod columns;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod decode;
mod embed;
mod fallback;
mod gated;
mod launch;
mod linear;
mod lora;
mod loss;
mod mma;
mod norm;
mod product;
mod residual;
mod rope;
mod select;
mod tensor;
#[cfg(feature = "vulkan")]
pub(crate) mod vulkan;
mod weights;

use std::sync::Arc;

use burn::tensor::{DType, Device, Tensor};
use cubecl::client::Client;

use crate::{
    Activation, AdamW, Backend, Columns, Engine, Frozen, HeadNorms, Heads, KeptProduct, KvCache, Layout,
    Lineage, LinearInput, Lora, Moments, Norm, Ops, Recomputable, Residual, Rotation, Skip,
    memory::gpu::SCRATCH_BYTES,
};

#[derive(Clone)]
pub(crate) struct Gpu {
    device: cubecl::Device,
    client: Client,
    /// The type of the activations.
    dtype: DType,
    forests: attention::Forests,
    /// The operations that keep off their tuned kernels, since those failed a check.
    safe: Vec<crate::Operation>,
    #[cfg(feature = "cuda")]
    cublas: Option<Arc<product::Cublas>>,
    #[cfg(feature = "cuda")]
    why_not_cublas: Option<Arc<str>>,
}

impl Gpu {
    /// `device` must be known to work: CubeCL panics on one that does not.
    fn new(device: cubecl::Device, dtype: DType) -> Self {
        Self {
            client: device.client(),
            device,
            dtype,
            forests: attention::Forests::default(),
            safe: Vec::new(),
            #[cfg(feature = "cuda")]
            cublas: None,
            #[cfg(feature = "cuda")]
            why_not_cublas: None,
        }
    }

    pub(crate) fn into_engine(self) -> Engine {
        Engine(Arc::new(self))
    }

    /// [`SCRATCH_BYTES`], or less on a device whose buffers are smaller.
    fn scratch_bytes(&self) -> usize {
        SCRATCH_BYTES.min(self.client.properties().memory.max_page_size as usize)
    }
}

impl Ops for Gpu {
    fn name(&self) -> String {
        let runtime = if self.backend() == Backend::Cuda { "cuda" } else { "vulkan" };
        let safe = self.safe_kernels_name();
        let (card, dtype) = (&self.client.properties().identity.name, self.dtype.name());
        format!("{runtime} ({card}, {dtype}, {}{safe})", self.products_name())
    }

    fn backend(&self) -> Backend {
        if matches!(self.device, cubecl::Device::Cuda(_)) { Backend::Cuda } else { Backend::Vulkan }
    }

    fn device(&self) -> Device {
        Device::new(self.device.clone())
    }

    fn activation_dtype(&self) -> DType {
        self.dtype
    }

    #[cfg(feature = "cuda")]
    fn card(&self) -> Option<crate::Card> {
        self.describe_card()
    }

    #[cfg(feature = "cuda")]
    fn warnings(&self) -> Vec<String> {
        self.cublas_warning().into_iter().collect()
    }

    fn fallbacks(&self, failed: crate::Operation) -> Vec<Engine> {
        self.fallbacks_for(failed)
    }

    fn embed(&self, table: &Frozen, ids: &[u32], scale: f32) -> Tensor<2> {
        self.embedded(table, ids, scale).into_tensor()
    }

    fn linear(&self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        Gpu::linear(self, LinearInput::Plain(x), projections, lora, None)
    }

    fn fused_linear(
        &self,
        input: LinearInput,
        projections: &[Frozen],
        lora: Option<Lora>,
        kept: Option<&mut KeptProduct>,
    ) -> Tensor<2> {
        Gpu::linear(self, input, projections, lora, kept)
    }

    fn rms_norm(&self, x: Tensor<2>, norm: &Norm) -> Recomputable {
        self.residual_norm(x.into(), norm).1
    }

    fn add(&self, x: Tensor<2>, y: Tensor<2>) -> Tensor<2> {
        Gpu::residual_sum(self, Skip::from(x).plus(y, None))
    }

    fn scale(&self, x: Tensor<2>, factor: f32) -> Tensor<2> {
        Gpu::scale(self, x, factor)
    }

    fn residual_sum(&self, residual: Residual) -> Tensor<2> {
        Gpu::residual_sum(self, residual)
    }

    fn residual_norm(&self, residual: Residual, norm: &Norm) -> (Skip, Recomputable) {
        let (skip, normed) = self.add_with_norms(residual, Some(norm));
        (skip, normed.into())
    }

    fn rope(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        norms: Option<&HeadNorms>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        Gpu::rope(self, qkv, heads, norms, rotation)
    }

    fn attention(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Recomputable {
        Gpu::attention(self, qkv, heads, layout, window, scale).into()
    }

    fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
        Gpu::append_kv(self, qkv, cache, lineage);
    }

    fn cached_attention(&self, qkv: &Tensor<2>, cache: &KvCache, lineage: &Lineage, scale: f32) -> Tensor<2> {
        Gpu::cached_attention(self, qkv, cache, lineage, scale)
    }

    fn logits(&self, hidden: Tensor<2>, head: &Frozen) -> Tensor<2> {
        Gpu::logits(self, &hidden, head)
    }

    fn sample(&self, logits: Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32> {
        Gpu::sample(self, &logits, temperature, keys)
    }

    fn gated(&self, gate_up: Tensor<2>, activation: Activation) -> Recomputable {
        Gpu::gated(self, gate_up, activation).into()
    }

    fn select(&self, x: Tensor<2>, rows: &[u32]) -> Tensor<2> {
        Gpu::select(self, x, rows)
    }

    fn join_columns(&self, left: Columns, right: Columns) -> Tensor<2> {
        Gpu::join_columns(self, left, right)
    }

    fn log_probs(
        &self,
        hidden: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2> {
        Gpu::log_probs(self, hidden, head, soft_cap, targets)
    }

    fn accumulate(&self, sums: &mut [Tensor<2>], terms: Vec<Tensor<2>>, first: bool) {
        Gpu::accumulate(self, sums, &terms, first);
    }

    fn global_norm(&self, tensors: &[Tensor<2>]) -> f32 {
        Gpu::global_norm(self, tensors)
    }

    fn adamw(
        &self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    ) {
        Gpu::adamw(self, step, weights, gradients, moments);
    }
}
