//! Weights on labels. A few tokens decide whether a reply is right, and the wording of text decides nothing. Yet that
//! wording is the hardest to predict, and unweighted it takes most of the gradient.

use std::collections::HashMap;
use std::ops::Range;

use tooltune_chat::ReplyKind;
use tooltune_data::{Encoder, Example};
use tooltune_train::Sequence;

/// The most that a kind's openings are weighted up for being spread over many tokens.
const MOST_SPREAD: f32 = 4.0;

/// The labelled replies of the training examples, without their reasoning.
#[derive(Default)]
pub struct Replies(Vec<(usize, Range<usize>, ReplyKind)>);

impl Replies {
    pub fn add(&mut self, index: usize, example: &Example, encoder: &Encoder) {
        let conversation = example.conversation();
        let replies = conversation.labelled_replies().zip(encoder.taught_replies(&conversation));
        let kinds = replies.filter(|&(_, is_taught)| is_taught).map(|((_, reply), _)| reply.kind());
        for (ids, kind) in example.reply_ranges().into_iter().zip(kinds) {
            let start = ids.start + encoder.reasoning_len(&example.ids[ids.clone()]);
            self.0.push((index, start..ids.end, kind));
        }
    }

    /// Makes each reply's first token, and all tokens of a call, count `weight` times. A weight of 1 changes nothing.
    pub fn weigh(&self, examples: &mut [Sequence], weight: f32) {
        if weight == 1.0 {
            return;
        }
        let spreads = self.spreads(examples);
        for (index, ids, kind) in &self.0 {
            let Sequence { weights, loss_mask, .. } = &mut examples[*index];
            weights.resize(loss_mask.len(), 1.0);
            if *kind == ReplyKind::Call {
                weights[ids.clone()].fill(weight);
            }
            weights[ids.start] = weight * spreads[kind];
        }
    }

    /// For each kind, its replies for each that has its commonest first token.
    ///
    /// Greedy decoding compares single tokens. Every call opens with the same one, and questions with dozens, so a model
    /// that thinks a question twice as likely still calls. Weighting by the spread lets the likelier kind win.
    fn spreads(&self, examples: &[Sequence]) -> HashMap<ReplyKind, f32> {
        let mut openings = HashMap::<ReplyKind, HashMap<u32, f32>>::new();
        for (index, ids, kind) in &self.0 {
            *openings.entry(*kind).or_default().entry(examples[*index].ids[ids.start]).or_default() += 1.0;
        }
        let spread = |counts: &HashMap<u32, f32>| {
            let commonest = counts.values().copied().fold(0.0, f32::max);
            (counts.values().sum::<f32>() / commonest).min(MOST_SPREAD)
        };
        openings.iter().map(|(kind, counts)| (*kind, spread(counts))).collect()
    }
}
