use anyhow::{Result, ensure};
use tooltune_ops::checks::Depth;
use tooltune_run::{Host, Run};

use crate::args::{Common, DoctorArgs};
use crate::view::{machine, terminal};

pub fn main(common: &Common, args: &DoctorArgs, host: Host) -> Result<()> {
    let depth = match args {
        DoctorArgs { quick: true, .. } => Depth::Quick,
        DoctorArgs { large: true, .. } => Depth::Large,
        _ => Depth::Full,
    };
    let report = Run::open(&common.source()?, host)?.doctor(depth)?;
    terminal::report(&report, common.json, machine::doctor)?;
    ensure!(report.passed, "some kernels give wrong results on this machine; please report the lines above");
    Ok(())
}
