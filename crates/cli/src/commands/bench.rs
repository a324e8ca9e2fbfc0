use anyhow::Result;
use tooltune_run::{Host, Run};
use tooltune_train::Trial;

use crate::args::{BenchArgs, Common};
use crate::view::{machine, terminal};

pub fn main(common: &Common, args: &BenchArgs, host: Host) -> Result<()> {
    let trial = Trial { len: args.len, steps: args.steps, profile: args.profile };
    let report = Run::open(&common.source()?, host)?.bench(&args.shape, trial, !args.unchecked)?;
    terminal::report(&report, common.json, machine::bench)
}
