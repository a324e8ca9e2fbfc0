//! Training into a folder that is not empty.

use std::fs::File;

use crate::sandbox::{ROWS, RUN, Sandbox, assert_says, rows};

#[test]
fn a_finished_run_is_left_alone_and_free_keys_may_change() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train");
    let state = || (sandbox.adapter(RUN), sandbox.read(&format!("{RUN}/metrics.jsonl")), sandbox.list(RUN));
    let before = state();
    let printed = sandbox.ok("train --set train.save_every=5 --set train.device=cpu --set export.quant=f16");
    assert_says(&printed.stdout, &["already finished at step 9"]);
    assert!(!printed.stderr.contains("Loading"), "{}", printed.stderr);
    assert!(state() == before);
}

#[test]
fn a_changed_key_is_shown_and_restart_deletes_only_what_tune_wrote() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("run");
    let adapter = sandbox.adapter(RUN);
    for name in ["notes.txt", "step-by-step/plan.txt", "export/model-mine.gguf"] {
        sandbox.write(&format!("{RUN}/{name}"), "mine");
    }

    let changed = "train --set train.epochs=1 --set lora.r=2";
    let phrases = ["lora.r: was 4, now 2", "train.epochs: was 3, now 1", "--restart", "train.out"];
    assert_says(&sandbox.fails(changed), &phrases);
    sandbox.fails("train --restart --set data.sources=missing.jsonl");
    assert!(sandbox.adapter(RUN) == adapter);

    sandbox.ok(&format!("{changed} --restart"));
    sandbox.ok(&format!("{changed} --set train.out=fresh"));
    assert!(sandbox.adapter(RUN) == sandbox.adapter("fresh"));
    assert_eq!(sandbox.metrics(RUN), sandbox.metrics("fresh"));
    let mut expected =
        [sandbox.list("fresh"), ["export", "notes.txt", "step-by-step"].map(String::from).into()].concat();
    expected.sort();
    assert_eq!(sandbox.list(RUN), expected);
    assert_eq!(sandbox.list(&format!("{RUN}/export")), ["model-mine.gguf"]);
}

#[test]
fn changed_local_files_are_a_change_too() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write_model("model");
    let train = "train --set model.id=model";
    sandbox.ok(train);

    sandbox.write("rows.jsonl", rows(ROWS).replace("Say", "Cry"));
    assert_says(&sandbox.fails(train), &["the data has changed", "--restart"]);
    sandbox.write("rows.jsonl", rows(ROWS));
    sandbox.ok(train);

    sandbox.replace_weights("model");
    assert_says(&sandbox.fails(train), &["the model's weights"]);
    assert_says(&sandbox.fails("export --gguf"), &["not the model that the run was trained on"]);
}

#[test]
fn another_tools_folder_is_never_touched() {
    for name in ["config.toml", "adapter/adapter_config.json", "step-3/state", "metrics.jsonl"] {
        let sandbox = Sandbox::with_small_run();
        sandbox.write(&format!("theirs/{name}"), "# theirs");
        assert_says(&sandbox.fails("train --restart --set train.out=theirs"), &["use another folder"]);
        assert_eq!(sandbox.text(&format!("theirs/{name}")), "# theirs");
    }
}

#[test]
fn a_folder_takes_one_trainer_at_a_time() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write(&format!("{RUN}/.lock"), "");
    let lock = File::open(sandbox.path(&format!("{RUN}/.lock"))).unwrap();
    lock.lock().unwrap();
    assert_says(&sandbox.fails("train"), &["another tune is training in checkpoints/tune"]);
    lock.unlock().unwrap();
    sandbox.ok("train");
}

#[test]
fn a_run_of_a_newer_version_is_refused_by_name() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train --set train.max_steps=1");
    let record = format!("{RUN}/config.toml");
    sandbox.write(&record, sandbox.text(&record).replace("version = 1", "version = 2"));
    for line in ["train", "export --gguf"] {
        assert_says(&sandbox.fails(line), &[&record, "format version 2"]);
    }
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint() {
    let sandbox = Sandbox::with_small_run();
    // This decay makes the weights ten thousand times larger each step.
    let message = sandbox.fails("train --set train.weight_decay=1e6 --set train.save_every=1");
    let metrics = sandbox.metrics(RUN);
    assert_says(&message, &["not finite", &format!("{RUN}/step-{} is kept", metrics.len())]);
    assert!(metrics.iter().all(|line| line["loss"].is_f64() && line["grad_norm"].is_f64()), "{metrics:?}");
    assert!(!sandbox.path(&format!("{RUN}/adapter")).exists());

    // Loading refuses NaN and infinity.
    let config = tooltune_weights::Architecture::from_dir(&sandbox.write_model("model")).unwrap();
    let checkpoint = sandbox.path(&format!("{RUN}/step-{}/adapter", metrics.len()));
    tooltune_weights::Adapter::load(&checkpoint, &config).unwrap();
}
