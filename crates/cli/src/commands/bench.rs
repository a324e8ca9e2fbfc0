use std::fmt;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tooltune_train::Benchmark;
use tooltune_weights::{Checkpoint, ModelConfig};

use crate::args::{BenchArgs, Common};
use crate::{training, ui};

pub fn main(common: &Common, BenchArgs { shape, len }: &BenchArgs) -> Result<()> {
    let config = common.load_config()?;
    let checkpoint = Checkpoint::random(ModelConfig::shape(shape)?, config.train.seed);
    let model = training::load(&config, &checkpoint, &format!("random weights of {shape}"))?;
    ui::note(format_args!("Timing steps of {len} tokens"));
    let figures = tooltune_train::bench(&model, config.lora.settings(), *len)?;
    ui::report(&Report { shape, len: *len, engine: model.engine().name(), figures }, common.json)
}

#[derive(Serialize)]
struct Report<'a> {
    shape: &'a str,
    len: usize,
    engine: String,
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
            writeln!(f, "  peak memory    {}", HumanBytes(bytes))?;
        }
        write!(f, "  gradient norm  {:.4}", figures.grad_norm)
    }
}
