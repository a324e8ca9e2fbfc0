//! The training text against the prompts that real servers render from the export.

use std::fs;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use tooltune_chat::{Conversation, Format, Server, Tool};
use tooltune_data::Example;
use tooltune_export::{Prompting, Quant};
use tooltune_testkit::{LlamaServer, Ollama, render_in_javascript};

use crate::{Bench, after_request, calls, formats, look, say};

/// The tiny Gemma in Ollama, with a format's template.
pub struct Served {
    pub bench: Bench,
    ollama: Ollama,
}

impl Served {
    pub fn start(format: Format) -> Self {
        Self::start_for(format, Server::Ollama)
    }

    fn start_for(format: Format, server: Server) -> Self {
        let mut bench = Bench::new();
        let model_dir = &bench.dir.path().join("model");
        let out_dir = &bench.dir.path().join("export");
        let edit = |name: &str, from: &str, to: &str| {
            let text = fs::read_to_string(model_dir.join(name)).unwrap();
            fs::write(model_dir.join(name), text.replace(from, to)).unwrap();
        };
        for (from, to) in Format::GEMMA.turn_markers().into_iter().zip(format.turn_markers()) {
            edit("tokenizer.json", from, to);
        }
        edit("tokenizer.json", "<bos>", format.bos_token().unwrap_or("<bos>"));
        for (number, marker) in format.call_markers().iter().enumerate() {
            tooltune_testkit::add_token(model_dir, &format!("<unused{number}>"), marker);
        }
        // Ollama drops old messages that pass the context, and here each character is a token.
        let num_ctx = 65_536;
        edit("config.json", "32768", &num_ctx.to_string());
        let options = tooltune_export::Options {
            model_dir,
            model_id: "tiny",
            tuning: None,
            prompting: Prompting { server, ..format.into() },
            quants: &[Quant::F32],
            num_ctx,
            temperature: 0.0,
        };
        let ollama = Ollama::start();
        let mut batch = tooltune_files::Batch::new(out_dir, false);
        let exported = tooltune_export::export_gguf(&options, &mut batch, |_, _| {}).unwrap();
        batch.commit().unwrap();
        exported.modelfile_path.iter().for_each(|modelfile| ollama.create("tiny", modelfile));
        (bench.options.format, bench.options.server) = (format, server);
        Self { bench, ollama }
    }

    /// Ollama's prompt, without BOS.
    fn render(&self, messages: &[Value], tools: &Value) -> String {
        let prompt = self.ollama.render("tiny", &messages.into(), tools);
        let format = self.bench.options.format;
        let bos = format.bos_token().filter(|_| format.has_ollama_renderer());
        prompt.strip_prefix(bos.unwrap_or_default()).unwrap().to_owned()
    }

    /// Checks the prompt of each model turn of a row in OpenAI's shape, and then the last turn itself. `examples` are
    /// the row's.
    pub fn assert_same_text(&self, row: &Value, examples: &[Example]) {
        let format = self.bench.options.format;
        let messages = as_a_client_sends(row);
        let turns = turns(format, &messages, examples);
        for &(turn, prompt) in &turns {
            assert_eq!(self.render(&messages[..turn], &row["tools"]), prompt, "{format}: {row}");
        }
        // A renderer closes the last turn, and shows it as a past one.
        if format.has_ollama_renderer() {
            return;
        }
        let open = self.render(&messages[..=turns[turns.len() - 1].0], &row["tools"]);
        let stop = examples[0].text.strip_prefix(&open);
        assert!(
            stop.is_some_and(|stop| format.stop_tokens().contains(&stop)),
            "{open}\n{}",
            examples[0].text
        );
    }

