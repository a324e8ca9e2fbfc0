//! Times a training step on random weights.

use anyhow::Result;
use tooltune_train::Trial;
use tooltune_weights::{Architecture, Checkpoint};

use crate::model::device;
use crate::model::load::load;
use crate::model::memory::Target;
use crate::reports::BenchReport;
use crate::run::Run;

impl Run {
    /// Measures a step of a known model's `shape`, with the config's base, adapters and device.
    pub fn bench(&self, shape: &str, trial: Trial, check_kernels: bool) -> Result<BenchReport> {
        let (config, host, len) = (&self.config, &self.host, trial.len);
        let checkpoint = Checkpoint::repeating(Architecture::shape(shape)?, config.train.seed);
        let engine = device::open(config, host)?;
        let target = Target::of(config, &engine);
        let plan = target.plan(config, checkpoint.architecture(), trial.row());
        target.admit(&plan, host)?;
        let name = format!("random weights of {shape}");
        let engine = if check_kernels { device::checked(engine, host)? } else { engine };
        let model = load(&checkpoint, &name, &plan, engine, host)?;
        host.note(format_args!("Timing steps of {len} tokens"));
        let engine = model.engine();
        let figures = tooltune_train::bench(&model, (&config.lora).into(), trial)?;
        Ok(BenchReport {
            shape: shape.to_owned(),
            len,
            engine: engine.name(),
            planned_bytes: plan.parts.peak(),
            figures,
        })
    }
}
