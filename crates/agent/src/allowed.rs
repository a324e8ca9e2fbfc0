//! A toolbox whose allowed tools run with nobody to ask.

use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use tooltune_chat::{Call, ToolRunner};
use tooltune_data::call_problem;

use crate::process::executable;
use crate::toolbox::escape_control_tokens;
use crate::{Filter, Limits, Toolbox};

pub struct AllowedTools {
    toolbox: Toolbox,
    patterns: Vec<String>,
    limits: Limits,
    /// A program and its arguments. It may be empty.
    reset: Vec<String>,
    /// The last result, for Nushell's pipeline. The lock also keeps calls from overlapping.
    last_result: Mutex<Option<String>>,
}

impl AllowedTools {
    pub fn new(toolbox: Toolbox, patterns: Vec<String>, limits: Limits, reset: Vec<String>) -> Self {
        Self { toolbox, patterns, limits, reset, last_result: Mutex::default() }
    }
}

impl ToolRunner for AllowedTools {
    fn may_run(&self, tool: &str) -> bool {
        Filter::matches(&self.patterns, tool) && self.toolbox.entry(tool).is_some()
    }

    fn run(&self, call: &Call) -> Result<String, String> {
        let mut last = self.last_result.lock().unwrap_or_else(PoisonError::into_inner);
        let problem = match self.toolbox.entry(&call.name).filter(|_| self.may_run(&call.name)) {
            Some(entry) => call_problem(call, std::slice::from_ref(&entry.tool)),
            None => Some("the user did not allow this call".to_owned()),
        };
        let input = last.take();
        let output = problem.map_or_else(|| self.toolbox.run(call, input.as_deref(), self.limits), Err);
        let output = output.map_err(|problem| escape_control_tokens(format!("error: {problem}"), &[]))?;
        *last = Some(output.kept);
        Ok(escape_control_tokens(output.shown, &[]))
    }

    fn reset(&self) -> Result<(), String> {
        *self.last_result.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let [program, arguments @ ..] = &self.reset[..] else { return Ok(()) };
        match Command::new(executable(program)).args(arguments).stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(format!(
                "`{program}` ended with {}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            )),
            Err(error) => Err(format!("`{program}` cannot be started: {error}")),
        }
    }
}
