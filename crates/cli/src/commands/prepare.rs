use anyhow::Result;
use tooltune_run::config::key;
use tooltune_run::{Host, PrepareOptions, Run};

use crate::args::{Common, PrepareArgs};
use crate::view::{data, terminal};

pub fn main(
    common: &Common,
    PrepareArgs { strict, export, split, suite }: PrepareArgs,
    host: Host,
) -> Result<()> {
    let mut source = common.source()?;
    if strict {
        source.overrides.set(key::data::strict, true)?;
    }
    if !suite.is_empty() {
        source.overrides.set(key::eval::suites, suite)?;
    }
    let report = Run::open(&source, host)?.prepare(&PrepareOptions { export, split })?;
    terminal::report(&report, common.json, data::text)
}
