//! Saved lists of tools: MCP's `tools/list`, OpenAI's, Nushell's `scope commands`, and our own.

use serde_json::{Deserializer, Map, Value, json};

use crate::catalog::{ListedTool, Origin, count_namesakes};
use crate::nushell::Command;
use crate::{AgentError, Catalog, Filter, Result};

/// Reads a tool list from one JSON value or several in a row, such as a listing's pages. Errors name `place`.
pub fn read_listing(text: &str, place: &str, filter: &Filter) -> Result<Catalog> {
    let (items, is_cut_short) = items(text).map_err(|problem| AgentError::invalid(place, problem))?;
    let read = |(number, item): (usize, &Value)| {
        let listed = if Command::is_listed_in(item) {
            Command::read(item).map(|command| command.listed(&filter.flags))
        } else {
            listed(item)
        };
        listed.map_err(|problem| AgentError::invalid(format!("{place}, tool {number}"), problem))
    };
    let mut all = (1..).zip(&items).map(read).collect::<Result<Vec<_>>>()?;
    if items.iter().all(|item| item["origin"].is_null()) {
        count_namesakes(&mut all);
    }
    let mut catalog = Catalog::new(all, filter);
    catalog.warnings.extend(is_cut_short.then(|| {
        format!("{place} ends in a `nextCursor`, so its server has more tools; --mcp gets them all")
    }));
    Ok(catalog)
}

/// The items of all pages, and whether the last page has a `nextCursor`.
pub(crate) fn items(text: &str) -> Result<(Vec<Value>, bool), String> {
    // Nushell leaves the escape characters of its coloured examples as they are, which JSON forbids.
    let text = text.trim_start_matches('\u{feff}').replace('\u{1b}', "\\u001b");
    let (mut items, mut is_cut_short) = (Vec::new(), false);
    for page in Deserializer::from_str(&text).into_iter::<Value>() {
        let page = page.map_err(|error| format!("it is not JSON: {error}"))?;
        let page = page.get("result").unwrap_or(&page);
        is_cut_short = page["nextCursor"].is_string();
        match ["tools", "functions"].iter().find_map(|&key| page.get(key)).unwrap_or(page) {
            Value::Array(listed) => items.extend_from_slice(listed),
            one => items.push(one.clone()),
        }
    }
    if items.is_empty() { Err("it lists no tools".into()) } else { Ok((items, is_cut_short)) }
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
            namesake: 0,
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
