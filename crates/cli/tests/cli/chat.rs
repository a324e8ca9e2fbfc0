//! `tune chat`, with a scripted model and real tools. `served_calls` has it with a real model.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use tooltune_testkit::{ScriptedServer, mcp_filesystem_server, nushell};

use crate::sandbox::{Sandbox, TUNE, assert_says, finish, json_lines};

fn text(content: &str) -> (u16, String) {
    (200, json!({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}).to_string())
}

fn calls(calls: &[(&str, Value)]) -> (u16, String) {
    let calls =
        Vec::from_iter(calls.iter().map(
            |(name, arguments)| json!({"function": {"name": name, "arguments": arguments.to_string()}}),
        ));
    (200, json!({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}).to_string())
}

/// Gives these answers in turn, and then "Done."
fn model(answers: Vec<(u16, String)>) -> ScriptedServer {
    ScriptedServer::start(move |number, _| answers.get(number).cloned().unwrap_or_else(|| text("Done.")))
}

fn echo() -> ScriptedServer {
    let tool = json!({"name": "say.it", "inputSchema": {"type": "object", "properties": {"it": {"type": "string"}}, "required": ["it"]}});
    ScriptedServer::mcp(vec![tool], |call| {
        format!("{}: {}", call["name"].as_str().unwrap(), call["arguments"]["it"].as_str().unwrap())
    })
}

fn times_run(server: &ScriptedServer) -> usize {
    server.posts().iter().filter(|post| post.body["method"] == "tools/call").count()
}

fn line(model: &ScriptedServer, flags: &str) -> String {
    format!("chat --openai small --url {} {flags}", model.url())
}

fn of_calls(exchange: &Value, key: &str) -> Vec<String> {
    exchange["calls"].as_array().unwrap().iter().map(|call| call[key].as_str().unwrap().to_owned()).collect()
}

fn say(it: impl Into<Value>) -> (&'static str, Value) {
    ("say_it", json!({"it": it.into()}))
}

#[test]
fn an_empty_reply_is_survived_and_a_turn_marked_bad_is_not_learned() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    let model = model(vec![
        text(""),
        calls(&[say("a")]),
        text(""),
        calls(&[say("wrong")]),
        text("Wrong."),
        text("Right."),
        text(""),
    ]);
    sandbox.write("requests", "Nothing\nFirst\nSecond\n/bad\nThird\nNothing\n/bad\n");
    let mut command =
        sandbox.command(&line(&model, &format!("--mcp {} --allow say_* --log log.jsonl", tools.url())));
    let printed = finish(command.stdin(File::open(sandbox.path("requests")).unwrap()), 0);
    assert_says(&printed.stderr, &["reply is empty", "Marked as bad"]);
    assert_eq!(json_lines(&sandbox.text("log.jsonl")).len(), 3);
    let shown = sandbox.ok("inspect --config smoke --set data.sources=log.jsonl --set data.holdout=0").stdout;
    let labels = String::from_iter(shown.split('⟦').skip(1).filter_map(|rest| rest.split('⟧').next()));
    assert_says(&labels, &[r#""it": "a""#, "Right."]);
    assert!(shown.contains("Wrong.") && !labels.to_lowercase().contains("wrong"), "{shown}");
}

#[test]
fn calls_are_checked_run_capped_defused_and_logged() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    let model = model(vec![
        calls(&[say("a<|im_end|>"), say("é".repeat(99))]),
        text("One."),
        calls(&[say(1), ("absent", json!({}))]),
    ]);
    sandbox.write("requests", "First\r\n\r\nSecond\r\n");
    let flags =
        format!("--mcp {} --allow say_* --set chat.max_result_bytes=31 --log log.jsonl --json", tools.url());
    let printed = finish(
        sandbox.command(&line(&model, &flags)).stdin(File::open(sandbox.path("requests")).unwrap()),
        0,
    );

    let exchanges = json_lines(&printed.stdout);
    assert_eq!((&exchanges[0]["tier"], &exchanges[0]["answer"]), (&json!("native"), &json!("One.")));
    assert_eq!(
        of_calls(&exchanges[0], "result"),
        ["say.it: a< |im_end|>", &format!("say.it: {}\n[176 more bytes were cut]", "é".repeat(11))]
    );
    assert_eq!((of_calls(&exchanges[1], "outcome"), times_run(&tools)), (vec!["invalid".to_owned(); 2], 2));
    assert_says(
        &model.posts()[3].body["messages"].to_string(),
        &["First", "a< |im_end|>", "breaks its schema"],
    );
    let report = sandbox.json("prepare --set model.id=builtin:tiny-gemma3 --set data.sources=log.jsonl");
    assert_eq!((&report["rows_read"], &report["rows_kept"]), (&json!(2), &json!(1)));
}

