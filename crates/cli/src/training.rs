//! Hands the config and the prepared data to the training loop, and shows how it goes.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar};
use tooltune_data::{Prepared, Split};
use tooltune_model::Model;
use tooltune_train::{Batching, Dataset, Event, Length, Metrics, Outcome, Rows, Sequence, Settings};
use tooltune_weights::Checkpoint;

use crate::config::Config;
use crate::device;
use crate::interrupt::{self, Interrupted};
use crate::ui::{self, Tasks};

/// With fewer steps than this, the adapters barely move.
const FEW_STEPS: usize = 30;
/// Where there is no bar, the least time between two lines of progress.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub fn load(config: &Config, checkpoint: &Checkpoint, name: &str) -> Result<Model> {
    let engine = device::open(config)?;
    let engine = device::checked(engine)?;
    let base = config.values.text("model.base").unwrap_or_default();
    let (tasks, title) = (Tasks::default(), format!("Loading {name} as {base}"));
    Ok(Model::load(checkpoint, config.model.base, engine, |done, total| tasks.show(&title, done, total))?)
}

/// Returns `Ok` only if the run has finished and nobody asked to stop.
pub fn train(config: &Config, name: &str, model: &Model, prepared: Prepared) -> Result<()> {
    let (data, settings) = (dataset(prepared), settings(config, name));
    let mut meter = None;
    let show = |event: Event| match event {
        Event::Skipped(error) => ui::warn(format_args!("a checkpoint cannot be used: {error}")),
        Event::Started { done, steps } => meter = Some(Meter::start(done, steps)),
        Event::Step(metrics) => meter.iter_mut().for_each(|meter| meter.show(metrics)),
    };
    let (outcome, interrupted) =
        interrupt::deferred(|stop| tooltune_train::train(model, &data, &settings, &config.out, stop, show));
    drop(meter);
    match outcome? {
        Outcome::Finished if !interrupted => return Ok(()),
        Outcome::Finished => ui::note("Training had just finished, and the adapter is saved."),
        Outcome::Stopped { done: 0 } => ui::note("Stopped before the first step had ended."),
        Outcome::Stopped { done } => {
            ui::note(format_args!("Saved step {done}. To resume, run the command again without --restart."))
        }
    }
    Err(Interrupted.into())
}

fn dataset(Prepared { examples, packs, .. }: Prepared) -> Dataset {
    let mut data = Dataset { examples: Vec::new(), packs, holdout: Vec::new() };
    for example in examples {
        let sequence = Sequence { ids: example.ids, learned: example.learned };
        if example.split == Split::Holdout {
            data.holdout.push(sequence.clone());
        }
        // Held-out examples keep their places, which the packs count on, but are in no pack.
        data.examples.push(sequence);
    }
    data
}

fn settings(Config { data, lora, train, .. }: &Config, base_model: &str) -> Settings {
    let packs_per_step = train.batch_size.saturating_mul(train.grad_accum);
    Settings {
        base_model: base_model.to_owned(),
        lora: lora.settings(),
        length: train.max_steps.map_or(Length::Epochs(train.epochs), Length::Steps),
        batching: train.examples_per_step.map_or(Batching::Packs(packs_per_step), Batching::Examples),
        lr: train.lr,
        warmup: train.warmup,
        weight_decay: train.weight_decay,
        clip_norm: train.clip_norm,
        seed: train.seed,
        rows: Rows {
            max_len: data.max_len,
            max_shared_len: data.longest_example(),
            share_prefixes: train.share_prefixes,
        },
        save_every: train.save_every,
        keep_last: train.keep_last,
    }
}

/// Shows the loss, the speed and the time left.
struct Meter {
    bar: ProgressBar,
    steps: usize,
    resumed_after: usize,
    started: Instant,
    last_line: Option<Instant>,
}

impl Meter {
    fn start(done: usize, steps: usize) -> Self {
        if done > 0 {
            ui::note(format_args!("Resuming after step {done} of {steps}"));
        } else if steps < FEW_STEPS {
            ui::warn(format_args!(
                "this run has only {steps} steps, and under {FEW_STEPS} teach little; \
                 lower train.examples_per_step, or raise train.epochs or train.max_steps"
            ));
        }
        let bar = ui::bar("Training", "{wide_msg}");
        bar.set_length(steps as u64);
        bar.set_position(done as u64);
        bar.set_message(format!("step {done}/{steps}"));
        Self { bar, steps, resumed_after: done, started: Instant::now(), last_line: None }
    }

    fn show(&mut self, &Metrics { step, loss, tokens, seconds, eval_loss, .. }: &Metrics) {
        // By the clock, so that saving and the held-out loss count too.
        let left =
            self.started.elapsed().mul_f64((self.steps - step) as f64 / (step - self.resumed_after) as f64);
        let (steps, speed) = (self.steps, tokens as f64 / seconds);
        let line = format!(
            "step {step}/{steps}  loss {loss:.4}  {speed:.0} tokens/s  {:#} left",
            HumanDuration(left)
        );
        let line_is_due = step == steps || self.last_line.is_none_or(|last| last.elapsed() >= LINE_EVERY);
        if !ui::shows_bars() && line_is_due {
            ui::note(&line);
            self.last_line = Some(Instant::now());
        }
        if let Some(loss) = eval_loss {
            ui::note(format_args!("step {step}/{steps}  held-out loss {loss:.4}"));
        }
        self.bar.set_message(line);
        self.bar.set_position(step as u64);
    }
}
