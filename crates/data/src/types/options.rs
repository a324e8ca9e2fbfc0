//! What to prepare, and how.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
use tooltune_chat::{Format, Server};

use crate::{Augmentation, DataError};

#[derive(Clone, Debug)]
pub struct Options {
    pub sources: Vec<Source>,
    /// Sources to hold out whole. If there are any, `holdout` is not used.
    pub eval_sources: Vec<Source>,
    /// The tools of rows that list none, where their source names none.
    pub tools: Option<String>,
    /// Keys of rows and messages that count as absent.
    pub ignore_keys: Vec<String>,
    pub format: Format,
    pub server: Server,
    /// The model's `tokenizer.json`.
    pub tokenizer: PathBuf,
    /// The most tokens in a pack.
    pub max_len: usize,
    /// The longest example to keep, by default `max_len`. One that is over `max_len` gets a pack of its own.
    pub max_example_len: Option<usize>,
    /// The share of the rows that is not trained on.
    pub holdout: f64,
    pub holdout_by: HoldoutBy,
    pub dedupe: bool,
    /// Whether a row that fails a check is an error.
    pub strict: bool,
    pub augment: Augment,
    pub seed: u64,
    /// The folder of stores, each named by its fingerprint.
    pub root: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A hub id with an optional `@revision`, a file, a folder or `builtin:NAME`.
    pub source: String,
    pub config: Option<String>,
    pub split: Option<String>,
    pub revision: Option<String>,
    /// The most rows to keep.
    pub limit: Option<usize>,
    /// How often an epoch holds each row, on average.
    pub weight: Option<f64>,
    pub tools: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HoldoutBy {
    Conversation,
    /// The held-out rows call tools that training never shows.
    Tool,
}

impl From<&str> for Source {
    fn from(source: &str) -> Self {
        Self { source: source.to_owned(), ..Self::default() }
    }
}

impl Source {
    const HEAVIEST: f64 = 100.0;

    /// The source with its revision, as `owner/name@revision`.
    pub fn spec(&self) -> String {
        self.revision.as_ref().map_or(self.source.clone(), |revision| format!("{}@{revision}", self.source))
    }

    /// Whether `name` names this source, ignoring revisions.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        without_revision(&self.source) == without_revision(name)
    }

    /// Says what is wrong with the settings, if anything is.
    pub fn problem(&self) -> Option<String> {
        if self.limit == Some(0) {
            Some("a limit must be at least 1".into())
        } else if self.weight.is_some_and(|weight| !(weight > 0.0 && weight <= Self::HEAVIEST)) {
            Some(format!("a weight must be above 0 and at most {}", Self::HEAVIEST))
        } else {
            (self.revision.is_some() && self.source.contains('@'))
                .then(|| "the revision is given twice".into())
        }
    }
}

/// Strips `@revision` from a hub id. In the path of a file or a folder, `@` is an ordinary character.
fn without_revision(spec: &str) -> &str {
    match spec.split_once('@') {
        Some((id, _)) if !Path::new(spec).exists() => id,
        _ => spec,
    }
}

impl Options {
    pub(crate) fn longest_example(&self) -> usize {
        self.max_len.max(self.max_example_len.unwrap_or(0))
    }

    /// Whether a folder's test file takes the place of a drawn share of its rows.
    pub(crate) fn takes_test_files(&self) -> bool {
        self.eval_sources.is_empty() && self.holdout > 0.0 && self.holdout_by == HoldoutBy::Conversation
    }

    pub(crate) fn validate(&self) -> Result<(), DataError> {
        let is_source = |name: &&String| self.sources.iter().any(|source| source.is_named(name));
        let (key, problem) = if self.sources.is_empty() {
            ("data.sources", "is empty; name a hub id, a file or a folder".to_owned())
        } else if let Some(problem) = self.sources.iter().find_map(Source::problem) {
            ("data.sources", format!("is wrong: {problem}"))
        } else if self.eval_sources.iter().any(|source| source.weight.is_some()) {
            ("data.eval_sources", "cannot have a weight; give it a limit".to_owned())
        } else if let Some(name) = self.augment.prompt_sources.iter().find(|name| !is_source(name)) {
            ("augment.prompt_sources", format!("names `{name}`, which is not among data.sources"))
        } else if self.max_len == 0 {
            ("data.max_len", "must be at least 1".to_owned())
        } else if !(0.0..1.0).contains(&self.holdout) {
            (
                "data.holdout",
                format!("is {}, but must be a share from 0 to below 1, such as 0.02", self.holdout),
            )
        } else {
            return Ok(());
        };
        Err(DataError::Option { key, problem })
    }
}

/// The settings of augmentation. Each share is of the training rows that it can apply to. The default changes nothing.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Augment {
    /// The share of rows that get distractor tools, up to `max_tools` in all.
    pub distractors: f64,
    pub max_tools: usize,
    /// The share of rows that also get a request that needs no tool.
    pub no_tool: Share,
    /// The share of rows that also get a request without the tool for it.
    pub tool_removed: Share,
    /// The share of rows that are also asked without a required value. Earlier fingerprints lack it.
    #[serde(skip_serializing_if = "Share::is_zero")]
    pub value_withheld: Share,
    /// The share of rows whose tools and parameters get meaningless names.
    pub rename: f64,
    /// The share of rows whose prompt only names its tools. Earlier fingerprints lack it.
    #[serde(skip_serializing_if = "is_zero")]
    pub names_only: f64,
    /// A file with the system prompt and the tools that go before the rows of `prompt_sources`, or of all sources.
    #[serde(skip_serializing)]
    pub prompt: Option<String>,
    #[serde(skip_serializing)]
    pub prompt_sources: Vec<String>,
}

fn is_zero(share: &f64) -> bool {
    *share == 0.0
}

impl Augment {
    pub(crate) fn prompts(&self, source: &Source) -> bool {
        self.prompt_sources.is_empty() || self.prompt_sources.iter().any(|name| source.is_named(name))
    }

    pub(crate) fn draws(&self) -> bool {
        self.distractors > 0.0
            || self.rename > 0.0
            || self.names_only > 0.0
            || ![self.no_tool, self.tool_removed, self.value_withheld].iter().all(Share::is_zero)
    }

    /// The setting of a negative. Zero for any other augmentation.
    pub(crate) fn share_of(&self, kind: Augmentation) -> Share {
        match kind {
            Augmentation::NoTool => self.no_tool,
            Augmentation::ToolRemoved => self.tool_removed,
            Augmentation::ValueWithheld => self.value_withheld,
            _ => Share::default(),
        }
    }
}

/// The share of the rows that gets a negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    /// As many as make up for a kind of reply that the data lacks.
    Auto,
    Given(f64),
}

impl Share {
    fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl Default for Share {
    fn default() -> Self {
        Self::Given(0.0)
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Given(share) => serializer.serialize_f64(*share),
        }
    }
}
