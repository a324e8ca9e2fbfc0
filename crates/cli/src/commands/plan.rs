use std::fmt;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use tooltune_model::{Backend, Parts, Plan, RowSize, Strategy};
use tooltune_weights::ModelConfig;

use crate::args::{Common, PlanArgs};
use crate::config::{Config, Values, pinned};
use crate::device::{self, Device};
use crate::hyperparameters::{Hyperparameters, parameters};
use crate::memory::{self, Target};
use crate::run_dir::RunDir;
use crate::sharing::Sharing;
use crate::{base_model, run_data, training, ui};

/// A model with more weights than this is not for a CPU, unless the config says so.
const MOST_WEIGHTS_FOR_A_CPU: u64 = 3_000_000_000;
/// The adapter and AdamW's two moments.
const ADAPTERS_A_CHECKPOINT: u64 = 3;

pub fn main(common: &Common, args: &PlanArgs) -> Result<()> {
    let mut config = common.load_config()?;
    if let Ok(Some(earlier)) = RunDir::new(&config.out).earlier()
        && args.shape.is_none()
    {
        config = config.continuing(&earlier)?;
    }
    let (name, model, tokens) = match &args.shape {
        Some(shape) => (shape, ModelConfig::shape(shape)?, config.data.max_len),
        None => {
            let (_, model) =
                base_model::open_config(&pinned(&config.model.id, &config.resolved.model_revisions))?;
            (&config.model.id, model, config.data.longest_example())
        }
    };
    let target = target(&config, &model)?;
    let plan = target.plan(&config, &model, RowSize::all_labelled(tokens));
    let work = plan.work();
    let data = args.shape.is_none().then(|| Data::of(&config)).transpose();
    // Memory and disk are worth knowing before there is any data.
    let data = data.inspect_err(|error| ui::warn(format_args!("planning without the data: {error:#}")));
    let report = Report {
        model: name,
        device: target.backend,
        len: tokens,
        fits: plan.fits,
        peak_bytes: plan.parts.peak(),
        limit_bytes: target.limits.device,
        longest_len: target.longest_fitting(&plan),
        parts: plan.parts,
        strategy: plan.strategy,
        disk: Disk::of(&config, &plan),
        flops_per_token: work.flops / tokens as f64,
        recomputed_flops_per_token: work.recomputed_flops / tokens as f64,
        data: data.unwrap_or_default(),
        verdict: if plan.fits {
            format!("Fits: {}.", memory::describe(&plan))
        } else {
            format!("Does not fit: {}", target.shortfall(&plan))
        },
    };
    ui::report(&report, common.json)
}

/// The device that `train` would take, or else the card that it would need.
fn target(config: &Config, model: &ModelConfig) -> Result<Target> {
    let needs_card = config.train.device == Device::Auto && parameters(model) > MOST_WEIGHTS_FOR_A_CPU;
    match device::open(config) {
        Ok(engine) if engine.is_gpu() || !needs_card => return Ok(Target::of(config, &engine)),
        Ok(_) => {}
        Err(error) if matches!(config.train.device, Device::Cuda(_)) => {
            ui::note(format_args!("No GPU: {error}"))
        }
        Err(error) => return Err(error),
    }
    ui::note("Planning for a 24 GB CUDA card; --set train.device=cpu plans for the CPU");
    Ok(Target::usual_card(config))
}

#[derive(Serialize)]
struct Report<'a> {
    model: &'a str,
    device: Backend,
    len: usize,
    fits: bool,
    peak_bytes: u64,
    limit_bytes: u64,
    longest_len: Option<usize>,
    parts: Parts,
    strategy: Strategy,
    disk: Disk,
    flops_per_token: f64,
    recomputed_flops_per_token: f64,
    #[serde(flatten)]
    data: Option<Data>,
    #[serde(skip)]
    verdict: String,
}

#[derive(Serialize)]
struct Data {
    sharing: Sharing,
    advice: Vec<String>,
    #[serde(skip)]
    chosen: Values,
}

impl Data {
    fn of(config: &Config) -> Result<Self> {
        let (model, prepared) = run_data::for_training(config)?;
        let settings = training::settings(config, &model, &prepared);
        let sharing = Sharing::of(&prepared, &settings)?;
        let chosen = Hyperparameters::of(config, &model.config, &prepared).chosen(config)?;
        Ok(Self { advice: Vec::from_iter(sharing.advice(&prepared, settings)?), sharing, chosen })
    }
}

#[derive(Serialize)]
struct Disk {
    /// Of the text model.
    download: u64,
    checkpoints: u64,
    export: u64,
}

impl Disk {
    fn of(config: &Config, plan: &Plan) -> Self {
        let weights = parameters(&plan.workload.config);
        // A new checkpoint is whole before the oldest goes.
        let adapters = ADAPTERS_A_CHECKPOINT * (config.train.keep_last as u64 + 1) + 1;
        Self {
            download: if plan.workload.config.bitsandbytes_skips.is_some() {
                plan.parts.weights + plan.parts.embedding
            } else {
                2 * weights
            },
            checkpoints: adapters * plan.workload.adapter_bytes(),
            export: config.export.quants.iter().map(|quant| quant.bytes(&plan.workload.config)).sum(),
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, parts, disk, .. } = self;
        let device = match self.device {
            Backend::Cpu => "the CPU",
            Backend::Cuda => "a CUDA card",
            Backend::Vulkan => "a Vulkan device",
        };
        writeln!(f, "{model} on {device}, in rows of {} tokens", HumanCount(self.len as u64))?;
        let memory = [
            ("frozen weights", parts.weights),
            ("embedding and head", parts.embedding),
            ("adapters and optimizer", parts.adapters),
            ("kept activations", parts.activations),
            ("work in progress", parts.working),
            ("the pool's slack", parts.slack),
            ("runtime", parts.runtime),
            ("peak", self.peak_bytes),
            ("limit", self.limit_bytes),
            ("in host memory besides", parts.host),
        ];
        let disk = [("download", disk.download), ("checkpoints", disk.checkpoints), ("export", disk.export)];
        for (heading, lines) in [("Memory", &memory[..]), ("Disk", &disk)] {
            writeln!(f, "\n{heading}")?;
            for (name, bytes) in lines.iter().filter(|(_, bytes)| *bytes > 0) {
                writeln!(f, "  {name:<24}{:>11}", HumanBytes(*bytes).to_string())?;
            }
        }
        let (flops, again) = (self.flops_per_token, self.recomputed_flops_per_token);
        writeln!(
            f,
            "\nWork\n  {:.2} GFLOP a token, and {:.0}% more to recompute",
            flops / 1e9,
            100.0 * again / flops
        )?;
        if let Some(Data { sharing, advice, chosen }) = &self.data {
            writeln!(f, "  {sharing}")?;
            if !chosen.is_empty() {
                writeln!(f, "Chosen: {chosen}")?;
            }
            advice.iter().try_for_each(|advice| writeln!(f, "Advice: {advice}"))?;
        }
        write!(f, "\n{}", self.verdict)?;
        match self.longest_len.filter(|_| self.fits) {
            Some(tokens) => write!(f, " Rows of up to {} tokens would.", HumanCount(tokens as u64)),
            None => Ok(()),
        }
    }
}
