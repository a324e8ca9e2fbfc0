//! Parses one message, as any API or data set spells it.

use serde_json::{Value, json};

use super::fields::{Fields, Place};
use super::{Part, Role, RowParser, ToolResult, Turn, join, result_text, unreadable, verdict};
use crate::types::fault::Fault;
use crate::util::spelling::{bare, is_among};

/// The names of each role, as [`bare`] spells them.
const ROLES: [(Role, &str); 5] = [
    (Role::System, "system developer"),
    (Role::User, "user human"),
    (Role::Model, "assistant model gpt ai bot chatbot"),
    (Role::Caller, "functioncall functioncalls toolcall toolcalls"),
    (
        Role::Tool,
        "tool function observation ipython environment toolresponse toolresult tooloutput functionresponse \
         functionresult functioncalloutput",
    ),
];
const CONTENT: [&str; 4] = ["content", "value", "parts", "text"];
const RESULT_CONTENT: [&str; 7] = ["content", "value", "output", "result", "response", "parts", "text"];
const CALLS: [&str; 3] = ["tool_calls", "function_call", "function_calls"];
const REASONING: [&str; 6] =
    ["reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks", "thought"];
const ANSWERED_IDS: [&str; 4] = ["tool_call_id", "tool_use_id", "call_id", "toolCallId"];
const ANSWERING_TOOLS: [&str; 3] = ["name", "tool_name", "toolName"];

/// The types of a message's parts, as [`bare`] spells them.
const TEXT_TYPES: &str = "text inputtext outputtext refusal";
const REASONING_TYPES: &str = "reasoning thinking redactedthinking";
const CALL_TYPES: &str = "toolcall tooluse functioncall";
const RESULT_TYPES: &str = "toolresult";
const MEDIA_TYPES: &str = "image imageurl inputimage audio inputaudio document file inputfile";

