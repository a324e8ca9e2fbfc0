//! Whether a value is the expected one, or fits the expected pattern.

use serde_json::Value;

use super::letter_case::Slot;

const ONE_OF: &str = "$oneOf";
const CONTAINS: &str = "$contains";
const OPTIONAL: &str = "$optional";

/// An operator's name and operand, if `pattern` is an object whose one key starts with `$`.
fn operator(pattern: &Value) -> Option<(&str, &Value)> {
    let (name, operand) = pattern.as_object().filter(|object| object.len() == 1)?.iter().next()?;
    name.starts_with('$').then_some((name, operand))
}

fn operands(operand: &Value) -> &[Value] {
    operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice)
}

pub(crate) fn validate(pattern: &Value) -> Result<(), String> {
    match operator(pattern) {
        None if holds_pattern(pattern) => Err(format!(
            "{pattern} has a pattern inside it, but a pattern can only stand for a whole argument"
        )),
        None => Ok(()),
        Some((ONE_OF, Value::Array(options))) if !options.is_empty() => options.iter().try_for_each(validate),
        Some((CONTAINS, parts)) if operands(parts).iter().all(Value::is_string) => Ok(()),
        Some((OPTIONAL, inner)) => validate(inner),
        Some(_) => Err(format!(
            "{pattern} is no pattern: use {ONE_OF} with a list, {CONTAINS} with text, or {OPTIONAL}"
        )),
    }
}

fn holds_pattern(value: &Value) -> bool {
    let is_or_holds_one = |inner: &Value| {
        matches!(operator(inner), Some((ONE_OF | CONTAINS | OPTIONAL, _))) || holds_pattern(inner)
    };
    match value {
        Value::Array(items) => items.iter().any(is_or_holds_one),
        Value::Object(object) => object.values().any(is_or_holds_one),
        _ => false,
    }
}

pub(super) fn is_optional(pattern: &Value) -> bool {
    matches!(operator(pattern), Some((OPTIONAL, _)))
}

/// The literal values that a pattern accepts. Empty if it accepts others too.
pub(crate) fn literals(pattern: &Value) -> Vec<&Value> {
    match operator(pattern) {
        None => vec![pattern],
        Some((ONE_OF, options)) => {
            let each = Vec::from_iter(operands(options).iter().map(literals));
            if each.iter().any(Vec::is_empty) { Vec::new() } else { each.concat() }
        }
        Some(_) => Vec::new(),
    }
}

pub(super) fn fits(value: &Value, pattern: &Value, slot: Slot) -> bool {
    match operator(pattern) {
        Some((ONE_OF, options)) => operands(options).iter().any(|option| fits(value, option, slot)),
        Some((CONTAINS, parts)) => value.as_str().map(str::to_lowercase).is_some_and(|text| {
            operands(parts).iter().filter_map(Value::as_str).all(|part| text.contains(&part.to_lowercase()))
        }),
        Some((OPTIONAL, inner)) => fits(value, inner, slot),
        _ => equals(value, pattern, slot),
    }
}

/// Lenient equality: `1` is `1.0`; text may have blanks around it, be `./text/` or, if prose, differ in case.
pub(super) fn equals(value: &Value, expected: &Value, slot: Slot) -> bool {
    fn plain(text: &str) -> &str {
        let text = text.trim();
        let text = text.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(text);
        text.strip_prefix("./").unwrap_or(text)
    }
    match (value, expected) {
        (Value::String(a), Value::String(b)) => {
            plain(a) == plain(b) || plain(a).to_lowercase() == plain(b).to_lowercase() && !slot.minds_case(b)
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equals(a, b, slot.item()))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equals(a, b, slot.property(key))))
        }
        _ => value == expected,
    }
}
