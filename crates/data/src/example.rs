//! One conversation, rendered and tokenized.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_chat::{Conversation, Dialect, Message};

use crate::report::Fault;
use crate::{Augmentation, Encoder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// The file that it came from.
    pub source: String,
    /// Its place among the rows of that file, from 0.
    pub row: usize,
    pub split: Split,
    /// A hash of the template that its row was made from, where the row names one.
    pub phrasing: Option<u64>,
    /// How it was made from that row, if it is not the row as it stands.
    pub augmented: Vec<Augmentation>,
    /// The cleaned conversation, as a line of OpenAI's JSONL.
    pub json: String,
    /// What the server sends, so without BOS.
    pub text: String,
    /// The bytes of `text` that are learned.
    pub label_spans: Vec<Range<usize>>,
    /// With BOS, where the server adds one.
    pub ids: Vec<u32>,
    /// For each id, whether the model learns to write it. Not shifted.
    pub loss_mask: Vec<bool>,
}

/// The part of an [`Example`] that training needs.
pub struct Tokens {
    pub ids: Vec<u32>,
    pub loss_mask: Vec<bool>,
}

impl Example {
    pub fn conversation(&self) -> Conversation {
        parse_own(&self.json)
    }
}

/// Reads what [`Body::json`] holds, as it stands: the readers of rows change, and what a store holds must not.
pub(crate) fn parse_own(json: &str) -> Conversation {
    serde_json::from_str(json)
        .ok()
        .and_then(|row| Conversation::from_json(&row))
        .expect("a checked conversation reads back")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Holdout,
}

impl Split {
    pub const ALL: [Self; 2] = [Self::Train, Self::Holdout];

    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Holdout => "holdout",
        }
    }
}

/// The bulk of an [`Example`].
pub(crate) struct Body {
    pub json: String,
    pub text: String,
    pub label_spans: Vec<Range<usize>>,
    pub ids: Vec<u32>,
    /// The ids of each of `learned_spans`.
    pub label_ids: Vec<Range<usize>>,
}

/// What the summary and the packing need to know of an example.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub tokens: usize,
    pub labelled_tokens: usize,
    pub offers_tools: bool,
    /// Learned replies to a user while tools are on offer.
    pub turns: usize,
    pub turns_without_call: usize,
}

impl Body {
    pub fn new(conversation: &Conversation, encoder: &Encoder, limit: usize) -> Result<(Self, Size), Fault> {
        let rendered = encoder.render(conversation);
        let (ids, label_ids) = encoder.encode(&rendered, limit)?;
        let follows_request =
            |index: usize| matches!(conversation.messages[..index].last(), Some(Message::User(_)));
        let turns = || {
            let replies = conversation.labelled_replies().filter(|_| !conversation.tools.is_empty());
            replies.filter(|&(index, _)| follows_request(index))
        };
        let size = Size {
            tokens: ids.len(),
            labelled_tokens: label_ids.iter().map(Range::len).sum(),
            offers_tools: !conversation.tools.is_empty(),
            turns: turns().count(),
            turns_without_call: turns().filter(|(_, reply)| reply.calls.is_empty()).count(),
        };
        let json = Value::from(conversation.to_json(Dialect::OpenAi)).to_string();
        Ok((Self { json, text: rendered.text, label_spans: rendered.label_spans, ids, label_ids }, size))
    }
}
