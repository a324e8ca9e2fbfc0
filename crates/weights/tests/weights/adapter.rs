use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_weights::{Adapter, Architecture, LoraPair, Projection, Result, read_json};

use crate::support::*;

const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";
const LAST_B: &str = "base_model.model.model.layers.1.mlp.down_proj.lora_B.weight";

fn config() -> Architecture {
    parse(&odd_gemma()).unwrap()
}

fn adapter() -> Adapter {
    let mut counter = (0..).map(|n| n as f32);
    let mut pair = |projection| {
        let (outputs, inputs) = config().projection_shape(0, projection);
        LoraPair {
            a: counter.by_ref().take(3 * inputs).collect(),
            b: counter.by_ref().take(outputs * 3).collect(),
        }
    };
    Adapter {
        r: 3,
        alpha: 4.5,
        dropout: 0.05,
        layers: (0..2).map(|_| Projection::ALL.map(&mut pair)).collect(),
    }
}

fn saved(config: &Architecture) -> TempDir {
    let dir = TempDir::new().unwrap();
    adapter().save(dir.path(), config, "owner/model").unwrap();
    dir
}

fn load_after(edit: impl FnOnce(&mut Tensors)) -> Result<Adapter> {
    let dir = saved(&config());
    edit_tensors(&dir.path().join(WEIGHTS), edit);
    Adapter::load(dir.path(), &config())
}

#[test]
fn an_adapter_comes_back_as_saved_and_always_in_the_same_bytes() {
    for config in [config(), Architecture { multimodal: true, ..config() }] {
        let (first, second) = (saved(&config), saved(&config));
        assert_eq!(Adapter::load(first.path(), &config).unwrap(), adapter());
        for name in [WEIGHTS, CONFIG] {
            assert!(
                fs::read(first.path().join(name)).unwrap() == fs::read(second.path().join(name)).unwrap()
            );
        }
    }
}

#[test]
fn a_missing_extra_or_misshapen_tensor_is_named() {
    assert_refused(load_after(|all| drop(all.remove(LAST_B))), &format!("lacks the tensor {LAST_B}"));
    assert_refused(load_after(|all| all.get_mut(LAST_B).unwrap().shape.reverse()), "has shape [3, 39]");
    assert_refused(
        load_after(|all| drop(all.insert("base_model.model.lm_head.weight".into(), all[LAST_B].clone()))),
        "a saved head (base_model.model.lm_head.weight)",
    );
    assert_refused(
        load_after(|all| drop(all.insert("base_model.model.score.weight".into(), all[LAST_B].clone()))),
        "score.weight in",
    );
}

#[test]
fn an_adapter_of_another_model_is_not_saved() {
    let dir = TempDir::new().unwrap();
    assert_refused(
        adapter().save(dir.path(), &parse(&with(odd_gemma(), json!({ "head_dim": 8 }))).unwrap(), ""),
        "q_proj",
    );
    assert_refused(
        adapter().save(dir.path(), &Architecture::shape("gemma3-1b").unwrap(), ""),
        "2 layers, not 26",
    );
}

#[test]
fn options_that_change_the_meaning_of_the_tensors_are_refused() {
    let dir = saved(&config());
    let original: Value = read_json(&dir.path().join(CONFIG)).unwrap();
    for (key, value) in [
        ("modules_to_save", json!(["lm_head"])),
        ("arrow_config", json!({ "top_k": 3 })),
        ("use_dora", json!(true)),
        ("alpha_pattern", json!({ "q_proj": 8 })),
        ("init_lora_weights", json!("pissa")),
        ("peft_type", json!("LOHA")),
        ("lora_dropout", json!(1.5)),
    ] {
        fs::write(dir.path().join(CONFIG), with(original.clone(), json!({ key: value })).to_string())
            .unwrap();
        assert_refused(Adapter::load(dir.path(), &config()), key);
    }
}

#[test]
fn a_newer_version_is_refused() {
    let dir = saved(&config());
    let mut bytes = fs::read(dir.path().join(WEIGHTS)).unwrap();
    let key = br#"version":""#;
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'2';
    fs::write(dir.path().join(WEIGHTS), bytes).unwrap();
    assert_refused(Adapter::load(dir.path(), &config()), "format version 2");
}
