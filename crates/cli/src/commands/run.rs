use anyhow::Result;
use serde_json::json;

use super::{export, train};
use crate::args::{Common, TrainArgs};
use crate::run_dir::RunDir;
use crate::ui;

pub fn main(common: &Common, args: &TrainArgs) -> Result<()> {
    let config = common.load_config()?;
    let (model, data, trained) = train::train(&config, args)?;
    ui::note(&trained);
    let adapter = RunDir::new(&config.out).adapter(None)?;
    let exported = export::export(&config, &model, Some(&adapter))?;
    if common.json {
        ui::print(json!({ "prepare": data, "train": trained, "export": exported }))
    } else {
        ui::print(exported)
    }
}
