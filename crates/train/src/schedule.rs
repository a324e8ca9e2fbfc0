//! The examples and the learning rate of every step, as a function of the data and the settings alone.
//! A resumed run therefore needs only its step number to go on as an unbroken one would.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::PI;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use crate::{Result, Rows, Sequence, Settings, TrainError};

pub struct Dataset {
    pub examples: Vec<Sequence>,
    /// The packs, as indices into `examples`. An example in no pack is not trained on.
    pub packs: Vec<Vec<usize>>,
    pub kinship: Kinship,
    pub holdout: Vec<Sequence>,
}

/// Which examples share a prefix, and so are cheaper in one step than apart.
#[derive(Clone, Debug, Default)]
pub struct Kinship {
    /// The examples that go into a step with the example before them, and do not count towards its size.
    pub branches: BTreeSet<usize>,
    /// For each example, a key of its system prompt and tools. Empty if they are not known.
    pub prefixes: Vec<u64>,
}

impl Kinship {
    pub(crate) fn prefix(&self, example: usize) -> u64 {
        self.prefixes.get(example).copied().unwrap_or_default()
    }
}

/// How the learning rate goes on after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decay {
    Cosine,
    Linear,
    Constant,
}

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Epochs(usize),
    Steps(usize),
}

/// How much a step holds; at least 1. The last step of an epoch holds what is left.
#[derive(Clone, Copy, Debug)]
pub enum Batching {
    Packs(usize),
    Examples(usize),
}

pub struct Schedule {
    /// The units that are shuffled: packs, or single groups of examples with their branches.
    units: Vec<Vec<usize>>,
    /// The key of each unit's prefix.
    prefixes: Vec<u64>,
    units_per_step: usize,
    /// The units with one prefix that follow each other.
    run_len: usize,
    group_size: usize,
    steps: usize,
    warmup_steps: usize,
    lr: f64,
    decay: Decay,
    seed: u64,
}

/// Steps are counted from 1.
impl Schedule {
    /// The schedule for an objective with this [`crate::Objective::group_size`]. The examples must be whole groups.
    /// A group goes into the pack that lists its first example.
    pub fn new(data: &Dataset, settings: &Settings, group_size: usize) -> Result<Self> {
        let group = |first: usize| first..first + group_size;
        let starts_labelled_group = |first: &usize| {
            first.is_multiple_of(group_size)
                && data.examples[group(*first)].iter().any(|example| example.labelled_tokens() > 0)
        };
        let packs = data
            .packs
            .iter()
            .map(|pack| pack.iter().copied().filter(starts_labelled_group).flat_map(group).collect());
        Self::build(packs, &data.kinship, settings, group_size)
    }

    /// As [`Self::new`], for examples that are known to have labels.
    pub fn of_packs(
        packs: impl Iterator<Item = Vec<usize>>,
        kinship: &Kinship,
        settings: &Settings,
    ) -> Result<Self> {
        Self::build(packs, kinship, settings, 1)
    }

    fn build(
        packs: impl Iterator<Item = Vec<usize>>,
        kinship: &Kinship,
        settings: &Settings,
        group_size: usize,
    ) -> Result<Self> {
        let (units, units_per_step): (Vec<_>, _) = match settings.batching {
            Batching::Packs(count) => (packs.filter(|pack| !pack.is_empty()).collect(), count),
            Batching::Examples(count) => {
                // The examples are sorted, so that the length of a pack has no effect on the steps.
                let mut examples = Vec::from_iter(packs.flatten());
                examples.sort_unstable();
                let is_joined =
                    |next: &usize| kinship.branches.contains(next) || !next.is_multiple_of(group_size);
                (
                    examples.chunk_by(|_, next| is_joined(next)).map(<[usize]>::to_vec).collect(),
                    count.div_ceil(group_size),
                )
            }
        };
        if units.is_empty() {
            return Err(TrainError::NothingToLearn);
        }
        let steps = match settings.length {
            Length::Epochs(epochs) => epochs.saturating_mul(units.len().div_ceil(units_per_step)),
            Length::Steps(steps) => steps,
        };
        // A warm-up starts from zero, so with one a single step would change nothing.
        let warmup_steps = if steps == 1 { 0 } else { (settings.warmup * steps as f64).ceil() as usize };
        let run_len = match settings.batching {
            Batching::Packs(_) => 1,
            Batching::Examples(_) => settings.examples_per_prefix.min(units_per_step),
        };
        Ok(Self {
            prefixes: units.iter().map(|unit| kinship.prefix(unit[0])).collect(),
            units,
            run_len,
            units_per_step,
            group_size,
            steps,
            warmup_steps,
            lr: settings.lr,
            decay: settings.decay,
            seed: settings.seed,
        })
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.units.len().div_ceil(self.units_per_step)
    }

