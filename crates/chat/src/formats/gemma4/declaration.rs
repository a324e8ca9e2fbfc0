//! A tool's declaration. Ollama's renderer keeps less of a schema than its templates see, and this keeps the same.

use serde_json::{Map, Value};

use super::values::{Spelling, braces, go_printed, list, quoted, sorted, value};
use crate::Tool;

/// The renderer takes a parameter of one of these names for a keyword, and skips it.
pub(super) const SKIPPED_NAMES: [&str; 5] = ["description", "type", "properties", "required", "nullable"];

pub(super) fn declaration(tool: &Tool) -> String {
    let mut schema = tool.as_ollama_keeps()["parameters"].take();
    flatten_unions(&mut schema);
    let kind = schema["type"].as_str().filter(|kind| !kind.is_empty());
    let listed = schema["properties"].as_object();
    let parameters = [
        listed.filter(|all| !all.is_empty()).map(properties),
        required(&schema),
        kind.map(|kind| format!("type:{}", quoted(&kind.to_uppercase()))),
    ];
    let parameters = (kind.is_some() || listed.is_some())
        .then(|| format!("parameters:{}", braces(parameters.into_iter().flatten())));
    let description = format!("description:{}", quoted(tool.description()));
    format!("declaration:{}{}", tool.name(), braces([description].into_iter().chain(parameters)))
}

/// Turns each property's union of bare types into one name, spelled as a Python list. Those under `items` stay.
fn flatten_unions(schema: &mut Value) {
    let all = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in all.into_iter().flat_map(Map::values_mut) {
        let mut names = type_names(property);
        let choices = property["anyOf"].as_array().map_or(&[][..], Vec::as_slice);
        let is_bare = |choice: &Value| choice.as_object().is_some_and(|keys| keys.keys().eq(["type"]));
        if names.is_empty() && choices.iter().all(is_bare) {
            for name in choices.iter().flat_map(type_names) {
                names.extend((!names.contains(&name)).then_some(name));
            }
        }
        match &names[..] {
            [] => {}
            [name] => property["type"] = name.as_str().into(),
            several => property["type"] = format!("['{}']", several.join("', '")).into(),
        }
        flatten_unions(property);
    }
}

fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn type_names(schema: &Value) -> Vec<String> {
    schema["type"].as_str().into_iter().chain(strings(&schema["type"])).map(str::to_uppercase).collect()
}

fn type_entry(schema: &Value) -> Option<String> {
    match &type_names(schema)[..] {
        [] => None,
        [name] => Some(format!("type:{}", quoted(name))),
        several => Some(format!("type:{}", list(several.iter().map(|name| quoted(name))))),
    }
}

fn required(schema: &Value) -> Option<String> {
    Some(format!("required:{}", list(strings(schema.get("required")?).map(quoted))))
}

fn properties(all: &Map<String, Value>) -> String {
    let shown =
        sorted(all).filter(|(name, schema)| schema.is_object() && !SKIPPED_NAMES.contains(&name.as_str()));
    format!("properties:{}", braces(shown.map(|(name, schema)| format!("{name}:{}", property(schema)))))
}

fn property(schema: &Value) -> String {
    let names = type_names(schema);
    let is = |kind: &str| names.first().is_some_and(|first| first == kind);
    let description = schema["description"].as_str().filter(|text| !text.is_empty());
    let choices = schema["enum"].as_array().filter(|all| is("STRING") && !all.is_empty());
    let has_items = is("ARRAY") && schema["items"].as_object().is_some_and(|keys| !keys.is_empty());
    // An object without `properties` has its other keywords taken for properties.
    let nested = schema["properties"].as_object().or(schema.as_object()).filter(|_| is("OBJECT"));
    let entries = [
        description.map(|text| format!("description:{}", quoted(text))),
        choices.map(|all| format!("enum:{}", list(all.iter().map(|choice| quoted(&go_printed(choice)))))),
        has_items.then(|| format!("items:{}", items(&schema["items"]))),
        (schema["nullable"] == true).then(|| "nullable:true".to_owned()),
        nested.map(properties),
        required(schema).filter(|_| is("OBJECT") && strings(&schema["required"]).next().is_some()),
        type_entry(schema),
    ];
    braces(entries.into_iter().flatten())
}

/// The schema of an array's items. Unlike a property's, it keeps all its keys.
fn items(schema: &Value) -> String {
    let entries = schema.as_object().into_iter().flat_map(sorted).filter(|(_, item)| !item.is_null());
    braces(entries.map(|(key, item)| match key.as_str() {
        "properties" => properties(item.as_object().unwrap_or(&Map::new())),
        "required" => required(schema).unwrap_or_default(),
        "type" => type_entry(schema).unwrap_or_default(),
        _ => format!("{key}:{}", value(item, Spelling::Schema)),
    }))
}
