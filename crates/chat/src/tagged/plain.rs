//! A conversation with tools as plain messages, for a server that takes no tools.

use super::syntax::{TOOLS_PREAMBLE, write_reply};
use crate::text::opening_len;
use crate::{Conversation, Message, Server, Tool};

impl Conversation {
    /// The conversation with its tools, calls and results spelled out as text in Hermes tags.
    pub fn as_tagged_text(&self) -> Self {
        let as_text = |message: &Message| match message {
            Message::Assistant(reply) => {
                let mut text = String::from("\n");
                write_reply(&mut text, reply, &[], Server::Ollama);
                Message::assistant(&text[1..], Vec::new())
            }
            Message::ToolResult { content, .. } => {
                Message::User(format!("<tool_response>\n{content}\n</tool_response>"))
            }
            other => other.clone(),
        };
        let mut messages = Vec::from_iter(self.messages.iter().map(as_text));
        if !self.tools.is_empty() {
            let lines =
                Vec::from_iter([TOOLS_PREAMBLE].into_iter().chain(self.tools.iter().map(Tool::ollama_json)));
            messages.insert(opening_len(&messages), Message::System(lines.join("\n")));
        }
        // Many templates insist that the roles take turns.
        messages.dedup_by(|later, earlier| {
            let (gap, later, earlier) = match (later, earlier) {
                (Message::System(later), Message::System(earlier)) => ("\n\n", later, earlier),
                (Message::User(later), Message::User(earlier)) => ("\n", later, earlier),
                _ => return false,
            };
            earlier.extend([gap, later]);
            true
        });
        Self { tools: Vec::new(), messages }
    }
}
