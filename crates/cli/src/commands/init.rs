use anyhow::{Result, ensure};
use serde_json::json;
use tooltune_files::{Batch, write_file};
use tooltune_run::config::TEMPLATE;

use crate::args::{Common, InitArgs};
use crate::view::terminal;

pub fn main(common: &Common, InitArgs { file }: &InitArgs) -> Result<()> {
    ensure!(common.force || !file.exists(), "{} exists; name another file", file.display());
    if common.config.is_some() || !common.source()?.overrides.is_empty() {
        terminal::warn("--config and --set do not change what is written; edit the file");
    }
    // This refuses a folder or a device. The file is not put on record, since it is the user's from now on.
    Batch::for_file(file, true)?;
    write_file(file, TEMPLATE.as_bytes())?;
    if common.json {
        terminal::print(json!({ "config": file }))
    } else {
        terminal::print(format_args!("Wrote {}", file.display()))
    }
}
