//! Values in Gemma 4's notation: keys sorted, and strings between quote tokens.

use serde_json::{Map, Number, Value};

use super::syntax::{QUOTE, is_bare};
use crate::json::{self, Style};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// What the model learns to write, which Ollama's parser reads back: scalars as in JSON.
    Generated,
    /// A past call's arguments, as Ollama's renderer writes them: scalars as Go prints them, and every key bare.
    Past,
    /// As `Past`, but with every key in quotes.
    Schema,
}

pub(super) fn quoted(text: &str) -> String {
    [QUOTE, text, QUOTE].concat()
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

pub(super) fn braces(entries: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

pub(super) fn sorted(object: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    let mut entries = Vec::from_iter(object);
    entries.sort_by_key(|&(key, _)| key);
    entries.into_iter()
}

pub(super) fn object(entries: &Map<String, Value>, spelling: Spelling) -> String {
    braces(sorted(entries).map(|(key, item)| {
        let needs_quotes = match spelling {
            Spelling::Generated => key.is_empty() || !key.chars().all(is_bare),
            Spelling::Past => false,
            Spelling::Schema => true,
        };
        format!("{}:{}", if needs_quotes { quoted(key) } else { key.clone() }, value(item, spelling))
    }))
}

pub(super) fn value(item: &Value, spelling: Spelling) -> String {
    match item {
        Value::String(text) => quoted(text),
        Value::Array(items) => list(items.iter().map(|item| value(item, spelling))),
        Value::Object(entries) => object(entries, spelling),
        scalar if spelling == Spelling::Generated => {
            let mut text = String::new();
            json::write(&mut text, scalar, Style::Call);
            text
        }
        Value::Number(number) => as_whole(number).map_or_else(|| go_printed(item), |whole| whole.to_string()),
        scalar => go_printed(scalar),
    }
}

/// The number after its way through a float64, if it is whole and fits an int64.
fn as_whole(number: &Number) -> Option<i64> {
    const LIMIT: f64 = -(i64::MIN as f64);
    number
        .as_f64()
        .filter(|float| float.fract() == 0.0 && (-LIMIT..LIMIT).contains(float))
        .map(|float| float as i64)
}

/// A value as Go's `%v` prints it.
pub(super) fn go_printed(item: &Value) -> String {
    match item {
        Value::Null => "<nil>".to_owned(),
        Value::Bool(flag) => flag.to_string(),
        Value::String(text) => text.clone(),
        Value::Number(number) => go_printed_float(number.as_f64().unwrap_or_default()),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(go_printed)).join(" ")),
        Value::Object(entries) => {
            let entries = sorted(entries).map(|(key, item)| format!("{key}:{}", go_printed(item)));
            format!("map[{}]", Vec::from_iter(entries).join(" "))
        }
    }
}

/// The shortest digits, with an exponent of two digits or more unless that would be from -4 to 5.
fn go_printed_float(float: f64) -> String {
    let plain = json::go_float(float);
    let scientific = format!("{float:e}");
    let power: i32 = scientific.split_once('e').and_then(|(_, power)| power.parse().ok()).unwrap_or(0);
    if (-4..6).contains(&power) {
        return plain;
    }
    let digits = String::from_iter(plain.chars().take_while(|&c| c != 'e').filter(char::is_ascii_digit));
    let (first, rest) = digits.trim_matches('0').split_at(1);
    let (sign, point) = (if float < 0.0 { "-" } else { "" }, if rest.is_empty() { "" } else { "." });
    format!("{sign}{first}{point}{rest}e{power:+03}")
}
