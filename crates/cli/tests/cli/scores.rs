//! Where a score is filed, and what its table admits.

use std::fs;
use std::process::Stdio;
use std::sync::{Arc, Barrier};

use serde_json::{Value, json};
use tooltune_testkit::{Ollama, ScriptedServer};

use crate::sandbox::{RUN, Sandbox, assert_says, finish, json_lines, row};

const TEXT: &str = r#"{"message": {"content": "Hi."}, "done": true}"#;

fn evaluations(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    let report: Value = sandbox.text(&format!("{run}/report.json")).parse().unwrap();
    report["evaluations"].as_array().unwrap().iter().map(|evaluation| evaluation["results"].clone()).collect()
}

fn score_rows(sandbox: &Sandbox, card: &str) -> Vec<String> {
    sandbox.text(card).lines().filter(|line| line.starts_with("| `")).map(str::to_owned).collect()
}

#[test]
fn a_card_has_the_scores_of_its_own_adapter_alone() {
    let (sandbox, server) = (Sandbox::with_trained_run(), ScriptedServer::parrot());
    for line in [
        &format!("eval --ollama unrelated --url {}", server.url()),
        "eval --only base",
        "eval --step 2 --limit 1",
    ] {
        sandbox.ok(line);
    }
    sandbox.ok("export --step 2");
    assert_says(&score_rows(&sandbox, &format!("{RUN}/export/README.step-2.md")).concat(), &["the first 1"]);
    sandbox.ok("export");
    assert_eq!(score_rows(&sandbox, &format!("{RUN}/export/README.md")), [""; 0]);
    sandbox.ok("run");
    assert_eq!(score_rows(&sandbox, &format!("{RUN}/export/README.md")).len(), 1);
}

#[test]
#[ignore = "needs peers"]
fn a_model_in_ollama_is_scored_under_the_run_that_it_came_from() {
    let (sandbox, ollama) = (Sandbox::with_trained_run(), Ollama::start());
    sandbox.ok(&format!("export --ollama older --url {}", ollama.url()));
    sandbox.ok("train --set train.out=checkpoints/newer --set train.seed=1");
    sandbox.ok(&format!("eval --ollama older --url {}", ollama.url()));
    sandbox.ok(&format!("eval --openai older --url {}/v1 --run checkpoints/newer", ollama.url()));
    for (run, rows) in [(RUN, 1), ("checkpoints/newer", 0)] {
        sandbox.ok(&format!("export --run {run}"));
        let found = score_rows(&sandbox, &format!("{run}/export/README.md"));
        assert!(
            found.len() == rows && found.iter().all(|row| row.contains("served as `older`")),
            "{found:?}"
        );
    }
}

#[test]
fn evaluations_that_end_at_once_are_all_kept() {
    let (sandbox, barrier) = (Sandbox::with_trained_run(), Arc::new(Barrier::new(6)));
    let servers = [(); 6].map(|()| {
        let barrier = barrier.clone();
        ScriptedServer::start(move |_, _| (barrier.wait(), (200, TEXT.to_owned())).1)
    });
    std::thread::scope(|scope| {
        for server in &servers {
            scope.spawn(|| sandbox.ok(&format!("eval --limit 1 --ollama same-name --url {}", server.url())));
        }
    });
    assert_eq!(evaluations(&sandbox, RUN).len(), 6);
}

#[test]
fn two_suites_of_one_name_are_two_evaluations() {
    let sandbox = Sandbox::with_trained_run();
    for (file, request) in [("a/test.jsonl", "One?"), ("b/test.jsonl", "Two?"), ("a/test.jsonl", "One?")] {
        sandbox.write(file, row(request, "Yes."));
        sandbox.ok(&format!("eval --suite {file}"));
    }
    assert_eq!(evaluations(&sandbox, RUN).len(), 2);
}

#[test]
fn a_restart_during_an_evaluation_neither_loses_nor_inherits_it() {
    let sandbox = Sandbox::with_trained_run();
    let restart = std::sync::Mutex::new(sandbox.command("train --restart --set train.lr=0.1"));
    let server = ScriptedServer::start(move |_, _| {
        (finish(&mut restart.lock().unwrap(), 0), (200, TEXT.to_owned())).1
    });
    let printed = sandbox.ok(&format!("eval --limit 1 --ollama m --url {}", server.url()));
    assert_says(&printed.stdout, &["100.0%"]);
    assert_says(&sandbox.text(&format!("{RUN}/report-before-restart-1.html")), &["1 of 1 right"]);
    assert_eq!(evaluations(&sandbox, RUN).len(), 0);
}

