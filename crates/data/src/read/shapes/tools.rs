//! Parses tool lists, and converts their parameters to the JSON Schema that clients send.

use std::path::Path;

use serde_json::{Map, Value, json};
use tooltune_chat::Tool;

use super::{one_or_more, types};
use crate::check::schema;
use crate::types::fault::{Fault, Repairs};
use crate::util::literal::{is_empty, unwrap_string};
use crate::util::spelling::{bare, is_among, misspelled, resembles};
use crate::{DataError, Reason, Repair, read_json_rows};

/// MCP's, Anthropic's and Gemini's names for `parameters`.
const SCHEMA_KEYS: [&str; 4] =
    ["inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema"];
/// The keys under which Gemini groups functions. Each of its built-in tools is an object with one of `GEMINI_TOOLS` as
/// its key.
const GROUP_KEYS: [&str; 2] = ["functionDeclarations", "function_declarations"];
const GEMINI_TOOLS: &str = "googlesearch googlesearchretrieval codeexecution urlcontext googlemaps retrieval";

pub(super) fn tools(value: &Value, repairs: &mut Repairs) -> Result<Vec<Tool>, Fault> {
    let value = unwrap_string(value, "the tool list", repairs)?;
    let mut all = Vec::new();
    for listed in one_or_more(&value, "`tools`")? {
        let listed = unwrap_string(listed, "a tool", repairs)?;
        if let Some(group) = GROUP_KEYS.iter().map(|&key| &listed[key]).find(|group| !group.is_null()) {
            all.extend(tools(group, repairs)?);
        } else if built_in_name(&listed).is_some() {
            repairs.insert(Repair::BuiltInTool);
        } else {
            all.push(tool(listed.get("function").unwrap_or(&listed).clone(), repairs)?);
        }
    }
    Ok(all)
}

/// The name of a provider's own tool, such as a web search, which the provider runs and never describes.
pub fn built_in_name(tool: &Value) -> Option<&str> {
    let mut described = ["function", "description", "parameters"].into_iter().chain(SCHEMA_KEYS);
    let mut keys = tool.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let kind = tool["type"].as_str().filter(|kind| !kind.eq_ignore_ascii_case("function"));
    let name = kind.or_else(|| keys.find(|key| is_among(&bare(key), GEMINI_TOOLS)));
    name.filter(|_| described.all(|key| tool[key].is_null()))
}

fn tool(mut definition: Value, repairs: &mut Repairs) -> Result<Tool, Fault> {
    if let Some(definition) = definition.as_object_mut() {
        standardise(definition, repairs)?;
    }
    let tool =
        Tool::from_json(&definition).map_err(|error| Reason::BadToolSchema.because(error.to_string()))?;
    let is_schema = |(key, value): &(&String, &Value)| {
        !is_empty(value) && (resembles(key, "parameters") || ["schema", "properties"].contains(&key.as_str()))
    };
    match definition.as_object().into_iter().flatten().find(is_schema).filter(|_| tool.parameters().is_null())
    {
        Some((key, _)) => {
            Err(Reason::BadToolSchema.because(format!("a tool's {}", misspelled(key, "parameters"))))
        }
        None => Ok(tool),
    }
}

/// Parses a list of tools as any shape of row holds it, or says what is wrong with it.
pub fn read_tools(value: &Value) -> Result<Vec<Tool>, String> {
    let mut tools = tools(value, &mut Repairs::new()).map_err(|fault| fault.detail)?;
    tools.iter_mut().for_each(|tool| _ = schema::remove_padding(tool));
    Ok(tools)
}

/// Reads a file of tools, or of an object that has `tools`. Null padding is removed later, when a row takes the tools.
pub fn read_tools_file(path: &Path) -> Result<Vec<Tool>, DataError> {
    let mut all = Vec::new();
    for row in read_json_rows(path)? {
        let listed = tools(row.value.get("tools").unwrap_or(&row.value), &mut Repairs::new());
        all.extend(listed.map_err(|fault| DataError::BadFile { file: row.place, problem: fault.detail })?);
    }
    Ok(all)
}

fn standardise(definition: &mut Map<String, Value>, repairs: &mut Repairs) -> Result<(), Fault> {
    for key in SCHEMA_KEYS {
        if let Some(schema) = definition.shift_remove(key)
            && definition.get("parameters").is_none_or(Value::is_null)
        {
            definition.insert("parameters".into(), schema);
        }
    }
    let required = definition.shift_remove("required");
    let Some(parameters) = definition.get_mut("parameters") else { return Ok(()) };
    if parameters.is_string() {
        let read = unwrap_string(parameters, "a tool's `parameters`", repairs);
        *parameters = read.map_err(|fault| Reason::BadToolSchema.because(fault.detail))?.into_owned();
    }
    if let Some(flat) = parameters.as_object().filter(|map| is_flat(map)) {
        *parameters = from_flat(flat, required.as_ref().and_then(Value::as_array));
    } else if types::standardise(parameters) {
        repairs.insert(Repair::TypeNames);
    }
    Ok(())
}

/// Whether `parameters` maps each name to its description, as in xLAM, rather than being a schema.
fn is_flat(parameters: &Map<String, Value>) -> bool {
    let given = || parameters.values().filter(|value| !value.is_null());
    given().count() > 0 && given().all(|value| value["type"].is_string() || value["description"].is_string())
}

/// Converts flat parameters to a schema. Unless the required ones are marked, they are those with no default and no
/// optional type.
fn from_flat(flat: &Map<String, Value>, listed: Option<&Vec<Value>>) -> Value {
    let has_flags = flat.values().any(|parameter| parameter["required"].is_boolean());
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, parameter) in flat.iter().filter(|(_, parameter)| !parameter.is_null()) {
        let spelled = parameter["type"].as_str().unwrap_or_default();
        let is_required = match listed {
            Some(listed) => listed.iter().any(|listed| listed == name),
            None if has_flags => parameter["required"] == true,
            None => parameter.get("default").is_none() && !types::is_optional(spelled),
        };
        required.extend(is_required.then_some(name));
        let mut schema = types::schema_of(spelled).unwrap_or_default();
        let others = parameter
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| *key != "type" && !(*key == "required" && value.is_boolean()));
        schema.extend(others.map(|(key, value)| (key.clone(), value.clone())));
        properties.insert(name.clone(), schema.into());
    }
    let mut schema = json!({"type": "object", "properties": properties, "required": required});
    types::standardise(&mut schema);
    schema
}
