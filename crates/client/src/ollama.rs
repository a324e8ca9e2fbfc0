//! Ollama's native API.

use serde_json::{Value, json};
use tooltune_chat::{Answer, Call, Conversation, Dialect};

use crate::http::{Http, parse_chunk};
use crate::{ClientError, Settings, request, unfinished};

pub(crate) fn is_ollama(root: &Http) -> bool {
    root.probe("/api/version").is_some_and(|answer| answer["version"].is_string())
}

pub(crate) fn show(http: &Http, model: &str) -> Result<Value, ClientError> {
    http.post("/api/show", &json!({ "model": model }), parse_chunk)
}

pub(crate) fn has_tools(http: &Http, model: &str) -> Result<bool, ClientError> {
    Ok(show(http, model)?["capabilities"].as_array().is_none_or(|all| all.contains(&"tools".into())))
}

pub(crate) fn chat(
    http: &Http,
    model: &str,
    prompt: &Conversation,
    settings: &Settings,
) -> Result<Answer, ClientError> {
    let Settings { stream, max_tokens, temperature, seed, .. } = settings;
    let mut body = Value::from(request(model, prompt, Dialect::Ollama, *stream));
    body["options"] = json!({"num_predict": max_tokens, "temperature": temperature, "seed": seed});
    if let Some(top_k) = settings.top_k {
        body["options"]["top_k"] = top_k.into();
    }
    if let Some(schema) = &settings.schema {
        body["format"] = schema.clone();
    }
    // By default Ollama silently drops the messages that do not fit.
    body["truncate"] = false.into();
    // The OpenAI route has no `shift`, and from 0.30 Ollama restarts its runner whenever that changes.
    if settings.dialect == Dialect::Ollama {
        body["shift"] = false.into();
    }
    http.post("/api/chat", &body, |lines| read(lines, prompt, *stream)).or_else(unfinished::reported_loop)
}

/// Parses an answer of one JSON chunk a line. An unstreamed answer is a single chunk.
fn read(lines: &str, prompt: &Conversation, stream: bool) -> Result<Answer, String> {
    let (mut text, mut calls, mut is_loop) = (String::new(), Vec::new(), false);
    let mut reasoning = String::new();
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        let chunk = parse_chunk(line)?;
        // Ollama reports its own failures as errors, so only a loop leaves a whole answer that is not done.
        is_loop = !stream && chunk["done"] == false;
        reasoning.extend(chunk["message"]["thinking"].as_str());
        text.extend(chunk["message"]["content"].as_str());
        for call in
            chunk["message"]["tool_calls"].as_array().into_iter().flatten().map(|call| &call["function"])
        {
            let name = call["name"].as_str().unwrap_or_default().to_owned();
            calls.push(Call { name, arguments: call["arguments"].as_object().cloned().unwrap_or_default() });
        }
        if chunk["done"] == true {
            let answer = Answer::served(text, calls, chunk["done_reason"] == "length", &prompt.tools);
            return Ok(Answer { reasoning: reasoning.trim().to_owned(), ..answer });
        }
    }
    unfinished::read(text, calls, is_loop)
}
