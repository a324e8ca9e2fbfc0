use anyhow::Result;
use tooltune_run::Host;

use crate::args::{Common, CompareArgs};
use crate::view::{compare, terminal};

pub fn main(common: &Common, args: &CompareArgs, host: &Host) -> Result<()> {
    let comparison = tooltune_run::compare(&args.runs, args.report.as_deref(), host)?;
    terminal::report(&comparison, common.json, compare::text)
}
