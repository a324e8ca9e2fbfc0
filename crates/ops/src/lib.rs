//! The few coarse operations that a model is made of.
//!
//! Each is differentiable under burn's autodiff, and exists once for each [`Engine`]. Activations are
//! `[tokens, width]` tensors: a row of the batch is a forest of tokens, described by a [`Layout`].
//! [`memory`] gives what each operation takes, and [`checks`] holds an engine to the reference.

mod autodiff;
mod cache;
pub mod checks;
mod cpu;
mod device;
mod dropout;
mod fault;
mod frozen;
#[cfg(feature = "gpu")]
mod gpu;
mod layout;
pub mod memory;
mod operation;
mod profile;
mod recomputable;
mod reference;
mod residual;
mod sampling;
mod segment;
mod spec;
#[cfg(test)]
mod tests;

use std::{ops::Deref, sync::Arc};

use burn::tensor::{DType, Device, Tensor};

pub use cache::{KvCache, Lineage};
pub use device::{Backend, Card, DeviceInfo, FreeMemory, GpuError, Version};
pub use dropout::{Dropout, mix};
pub use fault::DeviceFault;
pub use frozen::{Frozen, Nf4};
pub use layout::Layout;
pub use operation::Operation;
pub use profile::{Profile, Spent};
pub use recomputable::{KeptProduct, LinearInput, Recomputable};
pub use residual::{Residual, Skip};
pub use sampling::draw_key;
pub use segment::{backward_from, backward_from_all};
pub use spec::{Activation, AdamW, Columns, HeadNorms, Heads, Lora, Moments, Norm, Precision, Rotation};

/// What a device must be able to do. Frozen matrices and norm weights get no gradient.
pub trait Ops: Send + Sync {
    /// Names the device and its kernels, for people.
    fn name(&self) -> String;

    fn backend(&self) -> Backend;

    fn device(&self) -> Device;

    /// The type of the activations that operations take and give, and of their gradients.
    fn activation_dtype(&self) -> DType {
        DType::F32
    }

    /// The NVIDIA card that the engine runs on, with the memory that is free right now.
    fn card(&self) -> Option<Card> {
        None
    }

    /// What makes the engine slower than its device allows, each with its remedy.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The same device with plainer kernels, to try in this order when an operation has failed its check.
    fn fallbacks(&self, _failed: Operation) -> Vec<Engine> {
        Vec::new()
    }

    fn precision(&self) -> Precision {
        if self.activation_dtype() == DType::F32 { Precision::F32 } else { Precision::Bf16 }
    }

    /// The rows `ids` of `table`, times `scale`.
    fn embed(&self, table: &Frozen, ids: &[u32], scale: f32) -> Tensor<2>;

