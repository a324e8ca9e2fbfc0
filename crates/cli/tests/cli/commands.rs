//! What each command prints, and which config it takes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{ROWS, RUN, Sandbox, assert_says, finish, json_lines, row, rows};

#[test]
fn the_smoke_preset_learns_and_exports_with_no_network() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("run --config smoke.toml");
    assert_eq!(sandbox.hub.take_requests(), [""; 0]);

    let metrics = sandbox.metrics("checkpoints/smoke");
    let loss = |line: &Value| line["loss"].as_f64().unwrap();
    let (first, last) = (&metrics[0], &metrics[metrics.len() - 1]);
    // A step has one or two examples, so one step's loss says little.
    let late_loss = metrics.iter().rev().take(5).map(loss).sum::<f64>() / 5.0;
    assert!(
        late_loss < 0.8 * loss(first) && last["eval_loss"].as_f64().unwrap() < 0.5 * loss(first),
        "{metrics:?}"
    );
    for field in ["step", "lr", "grad_norm", "tokens", "eval_loss"] {
        assert!(last[field].is_number(), "{field} in {last}");
    }
    assert_eq!(report["train"]["steps"], metrics.len());
    assert_eq!(report["prepare"]["dropped"], json!({}));
    assert_eq!(report["export"]["gguf"], "checkpoints/smoke/export/model-q8_0.gguf");
    assert!(sandbox.read("checkpoints/smoke/export/model-q8_0.gguf").starts_with(b"GGUF"));
}

#[test]
fn training_says_what_runs_and_how_it_goes() {
    let printed = Sandbox::with_small_run().ok("train");
    let phrases = ["Config: tune.toml", RUN, "cpu", "only 9 steps", "step 1/9", "loss", "tokens/s", "left"];
    assert_says(&printed.stderr, &phrases);
    assert!(!printed.stderr.contains(['\x1b', '\r']), "{:?}", printed.stderr);
    assert_says(&printed.stdout, &["Finished at step 9", "held-out loss"]);
}

#[test]
fn a_run_of_one_step_learns() {
    let sandbox = Sandbox::with_small_run();
    assert_says(&sandbox.ok("train --set train.max_steps=1").stderr, &["only 1 step,"]);
    assert_eq!(sandbox.metrics(RUN)[0]["lr"], 1e-2);
}

#[test]
fn layers_that_the_config_does_not_count_are_warned_of() {
    let (sandbox, line) = (Sandbox::with_small_run(), "train --restart --set model.id=model");
    sandbox.write_model("model");
    assert!(!sandbox.ok(line).stderr.contains("layers"));
    let fewer =
        sandbox.text("model/config.json").replace("\"num_hidden_layers\": 6", "\"num_hidden_layers\": 4");
    sandbox.write("model/config.json", fewer);
    assert_says(&sandbox.ok(line).stderr, &["2 more layers than its config.json counts"]);
}

#[test]
fn a_config_is_looked_for_as_given_then_under_configs_then_built_in() {
    let sandbox = Sandbox::with_small_run();
    let taken = |line| sandbox.ok(line).stderr.lines().next().unwrap().to_owned();
    assert_eq!(taken("prepare"), "Config: tune.toml");
    assert_eq!(taken("prepare --config smoke.toml"), "Config: the built-in preset smoke");
    sandbox.write("configs/smoke.toml", sandbox.read("tune.toml"));
    assert_eq!(taken("prepare --config smoke"), "Config: configs/smoke.toml");
    sandbox.write("smoke.toml", sandbox.read("tune.toml"));
    assert_eq!(taken("--config smoke.toml prepare"), "Config: smoke.toml");
    assert_says(&sandbox.fails("prepare --config 13b.toml"), &["no config file 13b.toml", "12b.toml"]);
}

#[test]
fn set_counts_on_both_sides_of_the_command() {
    let report = Sandbox::with_small_run().json("--set data.holdout=0 prepare --set data.max_len=64");
    assert_eq!(report["rows_held_out"], 0);
    assert!(report["dropped"]["too_long"].is_number(), "{report}");
}

#[test]
fn a_bad_config_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.write("typo.toml", "[model]\nid = 'a/b'\n[train]\nepoch = 2");
    sandbox.write("latin1.toml", b"# caf\xe9");
    sandbox.write("wide.toml", Vec::from_iter("\u{feff}epoch = 2".encode_utf16().flat_map(u16::to_le_bytes)));
    sandbox.write("huge.toml", "#".repeat(2 << 20));
    for (line, phrase) in [
        (
            "run --config typo.toml",
            "typo.toml: unknown key `train.epoch`; the nearest known key is `train.epochs`",
        ),
        ("run --config latin1.toml", "UTF-8"),
        ("run --config wide.toml", "unknown key `epoch`"),
        ("run --config huge.toml", "over 1 MiB"),
        ("run --set train.lr=fast", "train.lr must be a number above 0"),
        ("run --set train.device=tpu", "must be one of auto, cpu, cuda"),
        ("export --gguf --quant q5_k_m", "one or more of f32"),
        ("prepare --set model.id=./modle", "there is no file or folder `./modle`"),
        ("prepare --set model.id=builtin:huge", "builtin:tiny-gemma3"),
    ] {
        assert_says(&sandbox.fails(line), &[phrase]);
    }
    finish(&mut sandbox.command("train --no-such-flag"), 2);
    assert_eq!(sandbox.list(""), ["huge.toml", "latin1.toml", "typo.toml", "wide.toml"]);
    assert_eq!(sandbox.hub.take_requests(), [""; 0]);
}

