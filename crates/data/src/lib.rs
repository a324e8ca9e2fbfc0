//! Turns tool-calling conversations into packed, tokenized examples.
//!
//! [`prepare`] finds the sources, reads each row in its shape, checks it, renders and tokenizes it, holds
//! some out, packs the rest and stores the result. No row is ever cut short: it is kept, or dropped with a reason.

mod check;
mod error;
mod pack;
mod prepare;
mod python;
mod report;
mod rows;
mod shapes;
mod source;
mod split;
mod store;
mod tokenize;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tooltune_chat::Format;
use tooltune_hub::Download;

pub use error::DataError;
pub use prepare::prepare;
pub use report::{DroppedRow, Reason, Repair, Summary};

#[derive(Clone, Debug)]
pub struct Options {
    /// Hub ids with an optional `@revision`, files, folders or `builtin:NAME`.
    pub sources: Vec<String>,
    /// If there are any, these are the holdout, and `holdout` is not used.
    pub eval_sources: Vec<String>,
    pub format: Format,
    /// The model's `tokenizer.json`.
    pub tokenizer: PathBuf,
    /// Tokens in a pack.
    pub max_len: usize,
    /// Examples over `max_len` and up to this get a pack of their own. By default `max_len`.
    pub max_example_len: Option<usize>,
    /// The share of the examples that is not trained on.
    pub holdout: f64,
    pub dedupe: bool,
    pub seed: u64,
    /// The folder of stores, each named by its fingerprint.
    pub root: PathBuf,
}

#[derive(Clone, Debug)]
pub enum Progress {
    Download(Download),
    /// Rows of one file, checked and tokenized. The file's last report has `done == total`.
    Rows {
        source: String,
        done: usize,
        total: usize,
    },
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Prepared {
    /// Changes with anything that could change the examples.
    pub fingerprint: String,
    pub dir: PathBuf,
    /// Whether the store was there already.
    pub reused: bool,
    /// The commit that was read, for each hub source as it was given.
    pub revisions: BTreeMap<String, String>,
    pub summary: Summary,
    /// In source order, `eval_sources` last.
    pub examples: Vec<Example>,
    /// The training examples, as indices into `examples`.
    pub packs: Vec<Vec<usize>>,
    pub dropped: Vec<DroppedRow>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// The file that it came from.
    pub source: String,
    /// Its place among the rows of that file, from 0.
    pub row: usize,
    pub split: Split,
    /// What the server sends, so without BOS.
    pub text: String,
    /// The bytes of `text` that are learned.
    pub learned_spans: Vec<Range<usize>>,
    /// With BOS, where the server adds one.
    pub ids: Vec<u32>,
    /// For each id, whether the model learns to write it. Not shifted.
    pub learned: Vec<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Holdout,
}

impl Split {
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Holdout => "holdout",
        }
    }
}
