//! A conversation as the JSON of a chat request, which is also how fine-tuning files hold one.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use crate::{Call, Conversation, Message, Reply, Tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Arguments are JSON in a string.
    OpenAi,
    /// Arguments are an object.
    Ollama,
}

impl Conversation {
    /// `messages` and, if there are any, `tools`.
    pub fn to_json(&self, dialect: Dialect) -> Map<String, Value> {
        let (mut calls_made, mut unanswered) = (0, VecDeque::new());
        let mut messages = Vec::new();
        for message in &self.messages {
            messages.push(match message {
                Message::System(text) => json!({"role": "system", "content": text}),
                Message::User(text) => json!({"role": "user", "content": text}),
                Message::Assistant(reply) => {
                    let ids = (calls_made + 1..).map(|number| format!("call_{number}"));
                    unanswered = ids.zip(&reply.calls).collect();
                    calls_made += reply.calls.len();
                    reply_json(reply, &unanswered, dialect)
                }
                Message::ToolResult { name, content } => {
                    let mut result = json!({"role": "tool", "content": content});
                    if let Some(name) = name.as_deref().filter(|_| dialect == Dialect::Ollama) {
                        result["tool_name"] = name.into();
                    }
                    let named = unanswered.iter().position(|(_, call)| Some(&call.name) == name.as_ref());
                    if let Some((id, _)) = unanswered.remove(named.unwrap_or(0)) {
                        result["tool_call_id"] = id.into();
                    }
                    result
                }
            });
        }
        let mut request = Map::from_iter([("messages".to_owned(), messages.into())]);
        if !self.tools.is_empty() {
            let tools = self.tools.iter().map(|tool| wrapped(Map::new(), tool.definition().clone()));
            request.insert("tools".to_owned(), tools.collect());
        }
        request
    }

    /// Reads back what [`Self::to_json`] writes in either dialect, but for the names on results. It interprets nothing.
    pub fn from_json(request: &Value) -> Option<Self> {
        let items = |list| Value::as_array(list).into_iter().flatten();
        let call = |call: &Value| {
            let (name, given) =
                (call["function"]["name"].as_str()?.to_owned(), &call["function"]["arguments"]);
            let arguments =
                given.as_object().cloned().or_else(|| serde_json::from_str(given.as_str()?).ok())?;
            Some(Call { name, arguments })
        };
        let mut messages = Vec::new();
        for message in request["messages"].as_array()? {
            let text = message["content"].as_str().unwrap_or_default().to_owned();
            messages.push(match message["role"].as_str()? {
                "system" => Message::System(text),
                "user" => Message::User(text),
                "tool" => Message::ToolResult { name: None, content: text },
                _ => {
                    let calls = items(&message["tool_calls"]).map(call).collect::<Option<_>>()?;
                    let reasoning = message["reasoning_content"].as_str().or(message["thinking"].as_str());
                    let reasoning = reasoning.unwrap_or_default().to_owned();
                    Message::Assistant(Reply { reasoning, text, calls, trainable: message["weight"] != 0 })
                }
            });
        }
        let tools = items(&request["tools"]).map(|tool| Tool::from_json(tool).ok());
        Some(Self { tools: tools.collect::<Option<_>>()?, messages })
    }
}

fn reply_json(reply: &Reply, calls: &VecDeque<(String, &Call)>, dialect: Dialect) -> Value {
    let mut message = json!({"role": "assistant", "content": reply.text});
    let call_json = |(id, Call { name, arguments }): &(String, &Call)| {
        let arguments = Value::from(arguments.clone());
        let arguments = if dialect == Dialect::OpenAi { arguments.to_string().into() } else { arguments };
        wrapped(
            Map::from_iter([("id".to_owned(), id.as_str().into())]),
            json!({"name": name, "arguments": arguments}),
        )
    };
    if !reply.reasoning.is_empty() {
        let key = if dialect == Dialect::OpenAi { "reasoning_content" } else { "thinking" };
        message[key] = reply.reasoning.as_str().into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.iter().map(call_json).collect();
    }
    if !reply.trainable {
        message["weight"] = 0.into();
    }
    message
}

fn wrapped(mut outer: Map<String, Value>, function: Value) -> Value {
    outer.extend([("type".to_owned(), "function".into()), ("function".to_owned(), function)]);
    outer.into()
}