#[test]
fn prepare_accounts_for_every_row_and_reuses_its_store() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write("rows.jsonl", rows(ROWS) + &rows(2) + &row("Hello.", &"la ".repeat(2000)));
    let mut report = sandbox.json("prepare");
    assert_eq!((&report["rows_read"], &report["rows_kept"]), (&json!(ROWS + 3), &json!(ROWS)));
    assert_eq!(report["dropped"], json!({ "duplicate": 2, "too_long": 1 }));
    assert_eq!(std::mem::replace(&mut report["reused"], true.into()), false);
    assert_eq!(sandbox.json("prepare"), report);
    assert_says(
        &sandbox.ok("prepare").stdout,
        &["kept 11 of 14 rows", "1 as too_long", "rows.jsonl, line 14"],
    );

    let examples = json_lines(&sandbox.ok("inspect --json").stdout);
    let values = |field: &'static str| examples.iter().flat_map(move |line| line[field].as_array().unwrap());
    assert_eq!(report["tokens"], values("ids").count());
    assert_eq!(report["labelled_tokens"], values("labels").filter(|&label| label != -100).count());
    assert!(values("ids").zip(values("labels")).all(|(id, label)| label == id || label == -100));
    assert!(examples.iter().map(|line| line["row"].as_u64().unwrap()).eq(0..ROWS as u64));
    assert_eq!(report["rows_held_out"], examples.iter().filter(|line| line["split"] == "holdout").count());
}

#[test]
fn dropped_rows_can_be_seen_refused_or_left_out_of_an_export() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write("rows.jsonl", rows(3) + &rows(1) + &row("Hello.", "<bos>"));
    let found = |filter: &str| {
        Value::from_iter(
            json_lines(&sandbox.ok(&format!("inspect --json {filter}")).stdout)
                .iter()
                .map(|line| line["row"].clone()),
        )
    };
    let filters =
        ["--source rows", "--dropped", "--reason control_token", "--row 1", "--row 3", "--augmented"];
    assert_eq!(json!(filters.map(found)), json!([[0, 1, 2], [3, 4], [4], [1], [3], []]));
    assert_says(&sandbox.ok("inspect --row 4").stdout, &["line 5 (dropped as control_token)", "Hello."]);
    assert_says(&sandbox.fails("inspect --source other"), &["rows.jsonl"]);

    assert_says(
        &sandbox.fails("prepare --strict --export clean.jsonl"),
        &["1 control_token", "dropped.jsonl"],
    );
    assert!(!sandbox.path("clean.jsonl").exists());
    let report = sandbox.json("prepare --export clean.jsonl");
    assert_eq!(
        json_lines(&sandbox.text(report["dropped_file"].as_str().unwrap()))[1]["reason"],
        "control_token"
    );
    assert_eq!(sandbox.json("prepare --strict --set data.sources=clean.jsonl")["tokens"], report["tokens"]);
}

#[test]
fn inspect_marks_the_learned_text_and_defuses_escapes() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write("rows.jsonl", row("Clear \x1b[2J it.", "Très bien.") + &row("Second.", "Yes."));
    let shown = sandbox.ok("inspect --limit 1").stdout;
    assert_says(
        &shown,
        &["<start_of_turn>model\n⟦Très bien.<end_of_turn>⟧", "Clear \\u{1b}[2J it.", "1 of 2"],
    );
    assert!(!shown.contains("Second.") && !shown.contains('\x1b'), "{shown}");
    assert_eq!(sandbox.ok("inspect --limit 1 --json").stdout.lines().count(), 1);
}

#[test]
fn a_closed_pipe_ends_inspect_quietly() {
    let sandbox = Sandbox::with_small_run();
    // Far more than a pipe holds.
    sandbox.write("rows.jsonl", rows(300));
    let mut command = sandbox.command("inspect --json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !stderr.contains("error"), "{stderr}");
}

#[test]
fn bench_reports_a_real_step() {
    let report = Sandbox::new().json("bench --shape smollm2-135m --len 16");
    for field in ["tokens_per_s", "grad_norm", "model_flops_per_s", "matmul_flops_per_s"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{field} in {report}");
    }
    // Half a byte for each of its 135M weights is the least that it can hold.
    assert!(report["peak_bytes"].as_u64().unwrap() > 67_000_000, "{report}");
}

#[test]
fn bench_reports_real_decoding_steps() {
    let report = Sandbox::new().json("bench --shape smollm2-135m --decode 3 --len 4 --steps 1");
    assert_eq!(report["sequences"], 3);
    assert!(report["tokens_per_s"].as_f64().is_some_and(|speed| speed > 0.0), "{report}");
}
