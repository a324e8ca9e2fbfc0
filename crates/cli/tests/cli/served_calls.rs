//! A tiny model learns three conversations by heart, and real servers get them back from it, calls and all.

use serde_json::{Value, json};
use tooltune_chat::Format;
use tooltune_testkit::{LlamaServer, Ollama, ScriptedServer, Tiny, add_token, tiny_model};

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines};

const CONFIG: &str = r#"
[model]
id = "model"
base = "bf16"
[data]
sources = ["rows.jsonl"]
holdout = 0
[lora]
r = 32
dropout = 0
[train]
max_steps = 150
lr = 4e-3
# The wording of text must be learned by heart too.
decision_weight = 1
examples_per_step = 3
[eval]
max_tokens = 200
"#;

/// Its required arguments are not in alphabetical order.
fn tool() -> Value {
    let properties = json!({"to": {"type": "string"}, "at": {"type": "integer"}});
    json!({"name": "go", "inputSchema": {"type": "object", "properties": properties, "required": ["to", "at"]}})
}

fn rows() -> String {
    let tools = [tool()];
    let call = |to: &str, at: u32| json!({"name": "go", "arguments": {"to": to, "at": at}});
    let say = |role: &str, text: &str| json!({"role": role, "content": text});
    let calls = |calls: &[Value]| json!({"role": "assistant", "tool_calls": calls});
    let conversations = [
        json!([say("user", "One"), calls(&[call("A", 1)]), say("tool", "11111"), say("assistant", "Went.")]),
        json!([
            say("user", "Both of us"),
            calls(&[call("B", 2), call("C", 3)]),
            say("tool", "x"),
            say("tool", "yyyyy"),
            say("assistant", "Both.")
        ]),
        json!([say("user", "??????"), say("assistant", "Hi.")]),
    ];
    conversations.map(|messages| format!("{}\n", json!({"tools": tools, "messages": messages}))).concat()
}

fn overfit(markers: &[&str], settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sandbox.write_model("model");
    markers
        .iter()
        .enumerate()
        .for_each(|(number, marker)| add_token(&model, &format!("<unused{number}>"), marker));
    // Ollama's window is a token wider than the model's, which a model that knows its text by heart would notice.
    sandbox.write(
        "model/config.json",
        sandbox.text("model/config.json").replace("\"sliding_window\": 64", "\"sliding_window\": 1024"),
    );
    sandbox.write("tune.toml", CONFIG);
    sandbox.write("rows.jsonl", rows());
    sandbox.ok(&format!("train {settings}"));
    sandbox
}

/// The answers to all five turns, each after the turns and the results before it.
fn answers(sandbox: &Sandbox, model: &str) -> Value {
    sandbox.ok(&format!("eval --suite rows.jsonl --answers answers.jsonl {model}"));
    let answers = json_lines(&sandbox.text("answers.jsonl"));
    answers
        .iter()
        .map(|answer| if answer["calls"] == json!([]) { &answer["text"] } else { &answer["calls"] }.clone())
        .collect()
}

fn learned() -> Value {
    let call = |to: &str, at: u32| json!({"name": "go", "arguments": {"to": to, "at": at}});
    json!([[call("A", 1)], "Went.", [call("B", 2), call("C", 3)], "Both.", "Hi."])
}

fn in_ollama(sandbox: &Sandbox, ollama: &Ollama) -> Value {
    let report = sandbox.json(&format!("export --ollama by-api --url {}", ollama.url()));
    assert_eq!(report["ollama"]["prompt_is_as_trained"], true);
    ollama.create("by-modelfile", &sandbox.path(RUN).join("export/Modelfile"));
    let [by_api, by_modelfile] = ["by-api", "by-modelfile"]
        .map(|name| answers(sandbox, &format!("--ollama {name} --url {}", ollama.url())));
    assert_eq!(by_api, by_modelfile);
    by_api
}

