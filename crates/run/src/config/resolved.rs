//! The `[resolved]` section of a run's `config.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::declare::Key;
use super::values::Values;

const RESOLVED_VERSION: i64 = 1;

/// What a run's model and data were when it started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resolved {
    pub data_fingerprint: String,
    /// The version of the readers that made that store.
    #[serde(default = "first_pipeline")]
    pub data_pipeline: u32,
    /// The keys that the config set. The others had their defaults, or were chosen.
    pub stated: Option<Vec<String>>,
    /// The system prompt that every training example has, or else empty.
    pub system_prompt: Option<String>,
    /// The fingerprint and place of a model that does not come from the hub.
    pub model_fingerprint: Option<String>,
    pub model_folder: Option<PathBuf>,
    /// Commits, by the name as the config spells it.
    pub model_revisions: BTreeMap<String, String>,
    pub data_revisions: BTreeMap<String, String>,
}

/// The pipeline version of release 0.1, whose records name none.
fn first_pipeline() -> u32 {
    3
}

impl Resolved {
    pub(super) fn parse(mut section: Value) -> Result<Self> {
        match section.as_table_mut().and_then(|table| table.remove("version")) {
            Some(Value::Integer(RESOLVED_VERSION)) => section.try_into().context("[resolved] is damaged"),
            Some(version) => bail!(
                "the run has format version {version}, and this tune reads version {RESOLVED_VERSION}; \
                 use a newer tune"
            ),
            None => bail!("[resolved] has no version; only tune itself writes that section"),
        }
    }

    /// Without a list, as in version 0.1's records, a key can only be known for stated if it has no other source.
    pub(super) fn was_stated(&self, key: Key) -> bool {
        match &self.stated {
            Some(names) => names.iter().any(|name| name == key.name),
            None => key.default.is_none() && !key.is_chosen,
        }
    }

    /// The text of a run's `config.toml`.
    pub fn to_toml(&self, values: &Values) -> Result<String> {
        let mut section = Table::try_from(self)?;
        section.insert("version".into(), RESOLVED_VERSION.into());
        let resolved = Table::from_iter([("resolved".into(), section.into())]);
        Ok(format!("{}\n{resolved}", values.in_effect().to_table()))
    }
}

/// Turns `owner/name` or `owner/name@branch` into `owner/name@commit` if a commit is on record for it.
pub fn pinned(spec: &str, revisions: &BTreeMap<String, String>) -> String {
    match revisions.get(spec) {
        Some(commit) => format!("{}@{commit}", spec.split('@').next().unwrap_or(spec)),
        None => spec.to_owned(),
    }
}
