//! What a server would hide from the model, or refuse, of a schema that is valid.

use serde_json::Value;
use tooltune_chat::{Server, Tool};

use super::texts_of;

/// Keywords that Ollama drops from a property, which hides what the property holds.
const HIDING: [&str; 4] = ["$ref", "oneOf", "allOf", "const"];

/// The keyword of the tool's schema that `server` cannot serve, in words, if there is one.
pub fn serving_problem(tool: &Tool, server: Server) -> Option<String> {
    let schema = tool.parameters();
    match server {
        Server::Ollama => {
            let is_hidden = tool.properties().any(|(name, _)| schema["properties"].get(name).is_none());
            let at_root = HIDING
                .into_iter()
                .chain(["anyOf", "then"])
                .find(|&key| is_hidden && schema.get(key).is_some());
            at_root.or_else(|| hiding_keyword(schema)).map(|keyword| format!("`{keyword}`"))
        }
        Server::LlamaServer => {
            let is_anchored = |pattern: &&str| pattern.starts_with('^') && pattern.ends_with('$');
            let pattern = texts_of(schema, "pattern").into_iter().find(|pattern| !is_anchored(pattern));
            pattern.map(|pattern| format!("the `pattern` `{pattern:.64}`"))
        }
    }
}

/// The first keyword that Ollama would drop from the properties and choices of `schema`. It passes `items` and `$defs`
/// on whole.
fn hiding_keyword(schema: &Value) -> Option<&'static str> {
    let properties = schema["properties"].as_object().into_iter().flat_map(|named| named.values());
    properties.chain(schema["anyOf"].as_array().into_iter().flatten()).find_map(|inner| {
        let hides = |&key: &&str| inner.get(key).is_some() && (key != "const" || inner["enum"].is_null());
        let dangles = || texts_of(&inner["items"], "$ref").iter().any(|to| to.starts_with("#/definitions/"));
        HIDING
            .into_iter()
            .find(hides)
            .or_else(|| dangles().then_some("$ref"))
            .or_else(|| hiding_keyword(inner))
    })
}
