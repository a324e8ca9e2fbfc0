//! Reads the prepared examples into what training takes: token ids with their weights, questions, and preference pairs.

use anyhow::{Result, anyhow};
use tooltune_data::{Encoder, Example, Prepared, Split, Tokens};
use tooltune_train::{Dataset, Pair, Sequence};

use super::label_weights::Replies;
use super::quiz::Quiz;
use crate::config::{Config, Pairs};
use crate::data::sharing::kinship;

pub struct Material {
    pub data: Dataset,
    pub holdout: Quiz,
    /// The pairs of the data's preference rows.
    pub pairs: Vec<Pair>,
}

impl Material {
    pub fn read(config: &Config, prepared: &Prepared, encoder: &Encoder) -> Result<Self> {
        let Config { train, preference, .. } = config;
        let mut holdout = Quiz::new(train.eval_questions, train.seed);
        let packs = prepared.packs.clone();
        let mut data =
            Dataset { examples: Vec::new(), packs, kinship: kinship(prepared), holdout: Vec::new() };
        let mut replies = Replies::default();
        let mut pairs = Vec::new();
        for (index, example) in prepared.examples()?.enumerate() {
            let example = example?;
            if example.split == Split::Holdout {
                holdout.add(index, &example, encoder);
                data.holdout.push(Sequence::new(example.ids.clone(), example.loss_mask.clone()));
            } else {
                replies.add(index, &example, encoder);
                if preference.pairs == Pairs::Rows {
                    pairs.extend(pair(index, &example, encoder)?);
                }
            }
            // Held-out examples keep their places, which the packs count on, but are in no pack.
            data.examples.push(Sequence::new(example.ids, example.loss_mask));
        }
        replies.weigh(&mut data.examples, train.decision_weight);
        Ok(Self { data, holdout, pairs })
    }

    /// No pair of the preference stage has more tokens. Zero if there is no such stage.
    pub fn longest_pair(&self) -> usize {
        self.pairs.iter().map(Pair::tokens).max().unwrap_or(0)
    }
}

fn pair(index: usize, example: &Example, encoder: &Encoder) -> Result<Option<Pair>> {
    let Some(rejected) = example.rejected_conversation() else { return Ok(None) };
    let Tokens { ids, loss_mask } =
        encoder.tokens(&rejected).map_err(|why| anyhow!("{}, row {}: {why}", example.source, example.row))?;
    let start = example.reply_ranges()[0].start;
    Ok(Some(Pair {
        example: index,
        chosen: start..example.ids.len(),
        rejected: ids[start..].to_vec(),
        rejected_mask: loss_mask[start..].to_vec(),
    }))
}
