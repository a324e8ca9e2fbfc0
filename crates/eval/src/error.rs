//! What stops an evaluation. A wrong answer never does.

use tooltune_data::DataError;

#[derive(Debug, thiserror::Error)]
pub enum EvalError {
    #[error("--reset failed: {0}")]
    NotReset(String),

    #[error(transparent)]
    Data(#[from] DataError),

    #[error("there is no suite or file `{0}`; the suites are holdout, reliability and quickstart")]
    UnknownSuite(String),

    #[error("{place}: {problem}")]
    BadQuestion { place: String, problem: String },

    #[error("{model} could not be asked {question}: {cause}")]
    Unanswered { model: String, question: String, cause: String },
}
