//! Describes the machine, and holds its device to the reference.

use std::env::consts::{ARCH, OS};

use anyhow::Result;
use tooltune_ops::checks::{CheckResult, Depth};
use tooltune_ops::{Engine, Operation, Precision};

use crate::host::Host;
use crate::model::device;
use crate::reports::{CheckedEngine, DoctorReport};
use crate::run::Run;

impl Run {
    /// Checks every operation on the config's device. A wrong kernel is in the report, and is no error.
    pub fn doctor(&self, depth: Depth) -> Result<DoctorReport> {
        let engine = device::open(&self.config, &self.host)?;
        engine.card().into_iter().for_each(|card| self.host.note(card));
        let first = check(&engine, depth, &self.host);
        let passed = first.passed;
        let fallback = fallback(&engine, &first, depth).map(|safer| check(&safer, depth, &self.host));
        Ok(DoctorReport {
            version: env!("CARGO_PKG_VERSION"),
            system: format!("{OS} on {ARCH}"),
            processor: Engine::cpu(Precision::Bf16).name(),
            card: engine.card(),
            warnings: engine.warnings(),
            passed,
            engines: [first].into_iter().chain(fallback).collect(),
        })
    }
}

/// What would replace `engine`, if anything mends one of the operations that failed on it.
fn fallback(engine: &Engine, checked: &CheckedEngine, depth: Depth) -> Option<Engine> {
    let mut safer: Option<Engine> = None;
    for (operation, result) in Operation::ALL.into_iter().zip(&checked.operations) {
        if !result.passed() && safer.as_ref().is_none_or(|safer| !operation.check(safer, depth).passed()) {
            safer = device::fallback(safer.as_ref().unwrap_or(engine), operation, depth).or(safer);
        }
    }
    safer
}

fn check(engine: &Engine, depth: Depth, host: &Host) -> CheckedEngine {
    let title = format!("Checking {}", engine.name());
    let mut operations = Vec::new();
    host.progress(&title, 0, Operation::ALL.len());
    for operation in Operation::ALL {
        let result = operation.check(engine, depth);
        // A check that is cut short, or that the driver ends, still leaves what it found.
        host.note(format_args!("  {result}"));
        operations.push(result);
        host.progress(&title, operations.len(), Operation::ALL.len());
    }
    CheckedEngine { engine: engine.name(), passed: operations.iter().all(CheckResult::passed), operations }
}
