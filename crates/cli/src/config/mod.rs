//! The config: defaults, then a file, then `--set`. Every value has been checked by the time it is typed.

mod file;
mod keys;
mod size;
#[cfg(test)]
mod tests;
mod values;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer};
use tooltune_chat::{Format, Server};
use tooltune_data::{Augment, HoldoutBy, Source};
use tooltune_export::{Prompting, Quant};
use tooltune_train::LoraSettings;
use tooltune_weights::Base;

use crate::device::Device;
pub use file::{ConfigFile, Resolved, pinned};
pub use size::Size;
pub use values::Values;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub model: ModelSection,
    pub data: DataSection,
    pub augment: Augment,
    pub lora: LoraSection,
    pub train: TrainSection,
    pub export: ExportSection,
    pub eval: EvalSection,
    pub chat: ChatSection,
    /// The sections above, by key.
    #[serde(skip)]
    pub values: Values,
    /// Those of them that the file and `--set` gave.
    #[serde(skip)]
    pub stated: Values,
    /// Empty unless the file is a run's own `config.toml`.
    #[serde(skip)]
    pub resolved: Resolved,
    /// `train.out`, or its default.
    #[serde(skip)]
    pub out: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSection {
    pub id: String,
    pub base: Option<Base>,
    pub format: Option<Format>,
    pub server: Server,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSection {
    #[serde(deserialize_with = "sources")]
    pub sources: Vec<Source>,
    #[serde(default, deserialize_with = "sources")]
    pub eval_sources: Vec<Source>,
    pub tools: Option<String>,
    #[serde(default)]
    pub ignore_keys: Vec<String>,
    pub max_len: usize,
    pub max_example_len: Option<usize>,
    pub holdout: f64,
    pub holdout_by: HoldoutBy,
    pub dedupe: bool,
    pub strict: bool,
}

/// Each is a name, or a table with its settings.
fn sources<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Source>, D::Error> {
    let source = |item: toml::Value| match item.as_str() {
        Some(name) => Ok(name.into()),
        None => item.try_into().map_err(serde::de::Error::custom),
    };
    Vec::deserialize(list)?.into_iter().map(source).collect()
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoraSection {
    pub r: usize,
    pub alpha: f32,
    pub dropout: f32,
    pub init: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainSection {
    pub epochs: Option<usize>,
    pub max_steps: Option<usize>,
    pub lr: Option<f64>,
    pub warmup: f64,
    pub weight_decay: f64,
    pub clip_norm: f32,
    pub batch_size: Option<usize>,
    pub grad_accum: Option<usize>,
    pub examples_per_step: Option<usize>,
    pub eval_every: Option<usize>,
    pub save_every: usize,
    pub keep_last: usize,
    pub seed: u64,
    pub device: Device,
    pub precision: Precision,
    pub share_prefixes: bool,
    pub memory_limit: Option<Size>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[serde(alias = "auto")]
    Bf16,
    F32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportSection {
    #[serde(rename = "quant", deserialize_with = "quants")]
    pub quants: Vec<Quant>,
    pub merge_into: MergeInto,
    pub system: Option<String>,
    pub temperature: f32,
    pub context: Option<usize>,
}

fn quants<'de, D: Deserializer<'de>>(names: D) -> Result<Vec<Quant>, D::Error> {
    String::deserialize(names)?
        .split(',')
        .map(|name| name.parse().map_err(serde::de::Error::custom))
        .collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MergeInto {
    /// The weights as training held them.
    Trained,
    Original,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvalSection {
    pub suites: Vec<String>,
    pub limit: Option<usize>,
    pub max_tokens: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChatSection {
    #[serde(default)]
    pub allow: Vec<String>,
    pub tagged_models: Vec<String>,
    pub fallback: Option<String>,
    pub max_rounds: usize,
    pub max_tokens: usize,
    pub tool_timeout: u64,
    pub max_result_bytes: usize,
}

impl Config {
    pub fn new(file: ConfigFile, overrides: &Values) -> Result<Self> {
        let mut stated = file.values.overlay(overrides);
        ensure!(
            stated.has("model.id"),
            "{} names no model: under [model], set id to a hub id or a folder",
            file.origin
        );
        // Not kept among the values, so that a run's folder can be moved.
        let out = stated.text("train.out").map_or(file.default_out, PathBuf::from);
        stated.remove("train.out");
        Self::typed(Values::defaults().overlay(&stated), stated, file.resolved.unwrap_or_default(), out)
    }

    fn typed(values: Values, stated: Values, resolved: Resolved, out: PathBuf) -> Result<Self> {
        let sections: Self = values.to_table().try_into()?;
        Ok(Self { values, stated, resolved, out, ..sections })
    }

    pub fn with_chosen(self, chosen: &Values) -> Result<Self> {
        Self::typed(self.values.with(chosen), self.stated, self.resolved, self.out)
    }

    /// Takes the values on a run's record for the keys that neither its config nor this one sets, so that a new default
    /// is no change to the run.
    pub fn continuing(self, run: &Config) -> Result<Self> {
        let kept = run.values.clone().only(|key| key.shapes_result && !run.resolved.was_stated(key));
        Self::typed(
            Values::defaults().with(&kept).overlay(&self.stated),
            self.stated,
            self.resolved,
            self.out,
        )
    }

    /// The system prompt of chats that bring none. It may be empty.
    pub fn default_system(&self) -> &str {
        self.export.system.as_deref().or(self.resolved.system_prompt.as_deref()).unwrap_or_default()
    }

    pub fn prompting(&self, format: Format) -> Prompting<'_> {
        Prompting { format, server: self.model.server, system: self.default_system() }
    }

    /// The values that a run records: what is left to the model or the machine is spelled out.
    pub fn values_for(&self, format: Option<Format>) -> Result<Values> {
        let mut values = self.values.clone();
        if let Some(format) = format {
            values.set("model.format", &format.to_string())?;
        }
        values.set("train.precision", self.train.precision.name())?;
        Ok(values)
    }
}

impl DataSection {
    pub fn longest_example(&self) -> usize {
        self.max_len.max(self.max_example_len.unwrap_or(0))
    }
}

impl LoraSection {
    pub fn settings(&self) -> LoraSettings {
        LoraSettings { r: self.r, alpha: self.alpha, dropout: self.dropout }
    }
}

impl From<Precision> for tooltune_ops::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Bf16 => Self::Bf16,
            Precision::F32 => Self::F32,
        }
    }
}

impl Precision {
    fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }
}
