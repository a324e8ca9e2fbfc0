//! What sharing prefixes saves, measured on the first steps of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use tooltune_data::{Prepared, Tokens};
use tooltune_train::{Batching, Schedule, Sequence, Settings};

/// The steps that are measured are at most this many, and hold about this many tokens at most.
const MOST_STEPS: usize = 32;
const MOST_TOKENS: usize = 2 << 20;
/// Advice is for steps this many times as large, if they do the same training in two thirds of the work.
const LARGER_STEP: usize = 4;
const WORTH_ADVISING: f64 = 1.5;

#[derive(Serialize)]
pub struct Sharing {
    /// All of the first epoch's, unless that is long.
    steps: usize,
    tokens_trained: usize,
    tokens_stored: usize,
}

impl Sharing {
    pub fn of(prepared: &Prepared, settings: &Settings) -> Result<Self> {
        let schedule = Schedule::of_packs(prepared.packs.iter().cloned(), settings)?;
        let epoch = schedule.steps_per_epoch();
        let affordable = (MOST_TOKENS * epoch / prepared.summary.train_tokens).clamp(1, MOST_STEPS);
        let steps = Vec::from_iter(
            (1..=affordable.min(epoch).min(schedule.steps())).map(|step| schedule.examples(step)),
        );

        let places = BTreeSet::from_iter(steps.iter().flatten().copied());
        let sequences =
            prepared.tokens_at(&places)?.into_iter().map(|Tokens { ids, learned }| Sequence { ids, learned });
        let examples = BTreeMap::from_iter(places.into_iter().zip(sequences));
        let rows =
            steps.iter().flat_map(|step| settings.rows.build(step.iter().map(|place| &examples[place])));
        Ok(Self {
            steps: steps.len(),
            tokens_trained: examples.values().map(|example| example.ids.len()).sum(),
            tokens_stored: rows.map(|row| row.size().tokens).sum(),
        })
    }

    fn gain(&self) -> f64 {
        self.tokens_trained as f64 / self.tokens_stored as f64
    }

    /// A step of packs that hold one example each has few examples to share a prefix.
    pub fn advice(&self, prepared: &Prepared, settings: Settings) -> Result<Option<String>> {
        let alone = prepared.packs.iter().filter(|pack| pack.len() == 1).count();
        let Batching::Packs(packs) = settings.batching else { return Ok(None) };
        if 2 * alone <= prepared.packs.len() {
            return Ok(None);
        }
        let examples = packs.saturating_mul(LARGER_STEP);
        let larger = Self::of(prepared, &Settings { batching: Batching::Examples(examples), ..settings })?;
        let speed = larger.gain() / self.gain();
        Ok((speed >= WORTH_ADVISING).then(|| {
            format!(
                "Most packs hold one example, so a step shares its prefix among only {packs}. \
                 With train.examples_per_step = {examples}, an epoch takes fewer steps and is {speed:.1} times as fast."
            )
        }))
    }
}

impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stored, trained] =
            [self.tokens_stored, self.tokens_trained].map(|tokens| HumanCount(tokens as u64));
        match self.steps {
            1 => write!(f, "the first step stores")?,
            steps => write!(f, "the first {steps} steps store")?,
        }
        write!(f, " {stored} tokens to train on {trained}, which is {:.1} for each", self.gain())
    }
}
