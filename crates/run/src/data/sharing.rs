//! Measures a run's first steps: what prefix sharing saves, and how long they take.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tooltune_data::{Prepared, Tokens};
use tooltune_model::{Engine, Plan, Row};
use tooltune_train::{Batching, Kinship, Schedule, Sequence, Settings, matmul_rate};

use crate::reports::Sharing;

/// The steps that are measured are at most this many, and hold about this many tokens at most.
const MOST_STEPS: usize = 32;
const MOST_TOKENS: usize = 2 << 20;
/// Advice is for steps this many times as large, if they do the same training in two thirds of the work.
const LARGER_STEP: usize = 4;
const WORTH_ADVISING: f64 = 1.5;
/// A training step's FLOP/s, against those of a plain matrix product on the same device.
const SHARE_OF_MATMUL_RATE: f64 = 0.6;

pub(crate) fn kinship(prepared: &Prepared) -> Kinship {
    Kinship { branches: prepared.branches.clone(), prefixes: prepared.prefixes.clone() }
}

/// The rows of a run's first steps.
pub(crate) struct FirstSteps {
    pub sharing: Sharing,
    rows: Vec<Row>,
    /// The steps of the whole run.
    pub all_steps: usize,
}

impl FirstSteps {
    pub fn of(prepared: &Prepared, settings: &Settings) -> Result<Self> {
        let schedule = Schedule::of_packs(prepared.packs.iter().cloned(), &kinship(prepared), settings)?;
        let epoch = schedule.steps_per_epoch();
        let affordable = (MOST_TOKENS * epoch / prepared.summary.train_tokens).clamp(1, MOST_STEPS);
        let steps = Vec::from_iter(
            (1..=affordable.min(epoch).min(schedule.steps())).map(|step| schedule.examples(step)),
        );

        let places = BTreeSet::from_iter(steps.iter().flatten().copied());
        let sequences = prepared
            .tokens_at(&places)?
            .into_iter()
            .map(|Tokens { ids, loss_mask }| Sequence::new(ids, loss_mask));
        let examples = BTreeMap::from_iter(places.into_iter().zip(sequences));
        let rows = Vec::from_iter(
            steps.iter().flat_map(|step| settings.rows.build(step.iter().map(|place| &examples[place]))),
        );
        let sharing = Sharing {
            steps: steps.len(),
            tokens_trained: examples.values().map(|example| example.ids.len()).sum(),
            tokens_stored: rows.iter().map(|row| row.size().tokens).sum(),
        };
        Ok(Self { sharing, rows, all_steps: schedule.steps() })
    }

    /// An estimate of the time of all steps.
    pub fn seconds_of_run(&self, plan: &Plan, engine: &Engine) -> Result<f64> {
        let work = self.rows.iter().map(|row| plan.work_of(row));
        let flops: f64 = work.map(|work| work.flops + work.recomputed_flops).sum();
        let rate = SHARE_OF_MATMUL_RATE * engine.guard(|| matmul_rate(engine))?;
        Ok(flops * self.all_steps as f64 / self.sharing.steps as f64 / rate)
    }
}

impl Sharing {
    pub(crate) fn of(prepared: &Prepared, settings: &Settings) -> Result<Self> {
        Ok(FirstSteps::of(prepared, settings)?.sharing)
    }

    /// Advises larger steps where packs hold one example each, so that few examples share a prefix.
    pub(crate) fn advice(&self, prepared: &Prepared, settings: Settings) -> Result<Option<String>> {
        let alone = prepared
            .packs
            .iter()
            .filter(|pack| pack[1..].iter().all(|example| prepared.branches.contains(example)))
            .count();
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
