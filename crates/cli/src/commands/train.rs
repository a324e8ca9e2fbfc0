use anyhow::Result;
use tooltune_run::{Host, Run, TrainOptions};

use crate::args::{Common, TrainArgs};
use crate::view::{terminal, training};

pub fn main(common: &Common, args: &TrainArgs, host: Host) -> Result<()> {
    let options = TrainOptions { restart: args.restart, claims_later_files: false };
    let report = Run::open(&common.source()?, host)?.train(options)?;
    terminal::report(&report, common.json, training::text)
}
