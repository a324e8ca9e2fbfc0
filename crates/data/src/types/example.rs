//! An example: one rendered and tokenized conversation, with its split and its augmentations.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tooltune_chat::Conversation;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// The file that the example came from.
    pub source: String,
    /// The index of the example's row in that file, from 0.
    pub row: usize,
    pub split: Split,
    /// A hash of the template that the row was made from, if the row names one.
    pub phrasing: Option<u64>,
    /// The augmentations that were applied to the row. Empty if the row is unchanged.
    pub augmented: Vec<Augmentation>,
    /// The cleaned conversation, as a line of OpenAI's JSONL.
    pub json: String,
    /// The rendered text as the server sends it, without BOS.
    pub text: String,
    /// The byte ranges of `text` that are labels.
    pub label_spans: Vec<Range<usize>>,
    /// The token ids, with BOS where the server adds one.
    pub ids: Vec<u32>,
    /// For each id, whether it is a label. The mask is not shifted.
    pub loss_mask: Vec<bool>,
    /// For a preference row, the JSON of the messages that were rejected in favour of the labelled ones.
    pub rejected: Option<String>,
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

    /// Whether the example only teaches earlier turns of an example before it, whose `json` has the whole conversation.
    pub fn is_earlier_turn(&self) -> bool {
        self.augmented.contains(&Augmentation::EarlierTurn)
    }

    /// The conversation with its rejected completion, if it has one.
    pub fn rejected_conversation(&self) -> Option<Conversation> {
        let completion = parse_stored(self.rejected.as_ref()?).messages;
        let mut conversation = self.conversation();
        conversation.messages.splice(prompt_len(&conversation).., completion);
        Some(conversation)
    }

    /// The range of `ids` of each reply that [`crate::Encoder::taught_replies`] names.
    pub fn reply_ranges(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let runs = self.loss_mask.chunk_by(|a, b| a == b).filter_map(|run| {
            end += run.len();
            run[0].then_some(end - run.len()..end)
        });
        runs.collect()
    }
}

/// The number of messages before the first labelled reply.
pub(crate) fn prompt_len(conversation: &Conversation) -> usize {
    conversation.labelled_replies().next().map_or(conversation.messages.len(), |(at, _)| at)
}

/// Parses a stored conversation. It bypasses the row parsers, since those change and a store's meaning must not.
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
    /// An extra copy of the row, for its source's weight.
    Repeated,
    UnseenToolsRemoved,
    NoTool,
    ToolRemoved,
    ValueWithheld,
    Distractors,
    Renamed,
    /// The text only names the tools. The conversation has them whole.
    NamesOnly,
    Prompt,
    /// The row is under `augment.prompt`, and calls tools that the prompt lacks.
    OwnTools,
    /// Earlier replies under their true prompts, where the format rewrites them in the row's own text.
    EarlierTurn,
}

impl fmt::Display for Augmentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
