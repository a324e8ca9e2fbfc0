//! Saved lists of tools: MCP's `tools/list`, OpenAI's, Nushell's `scope commands`, and our own.

use serde_json::{Deserializer, Map, Value, json};

use tooltune_data::built_in_name;

use super::{Found, log};
use crate::catalog::{ListedTool, Origin, count_namesakes};
use crate::nushell::Command;
use crate::{AgentError, Filter, Result};

pub(super) fn read(items: &[Value], place: &str, filter: &Filter) -> Result<Found> {
    let mut found = Found::default();
    for (number, item) in (1..).zip(items) {
        let listed = if Command::is_listed_in(item) {
            Command::read(item).map(|command| command.listed(&filter.flags))
        } else if let Some(name) = built_in_name(item) {
            found.warnings.push(passed_over(name));
            continue;
        } else {
            listed(item)
        };
        found
            .tools
            .push(listed.map_err(|problem| AgentError::invalid(format!("{place}, tool {number}"), problem))?);
    }
    if items.iter().all(|item| item["origin"].is_null()) {
        count_namesakes(&mut found.tools);
    }
    Ok(found)
}

pub(super) fn passed_over(built_in: &str) -> String {
    format!("`{built_in}` is passed over: it is built into its provider, and has no schema")
}

/// The items of one JSON value or several in a row, such as a listing's pages, and whether the last page has a `nextCursor`.
pub(crate) fn items(text: &str) -> Result<(Vec<Value>, bool), String> {
    // Nushell leaves the escape characters of its coloured examples as they are, which JSON forbids.
    let text = text.trim_start_matches('\u{feff}').replace('\u{1b}', "\\u001b");
    let (mut items, mut is_cut_short) = (Vec::new(), false);
    for page in Deserializer::from_str(&text).into_iter::<Value>() {
        let page = page.map_err(|error| {
            format!("it is not JSON ({error}), nor an OpenAPI document, nor Python with a function")
        })?;
        let page = page.get("result").unwrap_or(&page);
        is_cut_short = page["nextCursor"].is_string();
        let list = ["tools", "functions"].iter().find_map(|&key| page.get(key));
        match list.filter(|_| !log::is_row(page)).unwrap_or(page) {
            Value::Array(listed) => items.extend(listed.iter().flat_map(ungrouped).cloned()),
            one => items.push(one.clone()),
        }
    }
    if items.is_empty() { Err("it lists no tools".into()) } else { Ok((items, is_cut_short)) }
}

/// Gemini lists its functions in groups.
pub(super) fn ungrouped(item: &Value) -> &[Value] {
    let group =
        ["functionDeclarations", "function_declarations"].iter().find_map(|&key| item[key].as_array());
    group.map_or(std::slice::from_ref(item), Vec::as_slice)
}

/// Reads an MCP or OpenAI tool, keeping only what a model is shown.
pub(crate) fn listed(item: &Value) -> Result<ListedTool, String> {
    let tool = item.get("function").unwrap_or(item);
    let name = tool["name"].as_str().ok_or("it has no `name`")?;
    let schema = ["parameters", "inputSchema", "input_schema"].iter().find_map(|&key| tool.get(key));
    let mut schema = schema.filter(|schema| !schema.is_null()).cloned().unwrap_or(json!({"type": "object"}));
    if let Some(keys) =
        schema.as_object_mut().filter(|keys| keys.get("type").is_some_and(|kind| kind == "object"))
    {
        // `$schema` may name a draft that our validator lacks, and tells a model nothing.
        keys.shift_remove("$schema");
        let properties = keys.entry("properties").or_insert(Map::new().into());
        // Ollama refuses the schema `true`; `{}` means the same.
        properties
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(_, one)| **one == true)
            .for_each(|(_, one)| *one = json!({}));
    }
    let description = ["description", "title"].iter().find_map(|&key| tool[key].as_str()).unwrap_or_default();
    let origin = match &item["origin"] {
        Value::Null => Origin {
            name: name.to_owned(),
            category: tool["category"].as_str().map(str::to_owned),
            ..Origin::default()
        },
        origin => serde_json::from_value(origin.clone())
            .map_err(|error| format!("its `origin` is wrong: {error}"))?,
    };
    Ok(ListedTool {
        definition: json!({"name": name, "description": description, "parameters": schema}),
        origin,
        warning: None,
    })
}
