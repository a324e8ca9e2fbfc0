//! Tools that really run, where an evaluation or a teacher needs their results.

use crate::Call;

pub trait ToolRunner: Sync {
    /// Whether the user has allowed this tool to run.
    fn may_run(&self, tool: &str) -> bool;

    /// The result or the error, each as the model is to see it.
    fn run(&self, call: &Call) -> Result<String, String>;

    /// Brings whatever the tools work on back to its first state.
    fn reset(&self) -> Result<(), String>;
}
