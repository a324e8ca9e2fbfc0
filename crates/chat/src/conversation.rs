//! A conversation, whatever shape it was read from and whatever format it is rendered in.

use serde_json::{Map, Value};

use crate::Tool;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub tools: Vec<Tool>,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    System(String),
    User(String),
    Assistant(Reply),
    /// What a tool returned. `name` is the tool, where the source says; it is not rendered.
    ToolResult {
        name: Option<String>,
        content: String,
    },
}

/// One message of the model: text, then calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    /// False for a reply that is only context.
    pub learned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Message {
    /// A reply that is learned.
    pub fn assistant(text: impl Into<String>, calls: Vec<Call>) -> Self {
        Self::Assistant(Reply { text: text.into(), calls, learned: true })
    }
}

impl Conversation {
    /// Joins each run of assistant messages into one, and says whether there was any.
    ///
    /// The model writes a turn in one go, and Ollama loses the calls of all but the first message of a run.
    pub fn merge_replies(&mut self) -> bool {
        let before = self.messages.len();
        self.messages.dedup_by(|later, earlier| {
            let (Message::Assistant(later), Message::Assistant(earlier)) = (later, earlier) else {
                return false;
            };
            if !earlier.text.is_empty() && !later.text.is_empty() {
                earlier.text.push_str("\n\n");
            }
            earlier.text.push_str(&later.text);
            earlier.calls.append(&mut later.calls);
            earlier.learned &= later.learned;
            true
        });
        self.messages.len() < before
    }
}
