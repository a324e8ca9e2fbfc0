//! Hands the config and the prepared data to the training loop, and reports how it goes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tooltune_data::{Encoder, Prepared};
use tooltune_model::{Engine, Model, Plan, RowSize, Sampling};
use tooltune_train::{
    Ending, Event as LoopEvent, Examiner, Objective, PreferenceStage, Schedule, Settings, Supervised, Trainer,
};

use super::material::Material;
use super::quiz::Pupil;
use crate::config::{Config, Device};
use crate::data::sharing::FirstSteps;
use crate::event::Event;
use crate::folder::report_page::ReportPage;
use crate::host::{Host, Stopped};
use crate::hyperparameters;
use crate::model::base::BaseModel;
use crate::model::device;
use crate::model::generator::Generator;
use crate::model::memory::Target;
use crate::text::counted;

/// With fewer steps than this, the adapters barely move.
const FEW_STEPS: usize = 30;
/// The least time between two updates of the report's curves.
const DRAW_EVERY: Duration = Duration::from_secs(10);

/// On a CPU that `auto` chose, a run that would take longer than this is refused.
const LONGEST_UNASKED: Duration = Duration::from_secs(24 * 3600);

/// A run that fits its device, and needs only its weights.
pub struct Job {
    pub engine: Engine,
    pub plan: Plan,
    objective: Box<dyn Objective>,
    material: Material,
    generator: Generator,
    settings: Settings,
}

impl Job {
    pub fn new(config: &Config, model: &BaseModel, prepared: &Prepared, host: &Host) -> Result<Self> {
        let encoder = Encoder::load(&model.tokenizer, model.format, config.model.server)?;
        let material = Material::read(config, prepared, &encoder)?;
        let settings = hyperparameters::settings(config, model, prepared);
        let objective: Box<dyn Objective> = Box::new(Supervised);
        let schedule = Schedule::new(&material.data, &settings, objective.group_size())?;
        let engine = device::open(config, host)?;
        let longest_pair = material.longest_pair();
        if longest_pair > 0 {
            let pairs = counted(material.pairs.len(), "pair");
            host.note(format_args!("A preference stage on {pairs} follows the supervised steps"));
        }
        let row =
            RowSize::all_labelled(schedule.longest_row(&material.data, settings.rows).max(longest_pair));
        let target = Target { has_reference: longest_pair > 0, ..Target::of(config, &engine) };
        let plan = target.plan(config, &model.architecture, row);
        if config.train.device == Device::Auto && !engine.is_gpu() {
            refuse_days_on_the_cpu(FirstSteps::of(prepared, &settings)?.seconds_of_run(&plan, &engine)?)?;
        }
        target.admit(&plan, host)?;
        if config.train.patience.is_some() && material.holdout.is_empty() {
            host.warn("train.patience has no effect, since no held-out question is asked");
        }
        // Answers are generated between steps, in the room that a step's activations take.
        let working = Sampling::working_bytes(&model.architecture, engine.activation_dtype().size());
        let room = (plan.parts.activations + plan.parts.working).saturating_sub(working);
        let generator = Generator::new(config, model, encoder, room);
        Ok(Self { engine: device::checked(engine, host)?, plan, objective, material, generator, settings })
    }

    pub fn encoder(&self) -> &Encoder {
        &self.generator.encoder
    }

    /// Returns `Ok` only if training has finished and nobody asked to stop.
    pub fn run(self, config: &Config, model: &Model, host: &Host) -> Result<()> {
        // A page that cannot be written must not end the run.
        let draw =
            || ReportPage(config).refresh().unwrap_or_else(|error| host.warn(format_args!("{error:#}")));
        let mut drawn = Instant::now();
        let on_event = |event: LoopEvent| match event {
            LoopEvent::Skipped(error) => host.warn(format_args!("a checkpoint cannot be used: {error}")),
            LoopEvent::Started { done, steps, earlier } => announce(done, steps, earlier, host),
            LoopEvent::Stalled { step } => host.note(format_args!(
                "Stopping early at step {step}: the held-out accuracy has stopped rising"
            )),
            LoopEvent::Step(metrics) => {
                host.emit(Event::Step(metrics));
                if drawn.elapsed() >= DRAW_EVERY {
                    draw();
                    drawn = Instant::now();
                }
            }
        };
        host.emit(Event::Stoppable(true));
        let ending = self.train(config, model, host, on_event);
        host.emit(Event::Stoppable(false));
        draw();
        match ending? {
            Ending::Finished if host.check_stop().is_ok() => return Ok(()),
            Ending::Finished => host.note("Training had just finished, and the adapter is saved."),
            Ending::Stopped { done: 0 } => host.note("Stopped before the first step had ended."),
            Ending::Stopped { done } => host
                .note(format_args!("Saved step {done}. To resume, run the command again without --restart.")),
        }
        Err(Stopped.into())
    }

    fn train(
        &self,
        config: &Config,
        model: &Model,
        host: &Host,
        on_event: impl FnMut(LoopEvent),
    ) -> Result<Ending> {
        let Material { data, holdout, pairs } = &self.material;
        let pupil = Pupil { model, generator: &self.generator, data, host };
        let preference = &config.preference;
        let settings =
            hyperparameters::preference_settings(config, &self.settings, self.plan.workload.row.tokens);
        let stage =
            PreferenceStage { settings, beta: preference.beta, likelihood: preference.likelihood, pairs };
        let examiner: Examiner = &|adapters| holdout.verdicts(pupil, adapters);
        let trainer = Trainer {
            examiner: (!holdout.is_empty()).then_some(examiner),
            preferences: self.plan.workload.has_reference.then_some(&stage),
            ..Trainer::new(model, &*self.objective, data, &self.settings)
        };
        Ok(trainer.train(&config.train.out, &host.stop, on_event)?)
    }
}

fn announce(done: usize, steps: usize, earlier: usize, host: &Host) {
    if done > earlier {
        host.note(format_args!("Resuming after step {done} of {steps}"));
    } else if earlier == 0 && steps < FEW_STEPS {
        host.warn(format_args!(
            "this run has only {}, and under {FEW_STEPS} teach little; \
             set a low train.examples_per_step, or raise train.epochs or train.max_steps",
            counted(steps, "step")
        ));
    }
    host.emit(Event::Started { done, steps });
}

fn refuse_days_on_the_cpu(seconds: f64) -> Result<()> {
    ensure!(
        seconds <= LONGEST_UNASKED.as_secs_f64(),
        "there is no GPU to use, and on this CPU the run could take {:.1} days. \
         Take a smaller model or less data, or add --set train.device=cpu to start it anyway.",
        seconds / (24.0 * 3600.0)
    );
    Ok(())
}
