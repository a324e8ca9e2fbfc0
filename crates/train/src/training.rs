//! The training loop.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use tooltune_model::{Adapters, Model};
use tooltune_weights::{Adapter, Architecture};

use crate::{
    Batch, Dataset, Metrics, Objective, Output, Result, Schedule, Sequence, Settings, State, TrainError,
    checkpoint::Checkpoints, metrics::Log,
};

/// The longest time between checkpoints, apart from the step in progress.
const SAVE_AFTER: Duration = Duration::from_secs(600);

pub enum Event<'a> {
    /// A checkpoint could not be resumed from, so an older one is tried.
    Skipped(&'a TrainError),
    /// `done` of the `steps` were made by earlier runs.
    Started {
        done: usize,
        steps: usize,
    },
    Step(&'a Metrics),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The result is in `adapter/`.
    Finished,
    /// `stop` was set. All `done` steps are saved.
    Stopped { done: usize },
}

/// What a run trains, on which data, and towards what.
#[derive(Clone, Copy)]
pub struct Trainer<'a> {
    pub model: &'a Model,
    pub objective: &'a dyn Objective,
    pub data: &'a Dataset,
    pub settings: &'a Settings,
}

impl Trainer<'_> {
    /// Trains from the newest whole checkpoint in `run_dir`, or else from the start. After any error, a device
    /// fault included, the last checkpoint is still whole.
    ///
    /// The caller makes sure that the folder holds a run of this model, objective, data and settings.
    pub fn train(
        &self,
        run_dir: &Path,
        stop: &AtomicBool,
        mut on_event: impl FnMut(Event),
    ) -> Result<Ending> {
        let Self { model, objective, data, settings } = *self;
        let schedule = Schedule::new(data, settings, objective.group_size())?;
        fs::create_dir_all(run_dir).map_err(TrainError::io("create", run_dir))?;
        let output = Output(run_dir);
        let mut checkpoints = Checkpoints::new(output, model, &settings.base_model);
        let mut state = match checkpoints.resume(|error| on_event(Event::Skipped(error)))? {
            Some(resumed) => resumed,
            None => checkpoints.guard(|| first_state(model, settings))?,
        };
        let mut log = Log::resume(output.metrics(), state.step)?;
        on_event(Event::Started { done: state.step, steps: schedule.steps() });

        while state.step < schedule.steps() {
            let stepped = checkpoints.guard(|| self.step(&state, &schedule, checkpoints.kept(), stop))?;
            let Some((next, metrics)) = stepped else {
                checkpoints.save(&state)?;
                return Ok(Ending::Stopped { done: state.step });
            };
            // Older checkpoints go only now that the weights in the newest are known to give a finite loss.
            output.prune(state.step, settings.keep_last)?;
            state = next;
            log.append(&metrics)?;
            if state.step.is_multiple_of(settings.save_every) || checkpoints.age() >= SAVE_AFTER {
                checkpoints.save(&state)?;
            }
            on_event(Event::Step(&metrics));
        }
        checkpoints.save(&state)?;
        output.prune(state.step, settings.keep_last)?;
        checkpoints.finish(&state.adapters)?;
        Ok(Ending::Finished)
    }

    /// The state after one more step, or `None` if stopped during it. `kept` is the checkpoint that an error names.
    fn step(
        &self,
        state: &State,
        schedule: &Schedule,
        kept: Option<PathBuf>,
        stop: &AtomicBool,
    ) -> Result<Option<(State, Metrics)>> {
        let Self { model, data, settings, .. } = *self;
        let start = Instant::now();
        let step = state.step + 1;
        let require_finite = |what, value: f64| match value.is_finite() {
            true => Ok(()),
            false => Err(TrainError::NotFinite { what, step, kept: kept.clone() }),
        };

        let examples = Vec::from_iter(schedule.examples(step).into_iter().map(|index| &data.examples[index]));
        let dropout_key = Some(schedule.dropout_key(step));
        let Some(gradient) = self.batch(&examples).gradient(&state.adapters, dropout_key, stop) else {
            return Ok(None);
        };
        require_finite("loss", gradient.loss)?;
        require_finite("gradient", gradient.norm.into())?;
        let lr = schedule.lr(step);
        let mut next = state.clone();
        next.update(model, &gradient, lr, settings.weight_decay, settings.clip_norm);
        require_finite("adapter's norm", model.engine().global_norm(next.adapters.tensors()).into())?;

        let mut metrics = Metrics {
            step,
            loss: gradient.loss,
            lr,
            grad_norm: gradient.norm,
            tokens: examples.iter().map(|example| example.ids.len()).sum(),
            seconds: start.elapsed().as_secs_f64(),
            eval_loss: None,
        };
        drop(gradient);
        let is_due = step.is_multiple_of(settings.eval_every) || step == schedule.steps();
        if is_due && data.holdout.iter().any(|example| example.labelled_tokens() > 0) {
            let Some(loss) = self.batch(&Vec::from_iter(&data.holdout)).loss(&next.adapters, stop) else {
                return Ok(None);
            };
            require_finite("held-out loss", loss)?;
            metrics.eval_loss = Some(loss);
        }
        Ok(Some((next, metrics)))
    }

    fn batch<'a>(&'a self, examples: &'a [&'a Sequence]) -> Batch<'a> {
        Batch { model: self.model, objective: self.objective, examples, rows: self.settings.rows }
    }
}

/// The adapter that the settings start from, if they name one. Its rank must be theirs.
pub fn initial_adapter(architecture: &Architecture, settings: &Settings) -> Result<Option<Adapter>> {
    let Some(dir) = &settings.init else { return Ok(None) };
    match Adapter::load(dir, architecture)? {
        adapter if adapter.r == settings.lora.r => Ok(Some(adapter)),
        adapter => Err(TrainError::OtherRank { path: dir.clone(), rank: adapter.r }),
    }
}

fn first_state(model: &Model, settings: &Settings) -> Result<State> {
    Ok(State::new(match initial_adapter(model.architecture(), settings)? {
        Some(earlier) => Adapters::continuing(earlier, settings.lora, settings.seed, model),
        None => Adapters::new(settings.lora, settings.seed, model),
    }))
}
