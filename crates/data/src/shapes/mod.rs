//! One small reader for each shape that rows come in, and what they share.

mod hermes;
mod openai;

use std::borrow::Cow;

use serde_json::{Map, Value};
use tooltune_chat::{Call, Conversation, Tool};

use crate::report::{Fault, Repairs};
use crate::{Reason, Repair, python};

/// Reads a row, whose keys tell its shape.
pub(crate) fn read(row: &Value, repairs: &mut Repairs) -> Result<Conversation, Fault> {
    if !row["messages"].is_null() {
        openai::read(row, repairs)
    } else if !row["conversations"].is_null() {
        hermes::read(row, repairs)
    } else {
        let keys: Vec<_> = row.as_object().into_iter().flat_map(Map::keys).collect();
        Err(unreadable(format!(
            "a row needs `messages` (OpenAI) or `conversations` (Hermes); its keys are {keys:?}"
        )))
    }
}

fn unreadable(detail: impl Into<String>) -> Fault {
    Reason::Unreadable.because(detail)
}

/// Parses JSON, or failing that a Python literal.
fn parse(text: &str, what: &str, repairs: &mut Repairs) -> Result<Value, Fault> {
    serde_json::from_str(text).or_else(|_| {
        repairs.insert(Repair::PythonLiteral);
        python::parse(text)
            .map_err(|problem| unreadable(format!("{what} is neither JSON nor Python: {problem}")))
    })
}

/// Data sets often keep a structure in a string, to spare it from Arrow's merging of schemas.
fn unwrap_string<'a>(value: &'a Value, what: &str, repairs: &mut Repairs) -> Result<Cow<'a, Value>, Fault> {
    match value.as_str().map(str::trim) {
        None => Ok(Cow::Borrowed(value)),
        Some("") => Ok(Cow::Owned(Value::Null)),
        Some(text) => parse(text, what, repairs).map(Cow::Owned),
    }
}

/// The items of a list that may be missing.
fn list<'a>(value: &'a Value, what: &str) -> Result<&'a [Value], Fault> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(unreadable(format!("{what} is not a list"))),
    }
}

fn tools(value: &Value, repairs: &mut Repairs) -> Result<Vec<Tool>, Fault> {
    let value = unwrap_string(value, "the tool list", repairs)?;
    let tools = if value.is_object() { std::slice::from_ref(&*value) } else { list(&value, "`tools`")? };
    let read = |tool| {
        let tool = unwrap_string(tool, "a tool", repairs)?;
        Tool::from_json(&tool).map_err(|error| Reason::BadToolSchema.because(error.to_string()))
    };
    tools.iter().map(read).collect()
}

/// Reads `{"name", "arguments"}`.
fn call(call: &Value, repairs: &mut Repairs) -> Result<Call, Fault> {
    // Were this let through, `{"name": "f", "parameters": {..}}` would teach a call with no arguments.
    if call.get("arguments").is_none() && call.as_object().is_some_and(|call| call.len() > 1) {
        return Err(unreadable("a call has no `arguments`"));
    }
    let mut arguments = match unwrap_string(&call["arguments"], "`arguments`", repairs)?.into_owned() {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        _ => return Err(unreadable("a call's `arguments` is not an object")),
    };
    let name = call.get("name").cloned().or_else(|| {
        repairs.insert(Repair::NameInsideArguments);
        arguments.shift_remove("name")
    });
    match name {
        Some(Value::String(name)) => Ok(Call { name, arguments }),
        _ => Err(unreadable("a call has no `name`")),
    }
}

fn role(message: &Value, key: &str) -> Result<String, Fault> {
    let role = message[key].as_str().ok_or_else(|| unreadable(format!("a message has no `{key}`")))?;
    Ok(role.trim().to_ascii_lowercase())
}
