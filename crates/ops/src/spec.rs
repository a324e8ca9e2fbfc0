//! The small descriptions that operations take beside their tensors.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};
use std::ops::Range;

use burn::tensor::{Device, Tensor, TensorData};

use crate::{Dropout, frozen::upload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// Activations kept for the backward pass, and the factors of large products, may be rounded to
    /// bf16, or to 16-bit integers with a scale. Sums have 32 bits.
    Bf16,
}

#[derive(Clone, Copy, Debug)]
pub enum Activation {
    Silu,
    GeluTanh,
}

impl Activation {
    /// `c₁` and `c₃`: both activations are `g sigmoid(c₁ g + c₃ g³)`, since `(1 + tanh z) / 2 = sigmoid 2z`.
    pub(crate) fn coefficients(self) -> [f32; 2] {
        match self {
            Self::Silu => [1.0, 0.0],
            Self::GeluTanh => [1.0, 0.044715].map(|c| c * SQRT_2 * FRAC_2_SQRT_PI),
        }
    }
}

/// How a `qkv` row divides: query heads, then key heads, then value heads, each `size` wide.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    pub fn qkv_width(self) -> usize {
        (self.query + 2 * self.key_value) * self.size
    }
}

#[derive(Clone)]
pub struct Norm {
    pub(crate) weight: Tensor<2>,
    pub(crate) epsilon: f32,
}

impl Norm {
    /// The bytes of a norm's weight on the device.
    pub fn bytes(width: usize) -> usize {
        width * size_of::<f32>()
    }

    pub fn new(weight: Vec<f32>, epsilon: f32, device: &Device) -> Self {
        let shape = [1, weight.len()];
        Self { weight: upload(TensorData::new(weight, shape), device), epsilon }
    }
}

/// The RMSNorms of each head of a `qkv` row.
#[derive(Clone)]
pub struct HeadNorms {
    pub query: Norm,
    pub key: Norm,
    /// Whether the values are normalized too: with the keys' epsilon, and no weight.
    pub values: bool,
}

/// Some columns of a matrix.
pub struct Columns {
    pub of: Tensor<2>,
    pub range: Range<usize>,
}

impl From<Tensor<2>> for Columns {
    fn from(of: Tensor<2>) -> Self {
        Self { range: 0..of.dims()[1], of }
    }
}

/// The adapters of projections that share one input, stacked in the projections' order.
#[derive(Clone)]
pub struct Lora {
    /// `[projections * rank, inputs]`
    pub a: Tensor<2>,
    /// `[outputs of all projections, rank]`
    pub b: Tensor<2>,
    pub scale: f32,
    pub dropout: Option<Dropout>,
}

/// The cosine and sine of each token's angles, `[tokens, head size / 2]`.
#[derive(Clone)]
pub struct Rotation {
    pub(crate) cos: Tensor<2>,
    pub(crate) sin: Tensor<2>,
}

impl Rotation {
    pub fn new(positions: &[u32], inverse_frequencies: &[f32], device: &Device) -> Self {
        let angles = positions.iter().flat_map(|&at| inverse_frequencies.iter().map(move |f| at as f32 * f));
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let shape = [positions.len(), inverse_frequencies.len()];
        let tensor = |values| Tensor::from_data(TensorData::new(values, shape), device);
        Self { cos: tensor(cos), sin: tensor(sin) }
    }
}

/// One update of AdamW, as PyTorch defines it.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    /// The number of this update, counted from 1.
    pub step: usize,
    pub lr: f64,
    pub weight_decay: f64,
    /// A factor on every gradient, which is how gradients are clipped.
    pub gradient_scale: f32,
}

impl AdamW {
    pub(crate) const BETAS: [f64; 2] = [0.9, 0.999];
    pub(crate) const EPSILON: f32 = 1e-8;

    /// What the two moments are divided by, to undo their start at zero.
    pub(crate) fn corrections(&self) -> [f64; 2] {
        Self::BETAS.map(|beta| 1.0 - beta.powf(self.step as f64))
    }

    pub(crate) fn rates(&self) -> Rates {
        let [first, second] = self.corrections();
        Rates {
            forget: Self::BETAS.map(|beta| (1.0 - beta) as f32),
            decay: (1.0 - self.lr * self.weight_decay) as f32,
            rate: (self.lr / first) as f32,
            root_correction: second.sqrt() as f32,
        }
    }
}

/// Each moment moves by `forget` of the way to its new sample, and then a weight becomes
/// `decay * weight - rate * first / (sqrt(second) / root_correction + epsilon)`.
pub(crate) struct Rates {
    pub forget: [f32; 2],
    pub decay: f32,
    pub rate: f32,
    pub root_correction: f32,
}

/// Running means of one tensor's gradient and of its square.
#[derive(Clone)]
pub struct Moments {
    pub first: Tensor<2>,
    pub second: Tensor<2>,
}
