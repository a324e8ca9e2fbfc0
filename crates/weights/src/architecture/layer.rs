//! One decoder layer as data. Each layer has its own shape and its own list of tensors.

use super::Rope;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layer {
    pub attention: Attention,
    pub mlp: Mlp,
    /// The norms that the layer has. A norm that is not listed is not applied.
    pub norms: &'static [Module<Norm>],
    /// The projections that the layer has, in the order of [`Projection::ALL`]. Without one for values, those are the
    /// keys before their norm.
    pub projections: &'static [Module<Projection>],
    /// Whether the projections of queries, keys and values have biases.
    pub qkv_bias: bool,
    /// Whether each value head is normalized, with no weight.
    pub value_norm: bool,
    /// The earlier layer whose keys and values this one takes, in place of projections of its own.
    pub keys_from: Option<usize>,
    /// Whether the layer's output, residual stream included, is multiplied by a stored scalar.
    pub output_scale: bool,
}

/// Causal grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub heads: usize,
    pub key_value_heads: usize,
    pub head_dim: usize,
    /// The sliding window: a token sees itself and the `window - 1` tokens before it. `None` for full attention.
    pub window: Option<usize>,
    pub rope: Rope,
    /// What the scores are multiplied by before the softmax.
    pub scale: f32,
}

/// `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mlp {
    /// The width of the gate's output.
    pub size: usize,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    GeluTanh,
}

/// A linear layer of a decoder layer. `projection as usize` is its place in [`Projection::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Projection {
    Q,
    K,
    V,
    O,
    Gate,
    Up,
    Down,
}

/// An RMSNorm of a decoder layer, by what it normalizes. Checkpoints give one name to different ones of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Norm {
    /// The attention's input.
    PreAttention,
    /// The attention's output, before it is added to the residual stream: a sandwich norm.
    PostAttention,
    /// The MLP's input.
    PreMlp,
    /// The MLP's output, before it is added to the residual stream: a sandwich norm.
    PostMlp,
    /// Each query head, before RoPE.
    Q,
    /// Each key head, before RoPE.
    K,
    /// The branch of the per-layer input, before it is added to the residual stream.
    PostPerLayerInput,
}

/// A norm or a projection, with its names within a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Module<Role> {
    pub role: Role,
    /// The name in transformers, such as `self_attn.q_proj`.
    pub checkpoint: &'static str,
    /// The name in a GGUF file, such as `attn_q`.
    pub gguf: &'static str,
}

impl Projection {
    pub const ALL: [Self; 7] = [Self::Q, Self::K, Self::V, Self::O, Self::Gate, Self::Up, Self::Down];
}

impl<Role> Module<Role> {
    pub(crate) const fn new(role: Role, checkpoint: &'static str, gguf: &'static str) -> Self {
        Self { role, checkpoint, gguf }
    }
}

impl Layer {
    /// A layer with nothing but its `norms` and `projections`.
    pub(crate) fn plain(
        attention: Attention,
        mlp: Mlp,
        norms: &'static [Module<Norm>],
        projections: &'static [Module<Projection>],
    ) -> Self {
        Self {
            attention,
            mlp,
            norms,
            projections,
            qkv_bias: false,
            value_norm: false,
            keys_from: None,
            output_scale: false,
        }
    }

    pub fn projects(&self, projection: Projection) -> bool {
        self.projections.iter().any(|module| module.role == projection)
    }

    /// The width of what a token adds to this layer's KV cache.
    pub fn cached_width(&self) -> usize {
        if self.keys_from.is_some() { 0 } else { 2 * self.attention.key_width() }
    }

    pub fn has(&self, norm: Norm) -> bool {
        self.norms.iter().any(|module| module.role == norm)
    }

    /// Whether each query and key head is normalized before RoPE.
    pub fn qk_norm(&self) -> bool {
        self.has(Norm::Q)
    }

    /// Panics if the layer has no such norm.
    pub fn norm(&self, norm: Norm) -> &'static Module<Norm> {
        self.norms.iter().find(|module| module.role == norm).expect("the layer has this norm")
    }

    /// Panics if the layer has no such projection.
    pub fn projection(&self, projection: Projection) -> &'static Module<Projection> {
        self.projections
            .iter()
            .find(|module| module.role == projection)
            .expect("the layer has this projection")
    }
}

impl Attention {
    /// The width of all query heads together.
    pub fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The width of all key heads together, which is also that of the value heads.
    pub fn key_width(&self) -> usize {
        self.key_value_heads * self.head_dim
    }

    /// The angle that each of a head's `head_dim / 2` pairs turns by from one position to the next.
    pub fn inverse_frequencies(&self) -> Vec<f32> {
        self.rope.inverse_frequencies(self.head_dim)
    }
}
