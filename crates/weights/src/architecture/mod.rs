//! A model as data. Its family fills this in from `config.json`, and all other code reads only this.

mod gguf;
mod layer;
mod rope;

use std::path::Path;

use serde_json::Value;

pub use gguf::{Gguf, GgufValue, KnownTokenizer, RequiredScheme, Scheme};
pub use layer::{Activation, Attention, Layer, Mlp, Module, Norm, Projection};
pub use rope::{Rope, RopeScaling};

use crate::{Base, Result, Weight, family, read_json};

/// The text model that a `config.json` describes, with every default of transformers filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub max_position_embeddings: usize,
    /// What a token's embedding is multiplied by.
    pub embedding_scale: f32,
    pub tie_word_embeddings: bool,
    pub rms_norm_eps: f32,
    /// An RMSNorm scales by its stored weight plus this offset.
    pub norm_offset: f32,
    /// The decoder layers; at least one.
    pub layers: Vec<Layer>,
    /// The width of the input that each layer gets from a second embedding table, if there is one.
    pub per_layer_input: Option<usize>,
    /// A logit `z` becomes `cap tanh(z / cap)`.
    pub logit_soft_cap: Option<f32>,

    pub bos_token_id: Option<u32>,
    pub eos_token_ids: Vec<u32>,
    /// The default prompt format, as the key `model.format` spells it.
    pub prompt_format: &'static str,
    /// What the publisher adds to a model's name for its instruction-tuned version.
    pub instruct_suffix: &'static str,
    /// A notice that the model's terms require with every derivative. Without one, the model card names the licence.
    pub required_notice: Option<&'static str>,
    pub gguf: Gguf,
    pub saved_config: SavedConfig,

    /// Whether the text model is one tower of a multimodal checkpoint.
    pub multimodal: bool,
    /// For a checkpoint that bitsandbytes quantized, the modules that it left as they were.
    pub bitsandbytes_skips: Option<Vec<String>>,
}

/// What a `config.json` of the text model alone must say, for transformers 4 and 5 to load it alike.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedConfig {
    pub model_type: &'static str,
    /// The entry of `architectures`.
    pub class: &'static str,
    /// RoPE in the keys of transformers 4. Version 5 reads those too, while 4 silently ignores `rope_parameters`.
    pub rope_keys: Vec<(&'static str, Value)>,
}

impl Architecture {
    /// Reads `config.json`, and refuses whatever the engine would compute wrongly.
    pub fn from_dir(dir: &Path) -> Result<Self> {
        let path = dir.join("config.json");
        Self::from_json(&read_json(&path)?, &path)
    }

    /// As [`Self::from_dir`], for a config in memory. Errors name `path`.
    pub fn from_json(json: &Value, path: &Path) -> Result<Self> {
        family::read(json, path)
    }

    /// A published model's architecture, by one of the names in [`crate::shapes`].
    pub fn shape(name: &str) -> Result<Self> {
        Self::from_json(&family::shape_config(name)?, Path::new(name))
    }

    pub fn parameters(&self) -> u64 {
        let shapes = Weight::all(self).into_iter().map(|weight| weight.shape(self));
        shapes.map(|(rows, cols)| (rows * cols) as u64).sum()
    }

    /// A projection's `(out, in)`.
    pub fn projection_shape(&self, layer: usize, projection: Projection) -> (usize, usize) {
        let Layer { attention, mlp, .. } = &self.layers[layer];
        match projection {
            Projection::Q => (attention.query_width(), self.hidden_size),
            Projection::K | Projection::V => (attention.key_width(), self.hidden_size),
            Projection::O => (self.hidden_size, attention.query_width()),
            Projection::Gate | Projection::Up => (mlp.size, self.hidden_size),
            Projection::Down => (self.hidden_size, mlp.size),
        }
    }

    /// How a projection is held: as `asked`, unless the checkpoint's maker chose to leave it out of NF4.
    pub fn base_of(&self, layer: usize, projection: Projection, asked: Base) -> Base {
        let path = format!(".layers.{layer}.{}.", self.layers[layer].projection(projection).checkpoint);
        let covers = |module: &String| {
            let within = module.find("layers.").map_or(module.as_str(), |at| &module[at..]);
            !["vision", "audio"].iter().any(|tower| module.contains(tower))
                && path.contains(&format!(".{within}."))
        };
        if self.bitsandbytes_skips.iter().flatten().any(covers) { Base::Bf16 } else { asked }
    }

    /// The last layer with keys and values of its own. After its attention, no token is read by another.
    pub fn last_with_keys(&self) -> usize {
        self.layers.iter().rposition(|layer| layer.keys_from.is_none()).expect("the first layer has keys")
    }

    /// Whether later layers take the keys and values of `layer`.
    pub fn shares_keys(&self, layer: usize) -> bool {
        self.layers[layer..].iter().any(|later| later.keys_from == Some(layer))
    }

    /// The first layer whose RoPE angles equal those of `layer`, so that the two can share one table.
    pub fn first_with_rope_of(&self, layer: usize) -> usize {
        let angles = |layer: &Layer| (layer.attention.rope, layer.attention.head_dim);
        let wanted = angles(&self.layers[layer]);
        self.layers[..layer].iter().position(|earlier| angles(earlier) == wanted).unwrap_or(layer)
    }
}
