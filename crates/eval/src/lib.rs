//! Puts questions to a model and to its base, scores the answers by their structure, and reports the difference.

mod clusters;
mod decisions;
mod error;
mod evaluation;
mod report;
mod score;
mod statistics;
mod suite;
mod task;

pub use decisions::Decisions;
pub use error::EvalError;
pub use evaluation::{Answers, Evaluation, Group, Line, Provenance, Results, Role, Scores};
pub use report::{ComparedCurve, ComparedScore, ComparedSuite, Curves, Report, RunRecord, SideBySide, Step};
pub use score::{Miss, Verdict, judge};
pub use statistics::{Comparison, Tally};
pub use suite::{Expected, HOLDOUT, Question, Suite, example_questions, holdout_questions, read_suite};
pub use task::require_runnable;
