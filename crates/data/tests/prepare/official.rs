//! The training text against the chat templates that Qwen and Llama are published with.
//!
//! The requests are adjusted only for the differences that `docs/models.md` names.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tooltune_chat::{Format, Server};
use tooltune_testkit::{llama3_tokenizer, python, qwen_tokenizer};

use crate::Bench;
use crate::ollama::{as_a_client_sends, by_row, turns, with_reasoning};
use crate::shared_data::dialogues;

fn only(object: &Value, keys: &[&str]) -> Value {
    Map::from_iter(keys.iter().filter_map(|&key| Some((key.to_owned(), object.get(key)?.clone())))).into()
}

/// A tool of flat parameters, with the keys that Ollama keeps, in its order.
fn as_ollama_keeps(tool: &Value) -> Value {
    let mut function = only(&tool["function"], &["name", "description", "parameters"]);
    let mut schema = only(&function["parameters"], &["type", "required", "properties"]);
    if schema["required"] == json!([]) {
        schema = only(&schema, &["type", "properties"]);
    }
    let properties = schema["properties"].as_object_mut().unwrap();
    properties.sort_keys();
    properties.values_mut().for_each(|property| *property = only(property, &["type", "description", "enum"]));
    function["parameters"] = schema;
    json!({"type": "function", "function": function})
}

/// Puts each call's arguments in the order that `server` has a model write them.
fn order_arguments(messages: &mut [Value], tools: &Value, server: Server) {
    for call in
        messages.iter_mut().filter_map(|message| message.get_mut("tool_calls")?.as_array_mut()).flatten()
    {
        let call = &mut call["function"];
        let is_called = |tool: &&Value| tool["function"]["name"] == call["name"];
        let schema = &tools.as_array().unwrap().iter().find(is_called).unwrap()["function"]["parameters"];
        let mut keys = Vec::from_iter(schema["properties"].as_object().unwrap().keys().map(String::as_str));
        match server {
            Server::Ollama => keys.sort(),
            Server::LlamaServer => keys.sort_by_key(|&key| {
                !schema["required"].as_array().is_some_and(|all| all.contains(&key.into()))
            }),
        }
        call["arguments"] = only(&call["arguments"], &keys);
    }
}

fn assert_is_official(template: &str, tokenizer: PathBuf, format: Format, server: Server, rows: &[Value]) {
    let mut bench = Bench::with(tokenizer, format);
    bench.options.server = server;
    let loaded = bench.rows(rows).unwrap();
    assert_eq!(loaded.dropped, []);
    let (mut requests, mut ours) = (Vec::new(), Vec::new());
    for (row, examples) in rows.iter().zip(by_row(&loaded.examples)) {
        let mut messages = as_a_client_sends(row);
        for message in &mut messages {
            message.as_object_mut().unwrap().retain(|key, value| key != "tool_calls" || value.is_array());
        }
        order_arguments(&mut messages, &row["tools"], server);
        let tools = match server {
            Server::Ollama => row["tools"].as_array().unwrap().iter().map(as_ollama_keeps).collect(),
            Server::LlamaServer => row["tools"].clone(),
        };
        for (turn, prompt) in turns(format, &messages, examples) {
            requests.push(json!({
                "messages": messages[..turn], "tools": tools, "enable_thinking": format.thinks(), "bos_token": "",
                "date_string": "26 Jul 2024",
            }));
            ours.push(prompt);
        }
    }
    let file = bench.write("requests.json", Value::from(requests).to_string());
    let theirs: Vec<String> =
        serde_json::from_str(&python("official_prompts.py", [template, &file])).unwrap();
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_eq!(*ours, theirs, "{template} for {server:?}"));
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn qwen_and_llama_are_prompted_as_by_their_own_templates_at_every_model_turn() {
    let rows = dialogues();
    for (template, tokenizer, format, server) in [
        ("qwen2_5", qwen_tokenizer(), Format::QWEN2_5, Server::Ollama),
        ("qwen3", qwen_tokenizer(), Format::QWEN3, Server::Ollama),
        ("qwen3_instruct_2507", qwen_tokenizer(), Format::QWEN3_INSTRUCT, Server::LlamaServer),
        ("llama3_1", llama3_tokenizer(), Format::LLAMA3, Server::Ollama),
        ("llama3_2", llama3_tokenizer(), Format::LLAMA3, Server::LlamaServer),
    ] {
        assert_is_official(template, tokenizer, format, server, &rows);
    }
}

#[test]
#[ignore = "needs peers"]
fn qwen_3_keeps_the_reasoning_that_its_own_template_keeps() {
    let thinking = Format::QWEN3.with_thinking().unwrap();
    assert_is_official("qwen3", qwen_tokenizer(), thinking, Server::Ollama, &with_reasoning());
}
