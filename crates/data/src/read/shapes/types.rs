//! Converts Python's and Gemini's type names to JSON Schema's.

use serde_json::{Value, json};

use crate::check::schema::{SchemaObject, children};

const STANDARD: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
/// The longest type name that is converted, which also bounds its nesting.
const LONGEST_NAME: usize = 200;

/// Rewrites every type in `schema` that has a standard name, and says whether there was any.
pub(super) fn standardise(schema: &mut Value) -> bool {
    let Some(schema) = schema.as_object_mut() else { return false };
    // Ollama's Python client sends a union as "integer, string", and the model is shown just that.
    let is_standard = |names: &str| names.split(", ").all(|name| STANDARD.contains(&name));
    let spelled = schema.get("type").and_then(Value::as_str).filter(|names| !is_standard(names));
    let mut changed = false;
    if let Some(standard) = spelled.and_then(schema_of) {
        schema.shift_remove("type");
        for (key, value) in standard {
            schema.entry(key).or_insert(value);
        }
        changed = true;
    }
    children(schema).fold(changed, |changed, inner| standardise(inner) | changed)
}

pub(super) fn is_optional(spelled: &str) -> bool {
    let spelled = spelled.to_lowercase();
    spelled.contains("optional") || spelled.contains("default")
}

/// The schema for a type name such as `List[int]` or `str, optional`. `None` if the name is not known.
pub(super) fn schema_of(spelled: &str) -> Option<SchemaObject> {
    if spelled.len() > LONGEST_NAME {
        return None;
    }
    let name = parts(spelled)[0].to_lowercase();
    let (outer, inner) = match name.strip_suffix(']').and_then(|name| name.split_once('[')) {
        Some((outer, inner)) => (outer, parts(inner)),
        None => (name.as_str(), Vec::new()),
    };
    let mut inner: Vec<_> = inner
        .into_iter()
        .filter(|&name| name != "...")
        .map(|name| schema_of(name).unwrap_or_default())
        .collect();
    inner.dedup();
    let kind = match outer.trim_start_matches("typing.") {
        "str" | "string" => "string",
        "int" | "integer" => "integer",
        "float" | "double" | "number" => "number",
        "bool" | "boolean" => "boolean",
        "list" | "tuple" | "set" | "sequence" | "array" => "array",
        "dict" | "mapping" | "object" => "object",
        "none" | "null" => "null",
        "any" => return Some(SchemaObject::new()),
        "optional" => return inner.pop(),
        "union" if !inner.is_empty() => {
            return Some(SchemaObject::from_iter([("anyOf".into(), json!(inner))]));
        }
        _ => return None,
    };
    let mut schema = SchemaObject::from_iter([("type".into(), kind.into())]);
    if let ("array", [items]) = (kind, &inner[..])
        && !items.is_empty()
    {
        schema.insert("items".into(), items.clone().into());
    }
    Some(schema)
}

/// Splits at the commas that stand outside brackets.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_types_become_json_schema() {
        let list = |items| json!({"type": "array", "items": items});
        let [integer, number] = ["integer", "number"].map(|name| json!({"type": name}));
        for (spelled, expected) in [
            ("str, optional, default='a, b'", json!({"type": "string"})),
            ("STRING", json!({"type": "string"})),
            ("Optional[int]", integer.clone()),
            ("List[List[int]], optional", list(list(integer.clone()))),
            ("Tuple[float, float]", list(number.clone())),
            ("Tuple[int, str]", json!({"type": "array"})),
            ("List[Union[int, float]]", list(json!({"anyOf": [integer, number]}))),
            ("Dict[str, int]", json!({"type": "object"})),
            ("any", json!({})),
            ("Callable[[float], float]", json!(null)),
            ("List[int", json!(null)),
        ] {
            assert_eq!(json!(schema_of(spelled)), expected, "{spelled}");
        }
    }

    #[test]
    fn a_parameter_named_type_and_a_default_are_left_alone() {
        let mut schema =
            json!({"type": "dict", "properties": {"type": {"type": "str", "default": {"type": "int"}}}});
        assert!(standardise(&mut schema) && !standardise(&mut schema));
        assert_eq!(
            schema,
            json!({"type": "object", "properties": {"type": {"type": "string", "default": {"type": "int"}}}})
        );
    }
}