fn assert_chat_takes_each_tier(sandbox: &Sandbox, ollama: &Ollama) {
    // As Gemma's own template does, it knows of no tools.
    let template = r#"<start_of_turn>user
{{ range .Messages }}{{ if eq .Role "assistant" }}<end_of_turn>
<start_of_turn>model
{{ .Content }}<end_of_turn>
<start_of_turn>user
{{ else }}{{ .Content }}{{ if eq .Role "system" }}{{ "\n\n" }}{{ end }}{{ end }}{{ end }}<end_of_turn>
<start_of_turn>model
"#;
    ollama.post(
        "/api/create",
        &json!({"model": "plain", "from": "by-api", "template": template, "stream": false}),
    );
    let (tools, url) = (ScriptedServer::mcp(vec![tool()], |_| "11111".into()), ollama.url());
    for (model, tier) in [
        (String::new(), "native"),
        (format!("--ollama by-api --url {url}"), "native"),
        (format!("--ollama plain --url {url}"), "tagged"),
        (format!("--openai plain --url {url}/v1"), "tagged"),
        (format!("--ollama plain --url {url} --no-tagged --fallback by-api"), "fallback"),
    ] {
        let exchange = sandbox.json(&format!("chat One --allow go --mcp {} {model}", tools.url()));
        assert_eq!(
            [&exchange["tier"], &exchange["calls"][0]["result"], &exchange["answer"]],
            [tier, "11111", "Went."]
        );
    }
}

fn in_llama_server(sandbox: &Sandbox) -> Value {
    let llama = LlamaServer::start(&sandbox.path(sandbox.json("export")["gguf"].as_str().unwrap()));
    answers(sandbox, &format!("--openai tuned --url {}/v1", llama.url()))
}

#[test]
#[ignore = "needs peers"]
fn ollama_returns_the_calls_and_llama_server_loses_arguments_in_ollamas_order() {
    let (sandbox, ollama) = (overfit(&[], ""), Ollama::start());
    assert_eq!(in_ollama(&sandbox, &ollama), learned());
    assert_chat_takes_each_tier(&sandbox, &ollama);
    sandbox.write("tools.json", tool().to_string());
    let teaching =
        sandbox.fails(&format!("synth --ollama by-api --url {} --count 6 --max-tokens 20", ollama.url()));
    assert_says(&teaching, &["Rejected 6 as unreadable"]);
    assert_ne!(in_llama_server(&sandbox)[0], learned()[0]);
}

#[test]
#[ignore = "needs peers"]
fn llama_server_returns_the_calls_that_were_learned_in_its_order() {
    let sandbox = overfit(&[], "--set model.server=llama-server");
    assert_eq!(in_llama_server(&sandbox), learned());
    assert_says(&sandbox.fails("export --ollama tuned"), &["llama-server's spelling"]);
}

#[test]
#[ignore = "needs peers"]
fn ollama_and_our_engine_return_the_calls_of_function_gemma() {
    let sandbox = overfit(Format::FUNCTION_GEMMA.call_markers(), "");
    assert_says(&sandbox.text(&format!("{RUN}/config.toml")), &["format = \"functiongemma\""]);
    assert_eq!(answers(&sandbox, "--only tuned"), learned());
    assert_eq!(in_ollama(&sandbox, &Ollama::start()), learned());
}

/// Has a family's tiny model learn `rows` by heart, in its own format.
fn overfit_natively(kind: Tiny, rows: &str, settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&tiny_model(kind), "model");
    let config =
        sandbox.text("model/config.json").replace("\"sliding_window\": 8", "\"sliding_window\": 1024");
    sandbox.write("model/config.json", config);
    sandbox.write("tune.toml", CONFIG.replace("max_steps = 150", "max_steps = 80"));
    sandbox.write("rows.jsonl", rows);
    sandbox.ok(&format!("train {settings}"));
    sandbox
}

/// Checks our engine, and both of Ollama's routes, streamed or not.
fn assert_comes_back_from_ollama(sandbox: &Sandbox, expected: &Value) -> Ollama {
    assert_eq!(answers(sandbox, "--only tuned"), *expected);
    let ollama = Ollama::start();
    assert_eq!(in_ollama(sandbox, &ollama), *expected);
    let (native, openai) = (
        format!("--ollama by-api --url {}", ollama.url()),
        format!("--openai by-api --url {}/v1", ollama.url()),
    );
    for route in [format!("{native} --stream"), format!("{openai} --stream"), openai] {
        assert_eq!(answers(sandbox, &route), *expected, "{route}");
    }
    ollama
}

