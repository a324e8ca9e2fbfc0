//! A new user's first run. It has a binary of its own so that no other test takes its cores.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tooltune_testkit::{LlamaServer, Ollama, python, repository};

fn tune(folder: &Path, line: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tune"));
    let output = command
        .args(line.split(' '))
        .arg("--json")
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "`tune {line}` failed");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The tuned model's answers.
fn answers(folder: &Path, flags: &str) -> Vec<Value> {
    tune(folder, &format!("eval {flags} --answers answers.jsonl"));
    fs::read_to_string(folder.join("answers.jsonl"))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn suite() -> Value {
    fs::read_to_string(repository().join("datasets/quickstart-check.json")).unwrap().parse().unwrap()
}

/// Twenty plain requests, with only the right tool on offer for each.
fn with_one_tool() -> String {
    let suite: Value = include_str!("inputs/plain-requests.json").parse().unwrap();
    let alone = |request: &Value| {
        let tool = suite["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["function"]["name"] == request["tool"]);
        format!("{}\n", json!({"tools": [tool], "requests": [request]}))
    };
    suite["requests"].as_array().unwrap().iter().map(alone).collect()
}

fn assert_ollama_answers_alike_by_every_route(folder: &Path, url: &str, questions: &str) {
    let routes = [format!("--ollama tuned --url {url}"), format!("--openai tuned --url {url}/v1")];
    let ways = routes
        .iter()
        .flat_map(|route| ["", " --stream"].map(|stream| format!("{questions} {route}{stream}")));
    let calls: Vec<_> = ways
        .map(|way| Value::from_iter(answers(folder, &way).iter().map(|answer| answer["calls"].clone())))
        .collect();
    assert!(calls[0].as_array().unwrap().iter().any(|calls| calls[0]["name"].is_string()), "{}", calls[0]);
    assert!(calls.iter().all(|other| *other == calls[0]), "{calls:?}");
}

/// `post` sends a request with no options, and returns the answer's message.
fn assert_a_plain_client_gets_the_scored_answers(folder: &Path, route: &str, post: impl Fn(&Value) -> Value) {
    let (scored, suite) = (answers(folder, &format!("--suite quickstart {route}")), suite());
    for _ in 0..3 {
        for (request, scored) in suite["requests"].as_array().unwrap().iter().zip(&scored) {
            let messages = json!([{"role": "user", "content": request["request"]}]);
            let message = post(
                &json!({"model": "tuned", "stream": false, "messages": messages, "tools": suite["tools"]}),
            );
            let call = |call: &Value| {
                let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
                json!({"name": name, "arguments": arguments.as_str().map_or(arguments.clone(), |text| text.parse().unwrap())})
            };
            let calls = Value::from_iter(message["tool_calls"].as_array().into_iter().flatten().map(call));
            assert_eq!(
                (&calls, message["content"].as_str().unwrap_or_default()),
                (&scored["calls"], scored["text"].as_str().unwrap()),
                "{route}"
            );
        }
    }
}

fn assert_bfcl_agrees_on_real_generations(folder: &Path) {
    let questions = Path::new(python("bfcl_verdicts.py", [""; 0]).trim()).join("BFCL_v4_simple_python.json");
    let ours = answers(folder, &format!("--only tuned --limit 30 --suite {}", questions.display()));
    let theirs: Vec<bool> =
        serde_json::from_str(&python("bfcl_verdicts.py", [folder.join("answers.jsonl")])).unwrap();
    assert!(theirs.contains(&true) && theirs.contains(&false));
    assert_eq!(Vec::from_iter(ours.iter().map(|answer| answer["correct"] == true)), theirs);
}

/// Its training alone takes 25 minutes on two cores with AVX2, so `scripts/test` runs it only by name.
#[test]
#[ignore = "needs peers"]
fn the_whole_quickstart_teaches_tools_that_the_model_never_saw() {
    let scratch = tempfile::tempdir().unwrap();
    let ollama = train_and_serve(scratch.path(), "");
    assert_ollama_answers_alike_by_every_route(
        scratch.path(),
        &ollama.url(),
        "--suite reliability --limit 4",
    );
    tune(
        scratch.path(),
        &format!("eval --suite one-tool.jsonl --ollama tuned --url {} --fail-under 85%", ollama.url()),
    );
}

#[test]
#[ignore = "needs peers"]
fn a_short_quickstart_beats_its_base_and_is_served_as_it_was_scored() {
    let scratch = tempfile::tempdir().unwrap();
    let ollama = train_and_serve(scratch.path(), " --set train.max_steps=40");
    assert_ollama_answers_alike_by_every_route(
        scratch.path(),
        &ollama.url(),
        "--suite one-tool.jsonl --limit 10",
    );
}

/// Returns an Ollama that has the model as `tuned`, and leaves the suite `one-tool.jsonl` in `folder`.
fn train_and_serve(folder: &Path, flags: &str) -> Ollama {
    let run = tune(folder, &format!("run --config quickstart.toml{flags}"));
    assert_eq!(run["prepare"]["advice"], json!([]));
    println!("{}", run["eval"]["lines"]);
    let change = &run["eval"]["comparison"];
    assert!(change["significant"] == true && change["gained"].as_u64() > change["lost"].as_u64(), "{change}");
    assert_bfcl_agrees_on_real_generations(folder);

    let ollama = Ollama::start();
    ollama.create("tuned", &folder.join("checkpoints/quickstart/export/Modelfile"));
    fs::write(folder.join("one-tool.jsonl"), with_one_tool()).unwrap();

    let llama = LlamaServer::start(&folder.join("checkpoints/quickstart/export/model-q8_0.gguf"));
    let (url, openai) = (ollama.url(), "/v1/chat/completions");
    let first = |mut answer: Value| answer["choices"][0]["message"].take();
    let native = |request: &Value| ollama.post("/api/chat", request)["message"].take();
    assert_a_plain_client_gets_the_scored_answers(
        folder,
        &format!("--ollama tuned --url {url} --limit 10"),
        native,
    );
    assert_a_plain_client_gets_the_scored_answers(
        folder,
        &format!("--openai tuned --url {url}/v1 --limit 10"),
        |request| first(ollama.post(openai, request)),
    );
    assert_a_plain_client_gets_the_scored_answers(
        folder,
        // It takes five times as long over a request.
        &format!("--openai tuned --url {}/v1 --limit 4", llama.url()),
        |request| first(llama.post(openai, request)),
    );
    ollama
}
