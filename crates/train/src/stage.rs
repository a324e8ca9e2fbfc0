//! The training loop: the steps of one objective on one data set.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use tooltune_model::{Adapters, Model};

use crate::{
    Batch, Dataset, Event, Metrics, Objective, Output, Result, Schedule, Settings, State, Supervised,
    TrainError, checkpoint::Checkpoints, metrics::Log,
};

/// The longest time between checkpoints, apart from the step in progress.
const SAVE_AFTER: Duration = Duration::from_secs(600);

/// Asks the held-out questions of the model with these adapters, and says for each whether the answer is right.
pub type Examiner<'a> = &'a dyn Fn(&Adapters) -> Vec<bool>;

/// Where a run's steps are recorded, and who follows them.
pub(crate) struct Records<'a> {
    pub output: Output<'a>,
    pub checkpoints: Checkpoints<'a>,
    pub log: Log,
    pub on_event: &'a mut dyn FnMut(Event),
}

pub(crate) struct Stage<'a> {
    pub model: &'a Model,
    pub objective: &'a dyn Objective,
    pub data: &'a Dataset,
    pub settings: &'a Settings,
    pub examiner: Option<Examiner<'a>>,
    pub stop: &'a AtomicBool,
    pub is_preference: bool,
}

impl Stage<'_> {
    /// Takes the steps that are left, and saves the last. False if `stop` was set before the stage had ended.
    pub fn run(&self, state: &mut State, records: &mut Records) -> Result<bool> {
        let Records { output, checkpoints, log, on_event } = records;
        let settings = self.settings;
        let schedule = Schedule::new(self.data, settings, self.objective.group_size())?;
        let last = state.earlier_steps + schedule.steps();
        let best = |log: &Log| log.standings.best.filter(|_| settings.keep_best);
        on_event(Event::Started {
            done: state.step,
            steps: last.max(state.step),
            earlier: state.earlier_steps,
        });

        while state.step < last {
            if log.standings.has_stalled(self.is_preference, settings.patience) {
                on_event(Event::Stalled { step: state.step });
                break;
            }
            let stepped = checkpoints.guard(|| self.step(state, &schedule, checkpoints.kept()))?;
            let Some((next, metrics)) = stepped else {
                checkpoints.save(state)?;
                return Ok(false);
            };
            // Older checkpoints go only now that the weights in the newest are known to give a finite loss.
            output.prune(state.step, settings.keep_last, best(log))?;
            *state = next;
            log.append(&metrics)?;
            let is_due = state.step.is_multiple_of(settings.save_every) || checkpoints.age() >= SAVE_AFTER;
            if is_due || best(log) == Some(state.step) {
                checkpoints.save(state)?;
            }
            on_event(Event::Step(&metrics));
        }
        checkpoints.save(state)?;
        output.prune(state.step, settings.keep_last, best(log))?;
        Ok(true)
    }

    /// The state after one more step, or `None` if stopped during it. `kept` is the checkpoint that an error names.
    fn step(
        &self,
        state: &State,
        schedule: &Schedule,
        kept: Option<PathBuf>,
    ) -> Result<Option<(State, Metrics)>> {
        let Self { model, objective, data, settings, stop, .. } = *self;
        let start = Instant::now();
        let step = state.step + 1;
        let own_step = step - state.earlier_steps;
        let require_finite = |what, value: f64| match value.is_finite() {
            true => Ok(()),
            false => Err(TrainError::NotFinite { what, step, kept: kept.clone() }),
        };

        let examples =
            Vec::from_iter(schedule.examples(own_step).into_iter().map(|index| &data.examples[index]));
        // Dropout would make the model differ from a reference that it equals.
        let dropout_key = objective.reference().is_none().then(|| schedule.dropout_key(step));
        let batch = Batch { model, objective, examples: &examples, rows: settings.rows };
        let Some(gradient) = batch.gradient(&state.adapters, dropout_key, stop) else { return Ok(None) };
        require_finite("loss", gradient.loss)?;
        require_finite("gradient", gradient.norm.into())?;
        let lr = schedule.lr(own_step);
        let mut next = state.clone();
        next.update(model, &gradient, lr, settings.weight_decay, settings.clip_norm);
        require_finite("adapter's norm", model.engine().global_norm(next.adapters.tensors()).into())?;

        let mut metrics = Metrics {
            step,
            preference: self.is_preference,
            loss: gradient.loss,
            lr,
            grad_norm: gradient.norm,
            tokens: examples.iter().map(|example| example.ids.len()).sum(),
            seconds: start.elapsed().as_secs_f64(),
            ..Metrics::default()
        };
        drop(gradient);
        if step.is_multiple_of(settings.eval_every) || own_step == schedule.steps() {
            if self.measure_holdout(&next.adapters, &mut metrics).is_none() {
                return Ok(None);
            }
            metrics.eval_loss.map_or(Ok(()), |loss| require_finite("held-out loss", loss))?;
        }
        Ok(Some((next, metrics)))
    }

    /// `None` if stopped. The loss is the cross entropy whatever the objective, so that a run has one curve.
    fn measure_holdout(&self, adapters: &Adapters, metrics: &mut Metrics) -> Option<()> {
        let examples = Vec::from_iter(&self.data.holdout);
        if examples.iter().any(|example| example.labelled_tokens() > 0) {
            let batch = Batch {
                model: self.model,
                objective: &Supervised,
                examples: &examples,
                rows: self.settings.rows,
            };
            metrics.eval_loss = Some(batch.loss(adapters, self.stop)?);
        }
        let verdicts = self.examiner.map(|examine| examine(adapters)).unwrap_or_default();
        if verdicts.is_empty() {
            return Some(());
        }
        let right = verdicts.iter().filter(|&&is_right| is_right).count();
        metrics.eval_accuracy = Some(right as f64 / verdicts.len() as f64);
        metrics.eval_questions = Some(verdicts.len());
        // A stop cuts the answers short.
        (!self.stop.load(Ordering::Relaxed)).then_some(())
    }
}
