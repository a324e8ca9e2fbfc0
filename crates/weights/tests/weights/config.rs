use std::fs;

use serde_json::json;
use tooltune_weights::{Architecture, shapes};

use crate::support::{assert_refused, odd_gemma, parse, with};

#[test]
fn old_and_new_keys_give_one_config() {
    let old = json!({
        "rope_theta": 5e5, "rope_local_base_freq": 2e4, "rope_scaling": { "type": "linear", "factor": 8 },
        "sliding_window": 7, "sliding_window_pattern": 2,
    });
    let new = json!({
        "rope_parameters": {
            "full_attention": { "rope_type": "linear", "factor": 8.0, "rope_theta": 5e5 },
            "sliding_attention": { "rope_type": "default", "rope_theta": 2e4 },
            "rope_type": "default",
        },
        "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"], "rope_scaling": null,
    });
    let config = parse(&with(odd_gemma(), old)).unwrap();
    assert_eq!(config, parse(&with(odd_gemma(), new)).unwrap());
    let [local, global] = [0, 1].map(|layer| config.layers[layer].attention);
    assert_eq!([local.window, global.window], [Some(7), None]);
    assert_eq!([local.inverse_frequencies()[0], global.inverse_frequencies()[0]], [1.0, 0.125]);
}

#[test]
fn the_shapes_have_the_published_parameter_counts() {
    let millions = |name| (Architecture::shape(name).unwrap().parameters() as f64 / 1e6).round() as usize;
    let millions = Vec::from_iter(shapes().into_iter().map(millions));
    assert_eq!(
        millions,
        [
            135, 268, 596, 1000, 1721, 3880, 4022, 4629, 7463, 8191, 11_766, 11_907, 14_768, 27_009, 30_697,
            32_762
        ]
    );
    assert_refused(Architecture::shape("gemma3-2b"), "gemma3-27b");
}

#[test]
fn the_27b_scales_attention_by_its_query_scalar() {
    assert_eq!(
        Architecture::shape("gemma3-27b").unwrap().layers[0].attention.scale,
        168f64.powf(-0.5) as f32
    );
}

#[test]
fn what_would_be_computed_wrongly_is_refused_by_name() {
    for (change, words) in [
        (json!({ "model_type": "gemma2" }), "\"gemma2\""),
        (json!({ "attention_bias": true }), "attention_bias"),
        (json!({ "attn_logit_softcapping": 50.0 }), "attn_logit_softcapping"),
        (json!({ "final_logit_softcapping": 30.0 }), "final_logit_softcapping"),
        (json!({ "use_bidirectional_attention": true }), "use_bidirectional_attention"),
        (json!({ "hidden_activation": "relu" }), "relu"),
        (json!({ "rope_scaling": { "rope_type": "yarn", "factor": 4 } }), "yarn"),
        (json!({ "layer_types": ["full_attention", "chunked_attention"] }), "chunked_attention"),
        (json!({ "quantization_config": { "load_in_4bit": true } }), "already quantized"),
        (json!({ "model_type": "llama", "mlp_bias": true }), "mlp_bias"),
        (json!({ "model_type": "llama", "hidden_act": "gelu" }), "hidden_act"),
        (
            json!({ "model_type": "llama", "rope_parameters": { "partial_rotary_factor": 0.5 } }),
            "partial_rotary",
        ),
    ] {
        assert_refused(parse(&with(odd_gemma(), change)), words);
    }
}

#[test]
fn impossible_values_name_their_key() {
    for (change, words) in [
        (json!({ "model_type": null }), "model_type is missing"),
        (json!({ "hidden_size": 0 }), "hidden_size is 0"),
        (json!({ "hidden_size": "640" }), "hidden_size: invalid type"),
        (json!({ "num_hidden_layers": 1u64 << 40 }), "num_hidden_layers"),
        (json!({ "num_key_value_heads": 2 }), "multiple of num_key_value_heads"),
        (json!({ "head_dim": 7 }), "head_dim (7)"),
        (json!({ "rms_norm_eps": -1 }), "rms_norm_eps"),
        (json!({ "sliding_window_pattern": 0 }), "sliding_window_pattern"),
        (json!({ "layer_types": ["full_attention"] }), "1 entries for 2 layers"),
        (json!({ "rope_scaling": { "rope_type": "linear" } }), "factor is missing"),
        (json!({ "rope_scaling": 8 }), "expected an object"),
        (json!({ "rope_parameters": { "rope_theta": 1e4 } }), "must be split"),
    ] {
        assert_refused(parse(&with(odd_gemma(), change)), words);
    }
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let dir = tempfile::tempdir().unwrap();
    let text = format!("\u{feff}{:#}\n", odd_gemma()).replace('\n', "\r\n");
    fs::write(dir.path().join("config.json"), text).unwrap();
    assert_eq!(Architecture::from_dir(dir.path()).unwrap(), parse(&odd_gemma()).unwrap());
}
