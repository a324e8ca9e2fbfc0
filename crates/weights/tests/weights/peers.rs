//! Against bitsandbytes, transformers and PEFT.

use std::path::Path;

use serde_json::{Value, json};
use tooltune_testkit::{Tiny, python, smollm2, tiny_model};
use tooltune_weights::{
    Adapter, Architecture, Checkpoint, Layer, NF4_LEVELS, Projection, Weight, nested_levels,
};

use crate::support::*;

/// Holds every projection of a single-file model to bitsandbytes.
fn assert_nf4_agrees(model: &Path) {
    let out = tempfile::NamedTempFile::new().unwrap();
    python("quantize_nf4.py", [&model.join("model.safetensors"), out.path()]);
    let theirs = read_tensors(out.path());
    assert_eq!(theirs["levels"].values::<f32>(), NF4_LEVELS);
    assert_eq!(theirs["nested_levels"].values::<f32>(), nested_levels());

    let checkpoint = Checkpoint::open(model).unwrap();
    for weight in Weight::all(checkpoint.architecture()) {
        let Weight::Projection(layer, projection) = weight else { continue };
        let name = format!(
            "model.layers.{layer}.{}.weight",
            checkpoint.architecture().layers[layer].projection(projection).checkpoint
        );
        let part = |suffix: &str| &theirs[&format!("{name}.{suffix}")];
        let ours = checkpoint.nf4_matrix(weight).unwrap();
        assert!(ours.codes == part("codes").bytes, "the codes of {name} differ");
        assert!(ours.absmax == part("absmax").bytes, "the scales of {name} differ");
        assert_eq!(ours.nested_absmax, part("nested_absmax").values::<f32>(), "{name}");
        // PyTorch sums the scales in f32, which is exact for this few bf16 values.
        assert_eq!([ours.nested_offset], part("offset").values::<f32>()[..], "{name}");
    }
}

#[test]
#[ignore = "needs peers"]
fn nf4_codes_equal_bitsandbytes_on_shapes_that_fill_no_block() {
    assert_nf4_agrees(model_folder(&odd_gemma()).path());
}

#[test]
#[ignore = "needs peers"]
fn nf4_codes_equal_bitsandbytes_on_real_weights() {
    assert_nf4_agrees(&smollm2());
}

#[test]
#[ignore = "needs peers"]
fn configs_mean_what_they_mean_to_transformers() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    });
    let linear = json!({ "rope_type": "linear", "factor": 8.0 });
    let configs = [
        json!({ "model_type": "gemma3_text" }),
        json!({ "model_type": "gemma3", "text_config": { "rope_scaling": linear, "query_pre_attn_scalar": 168 } }),
        json!({
            "model_type": "gemma3_text", "rope_theta": 5e5, "rope_local_base_freq": 2e4, "head_dim": 48,
            "sliding_window": 9, "sliding_window_pattern": 3,
        }),
        json!({ "model_type": "llama" }),
        json!({ "model_type": "llama", "rope_scaling": { "type": "linear", "factor": 3.0 }, "head_dim": 80 }),
        json!({ "model_type": "llama", "rope_scaling": llama3, "rope_theta": 5e5, "max_position_embeddings": 131_072 }),
    ];
    let answer = python("config_meaning.py", configs.iter().map(Value::to_string));
    assert_eq!(answer.lines().count(), configs.len());
    for (json, line) in configs.iter().zip(answer.lines()) {
        let (ours, theirs) = (parse(json).unwrap(), line.parse::<Value>().unwrap());
        let shapes = Projection::ALL.map(|projection| ours.projection_shape(0, projection));
        assert_eq!(json!(shapes), theirs["shapes"], "{json}");
        assert_eq!(
            Value::from_iter(ours.layers.iter().map(|layer| layer.attention.window)),
            theirs["windows"],
            "{json}"
        );
        assert_eq!(json!([ours.vocab_size, ours.max_position_embeddings]), theirs["limits"], "{json}");
        assert_eq!(ours.tie_word_embeddings, theirs["tied"], "{json}");
        assert_eq!(ours.rms_norm_eps, theirs["epsilon"].as_f64().unwrap() as f32, "{json}");
        for (layer, Layer { attention, .. }) in ours.layers.iter().enumerate() {
            assert_eq!(attention.scale, theirs["scale"].as_f64().unwrap() as f32, "{json}");
            let expected: Vec<f32> = serde_json::from_value(theirs["frequencies"][layer].clone()).unwrap();
            assert_eq!(expected.len(), attention.head_dim / 2);
            for (ours, theirs) in attention.inverse_frequencies().into_iter().zip(expected) {
                // PyTorch's `pow` may be off in the last bit.
                assert!(ours.to_bits().abs_diff(theirs.to_bits()) <= 2, "{ours} against {theirs}: {json}");
            }
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn peft_saves_the_tensors_that_we_load_under_the_names_that_we_save() {
    for kind in [Tiny::Llama, Tiny::GemmaMultimodal, Tiny::Qwen3, Tiny::Gemma4Small, Tiny::Gemma4Large] {
        let (model, dir) = (tiny_model(kind), tempfile::tempdir().unwrap());
        let (theirs, ours) = (dir.path().join("theirs"), dir.path().join("ours"));
        python("random_adapter.py", [&model, &theirs]);
        let config = Architecture::from_dir(&model).unwrap();
        let adapter = Adapter::load(&theirs, &config).unwrap();
        assert_eq!((adapter.r, adapter.alpha), (4, 6.0));
        adapter.save(&ours, &config, "base").unwrap();
        let contents = |dir: &Path| -> Vec<_> {
            let tensors = read_tensors(&dir.join("adapter_model.safetensors")).into_iter();
            tensors.map(|(name, tensor)| (name, tensor.shape, tensor.bytes)).collect()
        };
        assert!(contents(&ours) == contents(&theirs), "{kind:?}");
    }
}
