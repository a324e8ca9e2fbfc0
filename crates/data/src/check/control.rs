//! Rejects text that contains a control token, with which it could forge a turn.

use serde_json::{Map, Value};
use tooltune_chat::{Conversation, Message, Reply};

use crate::Reason;
use crate::types::fault::Fault;

/// Strings that a server reads as structure wherever they stand.
pub(crate) struct ControlTokens {
    pub tokens: Vec<String>,
    first_bytes: [bool; 256],
}

impl ControlTokens {
    pub fn new(tokens: impl IntoIterator<Item = String>) -> Self {
        let tokens: Vec<_> = tokens.into_iter().filter(|token| !token.trim().is_empty()).collect();
        let mut first_bytes = [false; 256];
        for token in &tokens {
            first_bytes[usize::from(token.as_bytes()[0])] = true;
        }
        Self { tokens, first_bytes }
    }

    pub fn refuse_in(&self, conversation: &Conversation) -> Result<(), Fault> {
        let in_tools = conversation.tools.iter().find_map(|tool| self.in_value(tool.definition()));
        match in_tools.or_else(|| conversation.messages.iter().find_map(|message| self.in_message(message))) {
            Some(token) => Err(Reason::ControlToken.because(format!("its text spells `{token}`"))),
            None => Ok(()),
        }
    }

    /// Whether a message spells a token. Unlike [`Self::refuse_in`], it lets a reply spell a call's tag as text.
    pub fn are_in(&self, message: &Message) -> bool {
        match message {
            Message::Assistant(reply) if reply.calls.is_empty() => {
                self.in_text(&reply.reasoning).or(self.in_text(&reply.text)).is_some()
            }
            _ => self.in_message(message).is_some(),
        }
    }

    fn in_message(&self, message: &Message) -> Option<&str> {
        match message {
            Message::System(text) | Message::User(text) | Message::ToolResult { content: text, .. } => {
                self.in_text(text)
            }
            // The server would parse this tag as a call, which no check has validated.
            Message::Assistant(reply) if reply.text.contains("<tool_call>") => Some("<tool_call>"),
            Message::Assistant(reply) if reply.reasoning.contains("</think>") => Some("</think>"),
            Message::Assistant(Reply { reasoning, text, calls, .. }) => {
                let in_calls = || calls.iter().find_map(|call| self.in_object(&call.arguments));
                self.in_text(reasoning).or(self.in_text(text)).or_else(in_calls)
            }
        }
    }

    fn in_value(&self, value: &Value) -> Option<&str> {
        match value {
            Value::String(text) => self.in_text(text),
            Value::Array(items) => items.iter().find_map(|item| self.in_value(item)),
            Value::Object(object) => self.in_object(object),
            _ => None,
        }
    }

    fn in_object(&self, object: &Map<String, Value>) -> Option<&str> {
        object.iter().find_map(|(key, value)| self.in_text(key).or_else(|| self.in_value(value)))
    }

    fn in_text(&self, text: &str) -> Option<&str> {
        let bytes = text.as_bytes();
        let mut starts = (0..bytes.len()).filter(|&at| self.first_bytes[usize::from(bytes[at])]);
        let token =
            starts.find_map(|at| self.tokens.iter().find(|token| bytes[at..].starts_with(token.as_bytes())));
        token.map(String::as_str)
    }
}
