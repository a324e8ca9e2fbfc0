//! `tune eval` on whole tasks, with a scripted model, and with scripted and real tools.

use serde_json::{Value, json};
use tooltune_testkit::{ScriptedServer, mcp_filesystem_server, repository};

use crate::sandbox::{Sandbox, assert_says, finish, json_lines};
use crate::synth::with_tools;

/// A model that gives, turn by turn, the replies that its first request lists as JSON: a call, or text.
fn actor() -> ScriptedServer {
    ScriptedServer::start(|_, request| {
        let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
        let script = messages
            .first()
            .and_then(|first| first["content"].as_str()?.parse::<Value>().ok())
            .unwrap_or_default();
        let message = match &script[messages.iter().filter(|message| message["role"] == "assistant").count()]
        {
            Value::Array(call) => {
                json!({"tool_calls": [{"function": {"name": call[0], "arguments": call[1]}}]})
            }
            Value::Null => {
                json!({"content": format!("So: {}", messages.last().unwrap_or(&Value::Null)["content"])})
            }
            text => json!({"content": text}),
        };
        (200, json!({"message": message, "done": true}).to_string())
    })
}

fn eval_line(model: &ScriptedServer) -> String {
    format!(
        "eval --ollama m --url {} --tools tools.json --suite suite.jsonl --answers answers.jsonl",
        model.url()
    )
}

fn write_suite(sandbox: &Sandbox, rows: impl IntoIterator<Item = Value>) {
    sandbox.write("suite.jsonl", String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
}

fn misses(sandbox: &Sandbox) -> Vec<String> {
    json_lines(&sandbox.text("answers.jsonl"))
        .iter()
        .map(|answer| answer["miss"].as_str().unwrap_or("").to_owned())
        .collect()
}

#[test]
fn a_task_needs_its_calls_once_each_and_an_answer_with_what_it_must_hold() {
    let (sandbox, model) = (with_tools(), actor());
    let (clock, weather) = (json!(["clock", {}]), |city| json!(["weather", {"city": city}]));
    let steps = json!([
        {"tool": "clock", "result": "noon in Oslo"},
        {"request": "And the weather?"},
        {"tool": "weather", "arguments": {"city": "Oslo"}, "result": {"sky": "Drizzle"}},
    ]);
    let cases = [
        (json!([clock, "Noon.", weather("oslo")]), ""),
        (json!([clock, "Noon.", weather("Oslo"), "Oslo is a beautiful city."]), "wrong_reply"),
        (json!([clock, clock]), "repeated_call"),
        (json!([clock, "Noon.", "Drizzle."]), "missing_call"),
        (json!([clock, "Noon.", weather("Lima")]), "wrong_argument"),
        (json!([clock, weather("Oslo")]), "needless_call"),
        (json!([weather("Oslo")]), "wrong_tool"),
        (json!([clock, ""]), "malformed"),
    ];
    let tasks = cases
        .iter()
        .map(|(script, _)| json!({"request": script.to_string(), "steps": steps, "contains": "drizzle"}));
    let texts = ["Lisbon is beautiful.", "It is 21 °C."]
        .map(|text| json!({"request": json!([text]).to_string(), "contains": [21]}));
    write_suite(&sandbox, tasks.chain(texts));
    sandbox.ok(&eval_line(&model));
    assert_eq!(misses(&sandbox), [&cases.each_ref().map(|case| case.1)[..], &["wrong_reply", ""]].concat());
    let first = &json_lines(&sandbox.text("answers.jsonl"))[0];
    assert_eq!(
        (&first["request"], &first["expected_calls"][1]["name"]),
        (&json!(cases[0].0.to_string()), &json!("weather"))
    );

    for (row, words) in [
        (json!({"request": "a", "steps": [{"tool": "clock"}]}), "`clock` has no `result`"),
        (json!({"request": "a", "steps": [{"tool": "clok"}]}), "step 1: it expects `clok`"),
        (json!({"request": "a", "steps": [{"tool": "clock", "reslt": ""}]}), "no key `reslt`"),
        (json!({"request": "a", "steps": []}), "a task needs a call"),
        (json!({"request": "a", "tool": "clock", "contains": "b"}), "put it under `steps`"),
    ] {
        write_suite(&sandbox, [row]);
        assert_says(&sandbox.fails(&eval_line(&model)), &[words]);
    }
}

#[test]
#[ignore = "needs peers"]
fn real_tools_run_only_if_allowed_and_from_the_same_state_for_each_task() {
    let (sandbox, model) = (Sandbox::new(), actor());
    let run = |line: &str, status| {
        let mut command = sandbox.command(line);
        command.arg("--mcp").arg(format!("node {} box", mcp_filesystem_server().display()));
        if line.contains("--allow") {
            command.args(["--reset", "sh -c 'rm -f box/*; echo sesame > box/a'"]);
        }
        finish(command.env("PATH", std::env::var_os("PATH").unwrap()), status).stderr
    };
    sandbox.write("box/a", "");
    run("tools import --out tools.json", 0);
    let (moving, reading) =
        (json!(["move_file", {"source": "a", "destination": "b"}]), json!(["read_text_file", {"path": "b"}]));
    let steps = [&moving, &reading].map(|call| json!({"tool": call[0], "arguments": call[1]}));
    let writing = json!(["write_file", {"path": "c", "content": ""}]);
    let scripts = [
        json!([moving, reading]),
        json!([reading, moving, reading]),
        json!([reading, moving]),
        json!([writing, moving, reading]),
    ];
    write_suite(
        &sandbox,
        scripts.map(|script| json!({"request": script.to_string(), "steps": steps, "contains": "sesame"})),
    );

    assert_says(&run(&format!("{} --allow read_*", eval_line(&model)), 1), &["`move_file` has no `result`"]);
    run(&format!("{} --allow read_*,move_file", eval_line(&model)), 0);
    assert_eq!(misses(&sandbox), ["", "", "missing_call", ""]);
    assert_eq!(sandbox.list("box"), ["b"]);

    // The guide's files fit the real server.
    let guide = repository().join("datasets/filesystem");
    let report = sandbox.json(&format!("synth --count 400 --templates {}/templates.toml", guide.display()));
    assert!(report["test"]["rows"].as_u64() > Some(40), "{report}");
    let suites = ["check-requests", "check-tasks", "dev-requests", "dev-tasks"]
        .map(|name| format!("--suite {}/{name}.jsonl", guide.display()));
    run(
        &format!(
            "{} {} --suite datasets/synth/test.jsonl --limit 1 --allow *",
            eval_line(&model),
            suites.join(" ")
        ),
        0,
    );
}
