//! Turns tool-calling conversations into packed, tokenized examples.
//!
//! [`prepare`] finds the sources, reads each row in its shape, checks it, renders and tokenizes it, drops
//! repeats, holds some out, augments and packs the rest, and stores the result. No row is ever cut short: it is
//! kept, or dropped with a reason. Rows wait on disk meanwhile, and memory holds only a few facts about each.

mod advice;
mod augment;
mod check;
mod error;
mod example;
mod export;
mod fingerprint;
mod ledger;
mod likeness;
mod literal;
mod options;
mod overlap;
mod pack;
mod prepare;
mod python;
mod repeats;
mod report;
mod rows;
mod schema;
mod seeded;
mod shapes;
mod source;
mod spelling;
mod spill;
mod split;
mod store;
mod summary;
mod tokenize;
mod weigh;

use std::sync::Arc;

use tooltune_hub::Download;

pub use advice::python_client_advice;
pub use augment::{Augment, Augmentation};
pub use check::{call_problem, conversation_problem};
pub use error::DataError;
pub use example::{Example, Split, Tokens};
pub use fingerprint::{PIPELINE_VERSION, fingerprint};
pub use likeness::{DisjointSets, Phrasing};
pub use options::{HoldoutBy, Options, Source};
pub use overlap::Overlap;
pub use prepare::{Prepared, prepare};
pub use report::{DroppedRow, Reason, Repair};
pub use rows::{JsonRow, decode, read_json_rows, read_text};
pub use schema::{argument_problem, inline_schema, remove_null_arguments, schema_problem, serving_problem};
pub use shapes::{
    Reading, is_marked_for_evaluation, is_marked_for_training, is_parameter_column, read_conversation,
    read_tools, read_tools_file, template_phrasing,
};
pub use source::tools_beside;
pub use summary::{Bucket, SourceSummary, Summary};
pub use tokenize::Encoder;

#[derive(Clone, Debug)]
pub enum Progress {
    Download(Download),
    /// Bytes of one file whose rows are checked and tokenized. Its last report has `done == total`.
    Reading {
        source: String,
        done: u64,
        total: u64,
    },
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;
