//! The memory, disk and work of a run, before any weights are downloaded.

use anyhow::Result;
use tooltune_model::{Plan, RowSize};
use tooltune_weights::Architecture;

use crate::config::{Config, Device, pinned};
use crate::data::store;
use crate::host::Host;
use crate::hyperparameters::{self, Hyperparameters};
use crate::model::base::open_config;
use crate::model::device;
use crate::model::memory::{self, Target};
use crate::reports::{Disk, PlanReport, PlannedData, Sharing};
use crate::run::Run;

/// A model with more weights than this is planned for a GPU, unless the config asks for the CPU.
const MOST_WEIGHTS_FOR_A_CPU: u64 = 3_000_000_000;
/// A checkpoint holds the adapter and AdamW's two moments.
const ADAPTERS_A_CHECKPOINT: u64 = 3;

impl Run {
    /// Plans the run as [`Self::train`] would do it. A run that does not fit is no error.
    pub fn plan(&self) -> Result<PlanReport> {
        let host = &self.host;
        host.check_stop()?;
        let config = &match self.dir().earlier() {
            Ok(Some(earlier)) => self.config.continuing(&earlier)?,
            _ => self.config.clone(),
        };
        let (_, model) = open_config(&pinned(&config.model.id, &config.resolved.model_revisions), host)?;
        let report = plan_row(config, &config.model.id, &model, config.data.longest_example(), host)?;
        // Memory and disk are worth knowing before there is any data.
        let data = planned_data(config, host)
            .inspect_err(|error| host.warn(format_args!("planning without the data: {error:#}")));
        Ok(PlanReport { data: data.ok(), ..report })
    }

    /// Plans one row of `data.max_len` for the sizes of a known model, with no network.
    pub fn plan_shape(&self, shape: &str) -> Result<PlanReport> {
        plan_row(&self.config, shape, &Architecture::shape(shape)?, self.config.data.max_len, &self.host)
    }
}

fn plan_row(
    config: &Config,
    name: &str,
    model: &Architecture,
    tokens: usize,
    host: &Host,
) -> Result<PlanReport> {
    let target = target(config, model, host)?;
    let plan = target.plan(config, model, RowSize::all_labelled(tokens));
    let work = plan.work();
    Ok(PlanReport {
        model: name.to_owned(),
        device: target.backend,
        len: tokens,
        fits: plan.fits,
        peak_bytes: plan.parts.peak(),
        limit_bytes: target.limits.device,
        longest_len: target.longest_fitting(&plan),
        parts: plan.parts,
        strategy: plan.strategy,
        disk: disk(config, &plan),
        flops_per_token: work.flops / tokens as f64,
        recomputed_flops_per_token: work.recomputed_flops / tokens as f64,
        data: None,
        verdict: if plan.fits {
            format!("Fits: {}.", memory::describe(&plan))
        } else {
            format!("Does not fit: {}", target.shortfall(&plan))
        },
    })
}

/// The device that training would take, or else the card that it would need.
fn target(config: &Config, model: &Architecture, host: &Host) -> Result<Target> {
    let needs_card = config.train.device == Device::Auto && model.parameters() > MOST_WEIGHTS_FOR_A_CPU;
    match device::open(config, host) {
        Ok(engine) if engine.is_gpu() || !needs_card => return Ok(Target::of(config, &engine)),
        Ok(_) => {}
        Err(error) if matches!(config.train.device, Device::Cuda(_)) => {
            host.note(format_args!("No GPU: {error}"))
        }
        Err(error) => return Err(error),
    }
    host.note("Planning for a 24 GB CUDA card; --set train.device=cpu plans for the CPU");
    Ok(Target::usual_card(config))
}

fn planned_data(config: &Config, host: &Host) -> Result<PlannedData> {
    let (model, prepared) = store::for_training(config, host)?;
    let settings = hyperparameters::settings(config, &model, &prepared);
    let sharing = Sharing::of(&prepared, &settings)?;
    let chosen = Hyperparameters::of(config, &model.architecture, &prepared).chosen(config)?;
    Ok(PlannedData { advice: Vec::from_iter(sharing.advice(&prepared, settings)?), sharing, chosen })
}

fn disk(config: &Config, plan: &Plan) -> Disk {
    let model = &plan.workload.architecture;
    // A new checkpoint is whole before the oldest goes.
    let adapters = ADAPTERS_A_CHECKPOINT * (config.train.keep_last as u64 + 1) + 1;
    Disk {
        download: if model.bitsandbytes_skips.is_some() {
            plan.parts.weights + plan.parts.embedding
        } else {
            2 * model.parameters()
        },
        checkpoints: adapters * plan.workload.adapter_bytes(),
        export: config.export.quant.iter().map(|quant| quant.bytes(model)).sum(),
    }
}