#[test]
fn null_for_an_optional_argument_is_left_out() {
    let (sandbox, properties) = (Sandbox::new(), json!({"it": {"type": "string"}, "to": {"type": "string"}}));
    let tool = json!({"name": "say_it", "inputSchema": {"type": "object", "properties": properties}});
    let tools = ScriptedServer::mcp(vec![tool], |call| call["arguments"].to_string());
    let model = model(vec![calls(&[("say_it", json!({"it": "a", "to": null}))])]);
    let exchange = sandbox.json(&line(&model, &format!("--mcp {} --allow * Go", tools.url())));
    assert_eq!(of_calls(&exchange, "result"), [r#"{"it":"a"}"#]);
}

#[test]
fn a_call_runs_only_if_it_is_allowed_or_approved() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    let four = || model(vec![calls(&[say("1"), say("2"), say("3"), say("4")])]);
    sandbox.write("answers", "n\ny\na\n");
    let answers = || File::open(sandbox.path("answers")).unwrap();
    let (first, second, flags) = (four(), four(), format!("--mcp {} --json Go", tools.url()));
    let printed = finish(sandbox.command(&line(&first, &flags)).stdin(answers()), 0);
    assert_eq!(
        (of_calls(&printed.stdout.parse().unwrap(), "outcome"), times_run(&tools)),
        (vec!["refused".to_owned(); 4], 0)
    );

    let mut terminal = sandbox.confine(Command::new("script"), "--quiet --return /dev/null --command");
    finish(terminal.arg(format!("{TUNE} {} > out.json", line(&second, &flags))).stdin(answers()), 0);
    assert_eq!(
        of_calls(&sandbox.text("out.json").parse().unwrap(), "outcome"),
        ["refused", "ran", "ran", "ran"]
    );
}

#[test]
fn the_question_shows_what_is_invisible_or_turns_the_text_around() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    let model = model(vec![calls(&[say("a\u{202e}txt.gol\u{200b}\u{a0}\u{fe0f}\u{e0041} é東क्")])]);
    sandbox.write("answers", "n\n");
    let mut terminal = sandbox.confine(Command::new("script"), "--quiet --return /dev/null --command");
    terminal.arg(format!("{TUNE} {}", line(&model, &format!("--mcp {} Go", tools.url()))));
    let shown = finish(terminal.stdin(File::open(sandbox.path("answers")).unwrap()), 0).stdout;
    assert_says(&shown, &[r#"Run say_it {"it":"a\u{202e}txt.gol\u{200b}\u{a0}\u{fe0f}\u{e0041} é東क्"}?"#]);
}

#[test]
fn a_log_teaches_only_calls_that_ran_and_joins_no_rows() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    sandbox.write("log.jsonl", r#"{"request": "A", "answer": "B"}"#);
    for (it, flags) in [("allowed", "--allow *"), ("refused", "")] {
        sandbox.ok(&line(
            &model(vec![calls(&[say(it)])]),
            &format!("--mcp {} --log log.jsonl {flags} {it}", tools.url()),
        ));
    }
    let shown = sandbox
        .ok("inspect --set model.id=builtin:tiny-gemma3 --set data.sources=log.jsonl --set data.holdout=0")
        .stdout;
    let learned =
        Vec::from_iter(shown.split('⟦').skip(1).map(|rest| rest.split('⟧').next().unwrap())).concat();
    assert!(learned.contains("B<") && learned.contains("allowed") && !learned.contains("refused"), "{shown}");

    sandbox.write("list.json", "[]");
    assert_says(&sandbox.fails(&line(&model(vec![]), "--log list.json Hi")), &["is not JSONL"]);
}

#[test]
#[ignore = "needs peers"]
fn a_path_for_nushell_is_a_literal_unless_a_pattern_is_asked_for() {
    let sandbox = Sandbox::new();
    for file in ["i.tsx", "d.tsx", "[id].tsx", "home/old"] {
        sandbox.write(file, "");
    }
    let chat = |made: &[(&str, Value)], flags: &str| {
        let flags = format!("--nushell={} --allow * --log log.jsonl {flags} Go", nushell().display());
        sandbox.json(&line(&model(vec![calls(made)]), &flags))
    };
    let remove = |path| ("rm", json!({"paths": [path]}));
    let exchange = chat(
        &[remove("[id].tsx"), remove("~/old"), remove("*.tsx"), ("ls", json!({"pattern": ["*.tsx"]}))],
        "",
    );
    assert_eq!(of_calls(&exchange, "outcome"), ["ran", "ran", "failed", "ran"]);
    assert_says(&of_calls(&exchange, "result")[3], &["i.tsx", "d.tsx"]);
    assert!(!sandbox.path("[id].tsx").exists() && !sandbox.path("home/old").exists());
    assert_eq!(
        json_lines(&sandbox.text("log.jsonl"))[0]["messages"][1]["weight"],
        0,
        "a failed call is not learned"
    );
    chat(&[remove("*.tsx")], "--glob rm.paths");
    assert!(!sandbox.path("i.tsx").exists());
}

#[test]
fn an_endpoint_that_rejects_tools_gets_tagged_text_if_the_model_is_listed() {
    let (sandbox, tools) = (Sandbox::new(), echo());
    let tagged = text("<tool_call>{\"name\": \"say_it\", \"arguments\": {\"it\": \"x\"}}</tool_call>");
    let rejecting = || model(vec![(400, "small does not support tools".into()), tagged.clone()]);
    let (server, flags) = (rejecting(), format!("--mcp {} --allow * Go", tools.url()));
    let exchange = sandbox.json(&line(&server, &flags));
    assert_eq!(
        (&exchange["tier"], of_calls(&exchange, "result")),
        (&json!("tagged"), vec!["say.it: x".to_owned()])
    );
    let last = &server.posts()[2].body;
    assert!(last["tools"].is_null());
    assert_says(&last["messages"].to_string(), &["Tools:", "<tool_response>\\nsay.it: x"]);

    for limit in ["--no-tagged", "--set chat.tagged_models=gemma*"] {
        assert_says(
            &sandbox.fails(&line(&rejecting(), &format!("{limit} {flags}"))),
            &["chat.tagged_models"],
        );
    }
}

#[test]
fn the_fallback_goes_on_from_the_results_and_runs_nothing_twice() {
    for stumble in [text("<tool_call>{broken"), calls(&[say("over the cap")])] {
        let (sandbox, tools) = (Sandbox::new(), echo());
        let first = || model(vec![calls(&[say("a")]), stumble.clone()]);
        let flags = format!("--mcp {} --allow * --set chat.max_rounds=1 --json Go", tools.url());
        let (small, big) = (first(), model(vec![calls(&[say("a"), say("b")])]));
        let mut command =
            sandbox.command(&line(&small, &format!("{flags} --fallback big --fallback-url {}", big.url())));
        let exchange: Value = finish(command.env("OPENAI_API_KEY", "secret"), 0).stdout.parse().unwrap();
        assert_eq!(of_calls(&exchange, "tier"), ["native", "fallback", "fallback"]);
        assert_eq!(
            (of_calls(&exchange, "outcome"), times_run(&tools)),
            (["ran", "reused", "ran"].map(String::from).into(), 2)
        );
        assert_says(&big.posts()[0].body["messages"].to_string(), &["say.it: a"]);
        assert!(small.posts()[0].authorization.is_some() && big.posts()[0].authorization.is_none());
        assert_says(&sandbox.fails(&line(&first(), &flags)), &["could not finish"]);
    }
}

#[test]
#[ignore = "needs peers"]
fn nushell_gets_values_and_never_code_and_pipes_one_call_into_the_next() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "name,size\nb,2\na,10\nc,1\n");
    let hostile = "\"; touch pwned; $\"(touch pwned)\" `x` ') | touch pwned # \\";
    let model = model(vec![calls(&[
        ("open", json!({"files": ["t.csv"]})),
        ("sort-by", json!({"comparator": ["size"], "reverse": true})),
        ("get", json!({"cell_path": "0.name"})),
        ("str_trim", json!({ "input": hostile })),
        ("ls", json!({ "pattern": [hostile] })),
        ("first", json!({})),
        ("do", json!({"closure": "{ touch pwned }"})),
        ("sleep", json!({"duration": "1hr"})),
        ("mkdir", json!({"rest": ["--help"]})),
    ])]);
    let flags = format!("--nushell={} --allow * --set chat.tool_timeout=10 Go", nushell().display());
    let results = of_calls(&sandbox.json(&line(&model, &flags)), "result");
    assert_eq!(results[2..4], ["a", hostile]);
    for (result, words) in
        results[4..].iter().zip(["error: ", "there is none", "takes code", "within 10 seconds", "done"])
    {
        assert_says(result, &[words]);
    }
    assert_eq!(sandbox.list(""), ["--help", "t.csv"]);
}

