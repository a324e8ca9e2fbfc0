//! Errors that stop a whole preparation. A fault in one row only drops that row.

use std::io;
use std::path::{Path, PathBuf};

use tooltune_chat::Format;
use tooltune_hub::HubError;

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error("{key} {problem}")]
    Option { key: &'static str, problem: String },

    #[error(transparent)]
    Hub(#[from] HubError),

    #[error(transparent)]
    File(#[from] tooltune_files::FileError),

    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("there is no built-in source `{0}`; use builtin:quickstart, builtin:smoke or builtin:agent")]
    UnknownBuiltin(String),

    #[error("`{spec}` {problem}")]
    BadSource { spec: String, problem: String },

    #[error("cannot read {file}: {problem}")]
    BadFile { file: String, problem: String },

    #[error("cannot use the tokenizer {}: {problem}", path.display())]
    BadTokenizer { path: PathBuf, problem: String },

    #[error(
        "the {format} format needs `{marker}` as one token, which {} lacks; set model.format = \"{instead}\"",
        path.display()
    )]
    MissingMarker { path: PathBuf, format: Format, marker: &'static str, instead: Format },

    #[error("data.{key} left nothing to learn from: {why}")]
    NoLabels { key: &'static str, why: String },

    #[error(
        "`{spec}` would keep only its rows without calls, which would teach the model to avoid its tools. \
         Its rows with calls were dropped:{why}"
    )]
    NoCallsLeft { spec: String, why: String },

    #[error("rows fail the checks, which data.strict and --strict do not allow:{why}\nAll are in {}", file.display())]
    Strict { why: String, file: PathBuf },

    #[error(
        "{} is a version {found} store, and this program reads version {supported}; update tune or delete that folder",
        dir.display()
    )]
    NewerStore { dir: PathBuf, found: u64, supported: u32 },
}

impl DataError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
