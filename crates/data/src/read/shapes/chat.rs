//! Rows that hold messages: fine-tuning files, preference and completion rows, and logs of requests with their responses.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::fields::{Fields, Place};
use super::{Reading, Role, RowParser, Turn, list, tools, unreadable};
use crate::types::fault::Fault;
use crate::util::literal::{structure, unwrap_string};
use crate::util::spelling::words;

const MESSAGES: [&str; 4] = ["messages", "conversations", "conversation", "contents"];
/// Keys that hold messages, or one request as text.
const PROMPTS: [&str; 3] = ["input", "prompt", "query"];
/// Keys that may wrap a whole request.
const REQUESTS: [&str; 5] = ["request", "request_body", "body", "inputs", "input"];
/// Keys that hold a completion. In a row that has one, only the completion is labelled, and the prompt is context.
const COMPLETIONS: [&str; 3] = ["chosen", "preferred_output", "completion"];
/// The keys of a preference row's chosen and rejected completions.
const PAIRS: [[&str; 2]; 2] = [["chosen", "rejected"], ["preferred_output", "non_preferred_output"]];
const RESPONSES: [&str; 9] =
    ["response", "response_body", "output", "outputs", "message", "choices", "candidates", "content", "body"];
const SYSTEM: [&str; 6] = [
    "system",
    "system_prompt",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "custom_instructions",
];
const TOOLS: [&str; 4] = ["tools", "functions", "available_tools", "xml_tools"];
/// Keys whose objects hold more keys of the row.
const SETTINGS: [&str; 3] = ["chat_template_kwargs", "config", "metadata"];
/// Keys that hold sampling options, if their values are objects.
const SAMPLING: [&str; 4] = ["reasoning", "thinking", "thinking_config", "thinkingConfig"];

pub(super) fn has_messages(row: &Value) -> bool {
    // A table's columns are named as its tools' parameters, which `contents` and `body` may be.
    let is_table = row["request"].is_string()
        && row["tool"].is_string()
        && !MESSAGES.iter().any(|&key| row[key].is_array());
    !is_table
        && (MESSAGES.iter().any(|&key| !row[key].is_null())
            || REQUESTS.iter().any(|&key| wraps_request(&row[key])))
}

pub(super) fn has_prompt_and_reply(row: &Value) -> bool {
    let has = |keys: &[&str]| keys.iter().any(|&key| !row[key].is_null());
    let is_models = |item: &Value| item["role"] == "assistant" || item["type"] == "function_call";
    let holds_reply = |key: &&str| row[*key].as_array().is_some_and(|items| items.iter().any(is_models));
    has(&PROMPTS) && (has(&COMPLETIONS) || has(&RESPONSES) || PROMPTS.iter().any(holds_reply))
        || row["chosen"].is_array()
}

/// The rejected side of a preference row.
pub(crate) struct Rejected {
    /// The row with the rejected completion in the chosen one's place.
    pub row: Value,
    /// The completion, if it ends in a message of text.
    pub text: Option<String>,
}

pub(crate) fn rejected_side(row: &Value, reading: Reading) -> Option<Rejected> {
    let has = |key: &str| {
        !row[key].is_null()
            && !row[key].is_boolean()
            && reading.ignore_keys.iter().all(|ignored| ignored != key)
    };
    let [chosen, rejected] = PAIRS.into_iter().find(|keys| keys.iter().all(|key| has(key)))?;
    let completion = &row[rejected];
    let last = completion.as_array().and_then(|messages| messages.last()).unwrap_or(completion);
    let text = [last, &last["content"], &last["value"]].into_iter().find_map(Value::as_str);
    let mut swapped = row.clone();
    swapped[chosen] = completion.clone();
    Some(Rejected { row: swapped, text: text.map(str::to_owned) })
}

fn wraps_request(value: &Value) -> bool {
    structure(value).is_some_and(|inner| {
        let has = |key: &str| !inner[key].is_null();
        MESSAGES.into_iter().any(has) || has("input") && (has("model") || has("tools"))
    })
}

