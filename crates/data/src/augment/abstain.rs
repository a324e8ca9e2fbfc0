//! Negative examples: requests that a row's tools must not be called for.
//!
//! Each is added to a row as a further exchange. Beside the row's own call, under the same tools, it shows when not to
//! call. Unlike a separate example it costs few tokens, and displaces no call from a step.

use std::collections::BTreeMap;

use tooltune_chat::{Conversation, Message};

use super::topic::Topic;
use crate::types::example::parse_stored;
use crate::util::seeded::{self, SeededRng};

const NO_TOOL: &str = include_str!("../../../../datasets/no-tool.jsonl");
/// The most exchanges to keep, so that memory does not grow with the data.
const MOST_KEPT: usize = 4096;
const LONGEST_REQUEST: usize = 1000;
/// The most draws in search of an exchange that none of a row's tools could answer.
const TRIES: usize = 32;

const NO_SUCH_TOOL: [&str; 6] = [
    "I don't have a tool for that.",
    "I can't do that with the tools that I have.",
    "I have no tool that does this, so I can't help with it here.",
    "I'm sorry, but none of my tools can do that.",
    "I can't: none of the available tools fits this request.",
    "I would need a different tool for that.",
];

/// Requests with their answers in text, and their topics. They are keyed by hash, so the order of the rows does not
/// matter.
#[derive(Default)]
pub(super) struct Exchanges(BTreeMap<(u64, u128), (Vec<Message>, Topic)>);

impl Exchanges {
    pub fn needing_no_tool() -> Self {
        let exchange =
            |(number, one): (u64, Conversation)| ((number, 0), (one.messages.clone(), Topic::of(&one)));
        Self((0..).zip(NO_TOOL.lines().map(parse_stored)).map(exchange).collect())
    }

    /// Adds a row's first request with a refusal for its answer, if the row answers that request with a call.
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

    /// Inserts a random exchange before or after a row's own, and returns its topic. `None` if the row's tools might
    /// answer every one that was drawn.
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
