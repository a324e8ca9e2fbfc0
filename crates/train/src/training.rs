//! A run from its newest checkpoint to its adapter: the supervised stage, and then any preference stage.

use std::{fs, path::Path, sync::atomic::AtomicBool};

use tooltune_model::{Adapters, Model};
use tooltune_weights::{Adapter, Architecture, Projection};

use crate::{
    Dataset, Examiner, Metrics, Objective, Output, Preference, PreferenceStage, Result, Settings, State,
    TrainError,
    checkpoint::Checkpoints,
    metrics::Log,
    pairs::Handover,
    stage::{Records, Stage},
};

pub enum Event<'a> {
    /// A checkpoint could not be read, so another is taken.
    Skipped(&'a TrainError),
    /// A stage begins or resumes. It ends with step `steps`, and `done` steps are made, `earlier` of them in an earlier stage.
    Started {
        done: usize,
        steps: usize,
        earlier: usize,
    },
    Step(&'a Metrics),
    /// The stage ends early, since the held-out accuracy has stopped rising.
    Stalled {
        step: usize,
    },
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
    pub examiner: Option<Examiner<'a>>,
    pub preferences: Option<&'a PreferenceStage<'a>>,
}

impl<'a> Trainer<'a> {
    /// A trainer that measures no accuracy, and has no preference stage.
    pub fn new(
        model: &'a Model,
        objective: &'a dyn Objective,
        data: &'a Dataset,
        settings: &'a Settings,
    ) -> Self {
        Self { model, objective, data, settings, examiner: None, preferences: None }
    }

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
        let Self { model, objective, data, settings, examiner, preferences } = *self;
        fs::create_dir_all(run_dir).map_err(TrainError::io("create", run_dir))?;
        let output = Output(run_dir);
        let mut checkpoints = Checkpoints::new(output, model, &settings.base_model);
        let mut handover = preferences.map_or(Ok(None), |_| Handover::load(output, &checkpoints, data))?;
        let resumed = checkpoints.resume(|error| on_event(Event::Skipped(error)))?;
        let mut state = checkpoints.guard(|| self.first_state(resumed, handover.as_ref()))?;
        let log = Log::resume(output, state.step)?;
        let mut records = Records { output, checkpoints, log, on_event: &mut on_event };

        let supervised = Stage { model, objective, data, settings, examiner, stop, is_preference: false };
        if handover.is_none() {
            if !supervised.run(&mut state, &mut records)? {
                return Ok(Ending::Stopped { done: state.step });
            }
            let done = state.step;
            let result = self.result(state, &mut records)?;
            let checkpoints = &records.checkpoints;
            let Some(PreferenceStage { pairs, .. }) = preferences else {
                return checkpoints.finish(&result).map(|()| Ending::Finished);
            };
            handover = Some(Handover::save(output, checkpoints, data, done, result, pairs.to_vec())?);
            state = checkpoints.guard(|| self.first_state(None, handover.as_ref()))?;
        }
        if let Some((Handover { reference, data, .. }, stage)) = handover.as_ref().zip(preferences) {
            let objective = &Preference { reference, beta: stage.beta, likelihood: stage.likelihood };
            let preference =
                Stage { objective, data, settings: &stage.settings, is_preference: true, ..supervised };
            if !preference.run(&mut state, &mut records)? {
                return Ok(Ending::Stopped { done: state.step });
            }
        }
        let result = self.result(state, &mut records)?;
        records.checkpoints.finish(&result).map(|()| Ending::Finished)
    }

    fn first_state(&self, resumed: Option<State>, handover: Option<&Handover>) -> Result<State> {
        Ok(match (resumed, handover) {
            (Some(state), None) => state,
            (None, None) => State::new(first_adapters(self.model, self.settings)?),
            (resumed, Some(Handover { supervised_steps, reference, .. })) => {
                // AdamW starts afresh, since the moments of one objective's gradient do not fit another's.
                let fresh = || State { step: *supervised_steps, ..State::new(reference.clone()) };
                let state = resumed.filter(|state| state.step > *supervised_steps).unwrap_or_else(fresh);
                State { earlier_steps: *supervised_steps, ..state }
            }
        })
    }

    /// The best checkpoint's adapters, or else the last step's.
    fn result(&self, last: State, records: &mut Records) -> Result<Adapters> {
        let best = records.log.standings.best.filter(|&best| self.settings.keep_best && best < last.step);
        let checkpoints = &records.checkpoints;
        match best.map(|step| checkpoints.guard(|| checkpoints.adapters(step))) {
            None => Ok(last.adapters),
            Some(Err(error)) if error.is_damage() => {
                (records.on_event)(Event::Skipped(&error));
                Ok(last.adapters)
            }
            Some(loaded) => loaded,
        }
    }
}

/// The adapter that the settings start from, if they name one. It must have their rank, and adapt only their targets.
pub fn initial_adapter(architecture: &Architecture, settings: &Settings) -> Result<Option<Adapter>> {
    let Some(dir) = &settings.init else { return Ok(None) };
    let adapter = Adapter::load(dir, architecture)?;
    let is_adapted = |projection: &Projection| {
        adapter.layers.iter().flat_map(|pairs| &pairs[*projection as usize].b).any(|&value| value != 0.0)
    };
    match Projection::ALL
        .into_iter()
        .filter(|projection| !settings.targets.contains(projection))
        .find(is_adapted)
    {
        _ if adapter.r != settings.lora.r => {
            Err(TrainError::OtherRank { path: dir.clone(), rank: adapter.r })
        }
        Some(_) => Err(TrainError::OtherTargets { path: dir.clone() }),
        None => Ok(Some(adapter)),
    }
}

fn first_adapters(model: &Model, settings: &Settings) -> Result<Adapters> {
    let earlier = initial_adapter(model.architecture(), settings)?;
    Ok(Adapters::starting(earlier, &settings.targets, settings.lora, settings.seed, model))
}
