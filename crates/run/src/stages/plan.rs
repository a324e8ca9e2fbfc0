//! The memory, disk, work and time of a run, before any weights are downloaded.

use anyhow::Result;
use tooltune_data::Prepared;
use tooltune_model::{Engine, Plan, RowSize};
use tooltune_weights::Architecture;

use crate::config::{Config, Device, Pairs, pinned};
use crate::data::sharing::FirstSteps;
use crate::data::store;
use crate::host::Host;
use crate::hyperparameters::{self, Hyperparameters};
use crate::model::base::{BaseModel, open_config};
use crate::model::device;
use crate::model::memory::{self, Target};
use crate::reports::{Disk, PlanReport, PlannedData};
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
        let (mut target, engine) = target(config, &model, host)?;
        // Memory and disk are worth knowing before there is any data.
        let without_data = |error: &_| host.warn(format_args!("planning without the data: {error:#}"));
        let inputs = store::for_training(config, host).inspect_err(without_data).ok();
        let has_rows = inputs.as_ref().is_some_and(|(_, prepared)| prepared.summary.pairs > 0);
        target.has_reference = has_rows && config.preference.pairs == Pairs::Rows;
        let plan = target.plan(config, &model, RowSize::all_labelled(config.data.longest_example()));
        let data =
            inputs.map(|(base, prepared)| planned_data(config, &base, &prepared, &plan, engine.as_ref()));
        let data = data.and_then(|data| data.inspect_err(without_data).ok());
        Ok(PlanReport { data, ..report(config, &config.model.id, &target, &plan) })
    }

    /// Plans one row of `data.max_len` for the sizes of a known model, with no network.
    pub fn plan_shape(&self, shape: &str) -> Result<PlanReport> {
        let (config, model) = (&self.config, Architecture::shape(shape)?);
        let (target, _) = target(config, &model, &self.host)?;
        Ok(report(
            config,
            shape,
            &target,
            &target.plan(config, &model, RowSize::all_labelled(config.data.max_len)),
        ))
    }
}

fn report(config: &Config, name: &str, target: &Target, plan: &Plan) -> PlanReport {
    let tokens = plan.workload.row.tokens;
    let work = plan.work();
    PlanReport {
        model: name.to_owned(),
        device: target.backend,
        len: tokens,
        fits: plan.fits,
        peak_bytes: plan.parts.peak(),
        limit_bytes: target.limits.device,
        longest_len: target.longest_fitting(plan),
        parts: plan.parts,
        strategy: plan.strategy,
        disk: disk(config, plan),
        flops_per_token: work.flops / tokens as f64,
        recomputed_flops_per_token: work.recomputed_flops / tokens as f64,
        data: None,
        verdict: if plan.fits {
            format!("Fits: {}.", memory::describe(plan))
        } else {
            format!("Does not fit: {}", target.shortfall(plan))
        },
    }
}

/// The device that training would take, with its engine, or else the card that it would need.
fn target(config: &Config, model: &Architecture, host: &Host) -> Result<(Target, Option<Engine>)> {
    let needs_card = config.train.device == Device::Auto && model.parameters() > MOST_WEIGHTS_FOR_A_CPU;
    match device::open(config, host) {
        Ok(engine) if engine.is_gpu() || !needs_card => {
            return Ok((Target::of(config, &engine), Some(engine)));
        }
        Ok(_) => {}
        Err(error) if matches!(config.train.device, Device::Cuda(_)) => {
            host.note(format_args!("No GPU: {error}"))
        }
        Err(error) => return Err(error),
    }
    host.note("Planning for a 24 GB CUDA card; --set train.device=cpu plans for the CPU");
    Ok((Target::usual_card(config), None))
}

fn planned_data(
    config: &Config,
    model: &BaseModel,
    prepared: &Prepared,
    plan: &Plan,
    engine: Option<&Engine>,
) -> Result<PlannedData> {
    let settings = hyperparameters::settings(config, model, prepared);
    let first = FirstSteps::of(prepared, &settings)?;
    Ok(PlannedData {
        advice: Vec::from_iter(first.sharing.advice(prepared, settings)?),
        steps: first.all_steps,
        seconds: engine.map(|engine| first.seconds_of_run(plan, engine)).transpose()?,
        sharing: first.sharing,
        chosen: Hyperparameters::of(config, &model.architecture, prepared).chosen(config)?,
    })
}

fn disk(config: &Config, plan: &Plan) -> Disk {
    let model = &plan.workload.architecture;
    // A new checkpoint is whole before the oldest goes, and the best may be older still.
    let checkpoints = config.train.keep_last as u64 + 1 + u64::from(config.train.keep_best);
    let adapters = ADAPTERS_A_CHECKPOINT * checkpoints + 1 + u64::from(plan.workload.has_reference);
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
