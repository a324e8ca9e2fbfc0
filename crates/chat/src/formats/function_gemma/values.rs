//! Values and schemas in FunctionGemma's notation: keys bare and sorted, strings between `<escape>`s.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::syntax::ESCAPE;
use crate::Tool;
use crate::json::{self, Style};

/// The templates cannot change a letter's case, so only these type names are put in upper case.
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

fn string(text: &str) -> String {
    [ESCAPE, text, ESCAPE].concat()
}

fn braces<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let entries = BTreeMap::from_iter(entries).into_iter().map(|(key, value)| format!("{key}:{value}"));
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

pub(super) fn object(entries: &Map<String, Value>) -> String {
    braces(entries.iter().map(|(key, item)| (key.as_str(), value(item))))
}

fn value(item: &Value) -> String {
    match item {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(value)).join(",")),
        Value::Object(entries) => object(entries),
        scalar => {
            let mut text = String::new();
            json::write(&mut text, scalar, Style::Call);
            text
        }
    }
}

/// A tool's declaration, made from the part of its schema that Ollama keeps.
pub(super) fn declaration(tool: &Tool) -> String {
    let served = tool.as_ollama_keeps();
    let schema = &served["parameters"];
    let has_properties = schema["properties"].as_object().is_some_and(|all| !all.is_empty());
    let parameters = Vec::from_iter(
        [
            has_properties.then(|| ("properties", properties(&schema["properties"]))),
            list(schema, "required"),
            (schema["type"] != "").then(|| ("type", type_of(schema))),
        ]
        .into_iter()
        .flatten(),
    );
    let parameters = (!parameters.is_empty()).then(|| ("parameters", braces(parameters)));
    let entries = [("description", string(tool.description()))].into_iter().chain(parameters);
    format!("declaration:{}{}", tool.name(), braces(entries))
}

fn properties(all: &Value) -> String {
    braces(all.as_object().into_iter().flatten().map(|(name, schema)| (name.as_str(), property(schema))))
}

fn property(schema: &Value) -> String {
    let kind = type_of(schema);
    let entries = [
        Some(("description", string(schema["description"].as_str().unwrap_or_default()))),
        list(schema, "enum"),
        schema["items"]
            .as_object()
            .filter(|keys| !keys.is_empty())
            .map(|_| ("items", items(&schema["items"]))),
        (kind == string("OBJECT")).then(|| ("properties", properties(&schema["properties"]))),
        list(schema, "required"),
        Some(("type", kind)),
    ];
    braces(entries.into_iter().flatten())
}

/// The schema of an array's items. Unlike a property's, it keeps all its keys.
fn items(schema: &Value) -> String {
    let entries = schema.as_object().into_iter().flatten().filter(|(_, item)| !item.is_null());
    braces(entries.map(|(key, item)| match key.as_str() {
        "properties" => ("properties", properties(item)),
        "type" => ("type", type_of(schema)),
        other => (other, value(item)),
    }))
}

fn list(schema: &Value, key: &'static str) -> Option<(&'static str, String)> {
    schema[key].as_array().filter(|items| !items.is_empty()).map(|_| (key, value(&schema[key])))
}

/// A schema's type, or the first of its several.
fn type_of(schema: &Value) -> String {
    let name = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default();
    string(&if TYPES.contains(&name) { name.to_uppercase() } else { name.to_owned() })
}
