//! The published sizes of real models, for benchmarks and plans that need no download.

use serde_json::{Value, json};

use crate::{Result, WeightsError};

pub const SHAPES: [&str; 6] =
    ["smollm2-135m", "gemma3-270m", "gemma3-1b", "gemma3-4b", "gemma3-12b", "gemma3-27b"];

pub(super) fn config_json(name: &str) -> Result<Value> {
    let small_gemma = |layers: u32, hidden: u32, intermediate: u32| {
        json!({
            "model_type": "gemma3_text", "num_hidden_layers": layers,
            "hidden_size": hidden, "intermediate_size": intermediate,
            "num_attention_heads": 4, "num_key_value_heads": 1, "sliding_window": 512,
            "vocab_size": 262_144, "max_position_embeddings": 32_768,
        })
    };
    let large_gemma =
        |layers: u32, hidden: u32, intermediate: u32, heads: u32, head_dim: u32, scalar: u32| {
            json!({
                "model_type": "gemma3",
                "text_config": {
                    "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": intermediate,
                    "num_attention_heads": heads, "num_key_value_heads": heads / 2,
                    "head_dim": head_dim, "query_pre_attn_scalar": scalar, "sliding_window": 1024,
                    "rope_scaling": { "rope_type": "linear", "factor": 8.0 },
                },
            })
        };
    Ok(match name {
        "smollm2-135m" => json!({
            "model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
            "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49_152,
            "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 100_000,
            "tie_word_embeddings": true,
        }),
        "gemma3-270m" => small_gemma(18, 640, 2048),
        "gemma3-1b" => small_gemma(26, 1152, 6912),
        "gemma3-4b" => large_gemma(34, 2560, 10_240, 8, 256, 256),
        "gemma3-12b" => large_gemma(48, 3840, 15_360, 16, 256, 256),
        "gemma3-27b" => large_gemma(62, 5376, 21_504, 32, 128, 168),
        _ => return Err(WeightsError::UnknownShape(name.to_owned())),
    })
}
