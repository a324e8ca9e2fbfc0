//! Folders and adapters that go to transformers, PEFT and bitsandbytes, and that come from them.

use std::path::Path;

use serde_json::{Value, json};
use tooltune_model::{Adapters, Engine, Model, Precision};
use tooltune_testkit::{Tiny, python, tiny_model};
use tooltune_weights::{Adapter, Base};

use crate::sandbox::{RUN, Sandbox, json_lines};
use crate::trained::{self, load_tuned};

const IDS: [u32; 12] = [2, 300, 17, 201, 44, 120, 7, 250, 333, 21, 380, 99];

fn ask(action: &str, job: Value) -> Value {
    python("interchange.py", [action, &job.to_string()]).parse().unwrap()
}

#[track_caller]
fn assert_logits(model: &Model, adapters: Option<&Adapters>, theirs: &Value) {
    let (ours, theirs): (_, Vec<f32>) =
        (model.logits(&IDS, adapters), serde_json::from_value(theirs.clone()).unwrap());
    let largest = theirs.iter().fold(0f32, |most, logit| most.max(logit.abs()));
    let error =
        ours.iter().zip(&theirs).fold(0f32, |most, (ours, theirs)| most.max((ours - theirs).abs())) / largest;
    println!("logits: {error:.1e}");
    assert!(ours.len() == theirs.len() && error < 1e-4, "off by {error}");
}

fn load(model: &Path, base: Base) -> Model {
    trained::load(model, base, Engine::cpu(Precision::F32))
}

#[test]
#[ignore = "needs peers"]
fn transformers_gives_the_merged_folder_our_logits_and_the_training_text() {
    for kind in [Tiny::GemmaMultimodal, Tiny::Llama].into_iter().chain(Tiny::NATIVE) {
        let folder = tiny_model(kind);
        let (sandbox, examples) = trained::train(&folder);
        let merged =
            sandbox.path(sandbox.json("export --safetensors --quant f32")["safetensors"].as_str().unwrap());
        assert_eq!(sandbox.list(&format!("{RUN}/export")), ["merged"]);
        sandbox.ok("prepare --export rows.jsonl");
        let found = ask("merged", json!({"model": merged, "ids": IDS, "rows": sandbox.path("rows.jsonl")}));

        let (model, adapters) = load_tuned(&folder, &sandbox);
        assert_logits(&model, Some(&adapters), &found["logits"]);
        let examples = Vec::from_iter(examples.iter().filter(|example| !example.is_earlier_turn));
        assert_eq!(json_lines(&sandbox.text("rows.jsonl")).len(), examples.len());
        for (index, example) in examples.iter().enumerate() {
            let text = found["texts"][index].as_str().unwrap();
            assert_eq!(
                text.trim_start_matches("<bos>").trim_start_matches("<|begin_of_text|>"),
                example.text
            );
            assert_eq!(found["tokens"][index], json!(example.tokens.ids));
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn an_adapter_from_peft_gives_its_logits_merged_or_not() {
    [Tiny::GemmaMultimodal, Tiny::Qwen2, Tiny::Gemma4Small]
        .into_iter()
        .for_each(assert_adapter_from_peft_merges);
}

fn assert_adapter_from_peft_merges(kind: Tiny) {
    let (sandbox, folder) = (Sandbox::new(), tiny_model(kind));
    // Bare names also reach into the vision tower.
    let options = json!({"target_modules": ["q_proj", "down_proj"], "use_rslora": true});
    let theirs =
        ask("adapter", json!({"model": folder, "ids": IDS, "options": options, "out": sandbox.path("peft")}));
    let model = load(&folder, Base::Bf16);
    let stored = Adapter::load(&sandbox.path("peft"), model.architecture()).unwrap();
    assert_logits(&model, Some(&Adapters::from_stored(&stored, &model)), &theirs);

    let report = sandbox.json("export --adapter peft --safetensors --quant f32 --verify");
    assert!(report["verify"][0]["kl_divergence"].as_f64().unwrap() < 1e-4, "{report}");
    let merged = ask("merged", json!({"model": sandbox.path("peft/export/merged"), "ids": IDS}));
    assert_logits(&model, Some(&Adapters::from_stored(&stored, &model)), &merged["logits"]);
}

#[test]
#[ignore = "needs peers"]
fn bitsandbytes_checkpoints_of_qwen_give_their_logits() {
    for kind in [Tiny::Qwen2, Tiny::Qwen3] {
        let sandbox = Sandbox::new();
        let job =
            json!({"model": tiny_model(kind), "ids": IDS, "skip": ["lm_head"], "out": sandbox.path("bnb")});
        let theirs = ask("quantized", job);
        assert_logits(&load(&sandbox.path("bnb"), Base::Nf4), None, &theirs);
    }
}

#[test]
#[ignore = "needs peers"]
fn a_bitsandbytes_checkpoint_gives_its_logits_and_trains() {
    let sandbox = Sandbox::new();
    // Its widths are multiples of 64. On AVX-512, bitsandbytes misreads its own blocks where they span rows.
    let skipped = ["lm_head", "model.layers.1.mlp", "model.layers.2.self_attn.k_proj"];
    let job = json!({"model": sandbox.write_model("model"), "ids": IDS, "skip": skipped, "out": sandbox.path("bnb")});
    let theirs = ask("quantized", job);
    assert_logits(&load(&sandbox.path("bnb"), Base::Nf4), None, &theirs);

    let (sandbox, _) = trained::train(&sandbox.path("bnb"));
    let report = sandbox.json("export --quant f32 --verify --safetensors");
    assert!(report["verify"][0]["kl_divergence"].as_f64().unwrap() < 1e-4, "{report}");
}
