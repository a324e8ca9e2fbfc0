//! Tools, and what is left of their schemas once Ollama has read them into its Go structs.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::Server;
use crate::json::{self, Style};

type Object = Map<String, Value>;

/// A tool that Ollama accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    name: String,
    definition: Value,
    ollama_json: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tool's `{path}` must be {expected}")]
pub struct SchemaError {
    path: String,
    expected: &'static str,
}

impl Tool {
    /// Reads `{"name", "description", "parameters"}`, bare or under `function` as OpenAI writes it.
    pub fn from_json(tool: &Value) -> Result<Self, SchemaError> {
        let definition = tool.get("function").unwrap_or(tool);
        let function = Field { value: definition, path: "function".to_owned() };
        function.object()?;
        if definition.get("function").is_some() {
            return Err(function.get("function").wrong("left out"));
        }
        let name = function.get("name").string()?;
        if name.is_empty() {
            return Err(function.get("name").wrong("a name"));
        }

        let mut served = Object::new();
        served.insert("name".into(), name.into());
        served.insert("description".into(), function.get("description").string()?.into());
        served.insert("parameters".into(), parameters(&function.get("parameters"))?);
        let mut ollama_json = String::new();
        json::write_object(&mut ollama_json, &served, Style::Go);
        Ok(Self { name: name.to_owned(), definition: definition.clone(), ollama_json })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name, description and parameters, exactly as they were given.
    pub fn definition(&self) -> &Value {
        &self.definition
    }

    pub fn description(&self) -> &str {
        lookup(&self.definition, "description").as_str().unwrap_or_default()
    }

    /// The JSON Schema of the arguments, or null.
    pub fn parameters(&self) -> &Value {
        lookup(&self.definition, "parameters")
    }

    pub fn required(&self) -> impl Iterator<Item = &str> {
        lookup(self.parameters(), "required").as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// What a `$ref` points to, if it points into this tool's schema.
    pub fn resolve(&self, reference: &str) -> Option<&Value> {
        self.parameters().pointer(reference.strip_prefix('#')?)
    }

    /// A part of this tool's schema, and each other that a `$ref` or a union in it applies to the same value.
    pub fn alternatives<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let (mut all, mut followed, mut done) = (vec![schema], HashSet::new(), 0);
        while let Some(&schema) = all.get(done) {
            let reference = schema["$ref"].as_str().filter(|&reference| followed.insert(reference));
            all.extend(reference.and_then(|reference| self.resolve(reference)));
            all.extend(
                ["anyOf", "oneOf", "allOf"].iter().filter_map(|&key| schema[key].as_array()).flatten(),
            );
            all.extend(["then", "else"].iter().filter_map(|&key| schema.get(key)));
            done += 1;
        }
        all
    }

    /// Each parameter and its schema, also under a `$ref` or a union at the root.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &Value)> {
        let listed = self
            .alternatives(self.parameters())
            .into_iter()
            .filter_map(|schema| lookup(schema, "properties").as_object());
        listed.flatten().map(|(name, schema)| (name.as_str(), schema))
    }

    /// Whether the schema lists this argument, or says in so many words that it takes others.
    pub fn declares(&self, argument: &str) -> bool {
        self.alternatives(self.parameters()).into_iter().any(|schema| {
            lookup(schema, "properties").get(argument).is_some()
                || matches!(schema["additionalProperties"], Value::Bool(true) | Value::Object(_))
        })
    }

    /// The paths of the schema's keys that Ollama does not pass on to the model.
    pub fn dropped_by_ollama(&self) -> Vec<String> {
        missing(self.parameters(), &self.as_ollama_keeps()["parameters"], "")
    }

    /// The tool as Ollama hands it to a template.
    pub(crate) fn as_ollama_keeps(&self) -> Value {
        self.ollama_json.parse().unwrap_or_default()
    }

    /// The tool as `server` hands it to a template, under `function` as OpenAI writes it.
    pub(crate) fn wrapped(&self, server: Server) -> Value {
        let function = if server == Server::Ollama { self.as_ollama_keeps() } else { self.as_declared() };
        json!({"type": "function", "function": function})
    }

    /// The tool as llama-server hands it to a template.
    pub(crate) fn as_declared(&self) -> Value {
        let parameters =
            Some(self.parameters().clone()).filter(|schema| !schema.is_null()).unwrap_or(json!({}));
        json!({"name": self.name, "description": self.description(), "parameters": parameters})
    }

    /// The arguments in the only order that llama-server's grammar lets a model write.
    pub(crate) fn in_grammar_order(&self, arguments: &Object) -> Value {
        in_grammar_order(&arguments.clone().into(), self.parameters())
    }

    /// What `{{ json .Function }}` prints.
    pub(crate) fn ollama_json(&self) -> &str {
        &self.ollama_json
    }
}

