//! Whether a call's values were given. One that nobody gave would teach the model to make values up.

use std::collections::HashSet;

use serde_json::Value;
use tooltune_chat::{Call, Tool};

const NUMBERS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
    sixteen seventeen eighteen nineteen twenty";

/// The words of what the model has been told.
#[derive(Default)]
pub(super) struct Given(HashSet<String>);

impl Given {
    pub fn of(text: &str) -> Self {
        let mut given = Self::default();
        given.add(text);
        given
    }

    pub fn add(&mut self, text: &str) {
        for word in words(text) {
            self.0.extend(NUMBERS.split(' ').position(|name| name == word).map(|number| number.to_string()));
            self.0.insert(word);
        }
    }

    /// Whether each word of a text or a number was given, in any order: a path may be put together from its parts.
    pub fn has(&self, value: &Value) -> bool {
        words(spelled(value).trim_end_matches(".0")).all(|word| self.0.contains(&word))
    }

    /// The texts and numbers of a call that were not given, and are none of the choices that its tool lists.
    pub fn lacks<'a>(&self, call: &'a Call, tool: Option<&Tool>) -> Vec<&'a Value> {
        let is_choice = |value| tool.is_some_and(|tool| lists(tool.parameters(), value));
        call.arguments
            .values()
            .flat_map(leaves)
            .filter(|value| !self.has(value) && !is_choice(value))
            .collect()
    }
}

/// In lower case. Scripts that are written without spaces get a word for each character.
pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|c: char| !c.is_alphanumeric());
    let words = runs.flat_map(|run| {
        let is_apart = |c: char| c >= '\u{2e80}';
        run.split(is_apart).chain(run.matches(is_apart))
    });
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

pub(super) fn spelled(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The texts and numbers in a value.
pub(super) fn leaves(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values().flat_map(leaves).collect(),
        Value::String(_) | Value::Number(_) => vec![value],
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// A request's words without the values of `calls`.
pub(super) fn phrasing<'a>(request: &str, calls: impl IntoIterator<Item = &'a Call>) -> String {
    let mut values = Given::default();
    let arguments = calls.into_iter().flat_map(|call| call.arguments.values());
    arguments.flat_map(leaves).for_each(|value| values.add(&spelled(value)));
    Vec::from_iter(words(request).filter(|word| !values.0.contains(word))).join(" ")
}

fn lists(schema: &Value, value: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(|item| lists(item, value)),
        Value::Object(entries) => entries.iter().any(|(key, inner)| {
            ["enum", "const", "default"].contains(&key.as_str()) && leaves(inner).contains(&value)
                || lists(inner, value)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_given_by_its_words_or_by_its_tool() {
        let tool = json!({"name": "f", "parameters": {"properties": {"by": {"enum": ["size"]}}}});
        let arguments =
            json!({"a": ["docs/A.txt", "b.txt"], "by": "size", "n": 5, "m": 50, "c": "東京", "all": true});
        let call = Call { name: "f".into(), arguments: arguments.as_object().unwrap().clone() };
        let lacking = Given::of("Five of a.txt in docs, 私は東京へ")
            .lacks(&call, Some(&Tool::from_json(&tool).unwrap()));
        assert_eq!(lacking, [&json!("b.txt"), &json!(50)]);
    }
}