/// Whether JSON from a string is messages or an API response, rather than a request or a reply that is written in JSON.
fn is_messages(value: &Value) -> bool {
    let first = value.get(0).unwrap_or(value);
    let has = |key: &str| !first[key].is_null();
    has("role") && ["content", "parts", "tool_calls"].into_iter().any(has)
        || has("from") && has("value")
        || has("call_id")
        || [&first["choices"][0]["message"], &first["candidates"][0]["content"], &first["message"]["role"]]
            .into_iter()
            .chain([&first["output"][0]["type"]])
            .any(|inner| !inner.is_null())
}

/// Parses a string that holds messages, and returns any other value unchanged.
fn unwrap_messages(value: &Value) -> Cow<'_, Value> {
    structure(value).filter(|inner| is_messages(inner)).unwrap_or(Cow::Borrowed(value))
}

impl RowParser<'_> {
    pub(super) fn read_chat(&mut self, row: &Value) -> Result<(), Fault> {
        let mut fields = self.fields(row, "the row")?;
        self.read_request(&mut fields)?;
        let completion = fields.take_if(&COMPLETIONS, |value| !value.is_boolean());
        if completion.is_some() {
            self.turns.iter_mut().for_each(|turn| turn.trainable = false);
            // A pair's rejected side is read apart, and the scores of both sides are ignored.
            let is_of_pair = |word: &String| ["chosen", "rejected", "preferred"].contains(&word.as_str());
            fields.take_all(|key, value| !value.is_boolean() && words(key).iter().any(is_of_pair));
        }
        if let Some((key, reply)) = completion.or_else(|| fields.take_if(&RESPONSES, |_| true)) {
            let prompt = std::mem::take(&mut self.turns);
            self.read_response(key, reply)?;
            self.turns = joined(prompt, std::mem::take(&mut self.turns), key)?;
        }
        self.finish_row(fields)
    }

    fn read_request(&mut self, fields: &mut Fields) -> Result<(), Fault> {
        self.take_system_and_tools(fields)?;
        if let Some((key, messages)) = fields.take_if(&MESSAGES, |_| true) {
            let what = format!("`{key}`");
            let usual = (key == "contents").then_some(Role::User);
            let messages = unwrap_string(messages, &what, self.repairs)?;
            list(&messages, &what)?.iter().try_for_each(|message| self.read_message(message, usual))
        } else if let Some((_, request)) = fields.take_if(&REQUESTS, wraps_request) {
            let request = unwrap_string(request, "the request", self.repairs)?;
            let mut fields = self.fields(&request, "the request")?;
            self.read_request(&mut fields)?;
            self.finish_row(fields)
        } else {
            match &*unwrap_messages(fields.take(&PROMPTS)) {
                Value::String(text) => self.turns.push(Turn::says(Role::User, text)),
                items => {
                    list(items, "the prompt")?.iter().try_for_each(|item| self.read_message(item, None))?
                }
            }
            Ok(())
        }
    }

    /// Adds the turns of a reply, from under however many wrappings.
    fn read_response(&mut self, key: &str, response: &Value) -> Result<(), Fault> {
        let is_message = |value: &Value| {
            ["role", "from", "type", "parts", "tool_calls"].iter().any(|&key| !value[key].is_null())
                || value["content"].is_string()
        };
        match &*unwrap_messages(response) {
            Value::Array(replies) if ["choices", "candidates"].contains(&key) => match &replies[..] {
                [reply] => self.read_response("", reply),
                _ => {
                    Err(unreadable(format!("`{key}` holds {} replies; keep the one to learn", replies.len())))
                }
            },
            content if content.is_string() || key == "content" && content.is_array() => {
                self.read_message(&json!({"content": content}), Some(Role::Model))
            }
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.read_message(item, Some(Role::Model)))
            }
            message if is_message(message) => self.read_message(message, Some(Role::Model)),
            wrapping => {
                let mut fields = self.fields(wrapping, &format!("`{key}`"))?;
                // The Responses API repeats the request's system prompt and tools.
                self.take_system_and_tools(&mut fields)?;
                let inner =
                    fields.take_if(&RESPONSES, |_| true).or_else(|| fields.take_if(&MESSAGES, |_| true));
                inner.map_or(Ok(()), |(key, inner)| self.read_response(key, inner))?;
                self.finish_row(fields)
            }
        }
    }

    /// Takes the system prompt and the tools, which a row of any shape may have.
    pub(super) fn take_system_and_tools(&mut self, fields: &mut Fields) -> Result<(), Fault> {
        for (_, system) in fields.take_all(|key, _| SYSTEM.contains(&key)) {
            let content = ["parts", "content"].iter().find_map(|&key| system.get(key)).unwrap_or(system);
            let turn = Turn::new(Role::System, self.parts(content)?);
            if self.turns.iter().all(|other| other.parts != turn.parts) {
                self.turns
                    .insert(self.turns.iter().take_while(|turn| turn.role == Role::System).count(), turn);
            }
        }
        self.take_tools(fields)?;
        let is_object = |value: &Value| structure(value).is_some_and(|inner| inner.is_object());
        while let Some((key, settings)) = fields.take_if(&SETTINGS, is_object) {
            let settings = unwrap_string(settings, key, self.repairs)?;
            let mut fields = self.fields(&settings, key)?;
            self.take_system_and_tools(&mut fields)?;
            self.finish_row(fields)?;
        }
        Ok(())
    }

    /// Takes the tool lists, and says whether there were any. A list that repeats an earlier one adds nothing.
    pub(super) fn take_tools(&mut self, fields: &mut Fields) -> Result<bool, Fault> {
        let lists = Vec::from_iter(TOOLS.iter().filter_map(|&key| fields.take_if(&[key], |_| true)));
        for (_, listed) in &lists {
            let mut listed = tools::tools(listed, self.repairs)?;
            listed.retain(|tool| self.tools.iter().all(|known| known.name() != tool.name()));
            self.tools.append(&mut listed);
        }
        Ok(!lists.is_empty())
    }

    pub(super) fn finish_row(&self, mut fields: Fields) -> Result<(), Fault> {
        // Only a plain-text response format is harmless: any other explains a reply that the prompt alone would not.
        let asks_for_text = |format: &Value| format["type"] == "text" || format["format"]["type"] == "text";
        fields.take_all(|key, value| {
            SAMPLING.contains(&key) && value.is_object()
                || ["text", "response_format"].contains(&key) && asks_for_text(value)
        });
        self.finish(fields, Place::Row, &["tools", "system"]).map(drop)
    }
}

