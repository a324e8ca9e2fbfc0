//! Lenient JSON parsing: Python literals, NaN, smart quotes, and JSON inside strings or code blocks.

use std::borrow::Cow;

use serde_json::Value;

use crate::types::fault::{Fault, Repairs};
use crate::util::python;
use crate::{Reason, Repair};

const SMART_QUOTES: [char; 4] = ['“', '”', '„', '‟'];

/// Parses JSON, or text that has only one reading as JSON.
pub(crate) fn parse(text: &str, what: &str, repairs: &mut Repairs) -> Result<Value, Fault> {
    serde_json::from_str(text).or_else(|_| {
        parse_lenient(text, repairs).map_err(|problem| {
            let cause = cause(text).map_or(problem, str::to_owned);
            Reason::Unreadable.because(format!("{what} is neither JSON nor Python: {cause}"))
        })
    })
}

/// Reads text that is not JSON: a Python literal, or JSON with NaN or with smart quotes for all of its quotes.
pub(crate) fn parse_lenient(text: &str, repairs: &mut Repairs) -> Result<Value, String> {
    let as_json = |text: String, repair| Some((serde_json::from_str(&text).ok()?, repair));
    let straightened = || (!text.contains(['"', '\''])).then(|| text.replace(SMART_QUOTES, "\""));
    let (value, repair) = match python::parse(text) {
        Ok(value) => (value, Repair::PythonLiteral),
        Err(problem) => with_null_for_nan(text)
            .and_then(|text| as_json(text, Repair::NanAsNull))
            .or_else(|| as_json(straightened()?, Repair::SmartQuotes))
            .ok_or(problem)?,
    };
    repairs.insert(repair);
    Ok(value)
}

/// The likely reason why [`parse_lenient`] cannot read `text`, if it is one that a parser's message would hide.
pub(crate) fn cause(text: &str) -> Option<&'static str> {
    let outside = || stretches(text).filter_map(|(stretch, is_string)| (!is_string).then_some(stretch));
    if outside().any(|stretch| stretch.contains(SMART_QUOTES) || stretch.contains(['‘', '’'])) {
        Some("it has smart quotes; type straight ones (\")")
    } else {
        outside().any(|stretch| stretch.contains("Infinity")).then_some("JSON has no `Infinity`")
    }
}

/// Replaces NaN with null outside strings. Python's `json.dumps` and pandas write NaN for a missing value.
fn with_null_for_nan(text: &str) -> Option<String> {
    let mended = |(stretch, is_string): (&str, bool)| {
        if is_string { stretch.to_owned() } else { stretch.replace("NaN", "null") }
    };
    text.contains("NaN").then(|| stretches(text).map(mended).collect())
}

/// Splits after each double quote that opens or closes a string, and says of each stretch whether it is in one.
fn stretches(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut is_escaped = false;
    let is_quote = move |c| {
        let is_quote = !is_escaped && c == '"';
        is_escaped = !is_escaped && c == '\\';
        is_quote
    };
    text.split_inclusive(is_quote).zip([false, true].into_iter().cycle())
}

/// Parses `value` if it is a string. Data sets often keep a structure in one, to spare it from Arrow's merging of
/// schemas.
pub(crate) fn unwrap_string<'a>(
    value: &'a Value,
    what: &str,
    repairs: &mut Repairs,
) -> Result<Cow<'a, Value>, Fault> {
    match value.as_str().map(|text| unfenced(text).trim()) {
        None => Ok(Cow::Borrowed(value)),
        Some("") => Ok(Cow::Owned(Value::Null)),
        Some(text) => parse(text, what, repairs).map(Cow::Owned),
    }
}

/// The list or object that `value` is, or that it holds as a string.
pub(crate) fn structure(value: &Value) -> Option<Cow<'_, Value>> {
    match value {
        Value::Array(_) | Value::Object(_) => Some(Cow::Borrowed(value)),
        Value::String(text) if text.trim_start().starts_with(['[', '{']) => {
            parse(text, "", &mut Repairs::new()).ok().map(Cow::Owned)
        }
        _ => None,
    }
}

/// The inside of a Markdown code block that is all of `text`, or else `text`.
pub(crate) fn unfenced(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let code = inside.and_then(|inside| inside.split_once('\n'));
    code.filter(|(language, _)| language.trim().chars().all(char::is_alphanumeric))
        .map_or(text, |(_, code)| code)
}

pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(object) => object.is_empty(),
        _ => false,
    }
}
