//! Requests with their expected calls: one to a row, or many in a row that gives them their tools.

use serde_json::{Map, Value};
use tooltune_chat::{Call, Conversation, Message, ReplyKind, Tool};
use tooltune_data::{JsonRow, Reading, argument_problem, is_parameter_column, read_conversation, read_tools};

use super::{Expectation, Question, Rule, default_category, require_offered, tasks};
use crate::clusters::ClusterKeys;
use crate::score::pattern;

const KEYS: [&str; 13] = [
    "request",
    "calls",
    "tool",
    "arguments",
    "category",
    "system",
    "tools",
    "answer",
    "expects",
    "contains",
    "steps",
    "split",
    "id",
];
/// The keys of a row that holds many requests.
const LIST_KEYS: [&str; 4] = ["requests", "tools", "offers", "system"];

pub(super) fn recognises(row: &Value) -> bool {
    // An API log has a whole request object under `request`.
    let is_log = row["request"].is_object() || row.get("response").is_some() && row.get("tool").is_none();
    !is_log && ["request", "requests", "tool", "calls"].iter().any(|key| row.get(key).is_some())
}

/// A row's questions. With `offers`, each request is asked once with each of those tool lists.
pub(super) fn questions(row: &JsonRow, reading: Reading) -> Result<Vec<Question>, String> {
    let JsonRow { place, value: row, is_from_table } = row;
    let Some(requests) = row.get("requests") else {
        // A spreadsheet may have extra columns, such as notes, so only JSON is checked for unknown keys.
        let question = if *is_from_table { question } else { typed_question };
        return Ok(vec![question(place.to_owned(), row, reading)?]);
    };
    require_known_keys(row, "a row of `requests`", &LIST_KEYS, |_| false)?;
    let tools = if row["tools"].is_null() { reading.tools.to_vec() } else { read_tools(&row["tools"])? };
    let offers = match &row["offers"] {
        Value::Null => vec![tools],
        offers => named_tools(offers, &tools)?,
    };
    let mut questions = Vec::new();
    for (number, request) in (1..).zip(requests.as_array().ok_or("`requests` is not a list")?) {
        for tools in &offers {
            let among =
                if offers.len() > 1 { format!(" among {} tools", tools.len()) } else { String::new() };
            let read = typed_question(
                format!("{place}, request {number}{among}"),
                request,
                Reading { tools, ..reading },
            );
            let mut question = read.map_err(|problem| format!("request {number}: {problem}"))?;
            question.prompt.prepend_system(row["system"].as_str().unwrap_or_default());
            questions.push(question);
        }
    }
    Ok(questions)
}

fn named_tools(offers: &Value, tools: &[Tool]) -> Result<Vec<Vec<Tool>>, String> {
    let offers: Vec<Vec<String>> =
        serde_json::from_value(offers.clone()).map_err(|_| "`offers` is not a list of lists of names")?;
    let named = |name: &String| {
        tools
            .iter()
            .find(|tool| tool.name() == name)
            .cloned()
            .ok_or_else(|| format!("`offers` names `{name}`, which is not among the tools"))
    };
    offers.iter().map(|names| names.iter().map(named).collect()).collect()
}

/// Rejects unknown keys: a misspelled one would silently change what is asked or expected.
pub(super) fn require_known_keys(
    row: &Value,
    what: &str,
    known: &[&str],
    is_known_too: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let mut keys = row.as_object().into_iter().flat_map(Map::keys);
    match keys.find(|key| !known.contains(&key.as_str()) && !is_known_too(key)) {
        Some(key) => Err(format!("{what} has no key `{key}`; it may have {}", known.join(", "))),
        None => Ok(()),
    }
}

/// A question from a JSON row, in which an unknown key is an error.
fn typed_question(place: String, row: &Value, reading: Reading) -> Result<Question, String> {
    let is_known_too = |key: &str| {
        reading.ignore_keys.iter().any(|ignored| ignored == key)
            || is_parameter_column(key, reading.tools)
            || read_tools(&row["tools"]).is_ok_and(|own| is_parameter_column(key, &own))
    };
    require_known_keys(row, "a request", &KEYS, is_known_too)?;
    question(place, row, reading)
}

