//! The kinds of file, and the encoding that each gives a tensor. The choices are `llama-quantize`'s.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tooltune_weights::{Architecture, Projection, Weight};

use crate::ExportError;
use crate::encoding::Encoding;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Quant {
    F32,
    F16,
    Bf16,
    #[default]
    Q8_0,
    Q6K,
    Q4KM,
    Q4_0,
}

impl Quant {
    pub const ALL: [Self; 7] =
        [Self::F32, Self::F16, Self::Bf16, Self::Q8_0, Self::Q6K, Self::Q4KM, Self::Q4_0];

    /// The type's name, llama.cpp's number for it, and the encoding of most matrices.
    fn facts(self) -> (&'static str, u32, Encoding) {
        match self {
            Self::F32 => ("f32", 0, Encoding::F32),
            Self::F16 => ("f16", 1, Encoding::F16),
            Self::Bf16 => ("bf16", 32, Encoding::Bf16),
            Self::Q8_0 => ("q8_0", 7, Encoding::Q8_0),
            Self::Q6K => ("q6_k", 18, Encoding::Q6K),
            Self::Q4KM => ("q4_k_m", 15, Encoding::Q4K),
            Self::Q4_0 => ("q4_0", 2, Encoding::Q4_0),
        }
    }

    pub(crate) fn file_type(self) -> u32 {
        self.facts().1
    }

    /// The encoding that a tensor would get if its rows held whole blocks.
    pub(crate) fn wanted(self, weight: Weight, architecture: &Architecture) -> Encoding {
        let layers = architecture.layers.len();
        let is_favoured =
            |layer| layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
        let is_head =
            weight == Weight::Head || weight == Weight::Embedding && architecture.tie_word_embeddings;
        match (self, weight) {
            // llama.cpp quantizes only matrices.
            _ if weight.stored_shape(architecture).len() == 1 => Encoding::F32,
            (Self::Q8_0 | Self::Q6K | Self::Q4KM | Self::Q4_0, Weight::PerLayerProjection) => Encoding::Bf16,
            (Self::Q4KM | Self::Q4_0, _) if is_head || weight == Weight::PerLayerEmbedding => Encoding::Q6K,
            (Self::Q4KM, Weight::Projection(layer, Projection::V | Projection::Down))
                if is_favoured(layer) =>
            {
                Encoding::Q6K
            }
            _ => self.facts().2,
        }
    }

    pub(crate) fn encoding(self, weight: Weight, architecture: &Architecture) -> Encoding {
        self.wanted(weight, architecture).for_width(weight.shape(architecture).1)
    }

    /// The size of a model's tensors in this type.
    pub fn bytes(self, architecture: &Architecture) -> u64 {
        let bytes = |weight: Weight| {
            let (rows, cols) = weight.shape(architecture);
            self.encoding(weight, architecture).bytes(rows * cols) as u64
        };
        Weight::all(architecture).into_iter().map(bytes).sum()
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.facts().0)
    }
}

/// Names are read in either letter case, since llama.cpp and Ollama write `Q8_0`.
impl FromStr for Quant {
    type Err = ExportError;

    fn from_str(name: &str) -> Result<Self, ExportError> {
        let found = Self::ALL.into_iter().find(|quant| quant.facts().0.eq_ignore_ascii_case(name));
        found.ok_or_else(|| ExportError::UnknownQuant(name.to_owned()))
    }
}

impl TryFrom<String> for Quant {
    type Error = ExportError;

    fn try_from(name: String) -> Result<Self, ExportError> {
        name.parse()
    }
}

impl From<Quant> for String {
    fn from(quant: Quant) -> Self {
        quant.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_in_either_case_and_survive_serde() {
        for quant in Quant::ALL {
            assert_eq!(quant.to_string().to_uppercase().parse::<Quant>().unwrap(), quant);
            assert_eq!(serde_json::to_value(quant).unwrap(), quant.to_string());
            assert_eq!(serde_json::from_value::<Quant>(quant.to_string().into()).unwrap(), quant);
        }
        assert!("q3".parse::<Quant>().unwrap_err().to_string().contains("q8_0"));
    }
}