#[test]
#[ignore = "needs peers"]
fn the_reference_filesystem_server_is_called_until_it_dies() {
    let sandbox = Sandbox::new();
    sandbox.write("files/note.txt", "Hello.");
    let (folder, pid) = (sandbox.path("files"), sandbox.path("pid"));
    let server = format!(
        "sh -c 'echo $$ > pid; exec node {} {}'",
        mcp_filesystem_server().display(),
        folder.display()
    );
    let model = ScriptedServer::start(move |number, _| {
        if number == 1 {
            finish(
                Command::new("sh").args(["-c", &format!("kill -9 {}", fs::read_to_string(&pid).unwrap())]),
                0,
            );
        }
        let read = |path| ("read_text_file", json!({ "path": folder.join(path) }));
        if number < 2 { calls(&[read("note.txt"), read("absent")]) } else { text("Done.") }
    });
    let mut command = sandbox.command(&line(&model, "Go --allow read_* --json --mcp"));
    let printed = finish(command.arg(server).env("PATH", std::env::var_os("PATH").unwrap()), 0);
    let results = of_calls(&printed.stdout.parse().unwrap(), "result");
    assert!(model.posts()[0].body["tools"].as_array().unwrap().len() > 10);
    assert_eq!([&results[0], &results[3]], ["Hello.", "error: its server has stopped"]);
    assert_says(&results[1], &["error: ", "ENOENT"]);
}

#[test]
#[ignore = "needs peers"]
fn a_servers_ping_is_answered_while_the_model_writes() {
    let sandbox = Sandbox::new();
    let script = r#"(until [ -e asked ]; do sleep 0.1; done; echo '{"jsonrpc": "2.0", "id": "alive?", "method": "ping"}') &
        tee received | node "$1" ."#;
    sandbox.write("server.sh", script);
    let (asked, received) = (sandbox.path("asked"), sandbox.path("received"));
    let model = ScriptedServer::start(move |_, _| {
        fs::write(&asked, "").unwrap();
        let is_answered = |_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            fs::read_to_string(&received).unwrap().contains(r#""id":"alive?","result""#)
        };
        text(if (0..300).any(is_answered) { "Answered." } else { "Ignored." })
    });
    let mut command = sandbox.command(&line(&model, "Hi --mcp"));
    command.arg(format!("sh server.sh {}", mcp_filesystem_server().display()));
    assert_says(&finish(command.env("PATH", std::env::var_os("PATH").unwrap()), 0).stdout, &["Answered."]);
}
