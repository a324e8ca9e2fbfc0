use std::fmt;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tooltune_ops::{Profile, Spent};
use tooltune_train::{Benchmark, Trial};
use tooltune_weights::{Checkpoint, ModelConfig};

use crate::args::{BenchArgs, Common};
use crate::memory::Target;
use crate::{device, training, ui};

pub fn main(common: &Common, &BenchArgs { ref shape, len, steps, profile }: &BenchArgs) -> Result<()> {
    let (config, trial) = (common.load_config()?, Trial { len, steps, profile });
    let checkpoint = Checkpoint::random(ModelConfig::shape(shape)?, config.train.seed);
    let engine = device::open(&config)?;
    let target = Target::of(&config, &engine);
    let plan = target.plan(&config, checkpoint.config(), trial.row());
    target.admit(&plan)?;
    let name = format!("random weights of {shape}");
    let model = training::load(&checkpoint, &name, &plan, device::checked(engine)?)?;
    ui::note(format_args!("Timing steps of {len} tokens"));
    let figures = tooltune_train::bench(&model, config.lora.settings(), trial)?;
    let planned_bytes = plan.parts.peak();
    ui::report(&Report { shape, len, engine: model.engine().name(), planned_bytes, figures }, common.json)
}

#[derive(Serialize)]
struct Report<'a> {
    shape: &'a str,
    len: usize,
    engine: String,
    planned_bytes: u64,
    #[serde(flatten)]
    figures: Benchmark,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = &self.figures;
        let (model, matmul) = (figures.model_flops_per_s / 1e9, figures.matmul_flops_per_s / 1e9);
        writeln!(f, "{}, {} tokens, on {}", self.shape, self.len, self.engine)?;
        writeln!(f, "  speed          {:.1} tokens/s", figures.tokens_per_s)?;
        writeln!(
            f,
            "  work           {model:.1} GFLOP/s, {:.0}% of a plain matmul's {matmul:.1}",
            100.0 * model / matmul
        )?;
        if let Some(bytes) = figures.peak_bytes {
            writeln!(
                f,
                "  peak memory    {}, of {} planned",
                HumanBytes(bytes),
                HumanBytes(self.planned_bytes)
            )?;
        }
        write!(f, "  gradient norm  {:.4}", figures.grad_norm)?;
        let Some(Profile { operations, .. }) = &figures.profile else { return Ok(()) };
        let total: f64 = operations.iter().map(|spent| spent.forward + spent.backward).sum();
        write!(f, "\n\n  {:<14} {:>10} {:>11} {:>6}", "operation", "forward ms", "backward ms", "share")?;
        for Spent { operation, forward, backward } in operations {
            let share = 100.0 * (forward + backward) / total;
            write!(f, "\n  {operation:<14} {:>10.1} {:>11.1} {share:>5.1}%", forward * 1e3, backward * 1e3)?;
        }
        Ok(())
    }
}
