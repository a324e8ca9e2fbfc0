//! What takes over when an operation fails its check.

use super::Gpu;
use crate::{Engine, Operation};

impl Gpu {
    /// Whether `operation` takes its tuned kernels, and not the safe ones.
    pub(super) fn is_tuned(&self, operation: Operation) -> bool {
        !self.safe.contains(&operation)
    }

    /// Safe kernels for `failed`, then for all, since operations share kernels. Only then does cuBLAS go.
    pub(super) fn fallbacks_for(&self, failed: Operation) -> Vec<Engine> {
        let with_failed = self.safe.iter().copied().chain(self.is_tuned(failed).then_some(failed)).collect();
        let mut sets = vec![self.safe.clone(), with_failed, Operation::ALL.into()];
        sets.dedup_by_key(|set| set.len());
        let engines = Vec::from_iter(sets.into_iter().map(|safe| Self { safe, ..self.clone() }));
        let without_cublas = Vec::from_iter(engines.iter().filter_map(Self::without_cublas));
        engines.into_iter().skip(1).chain(without_cublas).map(Self::into_engine).collect()
    }

    /// The end of the engine's name.
    pub(super) fn safe_kernels_name(&self) -> String {
        let names = Vec::from_iter(self.safe.iter().map(|operation| operation.name()));
        match names.len() {
            0 => String::new(),
            count if count == Operation::ALL.len() => ", safe kernels".into(),
            _ => format!(", safe kernels for {}", names.join(" and ")),
        }
    }
}
