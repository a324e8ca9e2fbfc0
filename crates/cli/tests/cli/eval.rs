//! `tune eval`, with our engine and with servers.

use serde_json::{Value, json};
use tooltune_testkit::{Ollama, ScriptedServer};

use crate::sandbox::{RUN, Sandbox, assert_says, finish, json_lines, rows};

const REPORT: &str = "checkpoints/tune/report.html";

fn trained() -> Sandbox {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train");
    sandbox
}

/// Its model `caller` reads `a` whatever it is asked, and `talker` never calls. There are no others.
fn two_models() -> (Sandbox, ScriptedServer) {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tools.json",
        json!([{"name": "read", "parameters": {"properties": {"path": {}}}}]).to_string(),
    );
    sandbox.write(
        "own.csv",
        format!("request,tool,arguments\n{}Hi.,,\n", "Read a.,read,{'path': 'a'}\n".repeat(3)),
    );
    let server = ScriptedServer::start(|_, request| {
        let message = match request["model"].as_str() {
            Some("caller") => {
                json!({"tool_calls": [{"function": {"name": "read", "arguments": {"path": "a"}}}]})
            }
            Some("talker") => json!({"content": "Hello."}),
            _ => return (404, json!({"error": "model not found"}).to_string()),
        };
        (200, json!({"message": message, "done": true}).to_string())
    });
    (sandbox, server)
}

#[test]
fn training_draws_the_curves_and_eval_adds_both_models_on_the_holdout() {
    let sandbox = trained();
    assert_says(&sandbox.text(REPORT), &["Loss", "Learning rate", "Tokens a second", "rows kept"]);
    assert!(!sandbox.text(REPORT).contains("Evaluation"));

    let results = sandbox.json("eval --answers answers.jsonl");
    let answers = json_lines(&sandbox.text("answers.jsonl"));
    for (model, answers) in ["base", "tuned"].into_iter().zip(answers.chunks(2)) {
        let scores = &results[model];
        assert_eq!((&scores["total"], &scores["categories"]["no call"]["total"]), (&json!(2), &json!(2)));
        assert_eq!(scores["correct"], answers.iter().filter(|answer| answer["correct"] == true).count());
        assert_eq!(
            scores["malformed"],
            answers.iter().filter(|answer| answer["miss"] == "malformed").count()
        );
    }
    assert_ne!(answers[0]["text"], answers[2]["text"]);

    sandbox.ok("eval --only tuned --step 8 --answers step.jsonl");
    assert_eq!(json_lines(&sandbox.text("step.jsonl")).len(), 2);
    assert_says(&sandbox.ok("eval").stdout, &["holdout", "base", "tuned", "p = "]);
    assert_eq!(
        sandbox.text(REPORT).matches("<h2>Evaluation").count(),
        2,
        "a repeat takes the earlier one's place"
    );
}

#[test]
fn what_cannot_be_asked_is_refused_with_the_cause() {
    let sandbox = trained();
    sandbox.write("long.txt", "word ".repeat(8000));
    assert_says(
        &sandbox.fails("eval --system long.txt"),
        &["rows.jsonl, row", "longer than the model's context"],
    );
    assert_says(&sandbox.fails("eval --suite relability"), &["no suite or file", "reliability"]);
    assert_says(&sandbox.fails("eval --only tuned --fail-on-regression"), &["needs both models"]);
    sandbox.write("rows.jsonl", rows(12));
    assert_eq!(sandbox.json("eval")["tuned"]["total"], 2, "the holdout is that of the run's store");
    std::fs::remove_dir_all(sandbox.path("datasets/prepared")).unwrap();
    assert_says(&sandbox.fails("eval"), &["the data has changed"]);
    assert_says(&Sandbox::new().fails("eval"), &["no finished run"]);
}

#[test]
fn the_exit_status_tells_a_bad_score_from_a_failure() {
    let (sandbox, server) = two_models();
    let eval = |flags: &str, status| {
        finish(&mut sandbox.command(&format!("eval --suite own.csv --url {} {flags}", server.url())), status)
    };
    assert_says(
        &eval("--ollama caller --base talker --fail-under 75% --fail-on-regression", 0).stdout,
        &["75.0%", "25.0%", "+3 -1"],
    );
    assert_says(&eval("--ollama caller --fail-under 0.76", 3).stderr, &["3 of 4 are right"]);
    assert_says(
        &eval("--ollama talker --base caller --fail-on-regression", 3).stderr,
        &["worse than its base"],
    );

    let page = sandbox.text("report.html");
    let printed = eval("--ollama absent --base talker --fail-under 0.5", 1);
    assert_says(&printed.stderr, &["absent", "model not found"]);
    assert_eq!((printed.stdout.as_str(), sandbox.text("report.html")), ("", page));
}

#[test]
fn a_system_prompt_goes_before_each_of_the_first_questions() {
    let (sandbox, server) = two_models();
    sandbox.write("system.md", "\u{feff}Be brief.\r\nBe kind.\r\n");
    let results = sandbox.json(&format!(
        "eval --suite reliability --limit 6 --system system.md --ollama talker --url {}",
        server.url()
    ));
    assert_eq!(
        (&results["tuned"]["total"], &results["tuned"]["correct"], &results["base"]),
        (&json!(6), &json!(2), &Value::Null)
    );
    let sent = server.posts();
    assert!(
        sent.iter()
            .all(|post| post.body["messages"][0]
                == json!({"role": "system", "content": "Be brief.\nBe kind."}))
    );
    assert_eq!(
        Vec::from_iter(sent.iter().map(|post| post.body["tools"].as_array().unwrap().len())),
        [8, 8, 8, 22, 22, 22]
    );
}

#[test]
fn no_request_of_a_built_in_suite_is_in_the_training_data_that_we_ship() {
    let sandbox = Sandbox::with_small_run();
    let datasets = tooltune_testkit::repository()
        .join("datasets")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let shipped = datasets.filter(|path| path.extension().is_some_and(|ending| ending == "jsonl"));
    let rows: String = shipped.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let prepare =
        "prepare --suite reliability --suite quickstart --set data.holdout=0 --set data.max_len=100000";
    sandbox.write("rows.jsonl", &rows);
    let report = sandbox.json(prepare);
    assert_eq!(
        (&report["rows_kept"], &report["overlap"]),
        (&json!(rows.lines().count()), &json!({"quickstart": [], "reliability": []}))
    );

    sandbox.write(
        "rows.jsonl",
        rows + &crate::sandbox::row("So what is the difference between a process and a thread", "Memory."),
    );
    assert_says(&sandbox.ok(prepare).stdout, &["1 requests of reliability are in the training data"]);
}

#[test]
#[ignore = "needs peers"]
fn a_prompt_that_ollama_would_cut_is_an_error_by_either_route() {
    let (sandbox, ollama) = (trained(), Ollama::start());
    sandbox.ok("export");
    ollama.create("tuned", &sandbox.path(RUN).join("export/Modelfile"));
    sandbox.write("long.txt", "word ".repeat(4000));
    let url = ollama.url();
    for route in [format!("--ollama tuned --url {url}"), format!("--openai tuned --url {url}/v1")] {
        assert_eq!(sandbox.json(&format!("eval {route}"))["tuned"]["total"], 2);
        assert_says(
            &sandbox.fails(&format!("eval {route} --system long.txt")),
            &["longer than the context of tuned", "num_ctx"],
        );
    }
}
