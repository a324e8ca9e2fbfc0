//! What servers may answer, and how they may fail.

use std::time::Duration;

use serde_json::{Value, json};
use tooltune_chat::{Answer, Conversation, Dialect, Flaw, Message, Tool};
use tooltune_client::{ClientError, Served, Settings};
use tooltune_testkit::{Posted, ScriptedServer};

/// Asks a server that gives these answers in turn, and then repeats the last.
fn ask(dialect: Dialect, answers: &[(u16, String)]) -> (Result<Answer, ClientError>, Vec<Posted>) {
    ask_with(dialect, false, answers)
}

fn ask_with(
    dialect: Dialect,
    stream: bool,
    answers: &[(u16, String)],
) -> (Result<Answer, ClientError>, Vec<Posted>) {
    let waits = answers.iter().any(|(status, _)| *status == 0);
    let answers = answers.to_vec();
    let server = ScriptedServer::start(move |number, _| answers[number.min(answers.len() - 1)].clone());
    let settings = Settings {
        schema: None,
        dialect,
        url: server.url() + if dialect == Dialect::OpenAi { "/v1" } else { "" },
        api_key: Some("secret".into()),
        stream,
        max_tokens: 7,
        temperature: 0.0,
        top_k: None,
        seed: 0,
        timeout: Duration::from_secs(if waits { 1 } else { 300 }),
        retries: 2,
    };
    let prompt = Conversation {
        tools: vec![Tool::from_json(&json!({"name": "look"})).unwrap()],
        messages: vec![Message::User("Look.".into())],
    };
    (Served::connect("model", &settings).unwrap().ask(&prompt), server.posts())
}

fn from_ollama(message: Value, done: bool) -> String {
    format!("{}\n", json!({"message": message, "done": done}))
}

fn event(delta: Value, finish_reason: Option<&str>) -> String {
    format!("data: {}\r\n\r\n", json!({"choices": [{"delta": delta, "finish_reason": finish_reason}]}))
}

fn from_openai(message: Value) -> String {
    json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string()
}

fn calling(function: Value) -> Value {
    json!({"tool_calls": [{"index": 0, "function": function}]})
}

#[test]
fn whole_and_streamed_answers_of_both_apis_are_one_answer() {
    let (said, call) = (json!({"content": "Yes."}), calling(json!({"name": "look", "arguments": {"at": 1}})));
    let whole = |call: &Value| json!({"content": "Yes.", "tool_calls": call["tool_calls"]});
    let pieces = [
        json!({"name": "look", "arguments": ""}),
        json!({"arguments": "{\"at\""}),
        json!({"arguments": ": 1}"}),
    ];
    let events = pieces.map(|piece| event(calling(piece), None)).concat();
    for (dialect, path, body) in [
        (Dialect::Ollama, "/api/chat", from_ollama(whole(&call), true)),
        (
            Dialect::Ollama,
            "/api/chat",
            from_ollama(said.clone(), false) + &from_ollama(call, false) + &from_ollama(json!({}), true),
        ),
        (
            Dialect::OpenAi,
            "/v1/chat/completions",
            from_openai(whole(&calling(json!({"name": "look", "arguments": "{\"at\": 1}"})))),
        ),
        (
            Dialect::OpenAi,
            "/v1/chat/completions",
            event(said, None) + &events + &event(json!({}), Some("tool_calls")) + "data: [DONE]\n",
        ),
    ] {
        let (answer, posts) = ask(dialect, &[(200, body)]);
        let expected = json!({"text": "Yes.", "calls": [{"name": "look", "arguments": {"at": 1}}], "flaw": null, "cut_off": false});
        assert_eq!(json!(answer.unwrap()), expected);
        let [post] = &posts[..] else { panic!("{posts:?}") };
        assert_eq!((post.path.as_str(), post.authorization.as_deref()), (path, Some("Bearer secret")));
        assert_eq!(post.body["tools"][0]["function"]["name"], "look");
    }
}

#[test]
fn what_the_model_got_wrong_is_an_answer() {
    let broken = from_openai(calling(json!({"name": "look", "arguments": "{\"at\""})));
    assert_eq!(ask(Dialect::OpenAi, &[(200, broken)]).0.unwrap().flaw, Some(Flaw::BadCall));
    assert_eq!(
        ask(Dialect::Ollama, &[(200, from_ollama(json!({"content": ""}), true))]).0.unwrap().flaw,
        Some(Flaw::Empty)
    );
    let looping = json!({"content": format!("It is the{}", " banner".repeat(32))});
    for (dialect, body) in [
        (Dialect::Ollama, from_ollama(looping.clone(), false)),
        (Dialect::Ollama, from_ollama(json!({"content": ""}), false)),
        (Dialect::Ollama, from_ollama(json!({"content": "Let me look."}), false)),
        (Dialect::OpenAi, event(looping, None)),
    ] {
        assert_eq!(ask(dialect, &[(200, body)]).0.unwrap().flaw, Some(Flaw::Loop));
    }
}

