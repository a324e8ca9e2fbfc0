//! What a run records when it starts, and whether a config may resume it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tooltune_data::{PIPELINE_VERSION, Prepared};

use crate::config::{Config, Resolved, Values};
use crate::data::store;
use crate::folder::dir::RunDir;
use crate::host::Host;
use crate::model::base::BaseModel;

/// The config with the run's own values where it is silent, and the run's model and data, if none of them has changed.
pub fn resume(
    run: &RunDir,
    config: &Config,
    earlier: &Config,
    host: &Host,
) -> Result<(Config, BaseModel, Prepared)> {
    let config = config.continuing(earlier)?;
    // Most changes show before the model is asked for anything.
    let mut changes = config.completed(&Values::default(), None)?.values.changes_from(&earlier.values);
    changes.retain(|change| !change.awaits_choice());
    refuse_changes(run, changes)?;

    let model = BaseModel::pinned(&config, &earlier.resolved, host)?;
    // Sources that cannot be read now do not hold up a run whose store is there.
    let has_other_data = store::has_changed(&model, earlier, host).inspect_err(|error| {
        host.warn(format_args!("the run's sources cannot be compared with its store: {error:#}"))
    });
    let changes = [
        (
            model.fingerprint()? != earlier.resolved.model_fingerprint,
            "the model's weights or config.json have changed",
        ),
        (has_other_data.unwrap_or(false), "the data has changed: its files, its tools or the tokenizer"),
    ];
    refuse_changes(
        run,
        changes.into_iter().filter_map(|(has_changed, what)| has_changed.then_some(what)).collect(),
    )?;
    let prepared = store::of_run(&model, earlier, host)?;
    config.data.strict.then(|| prepared.require_no_faults()).transpose()?;
    Ok((config, model, prepared))
}

/// The `[resolved]` section of the run's record.
pub fn resolve(
    config: &Config,
    earlier: Option<&Config>,
    model: &BaseModel,
    prepared: &Prepared,
) -> Result<Resolved> {
    let model_revision = model.revision().map(|commit| (config.model.id.clone(), commit.to_owned()));
    let earlier = earlier.map(|earlier| &earlier.resolved);
    let same_store = earlier.filter(|earlier| earlier.data_fingerprint == prepared.fingerprint);
    Ok(Resolved {
        data_fingerprint: prepared.fingerprint.clone(),
        data_pipeline: same_store.map_or(PIPELINE_VERSION, |earlier| earlier.data_pipeline),
        stated: earlier.map_or(Some(config.stated.fixed().names()), |earlier| earlier.stated.clone()),
        system_prompt: Some(prepared.shared_system_prompt()?),
        model_fingerprint: model.fingerprint()?,
        model_folder: model.own_folder()?,
        model_revisions: BTreeMap::from_iter(model_revision),
        data_revisions: prepared.revisions.clone(),
    })
}

pub fn refuse_changes(run: &RunDir, changes: Vec<impl ToString>) -> Result<()> {
    let changes = Vec::from_iter(changes.iter().map(ToString::to_string));
    ensure!(
        changes.is_empty(),
        "the run in {run} differs from this one:\n  {}\n\
         Add --restart to delete its results and start over, or --set train.out=DIR to keep them.",
        changes.join("\n  ")
    );
    Ok(())
}
