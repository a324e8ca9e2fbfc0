//! OpenAI's chat completions, as many servers offer them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use tooltune_chat::{Answer, Call, Conversation, Dialect, Flaw};

use crate::http::{Http, parse_chunk};
use crate::{ClientError, Settings, request, unfinished};

const NEWER_LIMIT_KEY: &str = "max_completion_tokens";

/// The request keys that the model has refused. OpenAI's reasoning models take neither; other servers take both.
#[derive(Default)]
pub(crate) struct Refusals {
    max_tokens: AtomicBool,
    temperature: AtomicBool,
}

pub(crate) fn chat(
    http: &Http,
    model: &str,
    prompt: &Conversation,
    settings: &Settings,
    refusals: &Refusals,
) -> Result<Answer, ClientError> {
    loop {
        let mut body = Value::from(request(model, prompt, Dialect::OpenAi, settings.stream));
        let [has_older_limit, has_temperature] =
            [&refusals.max_tokens, &refusals.temperature].map(|key| !key.load(Relaxed));
        if has_temperature {
            body["temperature"] = settings.temperature.into();
        }
        if let Some(schema) = &settings.schema {
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
        }
        body["seed"] = settings.seed.into();
        body[if has_older_limit { "max_tokens" } else { NEWER_LIMIT_KEY }] = settings.max_tokens.into();
        let ending = http
            .post("/chat/completions", &body, |text| read(text, prompt))
            .or_else(unfinished::reported_loop);
        let Err(ClientError::Refused { status: 400, message, .. }) = &ending else { return ending };
        // A temperature that is only out of range stays an error.
        let is_unsupported = message.contains("temperature") && message.to_lowercase().contains("support");
        if has_older_limit && message.contains(NEWER_LIMIT_KEY) {
            refusals.max_tokens.store(true, Relaxed);
        } else if has_temperature && is_unsupported {
            refusals.temperature.store(true, Relaxed);
        } else {
            return ending;
        }
    }
}

/// Parses an answer: one JSON object, or a stream of server-sent events.
fn read(text: &str, prompt: &Conversation) -> Result<Answer, String> {
    let mut reply = Reply::default();
    if text.trim_start().starts_with('{') {
        reply.add(&parse_chunk(text)?, "message");
    }
    for event in text.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim) {
        if event != "[DONE]" {
            reply.add(&parse_chunk(event)?, "delta");
        }
    }
    reply.finish(prompt)
}

#[derive(Default)]
struct Reply {
    reasoning: String,
    text: String,
    calls: Vec<PartialCall>,
    finish_reason: Option<String>,
    came_whole: bool,
}

struct PartialCall {
    index: Option<u64>,
    name: String,
    arguments: String,
}

impl Reply {
    fn add(&mut self, chunk: &Value, key: &str) {
        let choice = &chunk["choices"][0];
        self.came_whole = key == "message" && choice[key].is_object() && choice[key]["tool_calls"].is_null();
        // The first key is llama-server's, and the second Ollama's.
        self.reasoning
            .extend(choice[key]["reasoning_content"].as_str().or(choice[key]["reasoning"].as_str()));
        self.text.extend(choice[key]["content"].as_str());
        for call in choice[key]["tool_calls"].as_array().into_iter().flatten() {
            let (index, function) = (call["index"].as_u64(), &call["function"]);
            // In a stream, only a call's first chunk has its name.
            if let Some(name) = function["name"].as_str().filter(|name| !name.is_empty() || key == "message")
            {
                self.calls.push(PartialCall { index, name: name.to_owned(), arguments: String::new() });
            }
            if let Some(call) = self.calls.iter_mut().rfind(|call| call.index == index) {
                match &function["arguments"] {
                    Value::String(more) => call.arguments.push_str(more),
                    Value::Null => {}
                    whole => call.arguments = whole.to_string(),
                }
            }
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
    }

    fn finish(self, prompt: &Conversation) -> Result<Answer, String> {
        let Some(reason) = self.finish_reason else {
            let is_loop = self.came_whole && self.text.is_empty();
            return unfinished::read(self.text, Vec::new(), is_loop);
        };
        if ["error", "content_filter"].contains(&reason.as_str()) {
            return Err(format!("its answer ended with `{reason}`"));
        }
        let (mut text, mut calls, cut_off) = (self.text, Vec::new(), reason == "length");
        let reasoning = self.reasoning.trim().to_owned();
        for PartialCall { name, arguments, .. } in self.calls {
            match serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { &arguments }) {
                Ok(arguments) => calls.push(Call { name, arguments }),
                Err(_) => {
                    text.push_str(&format!("{name}({arguments})"));
                    return Ok(Answer {
                        reasoning,
                        ..Answer::new(text, calls, Some(Flaw::BadCall), cut_off)
                    });
                }
            }
        }
        Ok(Answer { reasoning, ..Answer::served(text, calls, cut_off, &prompt.tools) })
    }
}
