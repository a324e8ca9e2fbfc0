//! Gives tools and parameters names that mean nothing, so that only their descriptions tell them apart.

use std::collections::HashMap;

use serde_json::{Map, Value};
use tooltune_chat::{Conversation, Message, Tool};

use crate::util::seeded::SeededRng;

type Names = HashMap<String, String>;

/// Renames tools and parameters, and says whether any was. One that has no description, or is named in a text, keeps
/// its name.
pub(super) fn rename(conversation: &mut Conversation, rng: &mut SeededRng) -> bool {
    let prose = prose(conversation);
    let offered = conversation.tools.clone();
    let mut renamed = false;
    for (index, tool) in offered.iter().enumerate() {
        let is_unique = offered.iter().filter(|other| other.name() == tool.name()).count() == 1;
        if !is_unique || tool.description().is_empty() || is_named_in(&prose, tool.name()) {
            continue;
        }
        let name = fresh_name(rng, |name| conversation.tools.iter().any(|tool| tool.name() == name));
        let parameters = parameter_names(tool, &prose, rng);
        let Ok(new) = Tool::from_json(&definition(tool, &name, &parameters)) else { continue };
        conversation.tools[index] = new;
        conversation
            .messages
            .iter_mut()
            .for_each(|message| rename_in_message(message, tool.name(), &name, &parameters));
        renamed = true;
    }
    renamed
}

/// All the prose of a conversation: its messages, and the descriptions of its tools and parameters.
fn prose(conversation: &Conversation) -> String {
    let said = conversation.messages.iter().filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(text.as_str()),
        Message::Assistant(reply) => Some(&reply.text),
        Message::ToolResult { .. } => None,
    });
    let described = conversation.tools.iter().flat_map(|tool| {
        properties(tool).filter_map(|(_, schema)| schema["description"].as_str()).chain([tool.description()])
    });
    Vec::from_iter(said.chain(described)).join("\n")
}

fn properties(tool: &Tool) -> impl Iterator<Item = (&String, &Value)> {
    tool.parameters()["properties"].as_object().into_iter().flatten()
}

/// Whether `prose` mentions `name`. A plain word such as `city` counts only in quotation marks.
fn is_named_in(prose: &str, name: &str) -> bool {
    if name.chars().all(char::is_lowercase) {
        ['`', '\'', '"'].iter().any(|quote| prose.contains(&format!("{quote}{name}{quote}")))
    } else {
        prose.contains(name)
    }
}

fn parameter_names(tool: &Tool, prose: &str, rng: &mut SeededRng) -> Names {
    let mut names = Names::new();
    for (old, schema) in properties(tool) {
        if schema["description"].as_str().is_some_and(|text| !text.is_empty()) && !is_named_in(prose, old) {
            let new = fresh_name(rng, |name| {
                names.values().chain(properties(tool).map(|(old, _)| old)).any(|taken| taken == name)
            });
            names.insert(old.clone(), new);
        }
    }
    names
}

/// An unused random name of two or three syllables, such as `kemu` or `dalo_ri`.
fn fresh_name(rng: &mut SeededRng, is_taken: impl Fn(&str) -> bool) -> String {
    loop {
        let mut syllable = || {
            String::from_iter(
                [&b"bdfgklmnprstvz"[..], b"aeiou"]
                    .map(|letters| char::from(letters[rng.below(letters.len())])),
            )
        };
        let word = syllable() + &syllable();
        let tail = syllable();
        let name = if rng.chance(0.5) { word } else { format!("{word}_{tail}") };
        if !is_taken(&name) {
            return name;
        }
    }
}

fn rekey(object: &mut Map<String, Value>, names: &Names) {
    *object = std::mem::take(object)
        .into_iter()
        .map(|(key, value)| (names.get(&key).cloned().unwrap_or(key), value))
        .collect();
}

fn definition(tool: &Tool, name: &str, parameters: &Names) -> Value {
    let mut definition = tool.definition().clone();
    definition["name"] = name.into();
    if let Some(Value::Object(properties)) = definition.pointer_mut("/parameters/properties") {
        rekey(properties, parameters);
    }
    for required in
        definition.pointer_mut("/parameters/required").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if let Some(new) = required.as_str().and_then(|old| parameters.get(old)) {
            *required = new.as_str().into();
        }
    }
    definition
}

fn rename_in_message(message: &mut Message, old: &str, new: &str, parameters: &Names) {
    match message {
        Message::Assistant(reply) => {
            for call in reply.calls.iter_mut().filter(|call| call.name == old) {
                new.clone_into(&mut call.name);
                rekey(&mut call.arguments, parameters);
            }
        }
        // Hermes' results name their tool.
        Message::ToolResult { content, .. } => {
            for (key, quote) in [("\"name\": ", '"'), ("'name': ", '\'')] {
                *content = content
                    .replace(&format!("{key}{quote}{old}{quote}"), &format!("{key}{quote}{new}{quote}"));
            }
        }
        Message::System(_) | Message::User(_) => {}
    }
}
