//! Turns tool-calling conversations into packed, tokenized examples.
//!
//! [`prepare()`] runs these stages in order, each of which is a module:
//!
//! 1. `source` finds the files of each source, and downloads those on the hub.
//! 2. `read` splits a file into rows, and parses a row of any shape into a conversation.
//! 3. `check` validates the conversation, and its calls against their tools' schemas.
//! 4. `build` renders and tokenizes it, and marks its labels.
//! 5. `split` drops duplicates, applies the sources' limits and weights, and chooses the holdout.
//! 6. `augment` adds distractor tools, requests that get no call, new names or a system prompt.
//! 7. `pack` groups the training examples into packs.
//! 8. `report` computes the summary and the advice.
//! 9. `store` writes the result to a folder that is named by its [`fingerprint()`], and reads it back.
//!
//! `types` and `util` hold what the stages share. No row is ever truncated: it is kept, or dropped with a reason.
//! Rows wait in a spill file meanwhile, and memory holds only a small record of each.

mod augment;
mod build;
mod check;
mod fingerprint;
mod pack;
mod prepare;
mod read;
mod report;
mod source;
mod split;
mod store;
mod types;
mod util;

pub use augment::negatives::REFUSALS;
pub use augment::withhold::{question_for, without_value};
pub use build::tokenize::Encoder;
pub use check::schema::{
    argument_problem, inline_schema, remove_null_arguments, schema_problem, serving_problem,
};
pub use check::{call_problem, conversation_problem};
pub use fingerprint::{PIPELINE_VERSION, fingerprint};
pub use prepare::prepare;
pub use read::rows::{JsonRow, decode, read_json_rows, read_text};
pub use read::shapes::{
    Reading, built_in_name, is_marked_for_evaluation, is_marked_for_training, is_parameter_column,
    read_conversation, read_tools, read_tools_file, template_phrasing,
};
pub use report::advice::python_client_advice;
pub use report::overlap::Overlap;
pub use report::summary::{Bucket, SourceSummary, Summary};
pub use source::tools_beside;
pub use split::clusters::DisjointSets;
pub use store::prepared::Prepared;
pub use types::error::DataError;
pub use types::example::{Augmentation, Example, Split, Tokens};
pub use types::fault::{DroppedRow, Reason, Repair};
pub use types::options::{Augment, HoldoutBy, Options, Share, Source};
pub use types::progress::{OnProgress, Progress};
pub use util::prefix_filter::PrefixFilter;
pub use util::similarity::Phrasing;
