//! The tensors of a model, with their shapes and their names in a checkpoint and in a GGUF file.

use crate::{Architecture, Module, Norm, Projection};

/// One tensor of a model. The numbers are layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weight {
    Embedding,
    Projection(usize, Projection),
    Norm(usize, Norm),
    FinalNorm,
    Head,
}

impl Weight {
    /// Every tensor of a model, from input to output.
    pub fn all(architecture: &Architecture) -> Vec<Self> {
        let mut all = vec![Self::Embedding];
        for (index, layer) in architecture.layers.iter().enumerate() {
            all.extend(layer.norms.iter().map(|module| Self::Norm(index, module.role)));
            all.extend(layer.projections.iter().map(|module| Self::Projection(index, module.role)));
        }
        all.push(Self::FinalNorm);
        all.extend((!architecture.tie_word_embeddings).then_some(Self::Head));
        all
    }

    pub fn is_norm(self) -> bool {
        matches!(self, Self::Norm(..) | Self::FinalNorm)
    }

    /// The tensor's rows and columns. A norm is one row.
    pub fn shape(self, architecture: &Architecture) -> (usize, usize) {
        match self {
            Self::Embedding | Self::Head => (architecture.vocab_size, architecture.hidden_size),
            Self::Projection(layer, projection) => architecture.projection_shape(layer, projection),
            Self::Norm(layer, Norm::Q | Norm::K) => (1, architecture.layers[layer].attention.head_dim),
            Self::Norm(..) | Self::FinalNorm => (1, architecture.hidden_size),
        }
    }

    /// The shape in a file, where a norm is a vector.
    pub fn stored_shape(self, architecture: &Architecture) -> Vec<usize> {
        let (rows, cols) = self.shape(architecture);
        if self.is_norm() { vec![cols] } else { vec![rows, cols] }
    }

    pub(crate) fn name(self, architecture: &Architecture, naming: Naming) -> String {
        let layers = &architecture.layers;
        let module = match self {
            Self::Embedding => format!("{}embed_tokens", naming.body),
            Self::Projection(layer, projection) => naming.module(layer, layers[layer].projection(projection)),
            Self::Norm(layer, norm) => naming.module(layer, layers[layer].norm(norm)),
            Self::FinalNorm => format!("{}norm", naming.body),
            Self::Head => format!("{}lm_head", naming.head),
        };
        module + ".weight"
    }

    pub fn gguf_name(self, architecture: &Architecture) -> String {
        let layers = &architecture.layers;
        let module = match self {
            Self::Embedding => "token_embd".to_owned(),
            Self::Projection(layer, projection) => {
                format!("blk.{layer}.{}", layers[layer].projection(projection).gguf)
            }
            Self::Norm(layer, norm) => format!("blk.{layer}.{}", layers[layer].norm(norm).gguf),
            Self::FinalNorm => "output_norm".to_owned(),
            Self::Head => "output".to_owned(),
        };
        module + ".weight"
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
