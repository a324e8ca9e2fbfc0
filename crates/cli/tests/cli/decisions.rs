//! What teaches and measures the choice between calling and not: negatives, preferences, and comparing runs.

use serde_json::{Value, json};
use tooltune_testkit::python;
use tooltune_weights::{Adapter, Architecture};

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines};

/// The small run, on rows that each call one of two tools. Those of `pairs` also have a rejected answer.
fn with_calls(pairs: std::ops::Range<usize>) -> Sandbox {
    let row = |number: usize| {
        let (name, request) = [("tide", "Get the tide at"), ("bus", "Show the bus to")][number % 2];
        let parameters =
            json!({"type": "object", "required": ["place"], "properties": {"place": {"type": "string"}}});
        let place = format!("pier{number}");
        let mut row = json!({
            "tools": [{"name": name, "parameters": parameters}],
            "prompt": [{"role": "user", "content": format!("{request} {place}")}],
            "chosen": [{"role": "assistant", "tool_calls": [{"name": name, "arguments": {"place": place}}]}],
        });
        if pairs.contains(&number) {
            row["rejected"] = json!([{"role": "assistant", "content": "No idea."}]);
        }
        format!("{row}\n")
    };
    let sandbox = Sandbox::with_small_run();
    sandbox.write("tune.toml", sandbox.text("tune.toml").replace("epochs = 3", "epochs = 1"));
    sandbox.write("rows.jsonl", String::from_iter((0..11).map(row)));
    sandbox
}

fn preference_steps(sandbox: &Sandbox, run: &str) -> usize {
    sandbox.metrics(run).iter().filter(|step| step["preference"] == true).count()
}

#[test]
fn the_kinds_of_reply_that_the_data_lacks_are_added_and_named_but_not_exported() {
    let sandbox = with_calls(0..0);
    let printed = sandbox.ok("prepare --export clean.jsonl").stdout;
    assert_says(&printed, &["9 tool_removed", "few refusals", "augment.value_withheld = 0 leaves them out"]);
    assert!(!printed.contains("too few"), "{printed}");
    assert_eq!(json_lines(&sandbox.text("clean.jsonl")).len(), 11);

    let asked = sandbox.json("prepare --export asked.jsonl --set augment.tool_removed=1");
    assert!(!asked["added"].as_array().unwrap().contains(&json!("tool_removed")));
    assert_eq!(json_lines(&sandbox.text("asked.jsonl")).len(), 20);
    assert_says(
        &sandbox.fails("prepare --set augment.tool_removed=2"),
        &["a share from 0 to 1, or \"auto\""],
    );
}

#[test]
fn preference_rows_make_a_second_stage() {
    let sandbox = with_calls(0..11);
    assert_says(&sandbox.ok("inspect --limit 1").stdout, &["rejected: ", "No idea."]);
    assert_says(&sandbox.ok("train").stderr, &["A preference stage on 9 pairs"]);
    assert_eq!(preference_steps(&sandbox, RUN), 2);
    // With only its reference left, the run is still one that other settings would spoil.
    for folder in sandbox.list(RUN).iter().filter(|name| name.starts_with("step-") || *name == "adapter") {
        std::fs::remove_dir_all(sandbox.path(RUN).join(folder)).unwrap();
    }
    assert_says(&sandbox.fails("train --set lora.r=2"), &["lora.r: was 4, now 2"]);
    sandbox.ok("train --restart --force --set preference.pairs=none");
    assert!(preference_steps(&sandbox, RUN) == 0 && !sandbox.path(RUN).join("preference").exists());

    let adapters = |line: &str| sandbox.json(line)["parts"]["adapters"].as_u64().unwrap();
    assert_eq!(4 * adapters("plan --set train.out=other"), 5 * adapters("plan --set preference.pairs=none"));
}

#[test]
#[ignore = "needs peers"]
fn tensorboard_reads_each_step_once_after_a_run_has_resumed() {
    let sandbox = with_calls(0..11);
    sandbox.ok("train --set train.keep_last=9");
    for gone in ["adapter", "step-5"] {
        std::fs::remove_dir_all(sandbox.path(RUN).join(gone)).unwrap();
    }
    assert_says(&sandbox.ok("train").stderr, &["Resuming after step 4 of 5"]);

    let scalars: Value = python("read_events.py", [sandbox.path(RUN)]).parse().unwrap();
    let metrics = sandbox.metrics(RUN);
    let (supervised, preference) = metrics.split_at(3);
    for (tag, key, steps) in [
        ("train/loss", "loss", supervised),
        ("train/preference_loss", "loss", preference),
        ("train/learning_rate", "lr", &metrics),
        ("eval/loss", "eval_loss", &metrics),
        ("eval/accuracy", "eval_accuracy", &metrics),
    ] {
        let point = |step: &Value| Some((step["step"].as_u64()?, step[key].as_f64()? as f32));
        let read: Vec<(u64, f32)> = serde_json::from_value(scalars[tag].clone()).unwrap();
        assert_eq!(read, Vec::from_iter(steps.iter().filter_map(point)), "{tag}");
    }
}

#[test]
fn only_the_targets_are_adapted() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train --set lora.targets=V_proj,mlp --set train.weight_decay=0.1");
    let architecture = Architecture::from_dir(&sandbox.write_model("model")).unwrap();
    for pairs in Adapter::load(&sandbox.path(RUN).join("adapter"), &architecture).unwrap().layers {
        let is_adapted = pairs.map(|pair| pair.a.iter().chain(&pair.b).any(|&value| value != 0.0));
        assert_eq!(is_adapted, [false, false, true, false, true, true, true]);
    }
    let narrower =
        format!("train --set lora.init={RUN}/adapter --set lora.targets=attention --set train.out=more");
    assert_says(&sandbox.fails(&narrower), &["adapts projections that lora.targets leaves out"]);
    assert_says(&sandbox.fails("plan --set lora.targets=lm_head"), &["one or more of q_proj, "]);
}

#[test]
fn runs_are_compared_by_their_settings_curves_and_scores() {
    let sandbox = with_calls(0..0);
    sandbox.ok("train --set train.out=a");
    sandbox.ok("train --set train.out=b --set train.schedule=linear --set lora.r=2");
    sandbox.ok("eval --run a --only tuned");
    assert_says(
        &sandbox.ok("compare a b").stdout,
        &["train.schedule", "\"linear\"", "Held-out loss", "tune eval --run"],
    );

    sandbox.ok("eval --run b --only tuned");
    let compared = sandbox.json("compare a b --report both.html");
    assert_eq!(
        compared["settings"],
        json!({"lora.r": ["4", "2"], "train.schedule": ["\"cosine\"", "\"linear\""]})
    );
    assert_eq!(compared["curves"][0]["points"][1][2], json!([3.0, sandbox.metrics("b")[2]["loss"]]));
    let scores = &compared["suites"][0]["scores"];
    assert!(scores[0]["comparison"].is_null() && scores[1]["comparison"]["p_value"].is_f64(), "{scores}");
    assert_eq!(sandbox.text("both.html").matches("<polyline").count(), 6);
    assert_says(&sandbox.fails("compare a nowhere"), &["nowhere holds no run"]);
    assert_says(&sandbox.fails("compare a b --force --report a/report.json"), &["would be lost"]);
}