#[test]
fn scores_that_cannot_be_saved_are_still_shown() {
    let sandbox = Sandbox::with_trained_run();
    let report = sandbox.path(RUN).join("report.json");
    let server =
        ScriptedServer::start(move |_, _| (fs::write(&report, "{").unwrap(), (200, TEXT.to_owned())).1);
    let printed = finish(&mut sandbox.command(&format!("eval --ollama m --url {}", server.url())), 1);
    assert_says(&(printed.stdout + &printed.stderr), &["100.0%", "report.json is damaged"]);
}

#[test]
fn a_run_whose_stdout_is_closed_goes_to_its_end() {
    let sandbox = Sandbox::with_trained_run();
    let mut child = sandbox.command("run").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(score_rows(&sandbox, &format!("{RUN}/export/README.md")).len(), 1);
}

#[test]
fn a_path_in_another_case_and_an_unlisted_argument_of_the_wrong_type_are_wrong() {
    let (sandbox, server) = (Sandbox::with_trained_run(), ScriptedServer::parrot());
    let rows = [
        json!({"request": r#"CALL ls {"path":"/srv/data/readme.MD"}"#, "tool": "ls", "arguments": {"path": "/srv/Data/README.md"}}),
        json!({"request": r#"CALL weather {"city":"Oslo","days":"many"}"#, "tool": "weather", "arguments": {"city": "Oslo"}}),
        json!({"request": r#"CALL weather {"city":"oslo","days":2}"#, "tool": "weather", "arguments": {"city": "Oslo"}}),
    ];
    sandbox.write("suite.json", json!(rows).to_string());
    sandbox.ok(&format!(
        "eval --ollama m --url {} --suite suite.json --tools tools.json --answers a.jsonl",
        server.url()
    ));
    let misses =
        Value::from_iter(json_lines(&sandbox.text("a.jsonl")).iter().map(|answer| answer["miss"].clone()));
    assert_eq!(misses, json!(["wrong_argument", "wrong_argument", null]));
}

#[test]
fn the_table_counts_what_was_trained_on_and_what_was_left_out() {
    let sandbox = Sandbox::with_trained_run();
    let long = "word ".repeat(2000);
    let table = format!(
        "request,tool,arguments,split\nList a,ls,{{}},train\nShow b,ls,{{}},Train\nEnumerate c,ls,{{}},test\n{long},ls,{{}},test\n"
    );
    sandbox.write("split.csv", &table);
    let printed = sandbox.ok("run --restart --set data.sources=split.csv");
    assert_says(&printed.stdout, &["left out: 1 row as too_long"]);

    sandbox.write("marked.csv", table.replace(&long, "Name d"));
    let results = sandbox.json("eval --suite marked.csv");
    assert_eq!(
        [&results["tuned"]["total"], &results["trained_on"], &results["left_out"]["marked_train"]],
        [2, 0, 2]
    );
    sandbox.write("plain.csv", "request,tool\nlist A!,ls\nSomething new,ls\n");
    assert_says(
        &sandbox.ok("eval --suite plain.csv").stdout,
        &["in the training data          1", "not trained on"],
    );
    sandbox.ok("export");
    assert_says(
        &sandbox.text(&format!("{RUN}/export/README.md")),
        &["1 of them trained on", "1 of its rows left out"],
    );
}

#[test]
fn a_synth_holdout_has_a_cluster_for_each_phrasing() {
    let sandbox = Sandbox::with_trained_run();
    let say = "['{verb} here', 'Would you {verb} it all', 'I need to {verb}', 'Time to go and {verb} them']";
    sandbox.write(
        "t.toml",
        format!("[values]\nverb = ['list', 'show', 'name']\n[[example]]\nsay = {say}\ntool = 'ls'"),
    );
    sandbox.ok("synth --templates t.toml --test 50%");
    let results = &sandbox.json("run --restart --set data.sources=datasets/synth")["eval"];
    assert_eq!([&results["tuned"]["total"], &results["clusters"]], [6, 2]);
}
