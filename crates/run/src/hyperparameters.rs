//! The base, the learning rate and the steps of a run: the config's where it has them, and else chosen from the model and the data.

use anyhow::Result;
use tooltune_data::Prepared;
use tooltune_train::{Batching, Length, Rows, Settings};
use tooltune_weights::{Architecture, Base};

use crate::config::{Config, TrainSection, Values, key};
use crate::model::base::BaseModel;

/// NF4 costs a smaller model several points of accuracy, and saves it little memory.
const LEAST_PARAMETERS_FOR_NF4: u64 = 1_000_000_000;
/// The learning rate at 135M parameters. It falls with their power of 2/3, down to the rate of
/// the published recipe for 12B and 27B.
const HIGHEST_RATE: (f64, f64) = (2e-3, 135e6);
const LOWEST_RATE: f64 = 1e-4;

/// Little data gets smaller batches, and then more epochs, until the run has about this many steps.
const WANTED_STEPS: usize = 300;
const SMALL_STEP: usize = 4;
/// LoRA learns less from a token in larger batches.
const LARGE_STEP: usize = 32;
/// A step is smaller than [`SMALL_STEP`] only where an epoch would have fewer steps than this.
const FEWEST_STEPS_AN_EPOCH: usize = 16;
/// More epochs would overfit.
const MOST_EPOCHS: usize = 5;
/// The defaults where a config sets only one of `train.batch_size` and `train.grad_accum`.
const BATCH_SIZE: usize = 1;
const GRAD_ACCUM: usize = 8;

const MOST_EVALUATIONS: usize = 10;
/// Held-out tokens for each that is trained on. A forward pass is about a third of a step, so this is a tenth of the time.
const EVALUATION_SHARE: f64 = 0.3;
const CHEAP_EVALUATION_TOKENS: f64 = 50_000.0;
/// A measurement that also generates answers takes about as long as this many forward passes.
const PASSES_WITH_ANSWERS: f64 = 3.0;

/// The preference stage's rate, for each unit of the supervised one.
const PREFERENCE_RATE: f64 = 0.1;

pub struct Hyperparameters {
    pub base: Base,
    pub lr: f64,
    pub batching: Batching,
    pub length: Length,
    pub eval_every: usize,
}

impl Hyperparameters {
    pub fn of(config: &Config, model: &Architecture, prepared: &Prepared) -> Self {
        let (train, summary) = (&config.train, &prepared.summary);
        let examples = prepared.packs.iter().map(Vec::len).sum::<usize>() - prepared.branches.len();
        let batching = batching(train, examples);
        let steps_an_epoch = match batching {
            Batching::Packs(packs) => prepared.packs.len().div_ceil(packs),
            Batching::Examples(size) => examples.div_ceil(size),
        };
        let epochs =
            train.epochs.unwrap_or_else(|| rounded_ratio(WANTED_STEPS, steps_an_epoch).clamp(1, MOST_EPOCHS));
        let steps = train.max_steps.unwrap_or(epochs.saturating_mul(steps_an_epoch));

        let trained = summary.train_tokens as f64 * steps as f64 / steps_an_epoch as f64;
        let passes = if train.eval_questions > 0 { PASSES_WITH_ANSWERS } else { 1.0 };
        let affordable = (EVALUATION_SHARE * trained).max(CHEAP_EVALUATION_TOKENS)
            / (passes * (summary.tokens - summary.train_tokens) as f64);
        let between = steps.div_ceil((affordable as usize).clamp(1, MOST_EVALUATIONS));
        // Where `save_every` is set, evaluations fall on checkpoints.
        let grid = if config.stated.has(key::train::save_every) { train.save_every } else { 1 };
        Self {
            base: base(config, model),
            lr: train.lr.unwrap_or_else(|| rate(model.parameters())),
            batching,
            length: train.max_steps.map_or(Length::Epochs(epochs), Length::Steps),
            eval_every: train.eval_every.unwrap_or(between.next_multiple_of(grid)),
        }
    }

