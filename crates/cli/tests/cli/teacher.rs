//! `tune synth`, with a scripted teacher.

use std::collections::HashSet;

use serde_json::{Value, json};
use tooltune_testkit::ScriptedServer;

use crate::sandbox::{Sandbox, assert_says};
use crate::synth::{TEMPLATES, assert_all_rows_are_kept, rows, with_tools};

const CITIES: [&str; 8] = ["Oslo", "Lima", "Pune", "Graz", "Cork", "Kobe", "Nice", "Riga"];

/// The calls that a request of [`reply`]'s asks for.
fn calls_for(request: &str) -> Value {
    let words = Vec::from_iter(request.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()));
    let call = |(at, word): (usize, &&str)| {
        let mut arguments = json!({"city": word});
        if let ["days", days, ..] = words[at + 1..] {
            arguments["days"] = days.parse().unwrap();
        }
        let weather = CITIES.contains(word).then(|| json!({"name": "weather", "arguments": arguments}));
        weather.or((*word == "clock").then(|| json!({"name": "clock", "arguments": {}})))
    };
    words.iter().enumerate().filter_map(call).collect()
}

/// A teacher that does as it is asked, which it tells from the schema.
fn reply(request: &Value) -> Value {
    let question = request["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
    let seed = &request["options"]["seed"];
    match Vec::from_iter(request["format"]["properties"].as_object().unwrap().keys().map(String::as_str))[..]
    {
        ["city"] => json!({"city": CITIES}),
        ["request"] => {
            let tasks = question
                .lines()
                .filter_map(|line| line.strip_prefix("Task: ").or(line.strip_prefix("Message: ")));
            json!({"request": format!("w{seed} x{seed} y{seed} {}", Vec::from_iter(tasks).join(" and "))})
        }
        ["calls"] => json!({"calls": calls_for(question.rsplit("Request: ").next().unwrap())}),
        ["tool"] => {
            let calls = calls_for(question.rsplit("Request: ").next().unwrap());
            json!({"tool": calls[0]["name"].as_str().unwrap_or("no tool")})
        }
        ["result"] => json!({"result": "sunshine"}),
        ["answer"] => json!({"answer": format!("It gave {}.", question.rsplit("Result: ").next().unwrap())}),
        _ => json!({"request": format!("What is rain{seed}?"), "answer": "Water."}),
    }
}

fn said(reply: Value) -> (u16, String) {
    (200, json!({"message": {"content": format!("Here:\n```json\n{reply}\n```")}, "done": true}).to_string())
}

/// tiny_http starts with four threads, and may leave a connection waiting if several more open at once.
fn line(server: &ScriptedServer, flags: &str) -> String {
    format!("synth --ollama big --url {} --retries 0 --concurrency 2 {flags}", server.url())
}

#[test]
fn every_kind_is_written_and_a_broken_run_goes_on() {
    let server = ScriptedServer::start(
        |number, request| if number == 9 { (500, String::new()) } else { said(reply(request)) },
    );
    let (sandbox, line) = (with_tools(), line(&server, "--test 0 --count 48"));
    assert_says(
        &sandbox.fails(&line.replace("concurrency 2", "concurrency 1")),
        &["status 500", "goes on from them"],
    );
    sandbox.ok(&line);
    let (asked, [train, _]) = (server.posts().len(), rows(&sandbox));
    assert_eq!(HashSet::<&Value>::from_iter(train.iter().map(|row| &row["category"])).len(), 8);
    assert!(
        train
            .iter()
            .all(|row| row["origin"]["made_by"] == "model-written" && row["origin"]["teacher"] == "big")
    );
    assert_all_rows_are_kept(&sandbox);
    sandbox.ok(&line);
    assert_eq!((server.posts().len(), &rows(&sandbox)[0]), (asked, &train));
    assert_says(&sandbox.fails(&format!("{line} --seed 1")), &["another folder"]);
}

#[test]
fn a_request_that_lacks_a_value_or_that_the_teacher_answers_otherwise_is_rejected() {
    for (key, wrong, reason) in [
        ("request", json!("How is the weather?"), "unsaid_value"),
        ("calls", json!([{"name": "weather", "arguments": {"city": "Rome"}}]), "disagreed"),
        ("calls", json!("none"), "unreadable"),
        ("tool", json!("weather"), "disagreed"),
    ] {
        let server = ScriptedServer::start(move |_, request| {
            let mut reply = reply(request);
            reply.get_mut(key).into_iter().for_each(|right| *right = wrong.clone());
            said(reply)
        });
        let kind = if key == "tool" { "refusal" } else { "explicit" };
        let refusal = with_tools().fails(&line(&server, &format!("--kind {kind} --count 1")));
        assert_says(&refusal, &[&format!("Rejected 1 as {reason}"), "no example is left"]);
    }
}

#[test]
fn a_server_that_refuses_a_schema_is_asked_without() {
    let server = ScriptedServer::start(|_, request| match request.get("format") {
        Some(_) => (400, r#"{"error": "unknown field"}"#.into()),
        None => said(json!({"request": "What is rain?", "answer": "Water.", "tool": "no tool"})),
    });
    assert_eq!(with_tools().json(&line(&server, "--kind no-tool --count 1 --test 0"))["train"]["rows"], 1);
}

#[test]
fn only_allowed_tools_run_for_their_results() {
    let server = ScriptedServer::start(|_, request| said(reply(request)));
    let tools = ["weather", "clock"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
    let (sandbox, mcp) = (with_tools(), ScriptedServer::mcp(tools.into(), |_| "drizzle".into()));
    let line = line(&server, &format!("--kind explicit --count 24 --test 50% --mcp {}", mcp.url()));
    assert_says(&sandbox.fails(&line), &["both --allow"]);
    sandbox.ok(&format!("{line} --allow clock"));
    let run = Vec::from_iter(mcp.posts().into_iter().filter(|post| post.body["method"] == "tools/call"));
    assert!(run.len() == 12 && run.iter().all(|post| post.body["params"]["name"] == "clock"));
    let [_, test] = rows(&sandbox);
    let task = test.iter().find(|row| row["task"] == true).unwrap();
    assert_eq!(
        (&task["messages"][2]["content"], &task["contains"]),
        (&json!("drizzle"), &json!(["drizzle"]))
    );
}

#[test]
fn templates_are_paraphrased_and_examples_grow_other_values() {
    let (sandbox, server) = (with_tools(), ScriptedServer::start(|_, request| said(reply(request))));
    let written = |sandbox: &Sandbox| {
        Vec::from_iter(
            rows(sandbox).concat().into_iter().filter(|row| row["origin"]["made_by"] == "model-written"),
        )
    };
    sandbox.write("t.toml", TEMPLATES.replace(", days = \"{days}\"", "").replace("{days}", "soon"));
    sandbox.ok(&line(&server, "--templates t.toml --count 40"));
    assert!(
        written(&sandbox).len() > 5 && written(&sandbox).iter().all(|row| !rows(&sandbox)[1].contains(row))
    );

    let sandbox = with_tools();
    sandbox.write("mine.csv", "request;tool;city\r\nIs Bergen wet?;weather;Bergen\r\n");
    sandbox.ok(&line(&server, "--examples mine.csv --count 6"));
    assert_eq!((rows(&sandbox)[0].len(), written(&sandbox).len()), (7, 6));
    for row in written(&sandbox) {
        let call = &calls_for(row["messages"][0]["content"].as_str().unwrap())[0];
        assert_eq!(
            row["messages"][1]["tool_calls"][0]["function"]["arguments"],
            call["arguments"].to_string()
        );
    }
    assert_all_rows_are_kept(&sandbox);
}

/// Each folder has a journal for 12 examples, and their rows. In 0.1 a teacher wrote whole examples.
#[test]
fn the_answers_that_each_release_kept_give_its_rows_and_are_not_asked_again() {
    for release in ["0.1-teacher", "0.2-teacher"] {
        let (sandbox, server) =
            (Sandbox::with_kept(release), ScriptedServer::start(|_, request| said(reply(request))));
        let messages =
            |sandbox: &Sandbox| Vec::from_iter(rows(sandbox)[0].iter().map(|row| row["messages"].clone()));
        let before = messages(&sandbox);
        sandbox.ok(&line(&server, "--test 0 --count 12 --force"));
        assert_eq!((messages(&sandbox), server.posts().len()), (before.clone(), 0));
        sandbox.ok(&line(&server, "--test 0 --count 18"));
        assert!(messages(&sandbox).len() > before.len() && messages(&sandbox).starts_with(&before));
    }
}
