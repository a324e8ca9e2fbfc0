//! Models and data that come from the hub.

use std::fs;

use serde_json::Value;
use tooltune_testkit::{Tiny, shared_data, tiny_model};

use crate::sandbox::{RUN, Sandbox, assert_says, finish, json_lines, rows};

const FROM_HUB: &str = "--set model.id=acme/tiny --set data.sources=acme/rows";

/// Returns the commits of the model and the data.
fn publish(sandbox: &Sandbox) -> [String; 2] {
    sandbox.write("upload/rows/train.jsonl", rows(11));
    sandbox.write("upload/model/README.md", "A model.");
    sandbox.write("upload/model/LICENSE", "Some terms.");
    [
        sandbox.hub.add_model("acme/tiny", &sandbox.write_model("upload/model")),
        sandbox.hub.add_dataset("acme/rows", &sandbox.path("upload/rows")),
    ]
}

fn fetched_weights(sandbox: &Sandbox) -> usize {
    let requests = sandbox.hub.take_requests();
    requests.iter().filter(|request| request.starts_with("GET") && request.ends_with(".safetensors")).count()
}

#[test]
#[ignore = "needs peers and TUNE_TEST_DATA"]
fn the_three_commands_work_as_typed_on_shared_data() {
    let sandbox = Sandbox::new();
    let hermes = shared_data().join("hermes");
    let mut rows_served = 0;
    for file in [
        "rebuilt/func-calling-singleturn.json",
        "current/func-calling.json",
        "current/glaive-function-calling-5k.json",
        "current/json-mode-agentic.json",
        "current/json-mode-singleturn.json",
    ] {
        let bytes = fs::read(hermes.join(file)).unwrap();
        rows_served += serde_json::from_slice::<Vec<Value>>(&bytes).unwrap().len();
        sandbox.write(&format!("upload/{}", file.split_once('/').unwrap().1), bytes);
    }
    let data_commit = "dae3e1d28cfbcf4b915c04ea1e072030529b4bda";
    sandbox.hub.add_dataset_at(
        "NousResearch/hermes-function-calling-v1",
        data_commit,
        &sandbox.path("upload"),
    );
    let model_commit = sandbox.hub.add_model("unsloth/gemma-3-12b-it", &tiny_model(Tiny::GemmaMultimodal));

    let printed = sandbox.ok("prepare");
    assert_says(&printed.stderr, &["the built-in preset 12b", "Downloading func-calling.json"]);
    assert_says(&printed.stdout, &[&format!("of {rows_served} rows")]);
    assert_eq!(fetched_weights(&sandbox), 0);

    assert_says(&sandbox.ok("train --config 12b.toml").stderr, &["reused from datasets/prepared/"]);
    assert!(fetched_weights(&sandbox) > 1, "the model is in shards");
    assert_says(&sandbox.text("checkpoints/12b/config.toml"), &[data_commit, &model_commit]);
    let (data, metrics) = (sandbox.json("prepare"), sandbox.metrics("checkpoints/12b"));
    assert_eq!(metrics.len() as u64, data["packs"].as_u64().unwrap().div_ceil(8));
    assert_eq!(
        data["train_tokens"],
        metrics.iter().map(|line| line["tokens"].as_u64().unwrap()).sum::<u64>()
    );
    let mut sources = json_lines(&sandbox.ok("inspect --json").stdout);
    sources.dedup_by_key(|example| example["source"].clone());
    assert_eq!(sources.len(), 5, "each file has rows that are kept");

    let printed = sandbox.ok("export --gguf");
    assert_says(&printed.stderr, &["Run: checkpoints/12b"]);
    assert_says(&printed.stdout, &["\nollama create tune-12b -f checkpoints/12b/export/Modelfile\n"]);
    assert!(sandbox.read("checkpoints/12b/export/model-q4_k_m.gguf").starts_with(b"GGUF"));
    assert_says(
        &sandbox.text("checkpoints/12b/export/Modelfile"),
        &["unsloth/gemma-3-12b-it", "Gemma Terms"],
    );
    assert_eq!(fetched_weights(&sandbox), 0);
}

#[test]
fn a_data_set_is_read_by_its_config_split_and_revision() {
    let sandbox = Sandbox::with_small_run();
    let card = "---\nconfigs:\n- config_name: short\n  data_files:\n  - {split: train, path: a.jsonl}\n  - {split: test, path: b.jsonl}\n\
        - config_name: long\n  data_files: c.jsonl\n---\n";
    for (name, content) in
        [("README.md", card.to_owned()), ("a.jsonl", rows(2)), ("b.jsonl", rows(3)), ("c.jsonl", rows(7))]
    {
        sandbox.write(&format!("upload/{name}"), content);
    }
    let first = sandbox.hub.add_dataset("acme/rows", &sandbox.path("upload"));
    sandbox.write("upload/c.jsonl", rows(8));
    sandbox.hub.add_dataset("acme/rows", &sandbox.path("upload"));

    let prepare = |settings: &str| format!("prepare --set data.sources={{source='acme/rows',{settings}}}");
    let settings = [
        "config='short'",
        "config='short',split='test'",
        "config='long'",
        &format!("config='long',revision='{first}'"),
    ];
    assert_eq!(settings.map(|settings| sandbox.json(&prepare(settings))["rows_read"].clone()), [2, 3, 8, 7]);
    assert_says(&sandbox.fails(&prepare("config='medium'")), &["no config `medium`", "short, long"]);
    assert_says(&sandbox.fails(&prepare("limt=3")), &["limt", "limit"]);
}

