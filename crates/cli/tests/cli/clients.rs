//! What a client that sends no options gets from an export.

use serde_json::{Value, json};
use tooltune_testkit::{LlamaServer, Ollama, ScriptedServer, Tiny, python, python_with, tiny_model};

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines};
use crate::trained;

fn with_system(system: &str, request: &str) -> String {
    format!("{}\n", json!({"system": system, "request": request, "answer": "la"}))
}

fn engine_answer(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.ok(&format!("eval --only tuned --suite suite.jsonl --answers answers.jsonl {flags}"));
    json_lines(&sandbox.text("answers.jsonl"))[0]["text"].clone()
}

#[test]
fn a_system_prompt_that_every_row_has_is_the_default_of_the_export_and_the_engine() {
    let sandbox = Sandbox::with_trained_run();
    let (rows, modelfile) = (
        ["a", "b", "c"].map(|request| with_system("You run a shell.", request)),
        format!("{RUN}/export/Modelfile"),
    );
    sandbox.write("rows.jsonl", rows.concat());
    sandbox.write("suite.jsonl", with_system("", "d"));
    sandbox.write("system.md", "You run a shell.");
    sandbox.ok("train --restart");
    std::fs::remove_dir_all(sandbox.path("datasets")).unwrap();
    sandbox.ok("export");
    assert_says(&sandbox.text(&modelfile), &[r#"SYSTEM """You run a shell.""""#]);
    let by_default = engine_answer(&sandbox, "");
    assert_eq!(by_default, engine_answer(&sandbox, "--system system.md"));
    let too_long = format!("eval --suite suite.jsonl --set export.system={}", "x".repeat(40_000));
    assert_says(&sandbox.fails(&too_long), &["longer than the model's context"]);

    sandbox.ok("export --set export.system=");
    assert!(!sandbox.text(&modelfile).contains("You run"));
    sandbox.append("rows.jsonl", &with_system("You run.", "e"));
    sandbox.ok("run --restart --set data.holdout=0");
    assert!(!sandbox.text(&modelfile).contains("You run"));
}

#[test]
fn a_run_for_llama_server_gets_no_modelfile() {
    let sandbox = Sandbox::with_trained_run();
    sandbox.ok("export --out served");
    sandbox.ok("train --restart --set model.server=llama-server");
    assert_says(&sandbox.ok("export --out served").stdout, &["To serve it:\nllama-server"]);
    assert_eq!(sandbox.list("served"), ["README.md", "model-q8_0.gguf"]);
}

#[test]
fn the_check_before_ollamas_openai_route_does_not_restart_its_runner() {
    let (sandbox, server) = (Sandbox::new(), ScriptedServer::parrot());
    sandbox.ok(&format!("eval --suite quickstart --limit 2 --openai m --url {}/v1", server.url()));
    let checks = Vec::from_iter(server.posts().into_iter().filter(|post| post.path == "/api/chat"));
    assert!(
        checks.len() == 2
            && checks.iter().all(|post| post.body["truncate"] == false && post.body["shift"].is_null())
    );
}

/// A barely trained model is unsure of every token, so any sampling shows at once.
#[test]
#[ignore = "needs peers"]
fn servers_are_greedy_unless_the_config_asks_for_sampling() {
    let (sandbox, ollama) = (Sandbox::with_trained_run(), Ollama::start());
    let messages = json!([{"role": "user", "content": "Say something."}]);
    let request = json!({"model": "m", "messages": messages, "stream": false, "max_tokens": 24, "options": {"num_predict": 24}});
    for (temperature, is_greedy) in [(0, true), (2, false)] {
        let report = sandbox.json(&format!("export --set export.temperature={temperature}"));
        ollama.create("m", &sandbox.path(report["modelfile"].as_str().unwrap()));
        let llama = LlamaServer::start(&sandbox.path(report["gguf"].as_str().unwrap()));
        let by_ollama = |path| ollama.post(path, &request);
        let routes: [&dyn Fn() -> Value; 2] = [&|| by_ollama("/api/chat")["message"].take(), &|| {
            by_ollama("/v1/chat/completions")["choices"][0]["message"].take()
        }];
        for ask in routes {
            assert_eq!(ask() == ask() && ask() == ask(), is_greedy);
        }
        let settings = &llama
            .post("/completion", &json!({"prompt": "a", "n_predict": 1, "logit_bias": [["a", 100]]}))["generation_settings"];
        assert_eq!(settings["temperature"], f64::from(temperature));
    }
}

#[test]
#[ignore = "needs peers"]
fn transformers_4_and_5_give_the_scored_answer_with_no_options() {
    for kind in [Tiny::GemmaMultimodal, Tiny::Llama] {
        let (sandbox, _) = trained::train(&tiny_model(kind));
        let report = sandbox.json("export --safetensors --quant f32 --set export.context=96");
        let requests = json!([{"messages": [{"role": "user", "content": "Hi"}]}]).to_string();
        let args = [sandbox.path(report["safetensors"].as_str().unwrap()).display().to_string(), requests];
        let [older, newer]: [Value; 2] =
            [python_with("transformers-4", "default_answers.py", &args), python("default_answers.py", &args)]
                .map(|json| json.parse().unwrap());
        assert!(older["version"].as_str().unwrap().starts_with("4.57"));
        let logits = |found: &Value| {
            Vec::from_iter(found["logits"].as_array().unwrap().iter().map(|logit| logit.as_f64().unwrap()))
        };
        assert!(logits(&older).iter().zip(logits(&newer)).all(|(older, newer)| (older - newer).abs() < 1e-4));

        sandbox.write("suite.jsonl", with_system("", "Hi"));
        let scored = engine_answer(&sandbox, "--max-tokens 24");
        let scored = scored.as_str().unwrap().trim_end_matches('\u{fffd}');
        for answer in
            [&older, &newer].into_iter().flat_map(|found| [&found["generated"][0], &found["piped"][0]])
        {
            assert!(
                !scored.is_empty() && answer.as_str().unwrap().starts_with(scored),
                "{answer} for {scored:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn tools_that_ollamas_python_client_changes_are_named_and_can_be_imported_as_it_sends_them() {
    let sandbox = Sandbox::with_small_run();
    let tool = |name, parameters| json!({"type": "function", "function": {"name": name, "description": "D", "parameters": parameters}});
    let of = |property| json!({"type": "object", "properties": {"at": property}});
    let nested = json!({"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]});
    let tools = json!([
        tool("nested", of(nested.clone())),
        tool("union", of(json!({"anyOf": [{"type": "string"}, {"type": "null"}], "description": "D"}))),
        tool("untyped", json!({"properties": {}})),
        tool("listed", of(json!({"type": "array", "items": nested, "minItems": 1, "default": null}))),
    ]);
    sandbox.write("in.json", tools.to_string());
    sandbox.write("rows.jsonl", json!({"request": "Go", "tool": "union", "arguments": {}}).to_string());
    let named = "Python client would change `nested`, `union`, `untyped`:";
    assert_says(&sandbox.ok("tools import in.json").stderr, &[named]);
    assert_says(&sandbox.ok("prepare --set data.tools=in.json").stdout, &[named]);

    let sent = |file| {
        python_with("ollama-python", "ollama_client.py", [sandbox.path(file)]).parse::<Value>().unwrap()
    };
    let imported = sandbox.json("tools import in.json --client ollama-python --out tools.json");
    assert_eq!([sent("in.json"), sent("tools.json")], [imported.clone(), imported]);
    assert!(!sandbox.ok("prepare --set data.tools=tools.json").stdout.contains("Python"));
}
