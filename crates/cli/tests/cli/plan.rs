//! `tune plan`, and how `train` follows it.

use serde_json::{Value, json};

use crate::sandbox::{RUN, Sandbox, assert_says, finish, row};

const GIB: u64 = 1 << 30;

fn on_a_card(sandbox: &Sandbox, shape: &str, len: u64) -> Value {
    sandbox.json(&format!("plan --shape {shape} --set data.max_len={len} --set train.memory_limit=22GiB"))
}

#[test]
fn the_large_models_fit_a_24_gb_card_up_to_the_length_that_is_named() {
    let sandbox = Sandbox::new();
    for (shape, len) in [
        ("gemma3-12b", 24_576),
        ("gemma3-27b", 4096),
        ("qwen3-32b", 2048),
        ("qwen3-14b", 16_384),
        ("gemma4-12b", 16_384),
    ] {
        let plan = on_a_card(&sandbox, shape, len);
        assert_eq!((&plan["device"], &plan["fits"]), (&json!("cuda"), &json!(true)), "{plan}");
        let parts = plan["parts"].as_object().unwrap().iter().filter(|(name, _)| *name != "host");
        let sum: u64 = parts.map(|(_, bytes)| bytes.as_u64().unwrap()).sum();
        assert!(plan["peak_bytes"] == sum && sum <= 22 * GIB, "{plan}");
    }
    let longest = on_a_card(&sandbox, "gemma3-27b", 4096)["longest_len"].as_u64().unwrap();
    assert_eq!(
        [longest, longest + 1].map(|len| on_a_card(&sandbox, "gemma3-27b", len)["fits"].clone()),
        [true, false]
    );
    assert_eq!(sandbox.hub.take_requests(), [""; 0]);
}

#[test]
fn a_card_keeps_products_before_it_recomputes_them_and_expands_weights_where_there_is_room() {
    let sandbox = Sandbox::new();
    let strategy = |shape, len| on_a_card(&sandbox, shape, len)["strategy"].clone();
    assert_eq!(strategy("gemma3-4b", 1024)["expanded_weights"], true);
    let tight = strategy("gemma3-12b", 4096);
    assert_eq!((&tight["expanded_weights"], &tight["kept_products"]["down"]), (&json!(false), &json!(48)));
    assert_eq!(
        strategy("gemma3-12b", 24_576)["kept_products"],
        json!({"gate_up": 0, "attention": 0, "down": 0})
    );
}

#[test]
fn a_plan_needs_only_the_config_and_takes_no_more_measures_than_it_must() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write_model("whole");
    sandbox.write("bare/config.json", sandbox.read("whole/config.json"));
    let line = "plan --set model.id=bare --set train.device=cpu";
    assert_says(&sandbox.ok(line).stdout, &["the CPU", "4,096 tokens", "download", "keeps all activations"]);
    let roomy = sandbox.json(line)["peak_bytes"].as_u64().unwrap();
    let limit = format!("--set train.memory_limit={}MB", (roomy - 1) as f64 / 1e6);
    assert_eq!(sandbox.json(&format!("{line} {limit}"))["strategy"]["recomputed"], 1);
}

#[test]
fn a_run_under_a_limit_recomputes_to_the_same_adapter() {
    let sandbox = Sandbox::with_small_run();
    let printed = sandbox.ok("train --set train.out=roomy");
    assert_says(&printed.stderr, &["keeps all activations"]);
    let peak = printed.stderr.split("Memory: ").nth(1).unwrap().split(" MiB").next().unwrap();
    let tight = format!("train --set train.memory_limit={}MiB", peak.parse::<f64>().unwrap() - 1.0);
    assert_says(&sandbox.ok(&tight).stderr, &["recomputes"]);
    assert!(sandbox.adapter(RUN) == sandbox.adapter("roomy"));
}

#[test]
fn a_run_that_cannot_fit_is_refused_before_its_weights_are_downloaded() {
    let sandbox = Sandbox::with_small_run();
    sandbox.hub.add_model("acme/tiny", &sandbox.write_model("upload"));
    sandbox.write("rows.jsonl", row("Sing.", &"la ".repeat(1000)));
    let run = "--set model.id=acme/tiny --set train.device=cpu --set data.holdout=0";
    let needs = |len| {
        let line = format!("plan {run} --set data.max_len={len} --set train.memory_limit=1MB");
        sandbox.json(&line)["peak_bytes"].as_u64().unwrap()
    };
    let refusal = |limit: &str| sandbox.fails(&format!("train {run} --set train.memory_limit={limit}"));
    let for_500 = format!("{}MB", (needs(500) + 1) as f64 / 1e6);
    assert_says(&refusal(&for_500), &["The longest that fits is 500 tokens", "data.max_len"]);
    assert_says(&refusal("1MB"), &["No length fits"]);
    assert_says(&refusal("22"), &["with its unit", "22GiB"]);
    let requests = sandbox.hub.take_requests();
    assert!(requests.iter().any(|request| request.ends_with("config.json")));
    assert!(!requests.iter().any(|request| request.ends_with(".safetensors")), "{requests:?}");
}

#[test]
fn auto_does_not_start_days_of_work_on_the_cpu() {
    let sandbox = Sandbox::with_small_run();
    let mut command = sandbox.command("train --set train.max_steps=1000000000");
    // Hides any real card.
    let refusal = finish(command.env("CUDA_VISIBLE_DEVICES", ""), 1).stderr;
    assert_says(&refusal, &["No GPU", "days", "--set train.device=cpu"]);
}

/// Seventy short examples under one prompt, which takes a token for each byte.
fn under_a_long_prompt() -> Sandbox {
    let sandbox = Sandbox::new();
    let line = |n: usize| {
        let turns = [
            ("system", "Be brief. ".repeat(2000)),
            ("user", format!("{n:02} {}", "la ".repeat(20))),
            ("assistant", "la".into()),
        ];
        format!(
            "{}\n",
            json!({ "messages": turns.map(|(role, content)| json!({ "role": role, "content": content })) })
        )
    };
    sandbox.write("rows.jsonl", String::from_iter((0..70).map(line)));
    let config = "model.id = 'builtin:tiny-gemma3'\n[data]\nsources = ['rows.jsonl']\nholdout = 0\nmax_example_len = 32768\n[train]\ngrad_accum = 8";
    sandbox.write("tune.toml", config);
    sandbox
}

#[test]
fn prepare_and_plan_show_what_sharing_saves_and_advise_larger_steps() {
    let sandbox = under_a_long_prompt();
    for command in ["prepare", "plan"] {
        assert_says(
            &sandbox.ok(command).stdout,
            &["the first 9 steps store", "train.examples_per_step = 32"],
        );
        let one_step = format!("{command} --set train.examples_per_step=70");
        let report = sandbox.json(&one_step);
        let tokens = |report: &Value, key: &str| report["sharing"][key].as_u64().unwrap();
        assert!((24_000..30_000).contains(&tokens(&report, "tokens_stored")), "{report}");
        assert!(tokens(&report, "tokens_trained") > 70 * 20_000);
        assert!(!report["advice"].to_string().contains("shares its prefix"));
        let apart = sandbox.json(&format!("{one_step} --set train.share_prefixes=false"));
        assert!(tokens(&apart, "tokens_stored") > 70 * 20_000);
    }
}
