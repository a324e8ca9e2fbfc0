//! Validates and rewrites tools' JSON Schemas, as Pydantic, zod and Arrow write them.

mod cost;
mod inline;
mod nulls;
mod served;
mod validation;

use serde_json::{Map, Value};
use tooltune_chat::Tool;

use crate::util::literal::structure;
pub use inline::inline_schema;
pub use nulls::remove_null_arguments;
pub(crate) use nulls::remove_padding;
pub use served::serving_problem;
pub(crate) use validation::{Validity, validate};
pub use validation::{argument_problem, schema_problem};

/// A JSON Schema or subschema that is an object, by keyword.
pub(crate) type SchemaObject = Map<String, Value>;

/// The schemas that stand directly inside `schema`.
pub(crate) fn children(schema: &mut SchemaObject) -> impl Iterator<Item = &mut Value> {
    schema.iter_mut().flat_map(|(key, inner)| match (key.as_str(), inner) {
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
            named.values_mut().collect()
        }
        ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
            listed.iter_mut().collect()
        }
        (
            "items" | "additionalProperties" | "propertyNames" | "contains" | "not" | "if" | "then" | "else",
            one,
        ) => {
            vec![one]
        }
        _ => Vec::new(),
    })
}

/// Calls `edit` on `schema` and then on each schema inside it.
fn rewrite(schema: &mut Value, edit: &mut impl FnMut(&mut SchemaObject)) {
    if let Value::Object(schema) = schema {
        edit(schema);
        children(schema).for_each(|inner| rewrite(inner, edit));
    }
}

/// Every string that `keyword` has, anywhere in `schema`.
fn texts_of<'a>(schema: &'a Value, keyword: &str) -> Vec<&'a str> {
    let mut found = Vec::new();
    let mut open = vec![schema];
    while let Some(value) = open.pop() {
        found.extend(value[keyword].as_str());
        open.extend(
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values)),
        );
    }
    found
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

/// Converts an argument that is bare text, from a table's cell or between tags, to the type that its tool declares.
/// Text that is not of that type stays text, for the check of the call to report.
pub(crate) fn typed_argument(tool: &Tool, name: &str, text: &str) -> Value {
    let declared =
        tool.properties().filter(|&(key, _)| key == name).flat_map(|(_, schema)| tool.alternatives(schema));
    let mut kinds = Vec::new();
    let mut choices = Vec::new();
    for schema in declared {
        kinds.extend(types(schema));
        choices.extend(schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")));
    }
    let text_value = Value::from(text);
    let bare = text.trim().to_lowercase();
    if kinds.contains(&"string") || choices.contains(&&text_value) {
        return text_value;
    }
    let parsed = match bare.as_str() {
        "yes" | "1" if kinds == ["boolean"] => Some(true.into()),
        "no" | "0" if kinds == ["boolean"] => Some(false.into()),
        _ => structure(&text_value).map(|value| value.into_owned()).or_else(|| bare.parse().ok()),
    };
    match parsed {
        // Spreadsheets and pandas write the whole numbers of a column with gaps as `3.0`.
        Some(Value::Number(number)) if kinds.contains(&"integer") && number.is_f64() => {
            bare.trim_end_matches('0').trim_end_matches('.').parse::<i64>().map_or(number.into(), Value::from)
        }
        Some(value) if !value.is_string() => value,
        _ => text_value,
    }
}
