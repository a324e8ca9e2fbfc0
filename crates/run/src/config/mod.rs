//! The config: defaults, then a file, then overrides. Every value has been checked by the time it is typed.

mod declare;
mod device;
mod file;
mod keys;
mod lookup;
mod resolved;
mod rule;
mod size;
mod targets;
#[cfg(test)]
mod tests;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tooltune_chat::Format;
use tooltune_data::Augment;
use tooltune_export::Prompting;
use tooltune_train::{LoraSettings, Rows};

pub use declare::Key;
pub use device::{Device, Precision};
pub use file::preset_names;
pub(crate) use file::{CONFIG_FILE, ConfigFile, RUNS};
pub use keys::{
    AugmentSection, ChatSection, DataSection, EvalSection, ExportSection, KEYS, LoraSection, MergeInto,
    ModelSection, Pairs, PreferenceSection, TrainSection, key,
};
pub(crate) use resolved::{Resolved, pinned};
pub use size::Size;
pub use values::Values;

/// A commented config to start from.
pub const TEMPLATE: &str = include_str!("template.toml");

const THINKING_MAX_TOKENS: i64 = 4096;

#[derive(Debug, Clone)]
pub struct Config {
    pub model: ModelSection,
    pub data: DataSection,
    pub augment: AugmentSection,
    pub lora: LoraSection,
    pub train: TrainSection,
    pub preference: PreferenceSection,
    pub export: ExportSection,
    pub eval: EvalSection,
    pub chat: ChatSection,
    /// The sections above by key, without `train.out`, so that a run's folder can be moved.
    pub(crate) values: Values,
    /// The values that the file and the overrides gave.
    pub(crate) stated: Values,
    /// Empty unless the file is a run's own `config.toml`.
    pub(crate) resolved: Resolved,
}

impl Config {
    pub(crate) fn new(file: ConfigFile, overrides: &Values) -> Result<Self> {
        let stated = file.values.overlay(overrides);
        ensure!(
            stated.has(key::model::id),
            "{} names no model: under [model], set id to a hub id or a folder",
            file.origin
        );
        let out = stated.text(key::train::out).map_or(file.default_out, PathBuf::from);
        let stated = stated.only(|key| key != key::train::out);
        Self::typed(defaults_for(&stated)?.overlay(&stated), stated, file.resolved.unwrap_or_default(), out)
    }

    fn typed(values: Values, stated: Values, resolved: Resolved, out: PathBuf) -> Result<Self> {
        Ok(Self {
            model: values.section()?,
            data: values.section()?,
            augment: values.section()?,
            lora: values.section()?,
            train: TrainSection { out, ..values.section()? },
            preference: values.section()?,
            export: values.section()?,
            eval: values.section()?,
            chat: values.section()?,
            values,
            stated,
            resolved,
        })
    }

    fn with_values(&self, values: Values) -> Result<Self> {
        Self::typed(values, self.stated.clone(), self.resolved.clone(), self.train.out.clone())
    }

    /// As a run records it: with the `chosen` hyperparameters, and the format and the precision spelled out.
    pub(crate) fn completed(&self, chosen: &Values, format: Option<Format>) -> Result<Self> {
        let mut values = self.values.clone().with(chosen);
        if let Some(format) = format {
            values.set(key::model::format, format.to_string())?;
        }
        values.set(key::train::precision, self.train.precision.name())?;
        self.with_values(values)
    }

    /// Takes the values on a run's record for the keys that neither its config nor this one sets, so that a new default
    /// is no change to the run.
    pub(crate) fn continuing(&self, run: &Config) -> Result<Self> {
        let kept = run.values.only(|key| key.is_fixed && !run.resolved.was_stated(key));
        self.with_values(defaults_for(&self.stated)?.with(&kept).overlay(&self.stated))
    }

    /// The system prompt of chats that bring none. It may be empty.
    pub(crate) fn default_system(&self) -> &str {
        self.export.system.as_deref().or(self.resolved.system_prompt.as_deref()).unwrap_or_default()
    }

    pub(crate) fn prompting(&self, format: Format) -> Prompting<'_> {
        Prompting { format, server: self.model.server, system: self.default_system() }
    }

    pub(crate) fn rows(&self) -> Rows {
        Rows {
            max_len: self.data.max_len,
            max_shared_len: self.data.longest_example(),
            share_prefixes: self.train.share_prefixes,
        }
    }
}

/// The defaults, with room for the reasoning in an answer if `stated` turns thinking on.
fn defaults_for(stated: &Values) -> Result<Values> {
    let mut defaults = Values::defaults();
    if defaults.clone().overlay(stated).section::<ModelSection>()?.thinking {
        defaults.set(key::eval::max_tokens, THINKING_MAX_TOKENS)?;
        defaults.set(key::chat::max_tokens, THINKING_MAX_TOKENS)?;
    }
    Ok(defaults)
}

impl DataSection {
    pub(crate) fn longest_example(&self) -> usize {
        self.max_len.max(self.max_example_len.unwrap_or(0))
    }

    /// The sources and the tools file as paths, which no output may overwrite.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Path> + Clone {
        let sources = self.sources.iter().chain(&self.eval_sources).map(|source| &source.source);
        sources.chain(&self.tools).map(Path::new)
    }
}

impl From<&AugmentSection> for Augment {
    fn from(section: &AugmentSection) -> Self {
        let AugmentSection {
            distractors,
            max_tools,
            no_tool,
            tool_removed,
            value_withheld,
            rename,
            names_only,
            prompt,
            prompt_sources,
        } = section.clone();
        Self {
            distractors,
            max_tools,
            no_tool,
            tool_removed,
            value_withheld,
            rename,
            names_only,
            prompt,
            prompt_sources,
        }
    }
}

impl From<&LoraSection> for LoraSettings {
    fn from(&LoraSection { r, alpha, dropout, .. }: &LoraSection) -> Self {
        Self { r, alpha, dropout }
    }
}
