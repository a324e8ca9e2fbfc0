//! Bounds the work of a validation before it starts. With `$ref`, a small schema can take exponential time or exhaust
//! the stack.

use serde_json::{Map, Value};
use tooltune_chat::Tool;

/// The budget of a validation, in applications of a schema to a value: this base, and `STEPS_A_VALUE` for each value.
const BASE_STEPS: usize = 20_000;
const STEPS_A_VALUE: usize = 50;
const MOST_DEPTH: usize = 200;

pub(super) enum Obstacle {
    TooCostly(String),
    /// A `$ref` that is no pointer into the schema, and so may lead anywhere.
    UnknownReference(String),
}

/// Fails if validating `arguments` could exceed the budget. It follows every branch that a validator might.
pub(super) fn bound(tool: &Tool, arguments: &Value) -> Result<(), Obstacle> {
    let most = BASE_STEPS + STEPS_A_VALUE * size(arguments);
    Walk { tool, most, steps: 0 }.apply(tool.parameters(), arguments, 0)
}

fn size(value: &Value) -> usize {
    1 + inner_values(value).map(size).sum::<usize>()
}

fn inner_values(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

struct Walk<'a> {
    tool: &'a Tool,
    most: usize,
    steps: usize,
}

impl Walk<'_> {
    fn apply(&mut self, schema: &Value, value: &Value, depth: usize) -> Result<(), Obstacle> {
        let Value::Object(keywords) = schema else { return Ok(()) };
        self.steps += 1;
        if depth > MOST_DEPTH {
            return Err(Obstacle::TooCostly(format!("its `$ref`s lead over {MOST_DEPTH} levels deep")));
        } else if self.steps > self.most {
            let most = self.most;
            return Err(Obstacle::TooCostly(format!(
                "its unions of `$ref`s take over {most} steps to check"
            )));
        }
        let tool = self.tool;
        let mut apply = |schema, value| self.apply(schema, value, depth + 1);
        for (keyword, inner) in keywords {
            match (keyword.as_str(), inner) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(reference)) => {
                    let target = tool.resolve(reference);
                    apply(target.ok_or_else(|| Obstacle::UnknownReference(reference.clone()))?, value)?
                }
                ("anyOf" | "oneOf" | "allOf" | "dependencies" | "dependentSchemas", _) => {
                    inner_values(inner).try_for_each(|branch| apply(branch, value))?
                }
                ("not" | "if" | "then" | "else", _) => apply(inner, value)?,
                ("properties", _) => value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .try_for_each(|(key, field)| apply(&inner[key], field))?,
                ("items" | "prefixItems", Value::Array(each)) => {
                    each.iter().zip(inner_values(value)).try_for_each(|(schema, item)| apply(schema, item))?
                }
                ("patternProperties", _) => {
                    for schema in inner_values(inner) {
                        inner_values(value).try_for_each(|field| apply(schema, field))?;
                    }
                }
                ("propertyNames", _) => inner_values(value).try_for_each(|_| apply(inner, &Value::Null))?,
                (
                    "items"
                    | "additionalItems"
                    | "additionalProperties"
                    | "contains"
                    | "unevaluatedItems"
                    | "unevaluatedProperties",
                    _,
                ) => inner_values(value).try_for_each(|item| apply(inner, item))?,
                _ => {}
            }
        }
        Ok(())
    }
}
