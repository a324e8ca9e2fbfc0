//! Which earlier run is exported, evaluated or chatted with, and the config that it then has.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tooltune_weights::Adapter;

use crate::config::{Config, ConfigFile, Values, key};
use crate::data::store;
use crate::folder::dir::RunDir;
use crate::host::Host;
use crate::source::ConfigSource;

/// The run in `dir`, or else in the config's `train.out`, or else that of `served_adapter`, or else the newest finished.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub dir: Option<PathBuf>,
    /// Whether a config will do where there is no run, since no adapter is wanted.
    pub may_be_missing: bool,
    /// The id of the adapter in a served model.
    pub served_adapter: Option<String>,
}

/// The config as the run recorded it, with the free keys of `source`, or of a `./tune.toml` that is this run's.
pub(crate) fn recorded(source: &ConfigSource, selection: &Selection, host: &Host) -> Result<Config> {
    let overrides = &source.overrides;
    let named_config = source.file.is_some().then(|| source.load(host)).transpose()?;
    let local_file = if named_config.is_some() { None } else { config_in_working_dir(host) };
    let named_dir = selection.dir.as_deref().or(overrides.text(key::train::out).map(Path::new));
    let run = match (named_dir, &named_config) {
        (Some(dir), _) => RunDir::new(dir),
        (None, Some(config)) => RunDir::of(config),
        (None, None) => match default_run(selection, local_file.as_ref()) {
            Err(_) if selection.may_be_missing => return source.load(host),
            found => found?,
        },
    };
    let Some(record) = run.record()? else {
        ensure!(
            selection.may_be_missing && selection.dir.is_none(),
            "{run} holds no run; train first, or name one with --run"
        );
        return named_config.map_or_else(|| source.load(host), Ok);
    };
    host.note(format_args!("Run: {run}"));

    let own_file = local_file.filter(|file| run.is_at(&file.out()));
    own_file.iter().for_each(|file| host.note(format_args!("Config: {}", file.origin)));
    let asked =
        named_config.map(|config| config.values).or(own_file.map(|file| file.values)).unwrap_or_default();
    let mut config = Config::new(record, &asked.overlay(overrides).free())?;
    if config.resolved.system_prompt.is_none() {
        config.resolved.system_prompt =
            store::stored(&config.resolved)?.map(|prepared| prepared.shared_system_prompt()).transpose()?;
    }
    warn_of_ignored(overrides, &config, host);
    Ok(config)
}

fn default_run(selection: &Selection, local_file: Option<&ConfigFile>) -> Result<RunDir> {
    let elsewhere = || local_file.map(ConfigFile::out);
    let served = selection.served_adapter.as_ref().and_then(|id| RunDir::of_adapter(id, elsewhere()));
    served.map_or_else(|| RunDir::newest_finished(elsewhere()), Ok)
}

/// A run needs nothing but its record, so a broken `./tune.toml` is only a warning.
fn config_in_working_dir(host: &Host) -> Option<ConfigFile> {
    ConfigFile::in_working_dir().inspect_err(|error| host.warn(format_args!("{error:#}"))).ok().flatten()
}

fn warn_of_ignored(overrides: &Values, config: &Config, host: &Host) {
    for change in config.values.clone().overlay(overrides).changes_from(&config.values) {
        let names_moved_base = change.key == key::model::id && config.resolved.model_folder.is_some();
        if !names_moved_base {
            host.warn(format_args!("--set {} is ignored: a run is taken as it was trained", change.key.name));
        }
    }
}

/// Without a config file, the base is the one that the adapter names, unquantized.
pub(crate) fn for_foreign_adapter(source: &ConfigSource, dir: &Path, host: &Host) -> Result<Config> {
    let named = Adapter::base_model(dir)?;
    host.note("The export has tune's prompt format. An adapter that learned another will do worse in it.");
    if source.file.is_some() {
        let mut config = source.load(host)?;
        config.train.out = dir.to_owned();
        return Ok(config);
    }
    let id = source.overrides.text(key::model::id).or(named.as_deref());
    let mut values = Values::default();
    values.set(key::model::id, id.context("the adapter does not name its base; add --set model.id=ID")?)?;
    values.set(key::model::base, "bf16")?;
    // Only verification reads the data.
    values.set(key::data::sources, "builtin:quickstart")?;
    values.set(key::data::holdout, 0.2)?;
    let file =
        ConfigFile { origin: dir.display().to_string(), default_out: dir.to_owned(), values, resolved: None };
    Config::new(file, &source.overrides)
}
