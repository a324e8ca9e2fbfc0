//! Puts a checkpoint's weights on a device.

use anyhow::Result;
use tooltune_model::{Engine, Model, Plan};
use tooltune_weights::Checkpoint;

use crate::host::Host;
use crate::hyperparameters::base_name;

pub fn load(checkpoint: &Checkpoint, name: &str, plan: &Plan, engine: Engine, host: &Host) -> Result<Model> {
    if let unused @ 1.. = checkpoint.unused_layers() {
        host.warn(format_args!(
            "{name} has {unused} more layers than its config.json counts, which are left out"
        ));
    }
    let title = format!("Loading {name} as {}", base_name(plan.workload.base));
    let progress = |done, total| host.progress(&title, done, total);
    Ok(engine.guard(|| Model::load_planned(checkpoint, plan, engine.clone(), progress))??)
}
