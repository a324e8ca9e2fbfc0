//! One conversation, rendered and tokenized.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tooltune_chat::Conversation;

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
        parse_stored(&self.json)
    }
}

/// Reads what [`ExampleBody::json`] holds, as it stands: the readers of rows change, and what a store holds must not.
pub(crate) fn parse_stored(json: &str) -> Conversation {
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

const EVALUATION_SPLITS: [&str; 11] = [
    "test",
    "testing",
    "validation",
    "valid",
    "val",
    "dev",
    "eval",
    "holdout",
    "heldout",
    "held-out",
    "held_out",
];

pub(crate) fn is_evaluation_split(name: &str) -> bool {
    EVALUATION_SPLITS.iter().any(|known| known.eq_ignore_ascii_case(name.trim()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Augmentation {
    /// A further copy, for its source's weight.
    Repeated,
    UnseenToolsRemoved,
    NoTool,
    ToolRemoved,
    Distractors,
    Renamed,
    Prompt,
    /// Under a prompt, with tools that the prompt lacks.
    OwnTools,
}

impl fmt::Display for Augmentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
