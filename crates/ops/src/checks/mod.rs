//! Holds an engine to the reference, forward and backward. The tests and `tune doctor` run the same cases.

mod attention;
mod comparison;
mod decode;
mod elementwise;
pub(crate) mod linear;
pub(crate) mod random;

use std::panic::{self, AssertUnwindSafe};

use crate::{Engine, Operation, fault::panic_message};
pub use comparison::CheckResult;
use comparison::Comparison;
#[cfg(test)]
pub(crate) use comparison::{Input, run};

/// How many cases a check runs. Each depth includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// A few cases, which reach the kernels that real models use.
    Quick,
    /// Many odd sizes.
    Full,
    /// The widths of a model of 12 billion weights, for what goes wrong only in large tensors.
    Large,
}

impl Operation {
    /// A fault of the device or a panic, as when a kernel fails to compile, is reported as an infinite error.
    pub fn check(self, engine: &Engine, depth: Depth) -> CheckResult {
        let cases = match self {
            Self::Embed => elementwise::embed,
            Self::Linear => linear::linear,
            Self::RmsNorm => elementwise::rms_norm,
            Self::Add => elementwise::add,
            Self::Rope => elementwise::rope,
            Self::Attention => attention::attention,
            Self::KvCache => decode::kv_cache,
            Self::Sample => decode::sample,
            Self::Gated => elementwise::gated,
            Self::Select => elementwise::select,
            Self::LogProbs => linear::log_probs,
            Self::AdamW => elementwise::adamw,
        };
        let mut comparison = Comparison::new(engine, self, depth);
        let failure = match panic::catch_unwind(AssertUnwindSafe(|| engine.guard(|| cases(&mut comparison))))
        {
            Ok(Ok(())) => None,
            Ok(Err(fault)) => Some(fault.to_string()),
            Err(payload) => Some(panic_message(&*payload).unwrap_or("a panic").to_owned()),
        };
        if let Some(failure) = failure {
            comparison.note(f32::INFINITY, || failure);
        }
        comparison.into_result()
    }
}
