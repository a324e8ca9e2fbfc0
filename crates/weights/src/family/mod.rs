//! The model families. Each is one file, which turns its `config.json` into an [`Architecture`], and one entry
//! in [`FAMILIES`]. No code outside this folder knows which family a model is of.

mod config;
mod gemma3;
mod gemma4;
mod llama;
mod qwen;
mod standard;

use std::path::Path;

use serde_json::Value;

use self::config::Section;
use crate::{Architecture, Attention, BuiltIn, KnownTokenizer, Result, WeightsError};

static FAMILIES: &[Family] =
    &[gemma3::FAMILY, gemma4::FAMILY, gemma4::UNIFIED, llama::FAMILY, qwen::QWEN2, qwen::QWEN3];

struct Family {
    /// The name in error messages.
    name: &'static str,
    /// The values of `model_type` that are the family's.
    model_types: &'static [&'static str],
    /// Those of `model_types` that may describe their text model under `text_config`.
    multimodal_types: &'static [&'static str],
    /// Reads the text model's config, and refuses whatever the engine would compute wrongly.
    read: fn(Section) -> Result<Architecture>,
    /// The names and configs of published models, for benchmarks and plans that need no download.
    shapes: fn() -> Vec<(&'static str, Value)>,
    built_in: &'static [BuiltIn],
    /// The family's part of [`known_tokenizers`].
    tokenizers: fn(opens_with_marker: bool) -> Vec<KnownTokenizer>,
}

pub(crate) fn read(json: &Value, path: &Path) -> Result<Architecture> {
    let top = Section::new(json, path);
    let model_type: String = top.required("model_type")?;
    let Some(family) = FAMILIES.iter().find(|family| family.model_types.contains(&&*model_type)) else {
        return Err(top.unsupported(format!("model_type {model_type:?}")));
    };
    let multimodal = family.multimodal_types.contains(&&*model_type) && top.has("text_config");
    let text = if multimodal { top.child("text_config") } else { top };
    let mut architecture = (family.read)(text)?;

    let quantized = [top, text].into_iter().find(|section| section.has("quantization_config"));
    architecture.bitsandbytes_skips = quantized.map(Section::bitsandbytes_skips).transpose()?;
    if multimodal {
        architecture.multimodal = true;
        architecture.tie_word_embeddings =
            top.get("tie_word_embeddings")?.unwrap_or(architecture.tie_word_embeddings);
        architecture.eos_token_ids = top.ids("eos_token_id")?.unwrap_or(architecture.eos_token_ids);
    }
    for layer in &architecture.layers {
        check_heads(&layer.attention).map_err(|problem| top.invalid(problem))?;
    }
    Ok(architecture)
}

fn check_heads(attention: &Attention) -> std::result::Result<(), String> {
    let &Attention { heads, key_value_heads, head_dim, .. } = attention;
    if heads % key_value_heads != 0 {
        return Err(format!(
            "num_attention_heads ({heads}) must be a multiple of num_key_value_heads ({key_value_heads})"
        ));
    }
    if head_dim % 2 != 0 {
        return Err(format!("head_dim ({head_dim}) must be even, since RoPE turns pairs"));
    }
    Ok(())
}

/// The names that [`Architecture::shape`] takes, from the smallest model to the largest.
pub fn shapes() -> Vec<&'static str> {
    let mut shapes = Vec::from_iter(all_shapes());
    shapes.sort_by_cached_key(|(name, config)| {
        read(config, Path::new(name)).expect("a published config is valid").parameters()
    });
    shapes.into_iter().map(|(name, _)| name).collect()
}

pub(crate) fn shape_config(name: &str) -> Result<Value> {
    let found = all_shapes().find(|(known, _)| *known == name);
    found.map(|(_, config)| config).ok_or_else(|| WeightsError::UnknownShape(name.to_owned()))
}

fn all_shapes() -> impl Iterator<Item = (&'static str, Value)> {
    FAMILIES.iter().flat_map(|family| (family.shapes)())
}

pub(crate) fn built_in_models() -> impl Iterator<Item = &'static BuiltIn> {
    FAMILIES.iter().flat_map(|family| family.built_in)
}

/// The tokenizers that servers can run, with a model of any family. `opens_with_marker` tells whether prompts
/// begin with a control token rather than with text.
pub fn known_tokenizers(opens_with_marker: bool) -> Vec<KnownTokenizer> {
    FAMILIES.iter().flat_map(|family| (family.tokenizers)(opens_with_marker)).collect()
}

/// The families' names, as "A, B or C".
fn names() -> String {
    let mut names = Vec::from_iter(FAMILIES.iter().map(|family| family.name));
    names.dedup();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}
