//! A captured system prompt and tool list, to train under what a client will really send.

use std::path::Path;

use serde_json::{Value, json};
use tooltune_chat::{Conversation, Message, Tool};

use crate::util::literal::is_empty;
use crate::{Augmentation, DataError, read_text, read_tools};

const BUILTIN: &str = "builtin:agent";
const AGENT_SYSTEM: &str = include_str!("../../../../datasets/agent-prompt.md");
const AGENT_TOOLS: &str = include_str!("../../../../datasets/agent-tools.json");

pub(crate) struct Prompt {
    system: String,
    tools: Vec<Tool>,
}

impl Prompt {
    /// Reads the JSON of a chat request, of which the system messages and the tools count, or else plain text.
    pub fn read(spec: &str) -> Result<Self, DataError> {
        let bad = |problem: String| DataError::BadFile { file: format!("{spec} (augment.prompt)"), problem };
        let parse = |text| {
            serde_json::from_str::<Value>(text).map_err(|error| bad(format!("it is not valid JSON: {error}")))
        };
        if spec == BUILTIN {
            return Ok(Self {
                system: AGENT_SYSTEM.trim_end().to_owned(),
                tools: read_tools(&parse(AGENT_TOOLS)?).map_err(bad)?,
            });
        }
        let text = read_text(Path::new(spec))?;
        let prompt = if text.trim_start().starts_with('{') {
            Self::of_request(&parse(&text)?).map_err(bad)?
        } else {
            Self { system: text.trim().to_owned(), tools: Vec::new() }
        };
        if prompt.system.is_empty() && prompt.tools.is_empty() {
            return Err(bad("it has no system prompt and no tools".into()));
        }
        Ok(prompt)
    }

    fn of_request(request: &Value) -> Result<Self, String> {
        let is_system = |message: &&Value| {
            message["role"]
                .as_str()
                .is_some_and(|role| ["system", "developer"].contains(&role.to_lowercase().as_str()))
        };
        let systems = request["messages"].as_array().into_iter().flatten().take_while(is_system);
        let contents = [&request["system"]].into_iter().chain(systems.map(|message| &message["content"]));
        // The row parser is not used here: a tool list in the system text is what the client sends, so it must stay.
        let parts = contents
            .flat_map(|content| content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice));
        let texts = parts.filter(|part| !is_empty(part)).map(|part| {
            part.as_str()
                .or(part["text"].as_str())
                .ok_or("a system message is neither text nor a list of text parts")
        });
        Ok(Self {
            system: texts.collect::<Result<Vec<_>, _>>()?.join("\n\n"),
            tools: read_tools(&request["tools"])?,
        })
    }

    pub fn to_json(&self) -> Value {
        json!([self.system, Vec::from_iter(self.tools.iter().map(Tool::definition))])
    }

    /// Prepends the system prompt, and replaces the row's tools with the prompt's, matching names in any letter case.
    /// Tools that the row calls and the prompt lacks are appended.
    pub(super) fn put_before(&self, conversation: &mut Conversation) -> Vec<Augmentation> {
        conversation.prepend_system(&self.system);
        if self.tools.is_empty() {
            return vec![Augmentation::Prompt];
        }
        for message in &mut conversation.messages {
            let Message::Assistant(reply) = message else { continue };
            for call in &mut reply.calls {
                let namesakes =
                    self.tools.iter().map(Tool::name).filter(|name| name.eq_ignore_ascii_case(&call.name));
                if let Some(name) = namesakes.max_by_key(|&name| name == call.name) {
                    call.name = name.to_owned();
                }
            }
        }
        let mut own = std::mem::take(&mut conversation.tools);
        own.retain(|tool| {
            conversation.calls().any(|call| call.name == tool.name())
                && self.tools.iter().all(|other| other.name() != tool.name())
        });
        conversation.tools = [&self.tools[..], &own].concat();
        [Augmentation::Prompt]
            .into_iter()
            .chain((!own.is_empty()).then_some(Augmentation::OwnTools))
            .collect()
    }
}
