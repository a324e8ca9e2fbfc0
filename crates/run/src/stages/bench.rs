//! Times a training step or a decoding step on random weights.

use anyhow::{Result, ensure};
use tooltune_model::Sampling;
use tooltune_train::{DecodeTrial, Trial};
use tooltune_weights::{Architecture, Checkpoint};

use crate::model::device;
use crate::model::load::load;
use crate::model::local::plan_generation;
use crate::model::memory::Target;
use crate::reports::{BenchReport, DecodeReport};
use crate::run::Run;
use crate::text::bytes;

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

    /// Measures a decoding step of a known model's `shape`, with the config's base, adapters and device.
    pub fn bench_decoding(
        &self,
        shape: &str,
        trial: DecodeTrial,
        check_kernels: bool,
    ) -> Result<DecodeReport> {
        let (config, host, DecodeTrial { sequences, len, .. }) = (&self.config, &self.host, trial);
        let checkpoint = Checkpoint::repeating(Architecture::shape(shape)?, config.train.seed);
        let (engine, architecture) = (device::open(config, host)?, checkpoint.architecture());
        let (plan, room) = plan_generation(config, shape, architecture, &engine)?;
        let value_bytes = engine.activation_dtype().size();
        let needed = sequences as u64 * Sampling::sequence_bytes(architecture, value_bytes, trial.tokens());
        ensure!(
            needed <= room,
            "{sequences} sequences of {len} tokens need {}, and train.memory_limit leaves {}: lower --decode or --len",
            bytes(needed),
            bytes(room)
        );
        let name = format!("random weights of {shape}");
        let engine = if check_kernels { device::checked(engine, host)? } else { engine };
        let model = load(&checkpoint, &name, &plan, engine, host)?;
        host.note(format_args!("Timing decoding steps of {sequences} sequences after {len} tokens"));
        let tokens_per_s = tooltune_train::bench_decoding(&model, (&config.lora).into(), trial)?;
        Ok(DecodeReport {
            shape: shape.to_owned(),
            len,
            sequences,
            engine: model.engine().name(),
            tokens_per_s,
        })
    }
}