    /// Checks the prompt of each model turn in llama-server and in `@huggingface/jinja`, but not the last turn itself.
    fn assert_rows_in_jinja(&self, rows: &[Value]) {
        let llama = LlamaServer::start(&self.bench.dir.path().join("export/base-f32.gguf"));
        let format = self.bench.options.format;
        let rows = Vec::from_iter(rows.iter().filter(|row| self.can_teach(row)).cloned());
        let examples = self.bench.rows(&rows).unwrap().examples;
        assert_eq!(by_row(&examples).count(), rows.len());
        let mut requests = Vec::new();
        let mut prompts = Vec::new();
        for examples in by_row(&examples) {
            let row: Value = examples[0].json.parse().unwrap();
            let messages = row["messages"].as_array().unwrap();
            for (turn, prompt) in turns(format, messages, examples) {
                let request = json!({"messages": messages[..turn], "tools": row["tools"]});
                assert_eq!(llama.post("/apply-template", &request)["prompt"], prompt, "{format}: {row}");
                requests.push(json!({"messages": as_a_client_sends(&row)[..turn], "tools": row["tools"]}));
                prompts.push(prompt);
            }
        }
        let template = self.bench.options.format.jinja_template(self.bench.options.server, "", false);
        render_in_javascript(&template, &requests)
            .iter()
            .zip(prompts)
            .for_each(|(theirs, ours)| assert_eq!(*theirs, ours));
    }

    /// Llama 3's format has no parallel calls.
    fn can_teach(&self, row: &Value) -> bool {
        let is_single = |message: &Value| message["tool_calls"][1].is_null();
        self.bench.options.format != Format::LLAMA3
            || row["messages"].as_array().unwrap().iter().all(is_single)
    }

    pub fn assert_rows(&self, rows: &[Value]) {
        let rows = Vec::from_iter(rows.iter().filter(|row| self.can_teach(row)).cloned());
        let prepared = self.bench.rows(&rows).unwrap();
        assert_eq!(prepared.dropped, []);
        rows.iter()
            .zip(by_row(&prepared.examples))
            .for_each(|(row, examples)| self.assert_same_text(row, examples));
    }
}

/// Each row's example, with its earlier turns.
pub fn by_row(examples: &[Example]) -> impl Iterator<Item = &[Example]> {
    examples.chunk_by(|_, later| later.is_earlier_turn())
}

/// Each model turn's place among `messages`, and the prompt that a row's `examples` teach it under.
pub fn turns<'a>(format: Format, messages: &[Value], examples: &'a [Example]) -> Vec<(usize, &'a str)> {
    let mut prompts = Vec::new();
    for example in examples {
        let conversation = example.conversation();
        let rewritten = format.render(&conversation).rewritten;
        let own = conversation
            .labelled_replies()
            .map(|(index, _)| index)
            .filter(|index| !rewritten.contains(index));
        prompts.extend(own.zip(example.label_spans.iter().map(|span| &example.text[..span.start])));
    }
    prompts.sort();
    let places = Vec::from_iter((0..messages.len()).filter(|&index| messages[index]["role"] == "assistant"));
    assert_eq!(places.len(), prompts.len(), "{messages:?}");
    places.into_iter().zip(prompts).map(|(place, (_, prompt))| (place, prompt)).collect()
}

/// A row's messages as a client sends them to Ollama: arguments as objects, a turn's text and calls in one message, and
/// each result with its tool's name.
pub fn as_a_client_sends(row: &Value) -> Vec<Value> {
    let mut messages: Vec<Value> = Vec::new();
    for mut message in row["messages"].as_array().unwrap().iter().cloned() {
        for call in message["tool_calls"].as_array_mut().into_iter().flatten() {
            if let Some(text) = call["function"]["arguments"].as_str() {
                call["function"]["arguments"] = serde_json::from_str(text).unwrap();
            }
        }
        if message["role"] == "tool" {
            let results = messages.iter().rev().take_while(|earlier| earlier["role"] == "tool").count();
            message["tool_name"] =
                messages[messages.len() - 1 - results]["tool_calls"][results]["function"]["name"].clone();
        }
        if let Some(reasoning) = message.get("reasoning_content").cloned() {
            message["thinking"] = reasoning;
        }
        match messages.last_mut() {
            Some(last) if last["role"] == "assistant" && message["role"] == "assistant" => {
                assert!(last["tool_calls"].is_null() && message["content"].is_null());
                last["tool_calls"] = message["tool_calls"].take();
            }
            _ => messages.push(message),
        }
    }
    messages
}

