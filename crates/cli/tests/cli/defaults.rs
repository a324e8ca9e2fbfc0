//! What is chosen where a config is silent.

use serde_json::Value;

use crate::sandbox::{RUN, Sandbox, assert_says, row};

/// With only a model and its data.
fn with_rows(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tune.toml", "model.id = 'builtin:tiny-gemma3'\ndata.sources = 'rows.jsonl'");
    sandbox
        .write("rows.jsonl", String::from_iter((0..count).map(|number| row(&format!("{number}?"), "Yes."))));
    sandbox
}

#[test]
fn less_data_gets_smaller_steps_and_then_more_epochs() {
    for (rows, size, epochs) in [(10_000, 32, 1), (3000, 10, 1), (400, 4, 3), (150, 4, 5), (10, 1, 5)] {
        let chosen = [format!("train.examples_per_step = {size},"), format!("train.epochs = {epochs},")];
        assert_says(
            &with_rows(rows).ok("plan").stdout,
            &[&chosen[0], &chosen[1], "model.base = \"bf16\"", "train.lr = 0.002"],
        );
    }
    let printed =
        with_rows(400).ok("plan --set train.lr=3e-4 --set train.grad_accum=2 --set train.max_steps=9").stdout;
    assert_says(&printed, &["Chosen: model.base = \"bf16\", train.batch_size = 1, train.eval_every = 1\n"]);
}

#[test]
fn the_base_is_nf4_from_1b_up() {
    let sandbox = with_rows(1);
    let weights = |shape: &str, set: &str| {
        sandbox.json(&format!("plan --shape {shape} {set}"))["parts"]["weights"].clone()
    };
    for (shape, base) in [("gemma3-270m", "bf16"), ("gemma3-4b", "nf4")] {
        assert_eq!(weights(shape, ""), weights(shape, &format!("--set model.base={base}")), "{shape}");
    }
}

#[test]
fn what_was_chosen_is_printed_and_recorded_and_the_run_keeps_it() {
    let sandbox = with_rows(400);
    assert_says(&sandbox.ok("train").stderr, &["Chosen: ", "train.examples_per_step = 4"]);
    let record = format!("{RUN}/config.toml");
    assert_says(
        &sandbox.text(&record),
        &["base = \"bf16\"", "lr = 0.002", "examples_per_step = 4", "epochs = 3", "eval_every = 30"],
    );
    let measured = sandbox.metrics(RUN).into_iter().filter(|line| line["eval_loss"].is_f64());
    assert_eq!(
        Value::from_iter(measured.map(|line| line["step"].clone())),
        Value::from_iter((30..294).step_by(30).chain([294]))
    );

    // As if the run were of a release that chose otherwise, had another default and lacked a key.
    let older =
        sandbox.text(&record).replace("lr = 0.002", "lr = 0.004").replace("warmup = 0.03", "warmup = 0.1");
    sandbox.write(&record, older.replace("clip_norm = 1.0\n", ""));
    assert_says(&sandbox.ok("train").stdout, &["already finished"]);
    assert_says(&sandbox.fails("train --set train.lr=0.002"), &["train.lr: was 0.004, now 0.002"]);
}

#[test]
fn a_key_that_was_set_and_no_longer_is_has_changed() {
    let sandbox = with_rows(4);
    sandbox.ok("train --set train.lr=0.01 --set lora.r=2");
    assert_says(&sandbox.fails("train --set lora.r=2"), &["train.lr: was 0.01, now 0.002"]);
    assert_says(&sandbox.fails("train --set train.lr=0.01"), &["lora.r: was 2, now 16"]);
}
