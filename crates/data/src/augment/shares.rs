//! Chooses how many negatives to add, where the config leaves that open, from the kinds of reply that the data has.

use std::collections::BTreeMap;

use tooltune_chat::{Conversation, Format, Message, ReplyKind};

use super::topic::split;
use crate::{Augment, Augmentation, Share};

/// Each negative, the kind of reply that it teaches, and how many such replies data should have for each call.
const WANTED: [(Augmentation, ReplyKind, f64); 3] = [
    (Augmentation::ToolRemoved, ReplyKind::Refusal, 1.0),
    (Augmentation::ValueWithheld, ReplyKind::Question, 0.25),
    (Augmentation::NoTool, ReplyKind::Answer, 0.1),
];
/// Data that has this share of what is wanted does not lack the kind.
const ENOUGH: f64 = 0.5;

/// Rows of many requests get several negatives of a kind each, up to this.
const MOST_FOR_A_ROW: f64 = 4.0;

/// Words that few requests in English do without, and that other languages lack.
const ENGLISH: &str =
    "and are can could find get how make my need please show that the this what when which with would you";
const LEAST_SHARE_IN_ENGLISH: f64 = 1.0 / 3.0;

/// Counts of the training rows that offer tools.
#[derive(Default)]
pub(super) struct Census {
    rows: usize,
    rows_in_english: usize,
    /// The labelled replies to a request.
    replies: BTreeMap<ReplyKind, usize>,
}

impl Census {
    pub fn count(&mut self, row: &Conversation) {
        if row.tools.is_empty() {
            return;
        }
        let is_english = |word: String| ENGLISH.split(' ').any(|english| english == word);
        self.rows += 1;
        self.rows_in_english += usize::from(row.requests().flat_map(split).any(is_english));
        for (at, reply) in row.labelled_replies() {
            if matches!(row.messages[..at].last(), Some(Message::User(_))) {
                *self.replies.entry(reply.kind()).or_default() += 1;
            }
        }
    }

    /// How many of each negative a row gets, on average.
    pub fn shares(&self, augment: &Augment, format: Format) -> [(Augmentation, f64); 3] {
        let replies = |kind| self.replies.get(&kind).copied().unwrap_or(0) as f64;
        // The added replies are in English, and would teach a model for another language to answer in that.
        let is_english = self.rows_in_english as f64 >= LEAST_SHARE_IN_ENGLISH * self.rows as f64;
        // They have no reasoning either, and would teach a model that thinks to refuse without a thought.
        let suits_data = is_english && !format.thinks();
        WANTED.map(|(negative, kind, for_each_call)| {
            let wanted = for_each_call * replies(ReplyKind::Call);
            let share = match augment.share_of(negative) {
                Share::Given(share) => share,
                Share::Auto if suits_data && replies(kind) < ENOUGH * wanted => {
                    ((wanted - replies(kind)) / self.rows as f64).min(MOST_FOR_A_ROW)
                }
                Share::Auto => 0.0,
            };
            (negative, share)
        })
    }
}
