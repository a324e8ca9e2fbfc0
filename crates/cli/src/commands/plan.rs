use anyhow::Result;
use tooltune_run::{Host, Run};

use crate::args::{Common, PlanArgs};
use crate::view::{plan, terminal};

pub fn main(common: &Common, args: &PlanArgs, host: Host) -> Result<()> {
    let run = Run::open(&common.source()?, host)?;
    let report = args.shape.as_ref().map_or_else(|| run.plan(), |shape| run.plan_shape(shape))?;
    terminal::report(&report, common.json, plan::text)
}
