//! Qwen 2.5 and Qwen 3, dense. Both have Llama's layer: the first adds biases to it, and the second QK norms.

use serde_json::{Value, json};

use super::config::{MAX_COUNT, MAX_SIZE, Section, read_rope};
use super::{Family, standard};
use crate::{
    Activation, Architecture, Attention, Gguf, KnownTokenizer, Layer, Mlp, Result, RopeScaling, SavedConfig,
};

pub(super) const QWEN2: Family = Family {
    name: "Qwen 2.5",
    model_types: &["qwen2"],
    multimodal_types: &[],
    read: |text| read(text, Generation::Qwen2),
    shapes: Vec::new,
    built_in: &[],
    tokenizers: |_| Vec::new(),
};

pub(super) const QWEN3: Family = Family {
    name: "Qwen 3",
    model_types: &["qwen3"],
    read: |text| read(text, Generation::Qwen3),
    shapes,
    tokenizers,
    ..QWEN2
};

#[derive(Clone, Copy, PartialEq)]
enum Generation {
    Qwen2,
    Qwen3,
}

/// Defaults are those of transformers' `Qwen2Config` and `Qwen3Config`.
fn read(text: Section, generation: Generation) -> Result<Architecture> {
    text.only("hidden_act", "silu")?;
    text.only("use_sliding_window", false)?;
    text.only("partial_rotary_factor", 1.0)?;
    let layers = text.size("num_hidden_layers", 32, MAX_COUNT)?;
    if text.sliding_layer_types(layers)?.is_some_and(|sliding| sliding.contains(&true)) {
        return Err(text.unsupported("sliding-window layers".to_owned()));
    }
    let hidden_size = text.size("hidden_size", 4096, MAX_SIZE)?;
    let heads = text.size("num_attention_heads", 32, MAX_COUNT)?;
    let (model_type, class, prompt_format, instruct_suffix) = match generation {
        Generation::Qwen2 => ("qwen2", "Qwen2ForCausalLM", "qwen2.5", "-Instruct"),
        Generation::Qwen3 => ("qwen3", "Qwen3ForCausalLM", "qwen3", ""),
    };
    let (norms, usual_head_dim) = match generation {
        Generation::Qwen2 => (&standard::PRE_NORMS[..2], hidden_size / heads),
        Generation::Qwen3 => text.only("attention_bias", false).map(|()| (standard::PRE_NORMS, 128))?,
    };
    let head_dim = text.size("head_dim", usual_head_dim, MAX_COUNT)?;
    let rope = read_rope(
        &[text.child("rope_scaling"), text.child("rope_parameters")],
        text.positive("rope_theta", Some(1e4))?,
    )?;
    let attention = Attention {
        heads,
        key_value_heads: text.size("num_key_value_heads", 32, MAX_COUNT)?,
        head_dim,
        window: None,
        rope,
        scale: (head_dim as f64).powf(-0.5) as f32,
    };
    let mlp = Mlp { size: text.size("intermediate_size", 22_016, MAX_SIZE)?, activation: Activation::Silu };
    let qkv_bias = generation == Generation::Qwen2;
    let layer = Layer { qkv_bias, ..Layer::plain(attention, mlp, norms, standard::PROJECTIONS) };

    let rms_norm_eps = text.positive("rms_norm_eps", Some(1e-6))?;
    let unservable = match rope.scaling {
        _ if generation == Generation::Qwen2 && heads * head_dim != hidden_size => {
            Some("servers run Qwen 2.5 only with heads that together are as wide as the model".to_owned())
        }
        RopeScaling::None | RopeScaling::Linear { .. } => None,
        _ => Some("servers do not scale Qwen's RoPE in this way".to_owned()),
    };
    Ok(Architecture {
        vocab_size: text.size("vocab_size", 151_936, MAX_SIZE)?,
        hidden_size,
        max_position_embeddings: text.size("max_position_embeddings", 32_768, MAX_SIZE)?,
        embedding_scale: 1.0,
        tie_word_embeddings: text.get("tie_word_embeddings")?.unwrap_or(false),
        rms_norm_eps,
        norm_offset: 0.0,
        layers: vec![layer; layers],
        per_layer_input: None,
        logit_soft_cap: None,
        bos_token_id: text.get("bos_token_id")?,
        eos_token_ids: text.ids("eos_token_id")?.unwrap_or_default(),
        prompt_format,
        instruct_suffix,
        required_notice: None,
        gguf: Gguf {
            unservable,
            ..Gguf::plain(model_type, standard::gguf_keys(&attention, &mlp, rms_norm_eps))
        },
        saved_config: SavedConfig { model_type, class, rope_keys: standard::rope_keys(rope) },
        multimodal: false,
        bitsandbytes_skips: None,
    })
}

fn tokenizers(_opens_with_marker: bool) -> Vec<KnownTokenizer> {
    let plain = standard::split_words("Qwen", r"\p{N}", "qwen2", false);
    // Servers leave NFC out, and so does training.
    let composing = [vec![json!({ "type": "NFC" })], plain.pipeline.clone()].concat();
    vec![KnownTokenizer { pipeline: composing, ..plain }, plain]
}

fn shapes() -> Vec<(&'static str, Value)> {
    let shape = |layers: u32, hidden: u32, intermediate: u32, heads: u32| {
        json!({
            "model_type": "qwen3", "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": intermediate,
            "num_attention_heads": heads, "num_key_value_heads": 8, "rope_theta": 1e6,
            "max_position_embeddings": 40_960, "tie_word_embeddings": hidden < 4096,
        })
    };
    vec![
        ("qwen3-0.6b", shape(28, 1024, 3072, 16)),
        ("qwen3-1.7b", shape(28, 2048, 6144, 16)),
        ("qwen3-4b", shape(36, 2560, 9728, 32)),
        ("qwen3-8b", shape(36, 4096, 12_288, 32)),
        ("qwen3-14b", shape(40, 5120, 17_408, 40)),
        ("qwen3-32b", shape(64, 5120, 25_600, 64)),
    ]
}
