//! Requests that a row's tools must not be called for.
//!
//! Each joins the row as a further exchange. Beside the row's own call, under the same tools, it shows where the line
//! is; and unlike an example of its own it costs few tokens, and takes no call's place in a step.

use std::collections::BTreeMap;

use tooltune_chat::{Conversation, Message};

use super::topic::Topic;
use crate::types::example::parse_stored;
use crate::util::seeded::{self, SeededRng};

const NO_TOOL: &str = include_str!("../../../../datasets/no-tool.jsonl");
/// So that memory does not grow with the data.
const MOST_KEPT: usize = 4096;
const LONGEST_REQUEST: usize = 1000;
/// Draws for an exchange that none of a row's tools could answer.
const TRIES: usize = 32;

const NO_SUCH_TOOL: [&str; 6] = [
    "I don't have a tool for that.",
    "I can't do that with the tools that I have.",
    "I have no tool that does this, so I can't help with it here.",
    "I'm sorry, but none of my tools can do that.",
    "I can't: none of the available tools fits this request.",
    "I would need a different tool for that.",
];

/// Each is a request and its answer in text, with what it is about. By hashes, so that the order of the rows has no say.
#[derive(Default)]
pub(super) struct Exchanges(BTreeMap<(u64, u128), (Vec<Message>, Topic)>);

impl Exchanges {
    pub fn needing_no_tool() -> Self {
        let exchange =
            |(number, one): (u64, Conversation)| ((number, 0), (one.messages.clone(), Topic::of(&one)));
        Self((0..).zip(NO_TOOL.lines().map(parse_stored)).map(exchange).collect())
    }

    /// Takes the first request of a row that answers it with a call, as it is answered where that tool is missing.
    pub fn add_refusal(&mut self, row: &Conversation, content_hash: u128) {
        let system_messages =
            row.messages.iter().take_while(|message| matches!(message, Message::System(_))).count();
        let [request @ Message::User(text), Message::Assistant(reply), ..] = &row.messages[system_messages..]
        else {
            return;
        };
        if reply.trainable && !reply.calls.is_empty() && text.len() <= LONGEST_REQUEST {
            let hash = seeded::hash(text.bytes());
            let refusal = Message::assistant(NO_SUCH_TOOL[hash as usize % NO_SUCH_TOOL.len()], Vec::new());
            let topic = Topic::of(&Conversation {
                tools: row.tools.clone(),
                messages: row.messages[..system_messages + 2].to_vec(),
            });
            self.0.insert((hash, content_hash), (vec![request.clone(), refusal], topic));
        }
        if self.0.len() > MOST_KEPT {
            self.0.pop_last();
        }
    }

    /// Puts one before or after a row's own exchanges, and returns its topic. `None` if the row's tools might answer any.
    pub fn insert_into(&self, row: &mut Conversation, rng: &mut SeededRng) -> Option<&Topic> {
        let mut drawn = rng.shuffled(self.0.values()).take(TRIES);
        let (exchange, topic) = drawn.find(|(_, topic)| topic.is_unanswerable_by(&row.tools))?;
        drop(drawn);
        let awaits_result =
            matches!(row.messages.last(), Some(Message::Assistant(reply)) if !reply.calls.is_empty());
        let first_request = row.messages.iter().position(|message| matches!(message, Message::User(_)))?;
        let at = if rng.chance(0.5) || awaits_result { first_request } else { row.messages.len() };
        row.messages.splice(at..at, exchange.iter().cloned());
        Some(topic)
    }
}
