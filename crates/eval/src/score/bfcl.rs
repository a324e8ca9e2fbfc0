//! BFCL's rules for matching a value against a parameter's possible values.
//!
//! The rules are odd in places, and are kept so that scores can be set beside published ones: the tests hold
//! them to the `bfcl-eval` package.

use serde_json::Value;

/// A value's Python type.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Whole,
    Float,
    Flag,
    List,
    Map,
    Nothing,
}

impl Kind {
    fn of(value: &Value) -> Self {
        match value {
            Value::String(_) => Self::Text,
            Value::Number(number) if number.is_f64() => Self::Float,
            Value::Number(_) => Self::Whole,
            Value::Bool(_) => Self::Flag,
            Value::Array(_) => Self::List,
            Value::Object(_) => Self::Map,
            Value::Null => Self::Nothing,
        }
    }

    fn declared(schema: &Value) -> Option<Self> {
        Some(match schema["type"].as_str()? {
            "integer" => Self::Whole,
            "float" | "number" => Self::Float,
            "boolean" => Self::Flag,
            "array" | "tuple" => Self::List,
            "dict" | "object" => Self::Map,
            _ => Self::Text,
        })
    }

    /// The type of the first possible value. It may not be the declared one, as when a variable's name is expected.
    fn shown_by(options: &[Value]) -> Option<Self> {
        options.iter().find(|&option| option != "").map(Self::of)
    }
}

/// A list's items. An empty string counts as an empty list, which lets an optional list be given as `[]`.
fn items(value: &Value) -> Option<&[Value]> {
    if value == "" { Some(&[]) } else { value.as_array().map(Vec::as_slice) }
}

pub(super) fn is_optional(options: &Value) -> bool {
    options.as_array().is_some_and(|options| options.iter().any(|option| option == ""))
}

pub(super) fn fits(value: &Value, options: &Value, schema: &Value) -> bool {
    let (options, declared) =
        (items(options).unwrap_or_default(), Kind::declared(schema).unwrap_or(Kind::Text));
    let item_kind = Kind::declared(&schema["items"]).filter(|_| declared == Kind::List);
    // A whole number will do for a float, though not inside a list.
    let kind = if declared == Kind::Float && value.is_number() { Kind::Float } else { Kind::of(value) };
    let (shown, given) = (Kind::shown_by(options), items(value).unwrap_or_default());

    let has_items_like = |option: &Value| {
        let (Some(item_kind), Some(option)) = (item_kind, option.as_array()) else { return true };
        given.iter().map(Kind::of).all(|kind| kind == item_kind || Some(kind) == Kind::shown_by(option))
    };
    let is_as_declared = kind == declared && options.iter().any(has_items_like);
    if !is_as_declared || shown.is_some_and(|shown| shown != declared) {
        let is_as_shown = kind != declared && shown == Some(kind);
        return (is_as_declared || is_as_shown) && options.iter().any(|option| equals(value, option));
    }
    options.iter().any(|option| match declared {
        Kind::Map => map_fits(value, option),
        Kind::List => items(option).is_some_and(|wanted| {
            let item_fits = if item_kind == Some(Kind::Map) { map_fits } else { resembles };
            wanted.len() == given.len()
                && given.iter().zip(wanted).all(|(item, wanted)| item_fits(item, wanted))
        }),
        _ => resembles(value, option),
    })
}

/// Whether an object matches `option`, which lists the possible values of each key.
fn map_fits(value: &Value, option: &Value) -> bool {
    let (Some(given), Some(wanted)) = (value.as_object(), option.as_object()) else { return false };
    let is_possible = |(key, value): (&String, &Value)| {
        wanted
            .get(key)
            .and_then(items)
            .is_some_and(|options| options.iter().any(|option| resembles(value, option)))
    };
    given.iter().all(is_possible)
        && wanted.iter().all(|(key, options)| given.contains_key(key) || is_optional(options))
}

/// Equality that ignores case, spaces and some punctuation, but only in strings that are not nested.
fn resembles(value: &Value, option: &Value) -> bool {
    let plain = |text: &str| {
        text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "").to_lowercase().replace('\'', "\"")
    };
    match (value, option) {
        (Value::String(a), Value::String(b)) => plain(a) == plain(b),
        _ => equals(value, option),
    }
}

/// Python's `==`, for which `1`, `1.0` and `True` are one value.
fn equals(a: &Value, b: &Value) -> bool {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equals(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equals(a, b)))
        }
        _ if Kind::of(a) == Kind::of(b) => a == b,
        _ => number(a).is_some() && number(a) == number(b),
    }
}
