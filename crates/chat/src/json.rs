//! JSON spelled as it reaches the model through Ollama, whose server is written in Go.

use serde_json::{Map, Number, Value};

use crate::{Call, Server, Tool};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// Go's `json.Marshal`: compact, with HTML escapes and every number a float64. Keys stay in their order.
    Go,
    /// What the model learns to write: spaced, with no needless escapes and whole numbers exact.
    /// Keys are sorted, because that is how Ollama hands a past call to a template.
    Call,
    /// As `Call`, but with keys in their order, as llama-server hands them to a template.
    Declared,
}

pub(crate) fn write(out: &mut String, value: &Value, style: Style) {
    match value {
        Value::Null | Value::Bool(_) => out.push_str(&value.to_string()),
        Value::Number(number) => write_number(out, number, style),
        Value::String(text) => write_string(out, text, style),
        Value::Object(object) => write_object(out, object, style),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    write_separator(out, ',', style);
                }
                write(out, item, style);
            }
            out.push(']');
        }
    }
}

pub(crate) fn write_object(out: &mut String, object: &Map<String, Value>, style: Style) {
    let mut entries: Vec<_> = object.iter().collect();
    if style == Style::Call {
        entries.sort_by_key(|&(key, _)| key);
    }
    out.push('{');
    for (index, (key, value)) in entries.into_iter().enumerate() {
        if index > 0 {
            write_separator(out, ',', style);
        }
        write_string(out, key, style);
        write_separator(out, ':', style);
        write(out, value, style);
    }
    out.push('}');
}

/// A call's arguments, in the order that `server` lets a model write them.
pub(crate) fn write_arguments(out: &mut String, call: &Call, tools: &[Tool], server: Server) {
    match tools.iter().find(|tool| server == Server::LlamaServer && tool.name() == call.name) {
        Some(tool) => write(out, &tool.in_grammar_order(&call.arguments), Style::Declared),
        None => write_object(out, &call.arguments, Style::Call),
    }
}

/// [`Style::Declared`] with an entry on each line, as Python's `indent=4`. `margin` is a line break and the indentation.
pub(crate) fn write_indented(out: &mut String, value: &Value, margin: &str) {
    let (entries, [open, close]): (Vec<_>, _) = match value {
        Value::Array(items) if !items.is_empty() => {
            (items.iter().map(|item| (None, item)).collect(), ["[", "]"])
        }
        Value::Object(object) if !object.is_empty() => {
            (object.iter().map(|(key, item)| (Some(key), item)).collect(), ["{", "}"])
        }
        _ => return write(out, value, Style::Declared),
    };
    let inner = format!("{margin}    ");
    for (index, (key, item)) in entries.into_iter().enumerate() {
        out.extend([if index == 0 { open } else { "," }, &inner]);
        if let Some(key) = key {
            write_string(out, key, Style::Declared);
            out.push_str(": ");
        }
        write_indented(out, item, &inner);
    }
    out.extend([margin, close]);
}

pub(crate) fn write_string(out: &mut String, text: &str, style: Style) {
    const ESCAPED_BY_GO: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\<>&".contains(&byte)) {
        return out.extend(["\"", text, "\""]);
    }
    for character in Value::from(text).to_string().chars() {
        if style == Style::Go && ESCAPED_BY_GO.contains(&character) {
            out.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            out.push(character);
        }
    }
}

fn write_separator(out: &mut String, separator: char, style: Style) {
    out.push(separator);
    if style != Style::Go {
        out.push(' ');
    }
}

fn write_number(out: &mut String, number: &Number, style: Style) {
    match number.as_f64() {
        Some(float) if style == Style::Go || number.is_f64() => out.push_str(&go_float(float)),
        _ => out.push_str(&number.to_string()),
    }
}

/// A float as Go prints it. The digits come from serde_json, which breaks ties between shortest spellings as Go does.
pub(crate) fn go_float(float: f64) -> String {
    let shortest = Value::from(float).to_string();
    match shortest.split_once('e') {
        None => shortest.strip_suffix(".0").unwrap_or(&shortest).to_owned(),
        Some(_) if (1e-6..1e21).contains(&float.abs()) => float.to_string(),
        Some((digits, exponent)) if exponent.starts_with(['-', '+']) => format!("{digits}e{exponent}"),
        Some((digits, exponent)) => format!("{digits}e+{exponent}"),
    }
}