fn with_argument(value: Value) -> Value {
    after_request(&[
        calls(&[json!({"name": "x", "at": value})]),
        say("tool", "ok"),
        say("assistant", "Done."),
    ])
}

fn with_parameters(parameters: Value) -> Value {
    json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}, look()],
        "messages": [say("user", "Hi."), say("assistant", "Hello.")]})
}

pub fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
#[ignore = "needs peers"]
fn tools_reach_the_model_as_in_training_and_not_as_go_struct_text() {
    let schemas = [
        json!(null),
        json!({}),
        json!({"type": "object", "properties": {}, "required": []}),
        json!({"properties": {"z": {}, "é": {}, "Z": {"$ref": "#/$defs/a"}, "a<b": {}}, "required": ["z", null]}),
        json!({"$defs": {"b": {"title": "B", "default": null}, "a": {}}, "items": [], "additionalProperties": false}),
        json!({"properties": {"p": {"type": ["string"], "description": "a<b & c>\u{2028}\u{8}\u{1}\u{7f} 東京 😀", "default": 1}}}),
        json!({"properties": {"p": {"type": ["string", "null"], "description": "", "enum": [], "items": {}}, "q": {"type": []}}}),
        json!({"properties": {"p": {"enum": [1.0, 1e21, 1e-7, 9007199254740993_u64, null, {"b": 1, "a": 2}]}}}),
        json!({"properties": {"p": {"required": ["z"], "properties": {"z": {"properties": {}}, "a&b": {"properties": null}}}}}),
        json!({"properties": {"p": {"items": {"type": "object", "minimum": 1.50, "properties": {"z": {}, "a": {}}}}}}),
        json!({"properties": {"p": {"description": "d", "anyOf": [{"const": 1}, {"type": "null"}], "oneOf": [{}]}}}),
        json!({"properties": {"type": {"type": "string"}, "p": {"type": "string", "enum": ["a", 1.5, 1e7, 1e-7, null, [1, {"k": true}]]}}}),
        json!({"properties": {"p": {"anyOf": [{"type": "string"}, {"type": ["null", "string"], "title": "T"}]}, "q": {"type": "object"}}}),
        json!({"properties": {"p": {"type": "object", "required": ["q"], "properties": {"q": {"type": ["integer", "null"]}}}}}),
        json!({"properties": {"p": {"type": "array", "items": {"type": ["object", "null"], "required": [], "default": {"k": 2.5},
            "properties": {"q": {"type": ["string", "null"], "enum": ["a"], "nullable": true}, "r": {"type": "object", "additionalProperties": {}}}}}}}),
        json!({"Type": "OBJECT", "Properties": {"p": {"TYPE": "STRING", "Description": "d"}}}),
    ];
    // The readers take such nulls for Arrow's padding, but a client may send them.
    let padded = with_parameters(json!({"properties": {"é": null, "a<b": {"type": null}}}));
    let mut prompt = Conversation::from_json(&padded).unwrap();
    prompt.messages.pop();
    for format in Format::ALL {
        let served = Served::start(format);
        served.assert_rows(&schemas.clone().map(with_parameters));
        assert_eq!(
            served.render(&as_a_client_sends(&padded)[..1], &padded["tools"]),
            format.render(&prompt).text
        );
    }
}

#[test]
#[ignore = "needs peers"]
fn schemas_that_we_refuse_are_refused_by_ollama() {
    let served = Served::start(Format::GEMMA);
    let properties = [
        json!(true),
        json!("string"),
        json!({"required": true}),
        json!({"enum": "a"}),
        json!({"type": 1}),
        json!({"description": []}),
    ];
    let others =
        [json!({"type": ["object"]}), json!({"properties": []}), json!({"required": "p"}), json!([])];
    for parameters in
        properties.map(|property| json!({"properties": {"p": property}})).into_iter().chain(others)
    {
        let mut request = with_parameters(parameters);
        assert!(Tool::from_json(&request["tools"][0]).is_err(), "{request}");
        (request["model"], request["_debug_render_only"]) = ("tiny".into(), true.into());
        assert!(served.ollama.try_post("/api/chat", &request).is_err(), "{request}");
    }
}

