//! The tensor names and keys that most families have in common.

use serde_json::{Value, json};

use crate::GgufValue::{self, F32, Text, U32};
use crate::{Attention, KnownTokenizer, Mlp, Module, Norm, Projection, Rope, RopeScaling, Scheme};

pub(super) const PROJECTIONS: &[Module<Projection>] = &[
    Module::new(Projection::Q, "self_attn.q_proj", "attn_q"),
    Module::new(Projection::K, "self_attn.k_proj", "attn_k"),
    Module::new(Projection::V, "self_attn.v_proj", "attn_v"),
    Module::new(Projection::O, "self_attn.o_proj", "attn_output"),
    Module::new(Projection::Gate, "mlp.gate_proj", "ffn_gate"),
    Module::new(Projection::Up, "mlp.up_proj", "ffn_up"),
    Module::new(Projection::Down, "mlp.down_proj", "ffn_down"),
];

/// The norms before each half of a layer, and then the QK norms.
pub(super) const PRE_NORMS: &[Module<Norm>] = &[
    Module::new(Norm::PreAttention, "input_layernorm", "attn_norm"),
    Module::new(Norm::PreMlp, "post_attention_layernorm", "ffn_norm"),
    Module::new(Norm::Q, "self_attn.q_norm", "attn_q_norm"),
    Module::new(Norm::K, "self_attn.k_norm", "attn_k_norm"),
];

/// The GGUF keys of a model whose layers have one shape. `attention` is that of a layer without a window.
pub(super) fn gguf_keys(
    attention: &Attention,
    mlp: &Mlp,
    rms_norm_eps: f32,
) -> Vec<(&'static str, GgufValue)> {
    let mut keys = vec![
        ("feed_forward_length", U32(mlp.size as u32)),
        ("attention.head_count", U32(attention.heads as u32)),
        ("attention.head_count_kv", U32(attention.key_value_heads as u32)),
        ("attention.key_length", U32(attention.head_dim as u32)),
        ("attention.value_length", U32(attention.head_dim as u32)),
        ("attention.layer_norm_rms_epsilon", F32(rms_norm_eps)),
        ("rope.freq_base", F32(attention.rope.theta)),
    ];
    if let RopeScaling::Linear { factor } = attention.rope.scaling {
        keys.extend([("rope.scaling.type", Text("linear")), ("rope.scaling.factor", F32(factor))]);
    }
    keys
}

/// `rope` in the `config.json` of transformers 4.
pub(super) fn rope_keys(rope: Rope) -> Vec<(&'static str, Value)> {
    let scaling = match rope.scaling {
        RopeScaling::None => Value::Null,
        RopeScaling::Linear { factor } => json!({"rope_type": "linear", "factor": factor}),
        RopeScaling::Proportional { share } => {
            json!({"rope_type": "proportional", "partial_rotary_factor": share})
        }
        RopeScaling::ByParts { factor, low_freq_factor, high_freq_factor, original_context } => json!({
            "rope_type": "llama3", "factor": factor, "low_freq_factor": low_freq_factor,
            "high_freq_factor": high_freq_factor, "original_max_position_embeddings": original_context as u64,
        }),
    };
    vec![("rope_theta", rope.theta.into()), ("rope_scaling", scaling)]
}

/// The normalizer of `tokenizer.json` that spells spaces as SentencePiece does.
pub(super) fn replace_spaces() -> Value {
    json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" })
}

/// What a server divides each unscaled frequency by, for the kinds of RoPE that GGUF has no keys for.
pub(super) fn rope_divisors(Attention { rope, head_dim, .. }: Attention) -> Option<(&'static str, Vec<f32>)> {
    /// Stops a pair, and is finite.
    const LARGEST: f32 = 1e30;
    matches!(rope.scaling, RopeScaling::ByParts { .. } | RopeScaling::Proportional { .. }).then(|| {
        let plain = Rope { scaling: RopeScaling::None, ..rope }.inverse_frequencies(head_dim);
        let pairs = plain.into_iter().zip(rope.inverse_frequencies(head_dim));
        ("rope_freqs.weight", pairs.map(|(plain, scaled)| (plain / scaled).min(LARGEST)).collect())
    })
}

/// A byte-level tokenizer that cuts words as GPT-4's does, but for taking a number by the pattern `digits`.
pub(super) fn split_words(
    models: &'static str,
    digits: &str,
    pre: &'static str,
    ignore_merges: bool,
) -> KnownTokenizer {
    let pattern = format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    let pipeline = vec![
        json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false }),
        json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": false }),
    ];
    KnownTokenizer { models, pipeline, scheme: Scheme::ByteLevel { pre, ignore_merges } }
}
