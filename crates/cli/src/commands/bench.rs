use anyhow::Result;
use tooltune_run::{Host, Run};
use tooltune_train::{DecodeTrial, Trial};

use crate::args::{BenchArgs, Common};
use crate::view::{machine, terminal};

pub fn main(common: &Common, args: &BenchArgs, host: Host) -> Result<()> {
    let run = Run::open(&common.source()?, host)?;
    if let Some(sequences) = args.decode {
        let trial = DecodeTrial { sequences, len: args.len, steps: args.steps };
        let report = run.bench_decoding(&args.shape, trial, !args.unchecked)?;
        return terminal::report(&report, common.json, machine::decoding);
    }
    let trial = Trial { len: args.len, steps: args.steps, profile: args.profile, mixed: args.mixed };
    let report = run.bench(&args.shape, trial, !args.unchecked)?;
    terminal::report(&report, common.json, machine::bench)
}