fn question(place: String, row: &Value, reading: Reading) -> Result<Question, String> {
    // A parameter may have the same name, and is then an argument.
    let own_keys = ["expects", "contains", "steps"].map(|key| {
        let is_argument =
            row["arguments"].is_null() && !row["tool"].is_null() && is_parameter_column(key, reading.tools);
        row.get(key).filter(|value| !value.is_null() && !is_argument).map(|value| (key.to_owned(), value))
    });
    let ignore_keys =
        &Vec::from_iter(own_keys.iter().flatten().map(|(key, _)| key).chain(reading.ignore_keys).cloned());
    let [expects, contains, steps] = own_keys.map(|own| own.map(|(_, value)| value));
    let Conversation { tools, mut messages } = read_conversation(row, Reading { ignore_keys, ..reading })?;
    let (text, calls) = match messages.pop() {
        Some(Message::Assistant(reply)) => (reply.text, reply.calls),
        _ => Default::default(),
    };
    let kind = match expects {
        Some(expects) => Some(named_kind(expects, !calls.is_empty())?),
        None => (!text.trim().is_empty()).then(|| ReplyKind::of_text(&text)),
    };
    calls.iter().try_for_each(|call| require_answerable(call, &tools))?;
    if steps.is_some() && (!calls.is_empty() || expects.is_some()) {
        return Err("a row with `steps` has its calls there, and no `tool`, `calls` or `expects`".into());
    }
    let task = steps.map(|steps| tasks::of_steps(steps, &tools)).transpose()?;
    let prompt = Conversation { tools, messages };
    let cluster_keys = ClusterKeys::of(&prompt, &calls, None);
    let usual_category = if task.is_some() { tasks::CATEGORY } else { default_category(calls.len()) };
    let category = row["category"].as_str().unwrap_or(usual_category);
    let expected = task.map_or_else(|| Expectation::of(&calls, &Rule::Patterns, kind), Expectation::Task);
    let id = row["id"].as_str().map_or(place, str::to_owned);
    let mut question = Question::new(id, category, prompt, expected, cluster_keys);
    question.expected.require_text(contains.unwrap_or(&Value::Null))?;
    Ok(question)
}

/// Fails if no answer could be the expected call.
pub(super) fn require_answerable(call: &Call, tools: &[Tool]) -> Result<(), String> {
    require_offered(call, tools)?;
    call.arguments.values().try_for_each(pattern::validate)?;
    require_possible(call, tools)
}

fn named_kind(expects: &Value, has_calls: bool) -> Result<ReplyKind, String> {
    let is_named =
        |kind: &ReplyKind| expects.as_str().is_some_and(|name| name.trim().eq_ignore_ascii_case(kind.name()));
    match ReplyKind::ALL.into_iter().find(is_named) {
        Some(kind) if has_calls == (kind == ReplyKind::Call) => Ok(kind),
        Some(_) if has_calls => Err(format!("`expects` is {expects}, but the row names a tool")),
        Some(_) => Err("`expects` is a call, but the row names no tool".into()),
        None => Err(format!("`expects` is {expects}; it may be call, question, refusal or answer")),
    }
}

/// Fails if an expected argument breaks its schema, since no answer could then be right.
fn require_possible(Call { name, arguments }: &Call, tools: &[Tool]) -> Result<(), String> {
    for (key, expected) in arguments {
        let problem = |value| {
            tools
                .iter()
                .filter(|tool| tool.name() == name)
                .map(|tool| argument_problem(tool, key, value))
                .min()?
        };
        if let Some(problem) = pattern::literals(expected).into_iter().map(problem).min().flatten() {
            return Err(format!("it expects a value that breaks the schema of `{name}`: {problem}"));
        }
    }
    Ok(())
}
