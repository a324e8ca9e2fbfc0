//! `tune teach`, with a tiny model and real Ollama.

use serde_json::Value;
use tooltune_testkit::{Ollama, ScriptedServer};

use crate::sandbox::{assert_says, json_lines};
use crate::synth::{TEMPLATES, with_tools};

const CONFIG: &str = r#"
model.id = "builtin:tiny-gemma3"
augment = { tool_removed = 0, value_withheld = 0, no_tool = 0 }
train = { max_steps = 2, examples_per_step = 4 }
eval.max_tokens = 4
"#;

#[test]
#[ignore = "needs peers"]
fn two_rounds_end_in_ollama_with_scores_and_leave_the_test_set_alone() {
    let (sandbox, ollama) = (with_tools(), Ollama::start());
    sandbox.write("tune.toml", CONFIG);
    sandbox.write("t.toml", TEMPLATES);
    let line =
        format!("teach wet --tools tools.json --templates t.toml --count 30 --url {} --json", ollama.url());
    let first = sandbox.ok(&line);
    let at = |words| first.stderr.find(words).unwrap_or_else(|| panic!("{words}: {}", first.stderr));
    assert!(at("This will take about") < at("Run: checkpoints/wet"));
    let (test, adapter) =
        (sandbox.text("datasets/taught/wet/test.jsonl"), sandbox.adapter("checkpoints/wet"));

    let report: Value = sandbox.ok(&format!("{line} --rounds 2")).stdout.parse().unwrap();
    assert_eq!(
        (&report["eval"]["tuned"]["model"], &report["eval"]["base"]["model"]),
        (&"wet".into(), &"wet-base".into())
    );
    assert_eq!(
        (&report["rounds"][0]["train"]["already_finished"], &report["rounds"][1]["misses"]["weather"]),
        (&true.into(), &1.0.into())
    );
    assert_eq!(
        (sandbox.text("datasets/taught/wet/test.jsonl"), sandbox.adapter("checkpoints/wet")),
        (test.clone(), adapter)
    );
    assert_says(&sandbox.text("checkpoints/wet-round-2/config.toml"), &["checkpoints/wet/adapter"]);
    let phrasings =
        |text: &str| Vec::from_iter(json_lines(text).iter().map(|row| row["origin"]["phrasing"].clone()));
    for folder in ["probe-1", "round-2"] {
        let made = phrasings(&sandbox.text(&format!("datasets/taught/wet/{folder}/train.jsonl")));
        assert!(phrasings(&test).iter().all(|phrasing| !made.contains(phrasing)));
    }
    let again: Value = sandbox.ok(&format!("{line} --rounds 2")).stdout.parse().unwrap();
    assert_eq!(again["rounds"][1]["train"]["already_finished"], true);
}

#[test]
fn nothing_begins_without_an_ollama_to_serve_the_result() {
    let sandbox = with_tools();
    let refusal = sandbox.fails(&format!(
        "teach m --tools tools.json --templates t.toml --retries 0 --url {}",
        sandbox.hub.url()
    ));
    assert_says(&refusal, &["no Ollama answers"]);
    assert_eq!(sandbox.list("."), ["tools.json"]);
}

#[test]
fn a_model_in_ollama_that_tune_did_not_write_is_not_replaced() {
    // It shows a model under any name.
    let (sandbox, ollama) = (with_tools(), ScriptedServer::parrot());
    let refusal =
        sandbox.fails(&format!("teach m --tools tools.json --templates t.toml --url {}", ollama.url()));
    assert_says(&refusal, &["a model m that tune did not write", "--force"]);
}
