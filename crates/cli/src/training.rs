//! Hands the config and the prepared data to the training loop, and shows how it goes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{HumanDuration, ProgressBar};
use tooltune_data::{Prepared, Split};
use tooltune_model::{Engine, Model, Plan, RowSize};
use tooltune_train::{Dataset, Event, Metrics, Outcome, Rows, Schedule, Sequence, Settings};
use tooltune_weights::Checkpoint;

use crate::base_model::BaseModel;
use crate::config::Config;
use crate::device::{self, Device};
use crate::hyperparameters::{Hyperparameters, base_name};
use crate::interrupt::{self, Interrupted};
use crate::memory::Target;
use crate::run_report::RunReport;
use crate::ui::{self, Tasks};

/// With fewer steps than this, the adapters barely move.
const FEW_STEPS: usize = 30;
/// Where there is no bar, the least time between two lines of progress.
const LINE_EVERY: Duration = Duration::from_secs(5);
/// The least time between two updates of the report's curves.
const DRAW_EVERY: Duration = Duration::from_secs(10);

/// On a CPU that `auto` chose, a run that would take longer than this is refused.
const LONGEST_UNASKED: Duration = Duration::from_secs(24 * 3600);
/// What a thread of the CPU engine does in a step, roughly.
const FLOPS_A_THREAD: f64 = 50e9;

/// A run that fits its device, and needs only its weights.
pub struct Job {
    pub engine: Engine,
    pub plan: Plan,
    data: Dataset,
    settings: Settings,
}

impl Job {
    pub fn new(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<Self> {
        let (data, settings) = (dataset(prepared)?, settings(config, model, prepared));
        let schedule = Schedule::new(&data, &settings)?;
        let engine = device::open(config)?;
        let row = RowSize::all_labelled(schedule.longest_row(&data, settings.rows));
        let target = Target::of(config, &engine);
        let plan = target.plan(config, &model.config, row);
        if config.train.device == Device::Auto && !engine.is_gpu() {
            refuse_days_on_the_cpu(&plan, schedule.tokens(&data))?;
        }
        target.admit(&plan)?;
        Ok(Self { engine: device::checked(engine)?, plan, data, settings })
    }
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

pub fn load(checkpoint: &Checkpoint, name: &str, plan: &Plan, engine: Engine) -> Result<Model> {
    if let unused @ 1.. = checkpoint.unused_layers() {
        ui::warn(format_args!(
            "{name} has {unused} more layers than its config.json counts, which are left out"
        ));
    }
    let base = base_name(plan.workload.base);
    let (tasks, title) = (Tasks::default(), format!("Loading {name} as {base}"));
    Ok(Model::load_planned(checkpoint, plan, engine, |done, total| tasks.show(&title, done, total))?)
}

/// Returns `Ok` only if the run has finished and nobody asked to stop.
pub fn train(config: &Config, model: &Model, Job { data, settings, .. }: Job) -> Result<()> {
    let (mut meter, mut drawn) = (None, Instant::now());
    // The page is not worth the run.
    let draw = || RunReport(config).refresh().unwrap_or_else(|error| ui::warn(format_args!("{error:#}")));
    let show = |event: Event| match event {
        Event::Skipped(error) => ui::warn(format_args!("a checkpoint cannot be used: {error}")),
        Event::Started { done, steps } => meter = Some(Meter::start(done, steps)),
        Event::Step(metrics) => {
            meter.iter_mut().for_each(|meter| meter.show(metrics));
            if drawn.elapsed() >= DRAW_EVERY {
                draw();
                drawn = Instant::now();
            }
        }
    };
    let (outcome, interrupted) =
        interrupt::deferred(|stop| tooltune_train::train(model, &data, &settings, &config.out, stop, show));
    drop(meter);
    draw();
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

fn dataset(prepared: &Prepared) -> Result<Dataset> {
    let mut data = Dataset { examples: Vec::new(), packs: prepared.packs.clone(), holdout: Vec::new() };
    for example in prepared.examples()? {
        let example = example?;
        let sequence = Sequence { ids: example.ids, learned: example.learned };
        if example.split == Split::Holdout {
            data.holdout.push(sequence.clone());
        }
        // Held-out examples keep their places, which the packs count on, but are in no pack.
        data.examples.push(sequence);
    }
    Ok(data)
}

pub fn settings(config: &Config, model: &BaseModel, prepared: &Prepared) -> Settings {
    let Config { lora, train, .. } = config;
    let Hyperparameters { lr, batching, length, eval_every, .. } =
        Hyperparameters::of(config, &model.config, prepared);
    Settings {
        base_model: model.name.clone(),
        lora: lora.settings(),
        init: lora.init.clone(),
        length,
        batching,
        lr,
        warmup: train.warmup,
        weight_decay: train.weight_decay,
        clip_norm: train.clip_norm,
        seed: train.seed,
        rows: rows(config),
        eval_every,
        save_every: train.save_every,
        keep_last: train.keep_last,
    }
}

pub fn rows(Config { data, train, .. }: &Config) -> Rows {
    Rows {
        max_len: data.max_len,
        max_shared_len: data.longest_example(),
        share_prefixes: train.share_prefixes,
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
                "this run has only {}, and under {FEW_STEPS} teach little; \
                 set a low train.examples_per_step, or raise train.epochs or train.max_steps",
                ui::counted(steps, "step")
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