impl RowParser<'_> {
    /// Adds a message's turn. `usual` is the role of one that names none.
    pub(super) fn read_message(&mut self, message: &Value, usual: Option<Role>) -> Result<(), Fault> {
        if let Some([role @ Value::String(_), content]) = message.as_array().map(Vec::as_slice) {
            return self.read_message(&json!({"role": role, "content": content}), usual);
        }
        let mut fields = self.fields(message, "a message")?;
        // LangChain wraps a message in `data` beside its type, or in `kwargs` beside its class.
        if let Some((_, inner)) = fields.take_if(&["data", "kwargs"], |inner| !inner["content"].is_null()) {
            let class = message["id"].as_array().and_then(|path| path.last()).unwrap_or(&message["type"]);
            self.finish(fields, Place::OtherTurn, &[])?;
            return self.read_message(inner, class.as_str().and_then(|class| role(class).ok()));
        }
        let kind = fields.take_text(&["type"]).filter(|&kind| kind != "message");
        let named = fields.take_text(&["role", "from"]);
        let turn = match (kind.map(bare), named.or(kind)) {
            (Some(kind), _) if is_among(&kind, CALL_TYPES) && message["name"].is_string() => {
                Turn::new(Role::Model, vec![self.call(fields)?])
            }
            (Some(kind), _) if named.is_none() && is_among(&kind, REASONING_TYPES) => {
                let Some(reasoning) = self.reasoning(&reasoning_text(message)) else { return Ok(()) };
                Turn::new(Role::Model, vec![reasoning])
            }
            (_, name) => {
                let role = name.map(role).transpose()?.or(usual);
                match role.ok_or_else(|| unreadable("a message has no `role`"))? {
                    role @ (Role::Model | Role::Caller) => self.model_turn(role, fields)?,
                    Role::Tool => Turn::new(Role::Tool, self.results(fields, Place::OtherTurn)?),
                    // A missing content key is an error: read as no text, a misspelled key would silently lose the
                    // request.
                    _ if CONTENT.iter().all(|&key| message.get(key).is_none())
                        && message["tools"].is_null() =>
                    {
                        return Err(unreadable("a system or user message has no `content`"));
                    }
                    role => {
                        let lists_tools = self.take_tools(&mut fields)?;
                        let parts = self.parts(fields.take(&CONTENT))?;
                        self.finish(fields, Place::OtherTurn, &[])?;
                        if lists_tools && parts.is_empty() {
                            return Ok(());
                        }
                        Turn::new(role, parts)
                    }
                }
            }
        };
        self.turns.push(turn);
        Ok(())
    }

    fn model_turn(&mut self, role: Role, mut fields: Fields) -> Result<Turn, Fault> {
        let content = fields.take(&CONTENT);
        // GLM names the tool in `metadata`, and has only the arguments for its content.
        let mut parts = match fields.take_text(&["metadata"]) {
            Some(name) => self.calls(&json!({"name": name, "arguments": content}), "a call")?,
            None if role == Role::Caller && content.is_object() => self.calls(content, "a call")?,
            None => self.parts(content)?,
        };
        let is_whole = !verdict::is_cut_short(fields.take(&["response_metadata"]));
        let extras = ["additional_kwargs", "metadata"].map(|key| fields.take(&[key]));
        let mut trainable = self.beside_content(fields, &mut parts)? && is_whole;
        for extra in extras.into_iter().filter(|extra| !extra.is_null()) {
            trainable &= self.beside_content(self.fields(extra, "a message's metadata")?, &mut parts)?;
        }
        Ok(Turn { role, parts, trainable })
    }

    /// Adds to `parts` what a turn of the model's has under other keys, and returns its loss mask.
    fn beside_content(&mut self, mut fields: Fields, parts: &mut Vec<Part>) -> Result<bool, Fault> {
        let given = fields.take_all(|key, _| REASONING.contains(&key));
        // Some logs have the same reasoning under several keys.
        if let Some(text) = given.iter().map(|(_, value)| reasoning_text(value)).max_by_key(String::len) {
            let has_reasoning = parts.iter().any(|part| matches!(part, Part::Reasoning(_)));
            parts.splice(..0, self.reasoning(&text).filter(|_| !has_reasoning));
        }
        if let Some(refusal) = fields.take_text(&["refusal"]) {
            add_text(parts, refusal);
        }
        for key in CALLS {
            let mut calls = match fields.take(&[key]) {
                // OLMo's data sets keep calls as Python source.
                Value::String(text) if text.trim_end().ends_with(')') => self.call_body(text)?,
                calls => self.calls(calls, &format!("`{key}`"))?,
            };
            // LangChain keeps a provider's own spelling of the calls beside its copy of them.
            calls.retain(|call| parts.iter().all(|part| part.call() != call.call()));
            parts.append(&mut calls);
        }
        self.finish(fields, Place::ModelTurn, &["content", "tool_calls", "function_call"])
    }

    /// Parses a tool's message, or a part that is one result.
    fn results(&mut self, mut fields: Fields, place: Place) -> Result<Vec<Part>, Fault> {
        let id = fields.take_id(&ANSWERED_IDS);
        let name = fields.take_text(&ANSWERING_TOOLS).map(str::to_owned);
        let content = fields.take_result(&RESULT_CONTENT);
        self.finish(fields, place, &["content"])?;
        let is_in_parts =
            content.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(is_part));
        let parts = if is_in_parts { self.parts(content)? } else { vec![Part::Text(result_text(content))] };
        let result = |part| match part {
            Part::Text(content) => Part::Result(ToolResult { id: id.clone(), name: name.clone(), content }),
            other => other,
        };
        Ok(parts.into_iter().map(result).collect())
    }

    /// Parses content: text, or a list of typed parts. Neighbouring texts are joined as Ollama joins them.
    pub(super) fn parts(&mut self, content: &Value) -> Result<Vec<Part>, Fault> {
        let mut parts = Vec::new();
        match content {
            Value::Null => {}
            Value::String(text) => add_text(&mut parts, text),
            Value::Array(items) => items.iter().try_for_each(|item| self.add_part(item, &mut parts))?,
            _ if is_part(content) => self.add_part(content, &mut parts)?,
            _ => return Err(unreadable("a message's `content` is neither text nor a list of text parts")),
        }
        Ok(parts)
    }

    fn add_part(&mut self, part: &Value, parts: &mut Vec<Part>) -> Result<(), Fault> {
        if let Some(text) = part.as_str() {
            add_text(parts, text);
            return Ok(());
        }
        let mut fields = self.fields(part, "a part of a message")?;
        let spelled = fields.take_text(&["type"]).unwrap_or("text");
        let kind = bare(spelled);
        // Gemini's parts have no type: their one key tells it.
        if is_among(&kind, REASONING_TYPES) || fields.take(&["thought"]) == true {
            parts.extend(self.reasoning(&reasoning_text(part)));
            return Ok(());
        } else if let Some((_, call)) = fields.take_if(&["functionCall", "function_call", "value"], |value| {
            value.is_object() || is_among(&kind, CALL_TYPES)
        }) {
            parts.extend(self.calls(call, "a call")?);
        } else if let Some((_, result)) = fields.take_if(&["functionResponse", "function_response"], |_| true)
        {
            let id = result["id"].as_str().map(str::to_owned);
            for mut part in self.results(self.fields(result, "a result")?, Place::Part)? {
                if let Part::Result(result) = &mut part {
                    result.id.clone_from(&id);
                }
                parts.push(part);
            }
        } else if is_among(&kind, CALL_TYPES) {
            return self.call(fields).map(|call| parts.push(call));
        } else if is_among(&kind, RESULT_TYPES) {
            return self.results(fields, Place::Part).map(|results| parts.extend(results));
        } else if is_among(&kind, TEXT_TYPES) {
            match fields.take_text(&["text", "value", "content", "refusal"]) {
                None if part["text"] != "" => {}
                text => add_text(parts, text.unwrap_or_default()),
            }
        } else {
            return Err(unreadable(format!(
                "a message's `content` is neither text nor a list of text parts: one is `{spelled}`"
            )));
        }
        self.finish(fields, Place::Part, &["text"]).map(drop)
    }
}

