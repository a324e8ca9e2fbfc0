//! Nulls that mean "absent": Arrow pads every struct with the fields of all others, and clients in strict mode send
//! null for each optional argument.

use serde_json::{Map, Value};
use tooltune_chat::{Call, Tool};

use super::{rewrite, types};

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(object) => object.values().any(holds_null),
        _ => value.is_null(),
    }
}

/// Removes the keywords and properties that are null, and says whether there were any.
pub(crate) fn remove_padding(tool: &mut Tool) -> bool {
    if !tool.parameters().is_object() || !holds_null(tool.parameters()) {
        return false;
    }
    let mut definition = tool.definition().clone();
    let Some(parameters) = definition.get_mut("parameters") else { return false };
    rewrite(parameters, &mut |schema| {
        let is_only_null = schema.get("type").is_none_or(|kind| kind == "null");
        schema.retain(|key, value| !value.is_null() || key == "default" || key == "const" && is_only_null);
        for key in ["properties", "$defs", "definitions"] {
            if let Some(Value::Object(named)) = schema.get_mut(key) {
                named.retain(|_, inner| !inner.is_null());
            }
        }
    });
    let unpadded = Tool::from_json(&definition).ok().filter(|unpadded| unpadded != tool);
    unpadded.map(|unpadded| *tool = unpadded).is_some()
}

/// Leaves out each argument, or field of one, that is null where its schema has no place for null. Says whether
/// there was any.
pub fn remove_null_arguments(call: &mut Call, tools: &[Tool]) -> bool {
    let tool = tools
        .iter()
        .find(|tool| tool.name() == call.name)
        .filter(|_| call.arguments.values().any(holds_null));
    tool.is_some_and(|tool| prune_object(&mut call.arguments, &tool.alternatives(tool.parameters()), tool))
}

fn prune_object(object: &mut Map<String, Value>, schemas: &[&Value], tool: &Tool) -> bool {
    let takes_others = schemas
        .iter()
        .any(|schema| matches!(schema["additionalProperties"], Value::Bool(true) | Value::Object(_)));
    let is_closed = !takes_others && schemas.iter().any(|schema| schema["properties"].is_object());
    let mut changed = false;
    object.retain(|key, value| {
        let declared = schemas.iter().filter_map(|schema| schema["properties"].get(key));
        let declared = Vec::from_iter(declared.flat_map(|schema| tool.alternatives(schema)));
        let is_absent =
            value.is_null() && if declared.is_empty() { is_closed } else { !allow_null(&declared) };
        changed |= is_absent || prune(value, &declared, tool);
        !is_absent
    });
    changed
}

fn prune(value: &mut Value, schemas: &[&Value], tool: &Tool) -> bool {
    match value {
        Value::Object(object) => prune_object(object, schemas, tool),
        Value::Array(items) => {
            let declared =
                Vec::from_iter(schemas.iter().flat_map(|schema| tool.alternatives(&schema["items"])));
            items.iter_mut().fold(false, |changed, item| prune(item, &declared, tool) | changed)
        }
        _ => false,
    }
}

fn allow_null(alternatives: &[&Value]) -> bool {
    let names_null = |schema: &&Value| {
        schema["nullable"] == true
            || types(schema).any(|kind| kind == "null")
            || schema.get("const").is_some_and(Value::is_null)
            || schema.get("type").is_none()
                && schema["enum"].as_array().is_some_and(|all| all.contains(&Value::Null))
    };
    let is_unconstrained =
        |schema: &&Value| ["type", "enum", "const"].iter().all(|&key| schema.get(key).is_none());
    alternatives.iter().any(names_null) || alternatives.iter().all(is_unconstrained)
}
