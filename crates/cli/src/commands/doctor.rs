use std::env::consts::{ARCH, OS};
use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use tooltune_ops::checks::{Depth, Outcome};
use tooltune_ops::{Card, Engine, Operation, Precision};

use crate::args::{Common, DoctorArgs};
use crate::device;
use crate::ui::{self, Tasks};

pub fn main(common: &Common, args: &DoctorArgs) -> Result<()> {
    let depth = match args {
        DoctorArgs { quick: true, .. } => Depth::Quick,
        DoctorArgs { large: true, .. } => Depth::Large,
        _ => Depth::Full,
    };
    let engine = device::open(&common.load_config()?)?;
    let mut engines = vec![Checked::of(&engine, depth)];
    if let Some(safer) = engine.safer().filter(|_| !engines[0].passed) {
        engines.push(Checked::of(&safer, depth));
    }
    let report = Report {
        version: env!("CARGO_PKG_VERSION"),
        system: format!("{OS} on {ARCH}"),
        processor: Engine::cpu(Precision::Bf16).name(),
        card: engine.card(),
        passed: engines[0].passed,
        engines,
    };
    ui::report(&report, common.json)?;
    ensure!(report.passed, "some kernels give wrong results on this machine; please report the lines above");
    Ok(())
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    system: String,
    processor: String,
    card: Option<Card>,
    passed: bool,
    /// The one that a run would take and, if that fails, the one that it would fall back on.
    engines: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    engine: String,
    passed: bool,
    operations: Vec<Outcome>,
}

impl Checked {
    fn of(engine: &Engine, depth: Depth) -> Self {
        let (tasks, title) = (Tasks::default(), format!("Checking {}", engine.name()));
        let mut operations = Vec::new();
        tasks.show(&title, 0, Operation::ALL.len());
        for operation in Operation::ALL {
            operations.push(operation.check(engine, depth));
            tasks.show(&title, operations.len(), Operation::ALL.len());
        }
        Self { engine: engine.name(), passed: operations.iter().all(Outcome::passed), operations }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tune {}, {}, {}", self.version, self.system, self.processor)?;
        if let Some(card) = &self.card {
            write!(f, "\n{card}")?;
        }
        for Checked { engine, operations, .. } in &self.engines {
            write!(f, "\n\n{engine}, against the reference:")?;
            operations.iter().try_for_each(|outcome| write!(f, "\n  {outcome}"))?;
        }
        Ok(())
    }
}
