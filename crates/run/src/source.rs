//! Where a config comes from.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::{ChatSection, Config, ConfigFile, Values, key};
use crate::host::Host;
use crate::model::base::BaseModel;

/// A config file, and values that override it.
#[derive(Clone, Debug, Default)]
pub struct ConfigSource {
    /// A file, a file under `configs/`, or a preset. `None` takes `./tune.toml`, or else the default preset.
    pub file: Option<PathBuf>,
    pub overrides: Values,
}

impl ConfigSource {
    /// `assignments` are `section.key=value`.
    pub fn new(file: impl AsRef<Path>, assignments: &[&str]) -> Result<Self> {
        Ok(Self { file: Some(file.as_ref().to_owned()), overrides: Values::from_assignments(assignments)? })
    }

    /// Takes `preset` if there is neither a named file nor a `./tune.toml`.
    pub fn or_preset(mut self, preset: &str) -> Self {
        if !ConfigFile::is_given(self.file.as_deref()) {
            self.file = Some(preset.into());
        }
        self
    }

    /// The `[chat]` keys, which need no model. No preset stands in for a missing file.
    pub fn chat_section(&self, host: &Host) -> Result<ChatSection> {
        self.values_without_preset(host)?.section()
    }

    /// The model's config and tokenizer, if one is named. No preset stands in for a missing file.
    pub fn named_model(&self, host: &Host) -> Result<Option<BaseModel>> {
        let values = self.values_without_preset(host)?;
        values.text(key::model::id).map(|id| BaseModel::open(id, None, host)).transpose()
    }

    pub(crate) fn load(&self, host: &Host) -> Result<Config> {
        Config::new(self.find(host)?, &self.overrides)
    }

    fn find(&self, host: &Host) -> Result<ConfigFile> {
        let file = ConfigFile::find(self.file.as_deref())?;
        host.note(format_args!("Config: {}", file.origin));
        Ok(file)
    }

    fn values_without_preset(&self, host: &Host) -> Result<Values> {
        let stated = if ConfigFile::is_given(self.file.as_deref()) {
            self.find(host)?.values
        } else {
            Values::default()
        };
        Ok(Values::defaults().overlay(&stated).overlay(&self.overrides))
    }
}
