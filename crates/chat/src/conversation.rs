//! A conversation, whatever shape it was read from and whatever format it is rendered in.

use serde::{Deserialize, Serialize};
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
    /// What a tool returned. `name` is the tool, where the source says.
    ToolResult {
        name: Option<String>,
        content: String,
    },
}

/// One message of the model: reasoning, text, then calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// What the model thought before it answered. It may be empty.
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<Call>,
    /// The loss mask: whether the reply's tokens are labels. False for a reply that is only context.
    pub trainable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Message {
    /// A labelled reply.
    pub fn assistant(text: impl Into<String>, calls: Vec<Call>) -> Self {
        Self::Assistant(Reply { reasoning: String::new(), text: text.into(), calls, trainable: true })
    }
}

impl Conversation {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.messages.iter().flat_map(|message| match message {
            Message::Assistant(reply) => reply.calls.as_slice(),
            _ => &[],
        })
    }

    /// What the user says.
    pub fn requests(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().filter_map(|message| match message {
            Message::User(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// Each labelled reply, with its place among the messages.
    pub fn labelled_replies(&self) -> impl Iterator<Item = (usize, &Reply)> {
        self.messages.iter().enumerate().filter_map(|(index, message)| match message {
            Message::Assistant(reply) if reply.trainable => Some((index, reply)),
            _ => None,
        })
    }

    /// The conversation up to the last of `replies`, with labels on those alone. They are sorted places of messages.
    pub fn with_labels_on(&self, replies: &[usize]) -> Option<Self> {
        let mut messages = self.messages[..=*replies.last()?].to_vec();
        for (index, message) in messages.iter_mut().enumerate() {
            if let Message::Assistant(reply) = message {
                reply.trainable = replies.binary_search(&index).is_ok();
            }
        }
        Some(Self { tools: self.tools.clone(), messages })
    }

    /// The system message that the conversation opens with. A server adds its default only if there is none.
    pub fn system_prompt(&self) -> Option<&str> {
        match self.messages.first()? {
            Message::System(text) => Some(text),
            _ => None,
        }
    }

    /// Puts `text` before the system prompt, or makes it the system prompt if there is none.
    pub fn prepend_system(&mut self, text: &str) {
        match self.messages.first_mut() {
            _ if text.is_empty() => {}
            Some(Message::System(own)) if !own.is_empty() => *own = format!("{text}\n\n{own}"),
            Some(Message::System(own)) => text.clone_into(own),
            _ => self.messages.insert(0, Message::System(text.to_owned())),
        }
    }

    /// Joins each run of assistant messages into one, and says whether there was any.
    ///
    /// The model writes a turn in one go, and Ollama loses the calls of all but the first message of a run.
    pub fn merge_replies(&mut self) -> bool {
        let before = self.messages.len();
        self.messages.dedup_by(|later, earlier| {
            let (Message::Assistant(later), Message::Assistant(earlier)) = (later, earlier) else {
                return false;
            };
            for (first, second) in
                [(&mut earlier.reasoning, &later.reasoning), (&mut earlier.text, &later.text)]
            {
                let gap = if first.is_empty() || second.is_empty() { "" } else { "\n\n" };
                first.extend([gap, second]);
            }
            earlier.calls.append(&mut later.calls);
            earlier.trainable &= later.trainable;
            true
        });
        self.messages.len() < before
    }
}
