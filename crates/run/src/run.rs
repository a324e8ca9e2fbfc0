//! [`Run`], and the ways to get one.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tooltune_export::Variant;

use crate::config::{Config, key};
use crate::folder::adapter::{Origin, StoredAdapter};
use crate::folder::dir::RunDir;
use crate::host::Host;
use crate::model::base::BaseModel;
use crate::select::{self, Selection};
use crate::source::ConfigSource;

/// A config and the folder of its results. Each stage is a method.
pub struct Run {
    pub(crate) config: Config,
    /// The config as it was given, before training completed it. Each call of `train` starts from it.
    pub(crate) given: Config,
    pub(crate) host: Host,
    /// An override of `model.id`, which tells a recorded run where its base model's folder has moved.
    moved_base: Option<String>,
    /// An adapter that was trained elsewhere, and stands in for the run's own.
    foreign_adapter: Option<PathBuf>,
    base: OnceCell<BaseModel>,
}

impl Run {
    /// The run that a config describes, whether or not it has begun. Nothing is fetched or written yet.
    pub fn open(source: &ConfigSource, host: Host) -> Result<Self> {
        Ok(Self::new(source.load(&host)?, source, host))
    }

    /// An earlier run, with the config that it recorded. Of `source`, only the keys count that leave the weights alone.
    pub fn find(source: &ConfigSource, selection: &Selection, host: Host) -> Result<Self> {
        Ok(Self::new(select::recorded(source, selection, &host)?, source, host))
    }

    /// Stands in for the run of an adapter that PEFT or Unsloth trained, so that it can be exported.
    pub fn of_adapter(source: &ConfigSource, dir: &Path, host: Host) -> Result<Self> {
        let config = select::for_foreign_adapter(source, dir, &host)?;
        Ok(Self { foreign_adapter: Some(dir.to_owned()), ..Self::new(config, source, host) })
    }

    fn new(config: Config, source: &ConfigSource, host: Host) -> Self {
        let moved_base = source.overrides.text(key::model::id).map(str::to_owned);
        Self { given: config.clone(), config, host, moved_base, foreign_adapter: None, base: OnceCell::new() }
    }

    /// After [`Self::train`], it also has the hyperparameters that were chosen.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn dir(&self) -> RunDir {
        RunDir::of(&self.config)
    }

    /// The very model that the run was trained on.
    pub(crate) fn base(&self) -> Result<&BaseModel> {
        if let Some(base) = self.base.get() {
            return Ok(base);
        }
        let base = BaseModel::as_trained(&self.config, self.moved_base.as_deref(), &self.host)?;
        Ok(self.base.get_or_init(|| base))
    }

    /// Later stages take the config and the model that training settled on.
    pub(crate) fn settle(&mut self, config: Config, base: BaseModel) {
        (self.config, self.base) = (config, base.into());
    }

    /// `None` for the base.
    pub(crate) fn adapter(&self, variant: Variant) -> Result<Option<StoredAdapter>> {
        match (variant, &self.foreign_adapter) {
            (Variant::Base, _) => return Ok(None),
            (Variant::Final, Some(dir)) => StoredAdapter::open(dir, Origin::Elsewhere),
            (Variant::Final, None) => self.dir().adapter(None),
            (Variant::Step(step), _) => self.dir().adapter(Some(step)),
        }
        .map(Some)
    }
}
