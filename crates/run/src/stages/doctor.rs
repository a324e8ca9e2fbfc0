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
        let first = check(&engine, depth, &self.host);
        let passed = first.passed;
        let fallback = engine.safer().filter(|_| !passed).map(|safer| check(&safer, depth, &self.host));
        Ok(DoctorReport {
            version: env!("CARGO_PKG_VERSION"),
            system: format!("{OS} on {ARCH}"),
            processor: Engine::cpu(Precision::Bf16).name(),
            card: engine.card(),
            passed,
            engines: [first].into_iter().chain(fallback).collect(),
        })
    }
}

fn check(engine: &Engine, depth: Depth, host: &Host) -> CheckedEngine {
    let title = format!("Checking {}", engine.name());
    let mut operations = Vec::new();
    host.progress(&title, 0, Operation::ALL.len());
    for operation in Operation::ALL {
        operations.push(operation.check(engine, depth));
        host.progress(&title, operations.len(), Operation::ALL.len());
    }
    CheckedEngine { engine: engine.name(), passed: operations.iter().all(CheckResult::passed), operations }
}
