//! The input of a projection.

use burn::tensor::Tensor;

use crate::{Activation, cpu::Recomputation};

/// An activation, with its engine's way to compute it again in the backward pass, if there is one.
///
/// [`Ops::linear`](crate::Ops::linear) needs its input for the adapters' gradients. Given the result of a norm,
/// of attention or of the gated activation, the CPU engine keeps no copy of it, since those operations keep
/// enough already. One made from a plain tensor is kept, and gives the same gradients up to rounding.
pub struct Recomputable {
    pub(crate) tensor: Tensor<2>,
    pub(crate) recomputation: Option<Recomputation>,
}

impl Recomputable {
    pub fn into_tensor(self) -> Tensor<2> {
        self.tensor
    }
}

impl From<Tensor<2>> for Recomputable {
    fn from(tensor: Tensor<2>) -> Self {
        Self { tensor, recomputation: None }
    }
}

/// What [`Ops::fused_linear`](crate::Ops::fused_linear) projects.
pub enum LinearInput {
    Plain(Recomputable),
    /// The result of [`Ops::gated`](crate::Ops::gated) on this tensor.
    Gated(Tensor<2>, Activation),
}

/// A projection's results, from a checkpointed layer's first pass until its second.
#[derive(Default)]
pub struct KeptProduct(#[cfg_attr(not(feature = "gpu"), expect(dead_code))] pub(crate) Vec<Tensor<2>>);