/// Parses a role's name, or the name of LangChain's class for it.
fn role(name: &str) -> Result<Role, Fault> {
    let spelled = bare(name);
    let known = ROLES.iter().find(|(_, names)| is_among(spelled.trim_end_matches("message"), names));
    known.map(|&(role, _)| role).ok_or_else(|| {
        unreadable(format!("the role `{}` is not system, user, assistant or tool", name.to_lowercase()))
    })
}

/// Whether `item` is a part of a message, rather than data that a tool returned.
fn is_part(item: &Value) -> bool {
    let kind = bare(item["type"].as_str().unwrap_or_default());
    let has = |keys: &[&str]| keys.iter().any(|&key| !item[key].is_null());
    is_among(&kind, TEXT_TYPES) && has(&["text", "value"])
        || is_among(&kind, MEDIA_TYPES)
            && (item["source"].is_object() || has(&["image_url", "input_audio", "file_data", "mimeType"]))
        || is_among(&kind, RESULT_TYPES)
        || has(&["functionResponse", "function_response"])
}

/// The text of reasoning, in whatever lists and parts an API wraps it. Encrypted reasoning has none.
fn reasoning_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            join(Vec::from_iter(parts.iter().map(reasoning_text)).iter().map(String::as_str))
        }
        Value::Object(part) => {
            let keys = ["thinking", "reasoning", "text", "content", "summary"].into_iter();
            let mut texts = keys.filter_map(|key| part.get(key)).map(reasoning_text);
            texts.find(|text| !text.is_empty()).unwrap_or_default()
        }
        _ => String::new(),
    }
}

fn add_text(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(before)) => *before += &format!("\n\n{text}"),
        _ => parts.push(Part::Text(text.to_owned())),
    }
}
