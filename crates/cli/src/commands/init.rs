use anyhow::{Result, ensure};
use serde_json::json;
use tooltune_files::{Batch, write_file};

use crate::args::{Common, InitArgs};
use crate::ui;

pub fn main(common: &Common, InitArgs { file }: &InitArgs) -> Result<()> {
    ensure!(common.force || !file.exists(), "{} exists; name another file", file.display());
    if common.config.is_some() || !common.overrides()?.is_empty() {
        ui::warn("--config and --set do not change what is written; edit the file");
    }
    // Refuses a folder or a device. The file is not put on record, since it is the user's from now on.
    Batch::for_file(file, true)?;
    write_file(file, include_bytes!("init.toml"))?;
    if common.json {
        ui::print(json!({ "config": file }))
    } else {
        ui::print(format_args!("Wrote {}", file.display()))
    }
}
