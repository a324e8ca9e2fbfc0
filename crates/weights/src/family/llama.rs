//! Llama 2 and 3, and the models that reuse their architecture, such as SmolLM2.

use serde_json::{Value, json};

use super::config::{MAX_COUNT, MAX_SIZE, Section, read_rope};
use super::{Family, standard};
use crate::GgufValue::U32;
use crate::{
    Activation, Architecture, Attention, Gguf, KnownTokenizer, Layer, Mlp, Result, SavedConfig, Scheme,
};

pub(super) const FAMILY: Family = Family {
    name: "Llama",
    model_types: &["llama"],
    multimodal_types: &[],
    read,
    shapes,
    built_in: &[],
    tokenizers,
};

/// Defaults are those of transformers' `LlamaConfig`.
fn read(text: Section) -> Result<Architecture> {
    text.only("hidden_act", "silu")?;
    text.only("attention_bias", false)?;
    text.only("mlp_bias", false)?;
    text.only("partial_rotary_factor", 1.0)?;
    let layers = text.size("num_hidden_layers", 32, MAX_COUNT)?;
    let vocab_size = text.size("vocab_size", 32_000, MAX_SIZE)?;
    let hidden_size = text.size("hidden_size", 4096, MAX_SIZE)?;
    let rms_norm_eps = text.positive("rms_norm_eps", Some(1e-6))?;
    let heads = text.size("num_attention_heads", 32, MAX_COUNT)?;
    let head_dim = text.size("head_dim", hidden_size / heads, MAX_COUNT)?;
    let rope = read_rope(
        &[text.child("rope_scaling"), text.child("rope_parameters")],
        text.positive("rope_theta", Some(1e4))?,
    )?;

    let attention = Attention {
        heads,
        key_value_heads: text.size("num_key_value_heads", heads, MAX_COUNT)?,
        head_dim,
        window: None,
        rope,
        scale: (head_dim as f64).powf(-0.5) as f32,
    };
    let mlp = Mlp { size: text.size("intermediate_size", 11_008, MAX_SIZE)?, activation: Activation::Silu };

    let mut keys = standard::gguf_keys(&attention, &mlp, rms_norm_eps);
    keys.extend([("vocab_size", U32(vocab_size as u32)), ("rope.dimension_count", U32(head_dim as u32))]);
    let extra_tensors = Vec::from_iter(standard::rope_divisors(attention));
    let gguf = Gguf { extra_tensors, permute_qk: true, ..Gguf::plain("llama", keys) };

    Ok(Architecture {
        vocab_size,
        hidden_size,
        max_position_embeddings: text.size("max_position_embeddings", 2048, MAX_SIZE)?,
        embedding_scale: 1.0,
        tie_word_embeddings: text.get("tie_word_embeddings")?.unwrap_or(false),
        rms_norm_eps,
        norm_offset: 0.0,
        layers: vec![Layer::plain(attention, mlp, &standard::PRE_NORMS[..2], standard::PROJECTIONS); layers],
        per_layer_input: None,
        logit_soft_cap: None,
        bos_token_id: text.get("bos_token_id")?.or(Some(1)),
        eos_token_ids: text.ids("eos_token_id")?.unwrap_or(vec![2]),
        prompt_format: "chatml",
        instruct_suffix: "-Instruct",
        required_notice: None,
        gguf,
        saved_config: SavedConfig {
            model_type: "llama",
            class: "LlamaForCausalLM",
            rope_keys: standard::rope_keys(rope),
        },
        multimodal: false,
        bitsandbytes_skips: None,
    })
}

fn tokenizers(opens_with_marker: bool) -> Vec<KnownTokenizer> {
    let pieces = |pipeline, space_prefix| KnownTokenizer {
        models: "Llama 2",
        pipeline,
        scheme: Scheme::SentencePiece { space_prefix },
    };
    let prepend = json!({ "type": "Prepend", "prepend": "▁" });
    let metaspace = |when: &str| json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": when, "split": false });

    let byte_level = |models, pipeline, pre| KnownTokenizer {
        models,
        pipeline,
        scheme: Scheme::ByteLevel { pre, ignore_merges: false },
    };
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": true });
    let digits = json!({ "type": "Digits", "individual_digits": true });

    vec![
        pieces(vec![prepend, standard::replace_spaces()], true),
        pieces(vec![metaspace("never")], false),
        pieces(vec![metaspace("always")], true),
        // Only the very start of a prompt gets a prefix, and only if it is text.
        pieces(vec![metaspace("first")], !opens_with_marker),
        standard::split_words("Llama 3", r"\p{N}{1,3}", "llama-bpe", true),
        byte_level("SmolLM", vec![digits, bytes.clone()], "smollm"),
        byte_level("GPT-2", vec![bytes], "gpt-2"),
    ]
}

fn shapes() -> Vec<(&'static str, Value)> {
    let smollm2 = json!({
        "model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
        "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49_152,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 100_000,
        "tie_word_embeddings": true,
    });
    vec![("smollm2-135m", smollm2)]
}