    /// `x Wᵀ + scale (dropout(x) Aᵀ) Bᵀ` for each of `projections`, side by side.
    fn linear(&self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2>;

    /// [`Self::linear`], which an engine may fuse with the gated activation before it.
    ///
    /// A checkpointed layer passes the same `kept` in both of its passes, and an engine may then compute the
    /// product only in the first.
    fn fused_linear(
        &self,
        input: LinearInput,
        projections: &[Frozen],
        lora: Option<Lora>,
        _kept: Option<&mut KeptProduct>,
    ) -> Tensor<2> {
        let x = match input {
            LinearInput::Plain(x) => x,
            LinearInput::Gated(gate_up, activation) => self.gated(gate_up, activation),
        };
        self.linear(x, projections, lora)
    }

    fn rms_norm(&self, x: Tensor<2>, norm: &Norm) -> Recomputable;

    fn add(&self, x: Tensor<2>, y: Tensor<2>) -> Tensor<2>;

    fn scale(&self, x: Tensor<2>, factor: f32) -> Tensor<2>;

    /// The value of the residual stream.
    fn residual_sum(&self, Residual { skip, branch }: Residual) -> Tensor<2> {
        let Some(residual::Branch { value, norm }) = branch else { return skip.value };
        match norm {
            Some(norm) => self.add(skip.value, self.rms_norm(value, &norm).into_tensor()),
            None => self.add(skip.value, value),
        }
    }

    /// The value of the residual stream and its norm, from which the next branch starts.
    fn residual_norm(&self, residual: Residual, norm: &Norm) -> (Skip, Recomputable) {
        let sum = self.residual_sum(residual);
        (sum.clone().into(), self.rms_norm(sum, norm))
    }

    /// Rotates each query and key head of `qkv`, after its norm if `norms` are given. Values are not rotated.
    fn rope(&self, qkv: Tensor<2>, heads: Heads, norms: Option<&HeadNorms>, rotation: &Rotation)
    -> Tensor<2>;

    /// Flash attention: each query's weighted sum over the values that `layout` and `window` let it see.
    fn attention(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Recomputable;

    /// Stores the keys and values of `qkv`, the newest tokens of `lineage`, in the slots that it gives them.
    fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage);

    /// [`Self::attention`] for the newest token of each sequence of `lineage`, which is in `qkv` and in `cache`.
    /// It has no gradient.
    fn cached_attention(&self, qkv: &Tensor<2>, cache: &KvCache, lineage: &Lineage, scale: f32) -> Tensor<2>;

    /// `hidden headᵀ` in f32. It has no gradient.
    fn logits(&self, hidden: Tensor<2>, head: &Frozen) -> Tensor<2>;

    /// A token's id for each row of `logits`, drawn from its softmax at `temperature` by its [`draw_key`].
    ///
    /// A temperature of zero is greedy. A tie goes to the lowest id.
    fn sample(&self, logits: Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32>;

    /// `activation(gate) * up`, where the gate is the left half of the input.
    fn gated(&self, gate_up: Tensor<2>, activation: Activation) -> Recomputable;

    /// The given rows of `x`. They may repeat, and then their gradients add.
    fn select(&self, x: Tensor<2>, rows: &[u32]) -> Tensor<2>;

    /// `left` and `right` side by side. They may be of one tensor, and then their gradients add.
    fn join_columns(&self, left: Columns, right: Columns) -> Tensor<2>;

    /// `pieces` one below the other. They must need no gradient.
    fn concat(&self, pieces: Vec<Tensor<2>>) -> Tensor<2> {
        let shape = [pieces.iter().map(|piece| piece.dims()[0]).sum(), pieces[0].dims()[1]];
        // As vectors, since burn may pad the rows of a matrix.
        Tensor::<1>::cat(pieces.into_iter().map(|piece| piece.flatten(0, 1)).collect(), 0).reshape(shape)
    }

    /// The log-probability of each row's target under the softmax of `hidden headᵀ`, as `[rows, 1]` in f32.
    ///
    /// With a `soft_cap`, each logit `z` is first replaced by `soft_cap tanh(z / soft_cap)`.
    /// The backward pass takes a weight for each, so any loss that is a function of these can follow.
    fn log_probs(
        &self,
        hidden: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2>;

    /// Adds each of `terms` to its sum, in place. With `first`, the sums hold nothing yet.
    fn accumulate(&self, sums: &mut [Tensor<2>], terms: Vec<Tensor<2>>, first: bool) {
        for (sum, term) in sums.iter_mut().zip(terms) {
            // burn adds into a left term that has no other owner.
            *sum = if first { term } else { std::mem::replace(sum, term.clone()) + term };
        }
    }

    /// The Euclidean norm of all of `tensors` as one vector.
    fn global_norm(&self, tensors: &[Tensor<2>]) -> f32;

    fn adamw(
        &self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    );
}

/// A shared handle to one implementation of [`Ops`].
#[derive(Clone)]
pub struct Engine(Arc<dyn Ops>);

impl Engine {
    /// Threaded kernels, in the widest vector instructions that this processor has.
    pub fn cpu(precision: Precision) -> Self {
        Self(Arc::new(cpu::Cpu::new(cpu::Isa::best(), precision)))
    }

    /// [`Self::cpu`] in the named instruction set. The error names the sets that this processor has.
    pub fn cpu_in(instructions: &str, precision: Precision) -> Result<Self, Vec<String>> {
        let available = cpu::Isa::available();
        let isa = available.iter().find(|isa| isa.key().eq_ignore_ascii_case(instructions));
        let &isa = isa.ok_or_else(|| available.iter().map(|isa| isa.key()).collect::<Vec<_>>())?;
        Ok(Self(Arc::new(cpu::Cpu::new(isa, precision))))
    }

    /// The CUDA card with this index.
    #[cfg(feature = "cuda")]
    pub fn cuda(index: usize, precision: Precision) -> Result<Self, GpuError> {
        gpu::cuda::open(index, precision).map(gpu::Gpu::into_engine)
    }

    /// Always an error, since the feature `cuda` is off.
    #[cfg(not(feature = "cuda"))]
    pub fn cuda(_index: usize, _precision: Precision) -> Result<Self, GpuError> {
        Err(GpuError::absent(
            "This tune was built without CUDA.",
            "To use an NVIDIA card, build it with `--features cuda`.",
        ))
    }

    /// The best Vulkan device. Few have bf16, so it computes in f32, which either precision allows.
    #[cfg(feature = "vulkan")]
    pub fn vulkan(_precision: Precision) -> Result<Self, GpuError> {
        gpu::vulkan::open(DType::F32).map(gpu::Gpu::into_engine)
    }

    /// Always an error, since the feature `vulkan` is off.
    #[cfg(not(feature = "vulkan"))]
    pub fn vulkan(_precision: Precision) -> Result<Self, GpuError> {
        Err(GpuError::new(
            "this tune was built without Vulkan;",
            "build it with `--features vulkan`, or set train.device to auto",
        ))
    }

    /// Plain burn operations in f32: slow, and what the other engines are held to.
    pub fn reference() -> Self {
        Self(Arc::new(reference::Reference))
    }
}

impl Deref for Engine {
    type Target = dyn Ops;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}
