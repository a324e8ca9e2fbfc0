//! Requests that a row's tools must not be called for, each with its reply in text.
//!
//! A request that another row answers with its own tools is refused under this row's. The two then differ only in the
//! tool list, so the model cannot learn to refuse a way of asking.

use std::collections::{BTreeMap, HashSet};

use tooltune_chat::{Conversation, Message, ReplyKind, Tool};

use super::topic::{Purpose, Topic};
use crate::util::seeded::{self, SeededRng};

/// The most requests to keep, so that memory does not grow with the data.
const MOST_KEPT: usize = 4096;
const LONGEST_REQUEST: usize = 1000;
/// The most draws in search of a request that none of a row's tools could answer.
const TRIES: usize = 32;
/// The most bytes of tools that are rendered anew for one refusal. No other example shares such a list.
const LONGEST_UNSHARED_TOOLS: usize = 2000;

/// Each opens with a word that questions and answers do not, so that a reply's first token tells which it is. A model that
/// has just said "None" or "That" goes on to make up an answer.
pub const REFUSALS: [&str; 12] = [
    "Sorry, I don't have a tool for that.",
    "Sorry, none of my tools can do that.",
    "Sorry, I can't do that with the tools that I have.",
    "Sorry, that is not something I can do here.",
    "Sorry, but none of the available tools fits this request.",
    "Sorry, my tools are for other things.",
    "Sorry, that would take a different tool than I have.",
    "Sorry, I can't help with that here.",
    "Unfortunately I have no tool that does this.",
    "Unfortunately, I can't help with that: no tool fits.",
    "Unfortunately my tools don't cover that.",
    "Unfortunately, none of my tools is made for that.",
];

pub(super) struct Request {
    text: String,
    /// The reply, if the request needs no tool.
    answer: Option<Message>,
    topic: Topic,
}

impl Request {
    /// The row's requests that it goes on to call a tool for.
    pub fn needing_a_tool(row: &Conversation) -> impl Iterator<Item = Self> {
        fresh_places(row).enumerate().filter_map(|(number, place)| {
            let (request, task) = Self::at(row, place)?;
            // A later request must name its own subject: "And in Paris?" means nothing under other tools.
            let called = task.tools.iter().filter(|tool| task.calls().any(|call| call.name == tool.name()));
            let purposes = Vec::from_iter(called.filter_map(Purpose::of));
            (number == 0 || !Topic::of_request(&request.text).is_outside(&purposes)).then_some(request)
        })
    }

    /// The request at `place` if it leads to a labelled call, and the messages up to that call.
    fn at(row: &Conversation, place: usize) -> Option<(Self, Conversation)> {
        let messages @ [Message::User(text), ..] = &row.messages[place..] else { return None };
        // Questions back may come first. After any other text, a call would be for a later request.
        let answered = messages
            .iter()
            .position(|message| kind(message).is_some_and(|kind| kind != ReplyKind::Question))?;
        let task = Conversation { tools: row.tools.clone(), messages: messages[..=answered].to_vec() };
        let is_labelled_call = task.labelled_replies().any(|(_, reply)| !reply.calls.is_empty());
        (is_labelled_call && text.len() <= LONGEST_REQUEST)
            .then(|| (Self { text: text.clone(), answer: None, topic: Topic::of(&task) }, task))
    }

    pub fn needing_no_tool(row: &Conversation) -> Option<Self> {
        let text = row.requests().next()?.to_owned();
        Some(Self { text, answer: row.messages.last().cloned(), topic: Topic::of(row) })
    }

    fn exchange(&self, rng: &mut SeededRng) -> [Message; 2] {
        let refusal = || Message::assistant(REFUSALS[rng.below(REFUSALS.len())], Vec::new());
        [Message::User(self.text.clone()), self.answer.clone().unwrap_or_else(refusal)]
    }
}

/// Collects a sample of requests by their hashes, so that the order of the rows does not matter.
#[derive(Default)]
pub(super) struct RequestSample(BTreeMap<(u64, u128), Request>);

impl RequestSample {
    pub fn add(&mut self, requests: impl IntoIterator<Item = Request>, content_hash: u128) {
        self.0.extend(
            requests.into_iter().map(|request| ((seeded::hash(request.text.bytes()), content_hash), request)),
        );
        while self.0.len() > MOST_KEPT {
            self.0.pop_last();
        }
    }

    /// The requests whose hashes are not among `held_out`.
    pub fn without(self, held_out: &HashSet<u64>) -> Vec<Request> {
        self.0
            .into_iter()
            .filter(|((hash, _), _)| !held_out.contains(hash))
            .map(|(_, request)| request)
            .collect()
    }
}

/// `row` up to a place where a new request could come, and then one of `requests`. `purposes` are those of its tools, before any renaming.
/// `None` if the tools might answer every request that was drawn.
pub(super) fn with_other_request(
    row: &Conversation,
    purposes: &[Purpose],
    requests: &[Request],
    rng: &mut SeededRng,
) -> Option<Conversation> {
    let mut drawn = (0..TRIES.min(TRIES * requests.len())).map(|_| &requests[rng.below(requests.len())]);
    let request = drawn.find(|request| request.topic.is_outside(purposes))?;
    let at = rng.shuffled(fresh_places(row)).next()?;
    Some(branch(row, at, request.exchange(rng)))
}

/// `row`'s own first request without the tools that it calls, and with their neighbours. `None` if one of those might
/// answer it.
pub(super) fn without_its_tools(row: &Conversation, rng: &mut SeededRng) -> Option<Conversation> {
    let first = fresh_places(row).next()?;
    let (request, _) = Request::at(row, first)?;
    let is_neighbour = |tool: &&Tool| row.calls().all(|call| call.name != tool.name());
    let tools = Vec::from_iter(row.tools.iter().filter(is_neighbour).cloned());
    let bytes: usize = tools.iter().map(|tool| tool.definition().to_string().len()).sum();
    if bytes > LONGEST_UNSHARED_TOOLS || !request.topic.is_outside(&Purpose::of_all(&tools)?) {
        return None;
    }
    Some(Conversation { tools, ..branch(row, first, request.exchange(rng)) })
}

/// The first `shared` messages of `row` as context, and then `exchange`.
pub(super) fn branch(row: &Conversation, shared: usize, exchange: [Message; 2]) -> Conversation {
    let mut messages = row.messages[..shared].to_vec();
    for message in &mut messages {
        if let Message::Assistant(reply) = message {
            reply.trainable = false;
        }
    }
    messages.extend(exchange);
    Conversation { tools: row.tools.clone(), messages }
}

fn kind(message: &Message) -> Option<ReplyKind> {
    if let Message::Assistant(reply) = message { Some(reply.kind()) } else { None }
}

/// The places of the user's messages that answer no question back.
fn fresh_places(row: &Conversation) -> impl Iterator<Item = usize> {
    (0..row.messages.len()).filter(|&place| {
        let before = row.messages[..place].last();
        matches!(row.messages[place], Message::User(_))
            && !matches!(before, Some(Message::User(_)))
            && before.and_then(kind) != Some(ReplyKind::Question)
    })
}

#[cfg(test)]
mod tests {
    use tooltune_chat::ReplyKind;

    #[test]
    fn every_refusal_reads_as_one() {
        for refusal in super::REFUSALS {
            assert_eq!(ReplyKind::of_text(refusal), ReplyKind::Refusal, "{refusal}");
        }
    }
}
