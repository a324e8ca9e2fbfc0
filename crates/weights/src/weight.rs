//! The tensors of a model, with their shapes and their names in a checkpoint and in a GGUF file.

use crate::{Architecture, Module, Norm, Projection};

/// One tensor of a model. The numbers are layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weight {
    Embedding,
    Projection(usize, Projection),
    Bias(usize, Projection),
    Norm(usize, Norm),
    OutputScale(usize),
    /// The table of per-layer inputs: a token's row holds one for each layer.
    PerLayerEmbedding,
    /// What the token's embedding adds to those, through [`Self::PerLayerNorm`].
    PerLayerProjection,
    PerLayerNorm,
    /// From the residual stream to the gate of a layer's own input.
    InputGate(usize),
    /// From the gated input to the residual stream.
    InputProjection(usize),
    FinalNorm,
    Head,
}

impl Weight {
    /// Every tensor of a model, from input to output.
    pub fn all(architecture: &Architecture) -> Vec<Self> {
        let mut all = vec![Self::Embedding];
        if architecture.per_layer_input.is_some() {
            all.extend([Self::PerLayerEmbedding, Self::PerLayerProjection, Self::PerLayerNorm]);
        }
        for (index, layer) in architecture.layers.iter().enumerate() {
            all.extend(layer.norms.iter().map(|module| Self::Norm(index, module.role)));
            all.extend(layer.projections.iter().map(|module| Self::Projection(index, module.role)));
            if layer.qkv_bias {
                all.extend(Self::qkv_biases(index));
            }
            if architecture.per_layer_input.is_some() {
                all.extend([Self::InputGate(index), Self::InputProjection(index)]);
            }
            all.extend(layer.output_scale.then_some(Self::OutputScale(index)));
        }
        all.push(Self::FinalNorm);
        all.extend((!architecture.tie_word_embeddings).then_some(Self::Head));
        all
    }

    pub fn qkv_biases(layer: usize) -> [Self; 3] {
        [Projection::Q, Projection::K, Projection::V].map(|projection| Self::Bias(layer, projection))
    }

    pub fn is_norm(self) -> bool {
        matches!(self, Self::Norm(..) | Self::FinalNorm | Self::PerLayerNorm)
    }

    pub fn is_vector(self) -> bool {
        self.is_norm() || matches!(self, Self::Bias(..) | Self::OutputScale(_))
    }

    /// The tensor's rows and columns. A vector is one row.
    pub fn shape(self, architecture: &Architecture) -> (usize, usize) {
        let (hidden, input) = (architecture.hidden_size, architecture.per_layer_input.unwrap_or(0));
        match self {
            Self::Bias(layer, projection) => (1, architecture.projection_shape(layer, projection).0),
            Self::OutputScale(_) => (1, 1),
            Self::PerLayerEmbedding => (architecture.vocab_size, architecture.layers.len() * input),
            Self::PerLayerProjection => (architecture.layers.len() * input, hidden),
            Self::PerLayerNorm => (1, input),
            Self::InputGate(_) => (input, hidden),
            Self::InputProjection(_) => (hidden, input),
            Self::Embedding | Self::Head => (architecture.vocab_size, hidden),
            Self::Projection(layer, projection) => architecture.projection_shape(layer, projection),
            Self::Norm(layer, Norm::Q | Norm::K) => (1, architecture.layers[layer].attention.head_dim),
            Self::Norm(..) | Self::FinalNorm => (1, hidden),
        }
    }

    /// The shape in a file, where a vector has one dimension.
    pub fn stored_shape(self, architecture: &Architecture) -> Vec<usize> {
        let (rows, cols) = self.shape(architecture);
        if self.is_vector() { vec![cols] } else { vec![rows, cols] }
    }

    pub(crate) fn name(self, architecture: &Architecture, naming: Naming) -> String {
        let layers = &architecture.layers;
        let module = match self {
            Self::Embedding => format!("{}embed_tokens", naming.body),
            Self::Projection(layer, projection) | Self::Bias(layer, projection) => {
                naming.module(layer, layers[layer].projection(projection))
            }
            // A buffer, which has no suffix.
            Self::OutputScale(layer) => return format!("{}layers.{layer}.layer_scalar", naming.body),
            Self::PerLayerEmbedding => format!("{}embed_tokens_per_layer", naming.body),
            Self::PerLayerProjection => format!("{}per_layer_model_projection", naming.body),
            Self::PerLayerNorm => format!("{}per_layer_projection_norm", naming.body),
            Self::InputGate(layer) => format!("{}layers.{layer}.per_layer_input_gate", naming.body),
            Self::InputProjection(layer) => format!("{}layers.{layer}.per_layer_projection", naming.body),
            Self::Norm(layer, norm) => naming.module(layer, layers[layer].norm(norm)),
            Self::FinalNorm => format!("{}norm", naming.body),
            Self::Head => format!("{}lm_head", naming.head),
        };
        module + self.suffix()
    }

    pub fn gguf_name(self, architecture: &Architecture) -> String {
        let layers = &architecture.layers;
        let module = match self {
            Self::Embedding => "token_embd".to_owned(),
            Self::OutputScale(layer) => format!("blk.{layer}.layer_output_scale"),
            Self::PerLayerEmbedding => "per_layer_token_embd".to_owned(),
            Self::PerLayerProjection => "per_layer_model_proj".to_owned(),
            Self::PerLayerNorm => "per_layer_proj_norm".to_owned(),
            Self::InputGate(layer) => format!("blk.{layer}.inp_gate"),
            Self::InputProjection(layer) => format!("blk.{layer}.proj"),
            Self::Projection(layer, projection) | Self::Bias(layer, projection) => {
                format!("blk.{layer}.{}", layers[layer].projection(projection).gguf)
            }
            Self::Norm(layer, norm) => format!("blk.{layer}.{}", layers[layer].norm(norm).gguf),
            Self::FinalNorm => "output_norm".to_owned(),
            Self::Head => "output".to_owned(),
        };
        module + self.suffix()
    }

    fn suffix(self) -> &'static str {
        if matches!(self, Self::Bias(..)) { ".bias" } else { ".weight" }
    }
}

/// The prefixes under which a checkpoint keeps its language model. They vary with how it was saved, not by family.
#[derive(Clone, Copy)]
pub(crate) struct Naming {
    pub body: &'static str,
    head: &'static str,
}

impl Naming {
    pub const TEXT: Self = Self { body: "model.", head: "" };
    /// The modules of a multimodal model once transformers has loaded it, which is what PEFT sees.
    pub const LOADED_MULTIMODAL: Self = Self { body: "model.language_model.", head: "" };
    pub const ALL: [Self; 4] = [
        Self::TEXT,
        Self::LOADED_MULTIMODAL,
        Self { body: "language_model.model.", head: "language_model." },
        Self { body: "", head: "" },
    ];

    /// The path of a layer's module.
    pub fn module<Role>(self, layer: usize, module: &Module<Role>) -> String {
        format!("{}layers.{layer}.{}", self.body, module.checkpoint)
    }
}
