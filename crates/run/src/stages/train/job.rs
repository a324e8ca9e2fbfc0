//! Hands the config and the prepared data to the training loop, and reports how it goes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tooltune_data::{Prepared, Split};
use tooltune_model::{Engine, Model, Plan, RowSize};
use tooltune_train::{
    Dataset, Ending, Event as LoopEvent, Objective, Schedule, Sequence, Settings, Supervised, Trainer,
};

use crate::config::{Config, Device};
use crate::event::Event;
use crate::folder::report_page::ReportPage;
use crate::host::{Host, Stopped};
use crate::hyperparameters;
use crate::model::base::BaseModel;
use crate::model::device;
use crate::model::memory::Target;
use crate::text::counted;

/// With fewer steps than this, the adapters barely move.
const FEW_STEPS: usize = 30;
/// The least time between two updates of the report's curves.
const DRAW_EVERY: Duration = Duration::from_secs(10);

/// On a CPU that `auto` chose, a run that would take longer than this is refused.
const LONGEST_UNASKED: Duration = Duration::from_secs(24 * 3600);
/// The rough FLOP/s of one thread of the CPU engine in training.
const FLOPS_A_THREAD: f64 = 50e9;

/// A run that fits its device, and needs only its weights.
pub struct Job {
    pub engine: Engine,
    pub plan: Plan,
    objective: Box<dyn Objective>,
    data: Dataset,
    settings: Settings,
}

impl Job {
    pub fn new(config: &Config, model: &BaseModel, prepared: &Prepared, host: &Host) -> Result<Self> {
        let (data, settings) = (dataset(prepared)?, hyperparameters::settings(config, model, prepared));
        let objective: Box<dyn Objective> = Box::new(Supervised);
        let schedule = Schedule::new(&data, &settings, objective.group_size())?;
        let engine = device::open(config, host)?;
        let row = RowSize::all_labelled(schedule.longest_row(&data, settings.rows));
        let target = Target::of(config, &engine);
        let plan = target.plan(config, &model.architecture, row);
        if config.train.device == Device::Auto && !engine.is_gpu() {
            refuse_days_on_the_cpu(&plan, schedule.tokens(&data))?;
        }
        target.admit(&plan, host)?;
        Ok(Self { engine: device::checked(engine, host)?, plan, objective, data, settings })
    }

    /// Returns `Ok` only if training has finished and nobody asked to stop.
    pub fn run(self, config: &Config, model: &Model, host: &Host) -> Result<()> {
        // A page that cannot be written must not end the run.
        let draw =
            || ReportPage(config).refresh().unwrap_or_else(|error| host.warn(format_args!("{error:#}")));
        let mut drawn = Instant::now();
        let on_event = |event: LoopEvent| match event {
            LoopEvent::Skipped(error) => host.warn(format_args!("a checkpoint cannot be used: {error}")),
            LoopEvent::Started { done, steps } => announce(done, steps, host),
            LoopEvent::Step(metrics) => {
                host.emit(Event::Step(metrics));
                if drawn.elapsed() >= DRAW_EVERY {
                    draw();
                    drawn = Instant::now();
                }
            }
        };
        host.emit(Event::Stoppable(true));
        let trainer =
            Trainer { model, objective: &*self.objective, data: &self.data, settings: &self.settings };
        let ending = trainer.train(&config.train.out, &host.stop, on_event);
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
}

fn announce(done: usize, steps: usize, host: &Host) {
    if done > 0 {
        host.note(format_args!("Resuming after step {done} of {steps}"));
    } else if steps < FEW_STEPS {
        host.warn(format_args!(
            "this run has only {}, and under {FEW_STEPS} teach little; \
             set a low train.examples_per_step, or raise train.epochs or train.max_steps",
            counted(steps, "step")
        ));
    }
    host.emit(Event::Started { done, steps });
}

fn refuse_days_on_the_cpu(plan: &Plan, tokens: f64) -> Result<()> {
    let flops = plan.work().flops * tokens / plan.workload.row.tokens as f64;
    let seconds = flops / (FLOPS_A_THREAD * rayon::current_num_threads() as f64);
    ensure!(
        seconds <= LONGEST_UNASKED.as_secs_f64(),
        "there is no GPU to use, and on this CPU the run could take {:.1} days. \
         Take a smaller model or less data, or add --set train.device=cpu to start it anyway.",
        seconds / (24.0 * 3600.0)
    );
    Ok(())
}

fn dataset(prepared: &Prepared) -> Result<Dataset> {
    let mut data = Dataset { examples: Vec::new(), packs: prepared.packs.clone(), holdout: Vec::new() };
    for example in prepared.examples()? {
        let example = example?;
        let sequence = Sequence { ids: example.ids, loss_mask: example.loss_mask };
        if example.split == Split::Holdout {
            data.holdout.push(sequence.clone());
        }
        // Held-out examples keep their places, which the packs count on, but are in no pack.
        data.examples.push(sequence);
    }
    Ok(data)
}
