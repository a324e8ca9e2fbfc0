//! What Ollama's Python client makes of a tool: it passes each through Pydantic models that know fewer keys than the server.

use serde_json::{Map, Value, json};

use crate::Tool;

const ROOT_KEYS: [&str; 5] = ["type", "$defs", "items", "required", "properties"];
const PROPERTY_KEYS: [&str; 4] = ["type", "items", "description", "enum"];

impl Tool {
    /// The tool as Ollama's Python client sends it.
    pub fn through_python_client(&self) -> Self {
        let mut definition = only(self.definition(), &["name", "description", "parameters"]);
        if let Some(schema) = definition.get_mut("parameters") {
            *schema = only(schema, &ROOT_KEYS);
            if self.parameters().get("type").is_none() {
                schema["type"] = json!("object");
            }
            for property in schema
                .get_mut("properties")
                .and_then(Value::as_object_mut)
                .into_iter()
                .flat_map(Map::values_mut)
            {
                *property = only(property, &PROPERTY_KEYS);
            }
        }
        Self::from_json(&definition).unwrap_or_else(|_| self.clone())
    }

    /// Whether Ollama's Python client changes what the model is shown of the tool.
    pub fn is_changed_by_python_client(&self) -> bool {
        let schema = self.parameters();
        let loses = |property: &Value| {
            property["properties"].is_object()
                || ["anyOf", "required"]
                    .iter()
                    .any(|&key| property[key].as_array().is_some_and(|items| !items.is_empty()))
        };
        schema.as_object().is_some_and(|keys| !keys.contains_key("type"))
            || schema["properties"].as_object().is_some_and(|properties| properties.values().any(loses))
    }
}

/// The entries of `object` under `keys`, less the null ones, which the client also leaves out.
fn only(object: &Value, keys: &[&str]) -> Value {
    let entries = object.as_object().into_iter().flatten();
    Value::Object(
        entries
            .filter(|(key, value)| keys.contains(&key.as_str()) && !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    )
}
