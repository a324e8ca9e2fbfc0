//! The training loop.

use std::{
    fs,
    path::Path,
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use tooltune_model::{Adapters, Model};
use tooltune_weights::{Adapter, Architecture};

use crate::{
    Dataset, Metrics, Output, Result, Schedule, Settings, State, TrainError, checkpoint::Checkpoints,
    gradient, metrics::Log, step::mean_loss,
};

/// The most work that a crash may cost, but for the step in progress.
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
pub enum Outcome {
    /// The result is in `adapter/`.
    Finished,
    /// `stop` was set. All `done` steps are saved.
    Stopped { done: usize },
}

/// Trains from the newest whole checkpoint in `run_dir`, or else from the start.
///
/// The caller makes sure that the folder holds a run of this model, data and settings.
pub fn train(
    model: &Model,
    data: &Dataset,
    settings: &Settings,
    run_dir: &Path,
    stop: &AtomicBool,
    mut on_event: impl FnMut(Event),
) -> Result<Outcome> {
    let schedule = Schedule::new(data, settings)?;
    fs::create_dir_all(run_dir).map_err(TrainError::io("create", run_dir))?;
    let output = Output(run_dir);
    let checkpoints = Checkpoints { output, model, base_model: &settings.base_model };
    let resumed = checkpoints.newest(|error| on_event(Event::Skipped(error)))?;
    let mut state = resumed.map_or_else(|| first_state(model, settings), Ok)?;
    let mut log = Log::resume(output.metrics(), state.step)?;
    let mut run =
        Run { model, data, settings, schedule, checkpoints, stop, saved: (state.step, Instant::now()) };
    on_event(Event::Started { done: state.step, steps: run.schedule.steps() });

    while state.step < run.schedule.steps() {
        let Some((next, metrics)) = run.step(&state)? else {
            run.save(&state)?;
            return Ok(Outcome::Stopped { done: state.step });
        };
        // Older checkpoints go only now that the weights in the newest are known to give a finite loss.
        output.prune(state.step, settings.keep_last)?;
        state = next;
        log.append(&metrics)?;
        if state.step.is_multiple_of(settings.save_every) || run.saved.1.elapsed() >= SAVE_AFTER {
            run.save(&state)?;
        }
        on_event(Event::Step(&metrics));
    }
    run.save(&state)?;
    output.prune(state.step, settings.keep_last)?;
    run.checkpoints.finish(&state.adapters)?;
    Ok(Outcome::Finished)
}

/// The adapter that the settings start from, if they name one. It must fit them.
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

struct Run<'a> {
    model: &'a Model,
    data: &'a Dataset,
    settings: &'a Settings,
    schedule: Schedule,
    checkpoints: Checkpoints<'a>,
    stop: &'a AtomicBool,
    /// The step of the newest checkpoint, zero for none, and its time.
    saved: (usize, Instant),
}

impl Run<'_> {
    /// The state after one more step, or `None` if stopped during it.
    fn step(&self, state: &State) -> Result<Option<(State, Metrics)>> {
        let Self { model, data, settings, schedule, stop, .. } = self;
        let (step, start) = (state.step + 1, Instant::now());
        let examples: Vec<_> =
            schedule.examples(step).into_iter().map(|index| &data.examples[index]).collect();
        let dropout_key = Some(schedule.dropout_key(step));
        let Some(gradient) = gradient(model, &state.adapters, &examples, settings.rows, dropout_key, stop)
        else {
            return Ok(None);
        };
        self.require_finite("loss", gradient.loss, step)?;
        self.require_finite("gradient", gradient.norm.into(), step)?;
        let (mut next, lr) = (state.clone(), schedule.lr(step));
        next.update(model, &gradient, lr, settings.weight_decay, settings.clip_norm);
        self.require_finite(
            "adapter's norm",
            model.engine().global_norm(next.adapters.tensors()).into(),
            step,
        )?;

        let tokens = examples.iter().map(|example| example.ids.len()).sum();
        let seconds = start.elapsed().as_secs_f64();
        let mut metrics = Metrics {
            step,
            loss: gradient.loss,
            lr,
            grad_norm: gradient.norm,
            tokens,
            seconds,
            eval_loss: None,
        };
        drop(gradient);
        if self.evaluates_at(step) {
            let holdout: Vec<_> = data.holdout.iter().collect();
            let Some(loss) = mean_loss(model, &next.adapters, &holdout, settings.rows, stop) else {
                return Ok(None);
            };
            self.require_finite("held-out loss", loss, step)?;
            metrics.eval_loss = Some(loss);
        }
        Ok(Some((next, metrics)))
    }

    fn evaluates_at(&self, step: usize) -> bool {
        (step.is_multiple_of(self.settings.eval_every) || step == self.schedule.steps())
            && self.data.holdout.iter().any(|example| example.labelled_tokens() > 0)
    }

    fn require_finite(&self, what: &'static str, value: f64, step: usize) -> Result<()> {
        let kept = || (self.saved.0 > 0).then(|| self.checkpoints.output.checkpoint(self.saved.0));
        if value.is_finite() { Ok(()) } else { Err(TrainError::NotFinite { what, step, kept: kept() }) }
    }

    fn save(&mut self, state: &State) -> Result<()> {
        if state.step > self.saved.0 {
            self.checkpoints.save(state)?;
            self.saved = (state.step, Instant::now());
        }
        Ok(())
    }
}