    /// A step's examples, as indices into the data set's.
    pub fn examples(&self, step: usize) -> Vec<usize> {
        let steps_per_epoch = self.steps_per_epoch();
        let (epoch, within) = ((step - 1) / steps_per_epoch, (step - 1) % steps_per_epoch);
        let units =
            self.order(epoch).into_iter().skip(within * self.units_per_step).take(self.units_per_step);
        units.flat_map(|unit| &self.units[unit]).copied().collect()
    }

    /// An epoch's units, shuffled in runs that each have one prefix. What no run takes is mixed.
    fn order(&self, epoch: usize) -> Vec<usize> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(1 + epoch as u64);
        let order = shuffled(0..self.units.len(), &mut random);
        if self.run_len == 1 {
            return order;
        }
        let mut by_prefix = BTreeMap::<u64, Vec<usize>>::new();
        order.into_iter().for_each(|unit| by_prefix.entry(self.prefixes[unit]).or_default().push(unit));
        let split = by_prefix.values().map(|units| units.split_at(units.len() - units.len() % self.run_len));
        let (whole, rests): (Vec<_>, Vec<_>) = split.unzip();
        let all = [whole.concat(), shuffled(rests, &mut random).concat()].concat();
        // A shorter run stays last, so that the others are not cut by the ends of steps.
        let runs = all.chunks_exact(self.run_len);
        let last = runs.remainder();
        [&shuffled(runs, &mut random).concat(), last].concat()
    }

    /// No row of the run is longer than this, in a step or of the held-out examples.
    pub fn longest_row(&self, data: &Dataset, rows: Rows) -> usize {
        let tokens = |unit: &Vec<usize>| unit.iter().map(|&index| data.examples[index].ids.len()).sum();
        let mut units: Vec<usize> = self.units.iter().map(tokens).collect();
        units.sort_unstable();
        let step: usize = units.into_iter().rev().take(self.units_per_step).sum();
        let held_out = data.holdout.iter().map(|example| example.ids.len()).sum();
        let stretched = if rows.share_prefixes { rows.max_shared_len } else { 0 };
        let groups = data.examples.chunks(self.group_size).chain(data.holdout.chunks(1));
        let alone = groups.map(|group| group.iter().map(|example| example.ids.len()).sum());
        step.max(held_out).min(alone.fold(rows.max_len.max(stretched), usize::max))
    }

    /// The learning rate: a linear warm-up from zero and then the decay, step for step as in transformers.
    pub(crate) fn lr(&self, step: usize) -> f64 {
        let (done, warmup) = ((step - 1) as f64, self.warmup_steps as f64);
        if done < warmup {
            return self.lr * done / warmup;
        }
        let (after, span) = (done - warmup, self.steps as f64 - warmup);
        match self.decay {
            Decay::Cosine => self.lr * 0.5 * (1.0 + (PI * after / span).cos()),
            Decay::Linear => self.lr * (1.0 - after / span),
            Decay::Constant => self.lr,
        }
    }

    pub(crate) fn dropout_key(&self, step: usize) -> u32 {
        [self.seed >> 32, self.seed, step as u64]
            .into_iter()
            .fold(0, |key, word| tooltune_ops::mix(key ^ word as u32))
    }
}

/// Sorting by the raw stream, unlike a library's shuffle, gives one order in every release.
fn shuffled<T: Ord>(items: impl IntoIterator<Item = T>, random: &mut ChaCha8Rng) -> Vec<T> {
    let mut keyed = Vec::from_iter(items.into_iter().map(|item| (random.next_u64(), item)));
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, item)| item).collect()
}