#[test]
fn a_loop_that_ollama_reports_as_an_error_is_an_answer() {
    let error = "prediction aborted, token repeat limit reached";
    for (dialect, stream, status, body) in [
        (Dialect::Ollama, false, 500, json!({"error": error})),
        (Dialect::Ollama, true, 200, json!({"error": error})),
        (Dialect::OpenAi, false, 500, json!({"error": {"message": error}})),
    ] {
        let (answer, posts) = ask_with(dialect, stream, &[(status, body.to_string())]);
        assert_eq!((answer.unwrap().flaw, posts.len()), (Some(Flaw::Loop), 1));
    }
}

#[test]
fn a_stream_that_breaks_off_is_a_loop_only_if_the_whole_answer_is_one() {
    let ask_until = |done: bool| {
        let mut answers = vec![(200, String::new()); 3];
        answers.push((200, from_ollama(json!({"content": "Let me look."}), done)));
        let (answer, posts) = ask_with(Dialect::Ollama, true, &answers);
        assert_eq!(
            json!(Vec::from_iter(posts.iter().map(|post| &post.body["stream"]))),
            json!([true, true, true, false])
        );
        answer
    };
    assert_eq!(ask_until(false).unwrap().flaw, Some(Flaw::Loop));
    assert!(ask_until(true).unwrap_err().to_string().contains("broke off"));
}

#[test]
fn a_model_that_refuses_max_tokens_gets_the_newer_key() {
    let refusal = json!({"error": {"message": "Use 'max_completion_tokens' instead."}});
    let answers = [(400, refusal.to_string()), (200, from_openai(json!({"content": "Hi."})))];
    let (answer, posts) = ask(Dialect::OpenAi, &answers);
    assert_eq!(answer.unwrap().text, "Hi.");
    assert_eq!(posts[1].body["max_completion_tokens"], 7);
    assert!(posts[1].body["max_tokens"].is_null());
}

#[test]
fn a_model_that_refuses_any_temperature_gets_none() {
    let refusal = |message: &str| (400, json!({"error": {"message": message}}).to_string());
    let unsupported = refusal("Unsupported value: 'temperature' does not support 0 with this model.");
    let hello = (200, from_openai(json!({"content": "Hi."})));
    let (answer, posts) =
        ask(Dialect::OpenAi, &[refusal("Use 'max_completion_tokens'."), unsupported.clone(), hello.clone()]);
    assert_eq!(answer.unwrap().text, "Hi.");
    assert!(posts[2].body["temperature"].is_null() && posts[2].body["max_tokens"].is_null());
    assert_eq!(ask(Dialect::OpenAi, &[unsupported]).1.len(), 2);
    assert!(ask(Dialect::OpenAi, &[refusal("temperature must be at most 2"), hello]).0.is_err());
}

#[test]
fn a_failure_that_passes_is_tried_again() {
    let answers =
        [(503, "busy".into()), (0, String::new()), (200, from_ollama(json!({"content": "Hi."}), true))];
    assert_eq!(ask(Dialect::Ollama, &answers).0.unwrap().text, "Hi.");
}

#[test]
fn a_servers_failure_is_never_an_answer() {
    let half = json!({"content": "Half"});
    for (dialect, status, body, attempts, cause) in [
        (Dialect::Ollama, 500, json!({"error": "out of memory"}).to_string(), 3, "out of memory"),
        (Dialect::Ollama, 200, from_ollama(half.clone(), false) + "{\"error\": \"crashed\"}", 3, "crashed"),
        (Dialect::OpenAi, 200, event(half, None), 3, "broke off"),
        (Dialect::Ollama, 200, "<html>".into(), 3, "not JSON"),
        (Dialect::OpenAi, 401, json!({"error": {"message": "bad key"}}).to_string(), 1, "401: bad key"),
        (
            Dialect::OpenAi,
            400,
            "over the maximum context length".into(),
            1,
            "longer than the context of model",
        ),
    ] {
        let (answer, posts) = ask(dialect, &[(status, body)]);
        let message = answer.unwrap_err().to_string();
        assert!(
            message.contains(cause) && !message.contains("secret") && posts.len() == attempts,
            "{message}: {posts:?}"
        );
    }
}

#[test]
fn a_silent_server_is_given_up_on() {
    let message = ask(Dialect::Ollama, &[(0, String::new())]).0.unwrap_err().to_string();
    assert!(message.contains("3 attempts") && message.contains("timed out"), "{message}");
}
