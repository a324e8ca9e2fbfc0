//! Parses a row of any shape into a conversation.
//!
//! A shape only says where a row's messages and tools lie. All shapes share the parser of messages, the tracking of
//! unread keys ([`fields`]), the syntaxes that text may hold ([`text`]) and the pairing of results with calls.

mod calls;
mod chat;
mod fields;
mod glaive;
mod messages;
mod pairing;
mod table;
mod text;
mod tools;
mod types;
mod verdict;
mod xlam;

use serde_json::{Map, Value};
use tooltune_chat::{Call, Conversation, Message, Tool};

use crate::check::schema;
use crate::types::example::is_evaluation_split;
use crate::types::fault::{Fault, Repairs};
use crate::util::seeded;
use crate::{Reason, Repair};
pub(crate) use chat::{Rejected, rejected_side};
pub use table::is_parameter_column;
pub use tools::{built_in_name, read_tools, read_tools_file};

/// The options for reading a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading<'a> {
    /// The tools of a row that lists none.
    pub tools: &'a [Tool],
    /// Keys that count as absent, wherever they stand outside a schema or a call's arguments.
    pub ignore_keys: &'a [String],
    /// Whether the reasoning that a reply opens with stays, as [`tooltune_chat::Reply::reasoning`].
    pub keeps_reasoning: bool,
}

/// The state of parsing one row: the tools and turns found so far.
struct RowParser<'a> {
    reading: Reading<'a>,
    repairs: &'a mut Repairs,
    tools: Vec<Tool>,
    turns: Vec<Turn>,
}

/// One message of a row.
#[derive(PartialEq)]
struct Turn {
    role: Role,
    parts: Vec<Part>,
    /// The loss mask: false for a turn of the model's that is only context.
    trainable: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    System,
    User,
    Model,
    /// The model, in a turn whose text must spell calls.
    Caller,
    Tool,
}

#[derive(Clone, PartialEq)]
enum Part {
    Reasoning(String),
    Text(String),
    Call { id: Option<String>, call: Call },
    Result(ToolResult),
}

#[derive(Clone, Default, PartialEq)]
struct ToolResult {
    /// The id and the tool of the call that it answers, where the row gives them.
    id: Option<String>,
    name: Option<String>,
    content: String,
}

impl Turn {
    fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts, trainable: true }
    }

    fn says(role: Role, text: impl Into<String>) -> Self {
        Self::new(role, vec![Part::Text(text.into())])
    }

    fn is_models(&self) -> bool {
        matches!(self.role, Role::Model | Role::Caller)
    }
}

impl RowParser<'_> {
    /// Reasoning as a part, unless it is removed.
    fn reasoning(&mut self, text: &str) -> Option<Part> {
        let kept = Some(text.trim()).filter(|text| self.reading.keeps_reasoning && !text.is_empty());
        self.repairs.extend(kept.is_none().then_some(Repair::ReasoningRemoved));
        kept.map(|text| Part::Reasoning(text.to_owned()))
    }
}

impl Part {
    fn call(&self) -> Option<&Call> {
        match self {
            Self::Call { call, .. } => Some(call),
            _ => None,
        }
    }
}

/// Reads a row, whose keys tell its shape.
pub(crate) fn read(row: &Value, reading: Reading, repairs: &mut Repairs) -> Result<Conversation, Fault> {
    let mut parser = RowParser { reading, repairs, tools: Vec::new(), turns: Vec::new() };
    let has = |key: &str| !row[key].is_null() && !reading.ignore_keys.iter().any(|ignored| ignored == key);
    if chat::has_messages(row) {
        parser.read_chat(row)?;
    } else if has("query") && has("answers") && !has("request") {
        parser.read_xlam(row)?;
    } else if has("chat") && !has("request") {
        parser.read_glaive(row)?;
    } else if has("request") || has("tool") {
        parser.read_table_row(row)?;
    } else if chat::has_prompt_and_reply(row) {
        parser.read_chat(row)?;
    } else if row["question"].is_array() && has("function") {
        return Err(unreadable("this is BFCL, which is for `tune eval --suite` and not to be trained on"));
    } else {
        let keys: Vec<_> = row.as_object().into_iter().flat_map(Map::keys).collect();
        return Err(unreadable(format!(
            "a row needs `messages`, `conversations`, `contents`, `prompt` and `completion`, `input` and `output`, \
             `query` and `answers`, `chat` or `request`; its keys are {keys:?}"
        )));
    }
    parser.take_tools_from_text()?;
    // In a table, an empty list is how a row asks for no tools.
    if parser.tools.is_empty() && !(row["request"].is_string() && row["tools"].is_array()) {
        parser.tools = reading.tools.to_vec();
    }
    for tool in &mut parser.tools {
        parser.repairs.extend(schema::remove_padding(tool).then_some(Repair::NullPadding));
    }
    parser.take_calls_from_text()?;

    let RowParser { tools, turns, repairs, .. } = parser;
    let mut messages = pairing::messages(turns, repairs)?;
    for message in &mut messages {
        let Message::Assistant(reply) = message else { continue };
        for call in &mut reply.calls {
            repairs.extend(schema::remove_null_arguments(call, &tools).then_some(Repair::NullArgument));
        }
    }
    Ok(Conversation { tools, messages })
}

/// Parses a row of any shape without checking it, or says what is wrong with it.
pub fn read_conversation(row: &Value, reading: Reading) -> Result<Conversation, String> {
    read(row, reading, &mut Repairs::new()).map_err(|fault| fault.detail)
}

/// The split names that a row carries. Mobile Actions has its split in `metadata`.
fn split_marks(row: &Value) -> impl Iterator<Item = &str> {
    [&row["split"], &row["metadata"], &row["metadata"]["split"]].into_iter().filter_map(Value::as_str)
}

pub fn is_marked_for_evaluation(row: &Value) -> bool {
    split_marks(row).any(is_evaluation_split)
}

pub fn is_marked_for_training(row: &Value) -> bool {
    split_marks(row).any(|mark| ["train", "training"].contains(&mark.trim().to_lowercase().as_str()))
}

/// A hash of the phrasing that `tune synth` filled in to make the row.
pub fn template_phrasing(row: &Value) -> Option<u64> {
    Some(seeded::hash(row["origin"]["phrasing"].as_str()?.bytes()))
}

fn unreadable(detail: impl Into<String>) -> Fault {
    Reason::Unreadable.because(detail)
}

/// The items of a list that may be missing.
fn list<'a>(value: &'a Value, what: &str) -> Result<&'a [Value], Fault> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(unreadable(format!("{what} is not a list"))),
    }
}

/// The items of a list, or one object by itself.
fn one_or_more<'a>(value: &'a Value, what: &str) -> Result<&'a [Value], Fault> {
    if value.is_object() { Ok(std::slice::from_ref(value)) } else { list(value, what) }
}

/// What a tool returned, as the text that a client would send.
fn result_text(result: &Value) -> String {
    match result {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        data => data.to_string(),
    }
}

/// Joins the paragraphs that are not empty, with a blank line between them.
fn join<'a>(paragraphs: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(paragraphs.into_iter().filter(|text| !text.is_empty())).join("\n\n")
}