fn missing(given: &Value, kept: &Value, path: &str) -> Vec<String> {
    let is_empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    let in_key = |(key, value): (&String, &Value)| match kept.get(key).unwrap_or(lookup(kept, key)) {
        Value::Null if !is_empty(value) => vec![format!("{path}{key}")],
        kept => missing(value, kept, &format!("{path}{key}.")),
    };
    match given {
        Value::Object(object) => object.iter().flat_map(in_key).collect(),
        Value::Array(items) => {
            (0..items.len()).flat_map(|at| missing(&items[at], &kept[at], &format!("{path}{at}."))).collect()
        }
        _ => Vec::new(),
    }
}

/// Sorts each level of `value`: the required keys, then the optional ones, each as they are declared; then any others.
fn in_grammar_order(value: &Value, schema: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| in_grammar_order(item, &schema["items"])).collect(),
        Value::Object(object) => {
            let mut entries = Vec::from_iter(object);
            entries.sort_by_key(|&(key, _)| {
                let place =
                    schema["properties"].as_object().and_then(|all| all.keys().position(|name| name == key));
                let is_required =
                    schema["required"].as_array().is_some_and(|all| all.iter().any(|name| name == key));
                (place.is_none(), !is_required, place)
            });
            entries
                .into_iter()
                .map(|(key, value)| (key, in_grammar_order(value, &schema["properties"][key])))
                .collect()
        }
        _ => value.clone(),
    }
}

fn parameters(schema: &Field) -> Result<Value, SchemaError> {
    schema.object()?;
    let mut out = Object::new();
    out.insert("type".into(), schema.get("type").string()?.into());
    keep(&mut out, "$defs", sorted(schema.get("$defs").value));
    keep(&mut out, "items", sorted(schema.get("items").value));
    keep_list(&mut out, "required", schema.get("required").strings()?);
    let mut properties = properties(&schema.get("properties"))?;
    if let Value::Object(properties) = &mut properties {
        properties.sort_keys();
    }
    out.insert("properties".into(), properties);
    Ok(out.into())
}

fn properties(properties: &Field) -> Result<Value, SchemaError> {
    let Some(object) = properties.object()? else { return Ok(Value::Null) };
    object.iter().map(|(name, value)| Ok((name, property(&properties.child(name, value))?))).collect()
}

fn property(schema: &Field) -> Result<Value, SchemaError> {
    schema.object()?;
    let mut out = Object::new();
    let choices = schema.get("anyOf").list()?;
    keep_list(&mut out, "anyOf", choices.iter().map(property).collect::<Result<_, _>>()?);

    let kind = schema.get("type");
    match kind.value {
        // Go reads a null type as the empty name.
        Value::Null if schema.value.get("type").is_none() => {}
        Value::Array(names) if names.len() != 1 => keep_list(&mut out, "type", kind.strings()?),
        Value::Array(_) => keep(&mut out, "type", kind.strings()?.remove(0)),
        _ => keep(&mut out, "type", kind.string()?.into()),
    }

    keep(&mut out, "items", sorted(schema.get("items").value));
    let description = schema.get("description").string()?;
    if !description.is_empty() {
        out.insert("description".into(), description.into());
    }
    keep_list(&mut out, "enum", schema.get("enum").list()?.iter().map(|item| sorted(item.value)).collect());
    keep(&mut out, "properties", properties(&schema.get("properties"))?);
    keep_list(&mut out, "required", schema.get("required").strings()?);
    Ok(out.into())
}

fn keep(out: &mut Object, key: &str, value: Value) {
    if !value.is_null() {
        out.insert(key.to_owned(), value);
    }
}

fn keep_list(out: &mut Object, key: &str, items: Vec<Value>) {
    if !items.is_empty() {
        out.insert(key.to_owned(), items.into());
    }
}

/// What Go holds untyped keeps every key, sorted at every level.
fn sorted(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}

/// Go matches the keys of a struct in any letter case, and the last match wins.
fn lookup<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut entries = object.as_object().into_iter().flatten();
    entries.rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

/// A part of a schema, read as Go reads it: null is the empty value of every type.
struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    fn get(&self, key: &str) -> Self {
        self.child(key, lookup(self.value, key))
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        Self { value, path: format!("{}.{key}", self.path) }
    }

    fn object(&self) -> Result<Option<&'a Object>, SchemaError> {
        match self.value {
            Value::Null => Ok(None),
            Value::Object(object) => Ok(Some(object)),
            _ => Err(self.wrong("an object")),
        }
    }

    fn string(&self) -> Result<&'a str, SchemaError> {
        match self.value {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            _ => Err(self.wrong("a string")),
        }
    }

    fn list(&self) -> Result<Vec<Self>, SchemaError> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items
                .iter()
                .enumerate()
                .map(|(index, item)| self.child(&index.to_string(), item))
                .collect()),
            _ => Err(self.wrong("a list")),
        }
    }

    fn strings(&self) -> Result<Vec<Value>, SchemaError> {
        self.list()?.iter().map(|item| item.string().map(Value::from)).collect()
    }

    fn wrong(&self, expected: &'static str) -> SchemaError {
        SchemaError { path: self.path.clone(), expected }
    }
}