/// Joins a prompt and the reply under `key`, which may repeat the system prompt, the last turn or the whole
/// conversation.
fn joined(mut prompt: Vec<Turn>, mut reply: Vec<Turn>, key: &str) -> Result<Vec<Turn>, Fault> {
    let take_system = |turns: &mut Vec<Turn>| {
        Vec::from_iter(turns.drain(..turns.iter().take_while(|turn| turn.role == Role::System).count()))
    };
    let mut system = take_system(&mut prompt);
    let repeated = take_system(&mut reply);
    if system.is_empty() {
        system = repeated;
    }
    let is_completion = COMPLETIONS.contains(&key);
    match (prompt.first(), prompt.last(), reply.first()) {
        (request, _, Some(first))
            if first.role == Role::User && request.is_none_or(|request| request.parts == first.parts) =>
        {
            prompt.clear();
            let last_request =
                reply.iter().rposition(|turn| turn.role == Role::User).filter(|_| is_completion);
            reply[..last_request.unwrap_or(0)].iter_mut().for_each(|turn| turn.trainable = false);
        }
        (_, Some(last), Some(first)) if last.is_models() && first.is_models() => {
            if last.parts != first.parts {
                return Err(unreadable(format!(
                    "`{key}` follows another reply, with no request or result between them"
                )));
            }
            reply[0].trainable &= last.trainable || is_completion;
            prompt.pop();
        }
        _ => {}
    }
    Ok([system, prompt, reply].into_iter().flatten().collect())
}
