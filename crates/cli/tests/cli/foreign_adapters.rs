//! Adapters in layouts and with tensors that are not ours.

use serde_json::{Map, Value, json};

use crate::sandbox::{Sandbox, assert_says};

const QUERY: &str = "base_model.model.model.layers.0.self_attn.q_proj";

/// With a pair of rank 1 for each of `modules`, and any `others`.
fn write_adapter(sandbox: &Sandbox, dir: &str, file: &str, modules: &[&str], others: &[&str]) {
    let pair = |module| {
        [("A", [1, 128]), ("B", [128, 1])]
            .map(|(half, shape)| (format!("{module}.lora_{half}.weight"), shape))
    };
    let tensors = modules.iter().flat_map(pair).chain(others.iter().map(|&name| (name.to_owned(), [1, 128])));
    let entry = |(at, (name, shape)): (usize, _)| {
        (name, json!({"dtype": "F32", "shape": shape, "data_offsets": [512 * at, 512 * (at + 1)]}))
    };
    let header = Map::from_iter(tensors.enumerate().map(entry));
    let (values, header) = (0.1f32.to_le_bytes().repeat(128 * header.len()), Value::from(header).to_string());
    sandbox.write(
        &format!("{dir}/{file}"),
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &values].concat(),
    );
    let config = json!({"peft_type": "LORA", "base_model_name_or_path": "builtin:tiny-gemma3", "r": 1, "lora_alpha": 2});
    sandbox.write(&format!("{dir}/adapter_config.json"), config.to_string());
}

#[test]
fn one_that_cannot_be_taken_is_named_for_what_it_is() {
    let (sandbox, peft) = (Sandbox::new(), "adapter_model.safetensors");
    write_adapter(&sandbox, "head", peft, &[QUERY, "base_model.model.lm_head"], &[]);
    write_adapter(&sandbox, "embedding", peft, &[QUERY], &["base_model.model.model.embed_tokens.weight"]);
    write_adapter(&sandbox, "bin", "adapter_model.bin", &[], &[]);
    write_adapter(&sandbox, "mlx", "adapters.safetensors", &[], &["model.layers.0.self_attn.q_proj.lora_a"]);
    sandbox.write("mlx/adapter_config.json", r#"{"model": "builtin:tiny-gemma3", "fine_tune_type": "lora"}"#);
    for (dir, words) in [
        ("head", ["an adapted head", "merge_and_unload"]),
        ("embedding", ["a saved embedding", "merge_and_unload"]),
        ("bin", ["older .bin", "safe_serialization"]),
        ("mlx", ["mlx-lm's layout", "mlx_lm.fuse"]),
    ] {
        assert_says(&sandbox.fails(&format!("export --adapter {dir}")), &words);
    }
}

#[test]
fn the_prefix_of_torch_compile_is_stripped() {
    let sandbox = Sandbox::new();
    let merged = |dir: &str, module: &str| {
        write_adapter(&sandbox, dir, "adapter_model.safetensors", &[module], &[]);
        sandbox.ok(&format!("export --adapter {dir} --safetensors"));
        sandbox.read(&format!("{dir}/export/merged/model.safetensors"))
    };
    let plain = merged("plain", QUERY);
    assert!(merged("compiled", &format!("_orig_mod.{QUERY}")) == plain);
    assert!(merged("other", &QUERY.replace(".0.", ".1.")) != plain);
}
