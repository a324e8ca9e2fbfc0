use std::fs;

use serde_json::json;
use tooltune_export::Quant;
use tooltune_weights::Base;

use crate::support::{Fixture, assert_fails, edit_tensor, file_names};

#[test]
fn a_folder_with_only_tokenizer_json_exports() {
    let fixture = Fixture::tiny(json!({}));
    assert_eq!(file_names(&fixture.model), ["config.json", "model.safetensors", "tokenizer.json"]);
    let gguf = fixture.gguf(None);
    assert_eq!(gguf.tokenizer("model"), "llama");
    assert_eq!(gguf.tokenizer("tokens")[106], "<end_of_turn>");
}

#[test]
fn progress_ends_at_the_size_of_the_file() {
    let fixture = Fixture::tiny(json!({ "hidden_size": 66 }));
    let mut last = (0, 0);
    let exported = fixture.export_with(None, Quant::Q8_0, |done, total| last = (done, total)).unwrap();
    let size = fs::metadata(&exported.gguf).unwrap().len();
    assert_eq!((last, exported.bytes), ((size, size), size));
    // The embedding, and all but `o_proj` and `down_proj`, have rows of 66.
    assert_eq!(exported.fallback_tensors, 1 + 6 * 5);
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_threads() {
    let fixture = Fixture::tiny(json!({ "num_hidden_layers": 1, "intermediate_size": 8192 }));
    fixture.add_adapter();
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        fs::read(pool.install(|| fixture.export(Some(Base::Nf4), Quant::Q8_0)).gguf).unwrap()
    });
    assert!(one == three);
}

#[test]
fn a_failed_export_keeps_the_last_one_and_leaves_nothing_behind() {
    let fixture = Fixture::tiny(json!({}));
    fixture.add_adapter();
    fixture.export(None, Quant::F16);
    let exported = fixture.export(Some(Base::Nf4), Quant::F16);
    let before = fs::read(&exported.gguf).unwrap();
    fs::write(fixture.path("export/.model-f16.gguf.killed.partial"), "").unwrap();

    let name = "base_model.model.model.layers.5.mlp.up_proj.lora_B.weight";
    edit_tensor(&fixture.path("adapter/adapter_model.safetensors"), name, |bytes| {
        bytes[..4].copy_from_slice(&1e9f32.to_le_bytes());
    });
    let result = fixture.export_with(Some(Base::Nf4), Quant::F16, |_, _| {});
    assert_fails(result, "blk.5.ffn_up.weight holds values too large for f16");
    assert_eq!(file_names(&fixture.path("export")), ["Modelfile", "base-f16.gguf", "model-f16.gguf"]);
    assert!(fs::read(&exported.gguf).unwrap() == before);
}