#[test]
fn a_gated_model_needs_the_token_of_an_account_that_accepted() {
    let sandbox = Sandbox::with_small_run();
    publish(&sandbox);
    sandbox.hub.gate("acme/tiny", "member");
    let prepare = || sandbox.command(&format!("prepare {FROM_HUB}"));
    let advice = ["accept its licence", &format!("{}/acme/tiny", sandbox.hub.url()), "HF_TOKEN"];
    assert_says(&finish(&mut prepare(), 1).stderr, &advice);
    assert_says(&finish(prepare().env("HF_TOKEN", "stranger"), 1).stderr, &advice);
    finish(prepare().env("HF_TOKEN", "member"), 0);
}

#[test]
fn offline_works_from_a_warm_cache_and_says_what_a_cold_one_lacks() {
    let sandbox = Sandbox::with_small_run();
    publish(&sandbox);
    let offline = |line: &str, status| {
        sandbox.hub.take_requests();
        let printed =
            finish(sandbox.command(&format!("{line} {FROM_HUB}")).env("HF_HUB_OFFLINE", "1"), status);
        assert_eq!(sandbox.hub.take_requests(), [""; 0]);
        printed.stderr
    };
    assert_says(&offline("prepare", 1), &["acme/tiny", "HF_HUB_OFFLINE"]);
    sandbox.ok(&format!("prepare {FROM_HUB}"));
    offline("prepare", 0);
    assert_says(&offline("train", 1), &["model.safetensors", "HF_HUB_OFFLINE"]);
    sandbox.ok(&format!("train {FROM_HUB}"));
    assert_eq!(sandbox.list("hf/hub/models--acme--tiny/refs"), ["main"]);
    offline("run --restart", 0);
    assert_says(&sandbox.text(&format!("{RUN}/export/Modelfile")), &["Some terms."]);

    let snapshots = "hf/hub/models--acme--tiny/snapshots";
    fs::remove_file(sandbox.path(&format!("{snapshots}/{}/README.md", sandbox.list(snapshots)[0]))).unwrap();
    assert_says(&offline("export", 0), &["README.md of acme/tiny cannot be fetched"]);
}

#[test]
fn hf_hub_disable_xet_keeps_a_download_off_xet() {
    for (value, uses_xet) in [("1", false), ("0", true)] {
        let sandbox = Sandbox::with_small_run();
        publish(&sandbox);
        sandbox.hub.offer_xet();
        finish(sandbox.command(&format!("export --base {FROM_HUB}")).env("HF_HUB_DISABLE_XET", value), 0);
        assert_eq!(sandbox.hub.take_requests().iter().any(|request| request.contains("/xorb/")), uses_xet);
    }
}

#[test]
fn a_run_keeps_its_commits_when_the_hub_moves_on() {
    let sandbox = Sandbox::with_small_run();
    let [model_commit, data_commit] = publish(&sandbox);
    sandbox.ok(&format!("run {FROM_HUB}"));
    let (record, gguf) = (format!("{RUN}/config.toml"), format!("{RUN}/export/model-q8_0.gguf"));
    assert_says(&sandbox.text(&record), &[&model_commit, &data_commit]);
    let (adapter, exported) = (sandbox.adapter(RUN), sandbox.read(&gguf));

    sandbox.replace_weights("upload/model");
    sandbox.write("upload/rows/train.jsonl", rows(12));
    let new_model = sandbox.hub.add_model("acme/tiny", &sandbox.path("upload/model"));
    let new_data = sandbox.hub.add_dataset("acme/rows", &sandbox.path("upload/rows"));
    // With no cache, only the record can lead back to the old commits.
    fs::remove_dir_all(sandbox.path("hf")).unwrap();
    sandbox.hub.take_requests();

    assert_eq!(sandbox.json(&format!("train {FROM_HUB}"))["already_finished"], true);
    assert_eq!(fetched_weights(&sandbox), 0);
    sandbox.ok("export --gguf");
    assert!(sandbox.read(&gguf) == exported);
    sandbox.ok(&format!("train --config {record} --set train.out=again"));
    assert!(sandbox.adapter("again") == adapter);

    sandbox.ok(&format!("train {FROM_HUB} --restart"));
    assert_says(&sandbox.text(&record), &[&new_model, &new_data]);
}

#[test]
fn a_model_that_cannot_work_is_refused_before_its_weights_are_fetched() {
    for (file, from, to, phrase) in [
        ("config.json", "\"vocab_size\": 384", "\"vocab_size\": 100", "only 100 embeddings"),
        ("tokenizer.json", "\"byte_fallback\": true", "\"byte_fallback\": false", "could not be exported"),
    ] {
        let sandbox = Sandbox::with_small_run();
        let (model, file) = (sandbox.write_model("upload"), format!("upload/{file}"));
        sandbox.write(&file, sandbox.text(&file).replace(from, to));
        sandbox.hub.add_model("acme/odd", &model);
        assert_says(&sandbox.fails("train --set model.id=acme/odd"), &[phrase]);
        assert_eq!(fetched_weights(&sandbox), 0);
    }
}

#[test]
fn the_cache_lies_where_huggingface_hub_keeps_it() {
    // Each variable wins over those before it, and an empty one counts as unset.
    let places = [
        ("HF_HOME", "", "home/.cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "caches", "caches/huggingface/hub"),
        ("HF_HOME", "hf", "hf/hub"),
        ("HUGGINGFACE_HUB_CACHE", "older", "older"),
        ("HF_HUB_CACHE", "newer", "newer"),
    ];
    let sandbox = Sandbox::with_small_run();
    publish(&sandbox);
    let mut command = sandbox.command(&format!("prepare {FROM_HUB}"));
    for (variable, value, cache) in places {
        finish(command.env(variable, value), 0);
        assert!(sandbox.path(cache).join("models--acme--tiny").is_dir(), "{variable}");
    }
}
