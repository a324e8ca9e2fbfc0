use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = AgentError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Data(#[from] tooltune_data::DataError),

    #[error(transparent)]
    File(#[from] tooltune_files::FileError),

    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },

    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },

    #[error("{source_name} gave no tools: {problem}")]
    Unlisted { source_name: String, problem: String },

    #[error("{model} gave no answer: {cause}")]
    Unanswered { model: String, cause: String },

    #[error("{model} could not finish: {why}")]
    Unfinished { model: String, why: String },
}

impl AgentError {
    pub(crate) fn invalid(place: impl ToString, problem: impl ToString) -> Self {
        Self::Invalid { place: place.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