#[test]
#[ignore = "needs peers"]
fn past_calls_are_served_as_they_were_learned() {
    let mut values = vec![
        json!("a<b && c>d \u{2028}\u{2029}"),
        json!(r#"\u003c is not <, and \\" is not ", nor {{ .Role }}: a, b"#),
        json!((0..=0xa0_u8).map(char::from).collect::<String>()),
        json!(["東京", "😀", "\u{200b}\u{fffd}\u{10ffff}", "ends in \\"]),
        json!([
            0,
            -0.0,
            1.0,
            100.0,
            -2.50,
            0.1,
            1e-6,
            9.9e-7,
            1e-10,
            1e15,
            1e16,
            1e20,
            1e21,
            1.5e300,
            2f64.powi(-25)
        ]),
        json!([
            1_000_000,
            12_345_678_901_u64,
            9_007_199_254_740_992_u64,
            -9_007_199_254_740_992_i64,
            1e15 + 0.25
        ]),
        json!({"z": {"b": [], "a": {}}, "<": [[null], {"y": true, "Y": false}], "é": "", "": 0}),
    ];
    values.push(samples(prop::num::f64::NORMAL.prop_filter("kept", |float| float.abs() < 1e18), 300).into());
    values.push(
        samples((-1e3..1e3, -12..15).prop_map(|(digits, power): (f64, _)| digits * 10f64.powi(power)), 300)
            .into(),
    );
    values.push(samples(r#"(?s)(.|[\\"<u,:]){0,12}"#, 300).into());
    let rows: Vec<_> = values.into_iter().map(with_argument).collect();
    for format in Format::ALL {
        Served::start(format).assert_rows(&rows);
    }
}

#[test]
#[ignore = "needs peers"]
fn ollama_rounds_whole_numbers_past_2_to_the_53_which_we_learn_exactly() {
    let served = Served::start(Format::GEMMA);
    let row = with_argument(json!(9_007_199_254_740_993_u64));
    let text = served.bench.example(row.clone()).text;
    assert!(text.contains("9007199254740993"));
    let prompt = served.render(&as_a_client_sends(&row), &row["tools"]);
    assert_eq!(prompt + "<end_of_turn>", text.replace("9007199254740993", "9007199254740992"));
}

#[test]
#[ignore = "needs peers"]
fn messages_in_any_order_are_served_as_they_were_learned() {
    let text = || "[ \n]{0,2}[aé]{1,2}[ \n]{0,2}";
    let said = || {
        (prop::sample::select(&["system", "developer", "user"]), text())
            .prop_map(|(role, text)| say(role, &text))
    };
    let reply = (prop::option::of(text()), 0..3_usize).prop_map(|(text, count)| {
        // Calls get all of their results or none.
        let mut reply = calls(&vec![json!({}); if text.is_none() { count.max(1) } else { count }]);
        reply["content"] = text.into();
        [vec![reply], vec![say("tool", " ok\n"); count]].concat()
    });
    let exchange =
        (prop::collection::vec(said(), 1..4), reply).prop_map(|(said, reply)| [said, reply].concat());
    let rows = prop::collection::vec(exchange, 1..4)
        .prop_map(|exchanges| json!({"tools": [look()], "messages": exchanges.concat()}));
    let mut rows = samples(rows, 40);
    rows.push(json!({"messages": [say("user", "No tools."), say("assistant", "None.")]}));
    rows.push(
        json!({"messages": [say("system", ""), say("user", ""), say("assistant", "Yes?")], "tools": []}),
    );
    for format in Format::ALL {
        // Ollama's renderer writes a later `developer` message under that name, and we take it for a system message.
        let renamed = |row: &Value| row.to_string().replace("developer", "system").parse().unwrap();
        let rows =
            if format.has_ollama_renderer() { rows.iter().map(renamed).collect() } else { rows.clone() };
        Served::start(format).assert_rows(&rows);
    }
}

pub fn with_reasoning() -> Vec<Value> {
    let thought = |mut message: Value, reasoning: &str| {
        message["reasoning_content"] = reasoning.into();
        message
    };
    let call = || calls(&[json!({"at": "sky"})]);
    vec![after_request(&[
        thought(call(), "First.\n\nStill first."),
        say("tool", "a"),
        thought(say("assistant", "Seen."), "Second."),
        say("user", "More."),
        thought(call(), "Third."),
        say("tool", "b"),
        call(),
        say("tool", "c"),
        thought(call(), "Fifth."),
        say("tool", "d"),
        thought(say("assistant", "Done."), "Sixth."),
    ])]
}

#[test]
#[ignore = "needs peers"]
fn with_thinking_on_each_server_shows_the_reasoning_since_the_last_request() {
    for format in formats().filter(|format| format.thinks()) {
        let served = Served::start(format);
        served.assert_rows(&with_reasoning());
        served.assert_rows_in_jinja(&with_reasoning());
    }
}

#[test]
#[ignore = "needs peers"]
fn the_served_prompt_has_as_many_tokens_as_in_training_so_one_bos() {
    for format in Format::ALL {
        let served = Served::start(format);
        let row = after_request(&[say("assistant", "No.")]);
        let prompt_tokens = served.bench.example(row.clone()).loss_mask.iter().position(|&is_label| is_label);
        let request = json!({"model": "tiny", "messages": [row["messages"][0]], "tools": row["tools"],
            "stream": false, "options": {"num_predict": 1}});
        assert_eq!(served.ollama.post("/api/chat", &request)["prompt_eval_count"], json!(prompt_tokens));
    }
}

#[test]
#[ignore = "needs peers"]
fn llama_server_and_javascript_render_the_training_text_in_either_spelling() {
    let item = json!({"type": "object", "properties": {"z": {"type": "integer"}, "a": {"type": "string"}}, "minProperties": 1});
    // A client sends a past call back in the order that the model wrote it, which for one argument is any.
    let with_argument = |value| {
        after_request(&[calls(&[json!({ "at": value })]), say("tool", "ok"), say("assistant", "Done.")])
    };
    let rows = [
        with_parameters(json!({"type": "object", "required": ["z"], "properties": {
            "z": {"type": ["string", "null"], "description": "a<b & c>\u{2028} \"東京\" 😀\n", "default": "x"},
            "items": {"type": "array", "items": item},
            "a": {"type": "object", "required": ["z"], "properties": {"z": {"enum": [1, 2.5]}, "b": {"anyOf": [{"type": "null"}]}}},
        }})),
        with_argument(json!([
            "a<b && c>d",
            "\\ \" \n",
            0,
            1.0,
            -2.5,
            0.125,
            1e-5,
            1e-7,
            12_345_678_901_u64,
            true,
            null,
            [],
            {}
        ])),
        with_argument(json!({"z": {"b": 1, "a": 2}, "A": 0, "items": []})),
        after_request(&[
            calls(&[json!({}), json!({"name": "y"})]),
            say("tool", "a"),
            say("tool", " b\n"),
            say("assistant", " Ok."),
            say("user", "More."),
            say("assistant", "No."),
        ]),
        json!({"messages": [say("system", "Be brief. "), say("user", "No tools."), say("assistant", "None.")]}),
    ];
    for (format, server) in Format::ALL
        .map(|format| (format, Server::Ollama))
        .into_iter()
        .chain([Format::GEMMA, Format::QWEN3, Format::LLAMA3].map(|format| (format, Server::LlamaServer)))
    {
        Served::start_for(format, server).assert_rows_in_jinja(&rows);
    }
}