    /// The hyperparameters that `config` leaves open, as its keys.
    pub fn chosen(&self, config: &Config) -> Result<Values> {
        let mut all = Values::default();
        all.set(key::model::base, base_name(self.base))?;
        all.set(key::train::lr, self.lr)?;
        let mut counts = vec![(key::train::eval_every, self.eval_every)];
        match self.batching {
            Batching::Examples(size) => counts.push((key::train::examples_per_step, size)),
            Batching::Packs(_) => {
                counts.extend([(key::train::batch_size, BATCH_SIZE), (key::train::grad_accum, GRAD_ACCUM)])
            }
        }
        if let Length::Epochs(epochs) = self.length {
            counts.push((key::train::epochs, epochs));
        }
        counts.into_iter().try_for_each(|(key, count)| all.set(key, i64::try_from(count)?))?;
        Ok(all.only(|key| !config.values.has(key)))
    }
}

/// What the training loop is given.
pub fn settings(config: &Config, model: &BaseModel, prepared: &Prepared) -> Settings {
    let Config { lora, train, .. } = config;
    let Hyperparameters { lr, batching, length, eval_every, .. } =
        Hyperparameters::of(config, &model.architecture, prepared);
    Settings {
        base_model: model.name.clone(),
        lora: lora.into(),
        targets: lora.targets.clone(),
        init: lora.init.clone(),
        length,
        batching,
        examples_per_prefix: train.examples_per_tool_list,
        lr,
        decay: train.schedule,
        warmup: train.warmup,
        weight_decay: train.weight_decay,
        clip_norm: train.clip_norm,
        seed: train.seed,
        rows: config.rows(),
        eval_every,
        save_every: train.save_every,
        keep_last: train.keep_last,
        keep_best: train.keep_best,
        patience: train.patience,
    }
}

/// What the preference stage is given. No row of it is longer than `longest_row`, if no pair is.
pub fn preference_settings(config: &Config, supervised: &Settings, longest_row: usize) -> Settings {
    let preference = &config.preference;
    let Rows { max_len, max_shared_len, .. } = supervised.rows;
    Settings {
        length: Length::Epochs(preference.epochs),
        batching: Batching::Examples(2 * preference.pairs_per_step),
        lr: preference.lr.unwrap_or(PREFERENCE_RATE * supervised.lr),
        // The plan counts a pair's prompt once.
        rows: Rows {
            max_len: max_len.min(longest_row),
            max_shared_len: max_shared_len.min(longest_row),
            share_prefixes: true,
        },
        ..supervised.clone()
    }
}

pub fn base(config: &Config, model: &Architecture) -> Base {
    let is_quantized = model.bitsandbytes_skips.is_some();
    let is_small = model.parameters() < LEAST_PARAMETERS_FOR_NF4;
    config.model.base.unwrap_or(if is_small && !is_quantized { Base::Bf16 } else { Base::Nf4 })
}

pub fn base_name(base: Base) -> &'static str {
    match base {
        Base::Nf4 => "nf4",
        Base::Bf16 => "bf16",
    }
}

/// The peak learning rate for a model of this size, to one significant digit.
fn rate(parameters: u64) -> f64 {
    let (highest, up_to) = HIGHEST_RATE;
    let exact = (highest * (up_to / parameters as f64).powf(2.0 / 3.0)).clamp(LOWEST_RATE, highest);
    format!("{exact:.0e}").parse().expect("a number reads back")
}

fn batching(train: &TrainSection, examples: usize) -> Batching {
    match (train.examples_per_step, train.batch_size, train.grad_accum) {
        (Some(size), ..) => Batching::Examples(size),
        (None, None, None) => {
            let least = (examples / FEWEST_STEPS_AN_EPOCH).clamp(1, SMALL_STEP);
            Batching::Examples(rounded_ratio(examples, WANTED_STEPS).clamp(least, LARGE_STEP))
        }
        (None, size, times) => {
            Batching::Packs(size.unwrap_or(BATCH_SIZE).saturating_mul(times.unwrap_or(GRAD_ACCUM)))
        }
    }
}

fn rounded_ratio(whole: usize, part: usize) -> usize {
    (whole + part / 2) / part
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_falls_with_the_size_of_the_model() {
        let shapes = ["smollm2-135m", "gemma3-270m", "gemma3-1b", "gemma3-4b", "gemma3-12b", "gemma3-27b"];
        let rates = shapes.map(|shape| rate(Architecture::shape(shape).unwrap().parameters()));
        assert_eq!(rates, [2e-3, 1e-3, 5e-4, 2e-4, 1e-4, 1e-4]);
    }
}
