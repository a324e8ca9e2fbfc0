//! Rewrites a schema with the few keywords that Ollama passes on to the model.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{SchemaObject, children, texts_of};

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// Limits on inlining. A schema that would grow past them stays as it is.
const MOST_SUBSCHEMAS: usize = 2048;
const MOST_DEPTH: usize = 28;

/// Puts each definition in the place of its `$ref`, unless it holds itself. `oneOf` becomes `anyOf`, constants become
/// an `enum`, and the properties of a union at the root are also listed there.
pub fn inline_schema(schema: &Value) -> Value {
    let inlined = || {
        let mut root = schema.as_object()?.clone();
        let definitions = Vec::from_iter(DEFINITIONS.iter().filter_map(|&key| root.shift_remove_entry(key)));
        if let Some(reference) = root.shift_remove("$ref") {
            fill(&mut root, resolve(schema, reference.as_str()?)?.as_object()?.clone());
        }
        let mut inliner =
            Inliner { root: schema, open: Vec::new(), recursive: HashSet::new(), subschemas: 0 };
        children(&mut root).try_for_each(|inner| inliner.expand(inner, 1))?;
        list_at_root(&mut root);
        let mut root = Value::from(root);
        if !texts_of(&root, "$ref").is_empty() {
            root.as_object_mut()?.extend(definitions);
        }
        texts_of(&root, "$ref").iter().all(|reference| resolve(&root, reference).is_some()).then_some(root)
    };
    inlined().unwrap_or_else(|| schema.clone())
}

fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

/// Adds the keywords that `schema` lacks. Its own description says more than a definition's.
fn fill(schema: &mut SchemaObject, more: SchemaObject) {
    more.into_iter().for_each(|(key, value)| _ = schema.entry(key).or_insert(value));
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references that are being expanded.
    open: Vec<String>,
    recursive: HashSet<String>,
    subschemas: usize,
}

impl Inliner<'_> {
    /// Inlines the references in `schema`. `None` if that would pass the limits.
    fn expand(&mut self, schema: &mut Value, depth: usize) -> Option<()> {
        let Value::Object(schema) = schema else { return Some(()) };
        self.subschemas += 1;
        if self.subschemas > MOST_SUBSCHEMAS || depth > MOST_DEPTH {
            return None;
        }
        children(schema).try_for_each(|inner| self.expand(inner, depth + 1))?;
        if let Some(reference) = schema.get("$ref").and_then(Value::as_str).map(str::to_owned) {
            if let Some(first) = self.open.iter().position(|open| *open == reference) {
                self.recursive.extend(self.open[first..].iter().cloned());
            } else if !self.recursive.contains(&reference) {
                let mut target = resolve(self.root, &reference)?.clone();
                self.open.push(reference.clone());
                self.expand(&mut target, depth + 1)?;
                self.open.pop();
                if let Value::Object(target) = target
                    && !self.recursive.contains(&reference)
                {
                    schema.shift_remove("$ref");
                    fill(schema, target);
                }
            }
        }
        simplify(schema);
        Some(())
    }
}

fn simplify(schema: &mut SchemaObject) {
    // Pydantic 1 wraps a reference in an `allOf` of one item, to give it a description.
    if let Some([Value::Object(only)]) = schema.get("allOf").and_then(Value::as_array).map(Vec::as_slice) {
        let only = only.clone();
        if ["properties", "required"].iter().all(|&key| !(only.contains_key(key) && schema.contains_key(key)))
        {
            schema.shift_remove("allOf");
            fill(schema, only);
        }
    }
    if let Some(constant) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([constant]));
    }
    if !schema.contains_key("anyOf")
        && let Some(Value::Array(choices)) = schema.shift_remove("oneOf")
    {
        fill(schema, union(choices));
    }
}

/// Merges choices into one `enum` if they differ only in that, and else into `anyOf`.
fn union(mut choices: Vec<Value>) -> SchemaObject {
    let mut seen = HashSet::new();
    choices.retain(|choice| seen.insert(choice.to_string()));
    let without_enum = |choice: &Value| {
        let mut rest = choice.as_object()?.clone();
        let values = rest.shift_remove("enum")?.as_array()?.clone();
        rest.shift_remove("title");
        Some((rest, values))
    };
    match (&choices[..], choices.iter().map(without_enum).collect::<Option<Vec<_>>>()) {
        ([Value::Object(only)], _) => only.clone(),
        (_, Some(each)) if !each.is_empty() && each.iter().all(|(rest, _)| *rest == each[0].0) => {
            let mut schema = each[0].0.clone();
            schema.insert("enum".into(), each.into_iter().flat_map(|(_, values)| values).collect());
            schema
        }
        _ => SchemaObject::from_iter([("anyOf".into(), choices.into())]),
    }
}

/// Lists the properties of a root union's branches at the root. The union itself stays, for the check of calls.
fn list_at_root(root: &mut SchemaObject) {
    for keyword in ["allOf", "oneOf", "anyOf"] {
        let Some(branches) = root.get(keyword).and_then(Value::as_array).cloned() else { continue };
        let requires = |branch: &Value, name: &str| {
            branch["required"].as_array().is_some_and(|all| all.contains(&name.into()))
        };
        for name in
            branches.iter().filter_map(|branch| branch["properties"].as_object()).flat_map(SchemaObject::keys)
        {
            let Value::Object(properties) = root.entry("properties").or_insert(json!({})) else { return };
            if properties.contains_key(name) {
                continue;
            }
            let choices = branches.iter().filter_map(|branch| branch["properties"].get(name)).cloned();
            properties.insert(name.clone(), union(choices.collect()).into());
            let requiring = branches.iter().filter(|branch| requires(branch, name)).count();
            if requiring >= if keyword == "allOf" { 1 } else { branches.len() }
                && let Value::Array(required) = root.entry("required").or_insert(json!([]))
                && !required.contains(&name.as_str().into())
            {
                required.push(name.as_str().into());
            }
            root.entry("type").or_insert("object".into());
        }
    }
}
