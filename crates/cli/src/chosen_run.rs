//! Which run `export` and `eval` take, and its base model.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tooltune_weights::Adapter;

use crate::args::Common;
use crate::base_model::BaseModel;
use crate::config::{Config, ConfigFile, Values, pinned};
use crate::run_dir::RunDir;
use crate::{run_data, ui};

#[derive(Default)]
pub struct Choice<'a> {
    pub run: Option<&'a Path>,
    /// Whether a config will do where there is no run, since no adapter is wanted.
    pub may_be_missing: bool,
    /// The id of a served model's adapter. Its run comes before the newest.
    pub served_adapter: Option<&'a str>,
}

/// The config as the run recorded it. Of the command line's, or of a `./tune.toml` that is this run's, only the keys
/// count that leave the weights alone.
pub fn choose(
    common: &Common,
    Choice { run: named, may_be_missing, served_adapter }: Choice,
    overrides: &Values,
) -> Result<Config> {
    let given = || common.load_config_with(overrides);
    let asked = common.config.is_some().then(given).transpose()?;
    let at_hand = if asked.is_some() { None } else { config_at_hand() };
    let elsewhere = || at_hand.as_ref().map(ConfigFile::out);
    let default_run = || {
        let served = served_adapter.and_then(|id| RunDir::of_adapter(id, elsewhere()));
        served.map_or_else(|| RunDir::newest_finished(elsewhere()), Ok)
    };
    let run = match named.or(overrides.text("train.out").map(Path::new)) {
        Some(dir) => RunDir::new(dir),
        None => match (&asked, default_run()) {
            (Some(config), _) => RunDir::new(&config.out),
            (None, Err(_)) if may_be_missing => return given(),
            (None, newest) => newest?,
        },
    };
    let Some(record) = run.record()? else {
        ensure!(may_be_missing && named.is_none(), "{run} holds no run; train first, or name one with --run");
        return asked.map_or_else(given, Ok);
    };
    ui::note(format_args!("Run: {run}"));

    let own_config = at_hand.filter(|file| run.is_at(&file.out()));
    own_config.iter().for_each(|file| ui::note(format_args!("Config: {}", file.origin)));
    let wishes = asked.map(|config| config.values).or(own_config.map(|file| file.values)).unwrap_or_default();
    let mut config = Config::new(record, &wishes.overlay(overrides).free())?;
    if config.resolved.system_prompt.is_none() {
        config.resolved.system_prompt = run_data::stored(&config.resolved)?
            .map(|prepared| prepared.shared_system_prompt())
            .transpose()?;
    }
    let ignored = config.values.clone().overlay(overrides).changes_from(&config.values);
    for change in
        ignored.iter().filter(|change| change.key != "model.id" || config.resolved.model_folder.is_none())
    {
        ui::warn(format_args!("--set {} is ignored: a run is taken as it was trained", change.key));
    }
    Ok(config)
}

/// A run needs nothing but its record, so a broken `./tune.toml` does not stand in its way.
fn config_at_hand() -> Option<ConfigFile> {
    ConfigFile::at_hand().inspect_err(|error| ui::warn(format_args!("{error:#}"))).ok().flatten()
}

/// For an adapter that was trained elsewhere, and so has no run. Without `--config`, its base is the one that it names,
/// as that is stored.
pub fn for_adapter(common: &Common, dir: &Path, overrides: &Values) -> Result<Config> {
    let named = Adapter::base_model(dir)?;
    ui::note("The export has tune's prompt format. An adapter that learned another will do worse in it.");
    if common.config.is_some() {
        let mut config = common.load_config_with(overrides)?;
        config.out = dir.to_owned();
        return Ok(config);
    }
    let id = overrides.text("model.id").or(named.as_deref());
    let mut values = Values::default();
    values.set("model.id", id.context("the adapter does not name its base; add --set model.id=ID")?)?;
    values.set("model.base", "bf16")?;
    // Only `--verify` reads any.
    values.set("data.sources", "builtin:quickstart")?;
    values.set("data.holdout", "0.2")?;
    Config::new(
        ConfigFile { origin: dir.display().to_string(), default_out: dir.to_owned(), values, resolved: None },
        overrides,
    )
}

/// Opens the very model that the run was trained on. `moved_to` may say where its folder is now.
pub fn open_base(config: &Config, moved_to: Option<&str>) -> Result<BaseModel> {
    let resolved = &config.resolved;
    let spec = match (&resolved.model_folder, moved_to) {
        (None, _) => pinned(&config.model.id, &resolved.model_revisions),
        (Some(_), Some(folder)) => folder.to_owned(),
        (Some(folder), None) => {
            let found = [folder, Path::new(&config.model.id)].into_iter().find(|folder| folder.is_dir());
            let lost =
                || format!("the run's base model {} is gone; add --set model.id=FOLDER", folder.display());
            found.with_context(lost)?.to_string_lossy().into_owned()
        }
    };
    let mut model = BaseModel::open(&spec, config.model.format)?;
    if resolved.model_fingerprint.is_some() {
        ensure!(
            model.fingerprint()? == resolved.model_fingerprint,
            "{spec} is not the model that the run was trained on; name that one with --set model.id=FOLDER"
        );
        model.name.clone_from(&config.model.id);
    }
    Ok(model)
}
