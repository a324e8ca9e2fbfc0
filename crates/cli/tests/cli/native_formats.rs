//! A model's own format: how it is found, that the base is asked in it, and which bases are refused.

use std::fs;

use serde_json::{Value, json};
use tooltune_testkit::{Tiny, smollm2, tiny_model};

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines};

const CONFIG: &str = r#"
[model]
id = "model"
[data]
sources = ["builtin:smoke"]
holdout = 0.1
[train]
max_steps = 2
examples_per_step = 1
[eval]
max_tokens = 6
"#;

fn with_model(kind: Tiny) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&tiny_model(kind), "model");
    sandbox.write("tune.toml", CONFIG);
    sandbox
}

fn first_text(sandbox: &Sandbox) -> String {
    json_lines(&sandbox.ok("inspect --json").stdout)[0]["text"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs peers"]
fn qwen_3_has_a_think_block_unless_its_own_template_has_none() {
    let sandbox = with_model(Tiny::Qwen3);
    assert_says(&first_text(&sandbox), &["<think>\n\n</think>"]);
    let template = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    sandbox.write("model/tokenizer_config.json", json!({ "chat_template": template }).to_string());
    assert!(!first_text(&sandbox).contains("<think>"));
    assert_says(
        &sandbox.fails("prepare --set model.thinking=true"),
        &["Qwen 3 Instruct", "remove model.thinking"],
    );
}

#[test]
#[ignore = "needs peers"]
fn the_base_is_asked_and_exported_in_its_own_format() {
    let sandbox = with_model(Tiny::Llama3);
    let base_answers = |run: &str| {
        let report = sandbox
            .json(&format!("eval --run {run} --only base --suite reliability --limit 4 --answers a.jsonl"));
        (
            report["base"]["model"].clone(),
            Value::from_iter(
                json_lines(&sandbox.text("a.jsonl")).iter().map(|answer| answer["text"].clone()),
            ),
        )
    };
    sandbox.ok("train --set train.out=native");
    sandbox.ok("train --set model.format=chatml");
    let ((_, native), (name, answers)) = (base_answers("native"), base_answers(RUN));
    assert_says(name.as_str().unwrap(), &["in its own format, llama3"]);
    assert_eq!(answers, native);

    for (flag, marker) in [("--base", "<|start_header_id|>"), ("", "<|im_start|>")] {
        let report = sandbox.json(&format!("export --run {RUN} {flag}"));
        assert_says(&sandbox.text(report["modelfile"].as_str().unwrap()), &[marker]);
    }
}

#[test]
#[ignore = "needs peers"]
fn a_base_whose_turn_markers_were_never_trained_is_refused() {
    let sandbox = with_model(Tiny::Qwen3);
    let mut bytes = sandbox.read("model/model.safetensors");
    let data = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&bytes[8..data]).unwrap();
    let table = &header["model.embed_tokens.weight"];
    let row_bytes = 2 * table["shape"][1].as_u64().unwrap() as usize;
    let row = |id: usize| data + table["data_offsets"][0].as_u64().unwrap() as usize + id * row_bytes;
    bytes.copy_within(row(1201)..row(1202), row(1202));
    sandbox.write("model/model.safetensors", bytes);
    fs::rename(sandbox.path("model"), sandbox.path("Tiny-Base")).unwrap();

    let refusal = sandbox.fails("train --set model.id=Tiny-Base");
    assert_says(&refusal, &["Tiny-Base is a base model", "<|im_end|>", "the instruct model, Tiny\n"]);
}

#[test]
#[ignore = "needs peers"]
fn every_held_out_turn_is_asked_once_though_each_has_its_own_example() {
    let questions = |kind| {
        with_model(kind).json("run --set data.eval_sources=builtin:smoke --set data.sources=builtin:agent --set data.max_len=16384")["eval"]["lines"][0]["total"].clone()
    };
    let unsplit = questions(Tiny::Qwen2);
    assert!(unsplit.as_u64().unwrap() > 16, "{unsplit}");
    assert_eq!(questions(Tiny::Qwen3), unsplit);
}

#[test]
#[ignore = "needs peers"]
fn a_run_says_when_the_tuned_model_is_worse_than_its_base() {
    let sandbox = Sandbox::with_small_run();
    let calls = (0..12)
        .map(|n| json!({"request": format!("Who is king {n}?"), "tool": "go", "tools": [{"name": "go"}]}));
    sandbox.write("rows.jsonl", String::from_iter(calls.map(|row| format!("{row}\n"))));
    sandbox.write(
        "suite.jsonl",
        json!({"request": "Who is the king of Spain?", "tools": [{"name": "go"}]}).to_string(),
    );
    let keys =
        "--set eval.suites=suite.jsonl --set data.holdout=0 --set eval.max_tokens=24 --set train.lr=2e-3";
    let printed = sandbox.ok(&format!("run {keys} --set model.id={}", smollm2().display()));
    assert_says(
        &printed.stderr,
        &["the tuned model scored below its base", "it lost 1 question and gained 0"],
    );
}