fn assert_comes_back_from_llama_server(sandbox: &Sandbox, expected: &Value) {
    let llama = LlamaServer::start(&sandbox.path(sandbox.json("export")["gguf"].as_str().unwrap()));
    for stream in ["", "--stream"] {
        assert_eq!(answers(sandbox, &format!("--openai tuned --url {}/v1 {stream}", llama.url())), *expected);
    }
}

/// llama-server's grammar has arguments in the schema's order, so one model suits both servers if that is sorted.
fn rows_for_both_servers() -> String {
    let sorted = json!({"at": {"type": "integer"}, "to": {"type": "string"}});
    let tool = json!({"name": "go", "inputSchema": {"type": "object", "properties": sorted, "required": ["at", "to"]}});
    rows().replace(&self::tool().to_string(), &tool.to_string())
}

fn assert_native_calls_come_back(kind: Tiny, format: &str) {
    let sandbox = overfit_natively(kind, &rows_for_both_servers(), "");
    assert_says(&sandbox.text(&format!("{RUN}/config.toml")), &[&format!("format = \"{format}\"")]);
    assert_comes_back_from_ollama(&sandbox, &learned());
    assert_comes_back_from_llama_server(&sandbox, &learned());
}

#[test]
#[ignore = "needs peers"]
fn both_servers_return_the_calls_of_qwen_2_5() {
    assert_native_calls_come_back(Tiny::Qwen2, "qwen2.5");
}

#[test]
#[ignore = "needs peers"]
fn both_servers_return_the_calls_of_qwen_3() {
    assert_native_calls_come_back(Tiny::Qwen3, "qwen3");
}

#[test]
#[ignore = "needs peers"]
fn both_servers_return_the_calls_of_small_gemma_4() {
    assert_native_calls_come_back(Tiny::Gemma4Small, "gemma4-small");
}

#[test]
#[ignore = "needs peers"]
fn both_servers_return_the_calls_of_large_gemma_4() {
    assert_native_calls_come_back(Tiny::Gemma4Large, "gemma4-large");
}

#[test]
#[ignore = "needs peers"]
fn both_servers_return_the_single_calls_of_llama_3() {
    let single =
        String::from_iter(rows_for_both_servers().split_inclusive('\n').filter(|row| !row.contains("Both")));
    let sandbox = overfit_natively(Tiny::Llama3, &single, "");
    let expected = json!([learned()[0], "Went.", "Hi."]);
    assert_comes_back_from_ollama(&sandbox, &expected);
    assert_comes_back_from_llama_server(&sandbox, &expected);
}

/// A whole chat, so that the second prompt holds the reasoning that the first answer came with.
fn assert_thinks_and_calls(kind: Tiny) {
    let mut row: Value = rows_for_both_servers().lines().next().unwrap().parse().unwrap();
    row["messages"][1]["reasoning_content"] = "To A.".into();
    row["messages"][3]["content"] = "<think>\nDone.\n</think>\n\nWent.".into();
    let sandbox = overfit_natively(kind, &row.to_string(), "--set model.thinking=true");
    let ollama = Ollama::start();
    let report = sandbox.json(&format!("export --ollama tuned --url {}", ollama.url()));
    let llama = LlamaServer::start(&sandbox.path(report["gguf"].as_str().unwrap()));
    let tools = ScriptedServer::mcp(vec![row["tools"][0].clone()], |_| "11111".into());
    for model in [
        String::new(),
        format!("--ollama tuned --url {}", ollama.url()),
        format!("--openai tuned --url {}/v1", llama.url()),
    ] {
        sandbox.write("log.jsonl", "");
        let exchange =
            sandbox.json(&format!("chat One --allow go --mcp {} --log log.jsonl {model}", tools.url()));
        assert_eq!([&exchange["calls"][0]["result"], &exchange["answer"]], ["11111", "Went."], "{model}");
        let logged = &json_lines(&sandbox.text("log.jsonl"))[0]["messages"];
        assert_eq!([1, 3].map(|turn| &logged[turn]["reasoning_content"]), ["To A.", "Done."], "{model}");
    }
}

#[test]
#[ignore = "needs peers"]
fn qwen_3_thinks_and_calls_in_our_engine_and_both_servers() {
    assert_thinks_and_calls(Tiny::Qwen3);
}

#[test]
#[ignore = "needs peers"]
fn gemma_4_thinks_and_calls_in_our_engine_and_both_servers() {
    assert_thinks_and_calls(Tiny::Gemma4Large);
}
