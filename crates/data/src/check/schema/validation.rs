//! Validates a call's arguments against its tool's JSON Schema.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use boon::{CompileError, Compiler, Draft, Format, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Map, Value, json};
use tooltune_chat::Tool;

use super::cost::{self, Obstacle};
use super::{SchemaObject, rewrite};

const LOCATION: &str = "tool:///parameters";
/// Values of `format`, none of which is enforced: Ollama never shows one to the model, and tools that say `time` do
/// take "10:00".
const FORMATS: &str = "date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri iri-reference \
    json-pointer period relative-json-pointer time uri uri-reference uri-template uuid";
/// Keywords that forbid no value. Schemas that differ only in these share a validator.
const ANNOTATIONS: [&str; 3] = ["description", "title", "default"];
/// The limit on subschemas, since compiling takes time quadratic in their number.
const MOST_SUBSCHEMAS: usize = 4096;
/// The most compiled schemas to cache. One with a large pattern takes megabytes.
const MOST_CACHED: usize = 256;

pub(crate) enum Validity {
    Valid,
    /// The first way in which the arguments break the schema.
    Broken(String),
    /// Why the arguments were not checked: the schema is not valid JSON Schema.
    Unchecked(String),
    /// Why the schema is past the limits.
    Refused(String),
}

pub(crate) fn validate(tool: &Tool, arguments: &Map<String, Value>) -> Validity {
    if tool.parameters().is_null() {
        return Validity::Valid;
    }
    let mut schema = tool.parameters().clone();
    let mut subschemas = 0;
    rewrite(&mut schema, &mut |schema| {
        subschemas += 1;
        schema.retain(|key, _| !ANNOTATIONS.contains(&key.as_str()));
        admit_nullable(schema);
    });
    if subschemas > MOST_SUBSCHEMAS {
        return Validity::Refused(format!("it has over {MOST_SUBSCHEMAS} subschemas"));
    }
    let arguments = Value::from(arguments.clone());
    match cost::bound(tool, &arguments) {
        Ok(()) => {}
        Err(Obstacle::TooCostly(problem)) => return Validity::Refused(problem),
        Err(Obstacle::UnknownReference(to)) => {
            return Validity::Unchecked(format!("`$ref` leads out of it, to `{to}`"));
        }
    }
    match cached(&schema).get_or_init(|| compile_what_compiles(schema)) {
        Ok((schemas, schema)) => schemas
            .validate(&arguments, *schema)
            .map_or_else(|error| Validity::Broken(describe(&error)), |()| Validity::Valid),
        Err(problem) => Validity::Unchecked(problem.clone()),
    }
}

/// Why a tool's parameters cannot be checked, if they cannot.
pub fn schema_problem(tool: &Tool) -> Option<String> {
    match validate(tool, &Map::new()) {
        Validity::Unchecked(problem) | Validity::Refused(problem) => Some(problem),
        Validity::Valid | Validity::Broken(_) => None,
    }
}

/// How a value breaks the schema of its parameter, whatever the other arguments are.
pub fn argument_problem(tool: &Tool, name: &str, value: &Value) -> Option<String> {
    let problem = |(_, schema): (&str, &Value)| {
        let mut alone = json!({"properties": {name: schema}});
        for key in ["$defs", "definitions"] {
            alone[key] = tool.parameters().get(key).cloned().unwrap_or(json!({}));
        }
        let tool = Tool::from_json(&json!({"name": tool.name(), "parameters": alone})).ok()?;
        match validate(&tool, &Map::from_iter([(name.to_owned(), value.clone())])) {
            Validity::Broken(violation) => Some(violation),
            _ => None,
        }
    };
    // Under a union at the root, one branch that takes it is enough.
    tool.properties().filter(|&(key, _)| key == name).map(problem).min().flatten()
}

/// Rewrites `nullable`, OpenAPI's and Gemini's way to allow null, as an `anyOf`.
fn admit_nullable(schema: &mut SchemaObject) {
    if schema.get("nullable") == Some(&true.into()) {
        schema.shift_remove("nullable");
        // Definitions stay where pointers expect them.
        let (kept, own): (SchemaObject, SchemaObject) = std::mem::take(schema)
            .into_iter()
            .partition(|(key, _)| ["$defs", "definitions", "$schema"].contains(&key.as_str()));
        *schema = kept;
        schema.insert("anyOf".into(), json!([own, {"type": "null"}]));
    }
}

type Compiled = Result<(Schemas, SchemaIndex), String>;

/// The cache entry for a schema's validator, which the first thread to need it fills.
fn cached(schema: &Value) -> Arc<OnceLock<Compiled>> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<OnceLock<Compiled>>>>> = LazyLock::new(Mutex::default);
    let key = schema.to_string();
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.len() >= MOST_CACHED && !cache.contains_key(&key) {
        // Evict one arbitrary entry, which keeps most of a working set that is a little too large.
        cache.extract_if(|_, _| true).next();
    }
    Arc::clone(cache.entry(key).or_default())
}

/// Compiles a schema, leaving out the patterns that Rust cannot compile: those with look-arounds or back-references.
fn compile_what_compiles(mut schema: Value) -> Compiled {
    compile(schema.clone()).or_else(|_| {
        let compiles = |pattern: &str| compile(json!({"pattern": pattern})).is_ok();
        rewrite(&mut schema, &mut |schema| {
            schema.retain(|key, value| key != "pattern" || value.as_str().is_none_or(compiles));
            let patterns = schema.get("patternProperties").and_then(Value::as_object);
            if patterns.is_some_and(|patterns| !patterns.keys().all(|pattern| compiles(pattern))) {
                schema
                    .retain(|key, _| !["patternProperties", "additionalProperties"].contains(&key.as_str()));
            }
        });
        compile(schema)
    })
}

fn compile(schema: Value) -> Compiled {
    let mut compiler = Compiler::new();
    let mut schemas = Schemas::new();
    // The draft that most tools are written to. With no loaders, a `$ref` reaches no file and no host.
    compiler.set_default_draft(Draft::V7);
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    FORMATS.split(' ').for_each(|name| compiler.register_format(Format { name, func: |_| Ok(()) }));
    let explain = |error| match error {
        CompileError::ValidationError { src, .. } => describe(&src),
        other => other.to_string(),
    };
    compiler.add_resource(LOCATION, schema).map_err(explain)?;
    let schema = compiler.compile(LOCATION, &mut schemas).map_err(explain)?;
    Ok((schemas, schema))
}

fn describe(error: &ValidationError) -> String {
    match (error.causes.first(), error.instance_location.to_string()) {
        (Some(cause), _) => describe(cause),
        (None, place) if place.is_empty() => error.kind.to_string(),
        (None, place) => format!("`{}`: {}", &place[1..], error.kind),
    }
}
