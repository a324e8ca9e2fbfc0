//! OpenAI's shape: `messages` of `{role, content, tool_calls}`, and `tools`.

use std::collections::HashSet;

use serde_json::Value;
use tooltune_chat::{Conversation, Message, Reply};

use super::{call, list, role, tools, unreadable, unwrap_string};
use crate::Reason;
use crate::report::{Fault, Repairs};

pub(super) fn read(row: &Value, repairs: &mut Repairs) -> Result<Conversation, Fault> {
    if !row["functions"].is_null() {
        return Err(unreadable("the older `functions` is not read; write `tools` and `tool_calls`"));
    }
    let tools = tools(&row["tools"], repairs)?;
    let source = unwrap_string(&row["messages"], "`messages`", repairs)?;
    let mut call_ids = HashSet::new();
    let mut messages = Vec::new();
    for message in list(&source, "`messages`")? {
        messages.push(match role(message, "role")?.as_str() {
            "system" | "developer" => Message::System(text(content(message)?)?),
            "user" => Message::User(text(content(message)?)?),
            "assistant" => Message::Assistant(reply(message, &mut call_ids, repairs)?),
            "tool" => result(message, &call_ids)?,
            other => {
                return Err(unreadable(format!("the role `{other}` is not system, user, assistant or tool")));
            }
        });
    }
    Ok(Conversation { tools, messages })
}

fn reply<'a>(
    message: &'a Value,
    call_ids: &mut HashSet<&'a str>,
    repairs: &mut Repairs,
) -> Result<Reply, Fault> {
    if !message["function_call"].is_null() {
        return Err(unreadable("the older `function_call` is not read; write `tool_calls`"));
    }
    let sources = list(&message["tool_calls"], "`tool_calls`")?;
    call_ids.extend(sources.iter().filter_map(|source| source["id"].as_str()));
    let calls = sources.iter().map(|source| call(source.get("function").unwrap_or(source), repairs));
    let calls = calls.collect::<Result<_, _>>()?;
    Ok(Reply { text: text(&message["content"])?, calls, learned: message["weight"].as_f64() != Some(0.0) })
}

fn result(message: &Value, call_ids: &HashSet<&str>) -> Result<Message, Fault> {
    if let Some(id) = message["tool_call_id"].as_str()
        && !call_ids.is_empty()
        && !call_ids.contains(id)
    {
        return Err(Reason::ResultWithoutCall.because(format!("no call has the id `{id}`")));
    }
    let content = match &message["content"] {
        Value::Array(parts) if !parts.is_empty() && parts.iter().all(is_text_part) => {
            text(&message["content"])?
        }
        Value::String(content) => content.clone(),
        Value::Null => String::new(),
        data => data.to_string(),
    };
    let name = message["name"].as_str().filter(|name| !name.is_empty());
    Ok(Message::ToolResult { name: name.map(str::to_owned), content })
}

/// Were a missing key read as no text, a misspelled one would lose the request in silence.
fn content(message: &Value) -> Result<&Value, Fault> {
    message.get("content").ok_or_else(|| unreadable("a system or user message has no `content`"))
}

/// Text parts are joined as Ollama joins them.
fn text(content: &Value) -> Result<String, Fault> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) if parts.iter().all(is_text_part) => {
            Ok(parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n\n"))
        }
        _ => Err(unreadable("a message's `content` is neither text nor a list of text parts")),
    }
}

fn is_text_part(part: &Value) -> bool {
    part["type"] == "text" && part["text"].is_string()
}
