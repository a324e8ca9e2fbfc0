use anyhow::Result;
use serde_json::json;

use super::export::Export;
use super::{eval, train};
use crate::args::{Common, TrainArgs};
use crate::export_report::ExportReport;
use crate::model_card::Origin;
use crate::run_dir::RunDir;
use crate::ui;

pub fn main(common: &Common, args: &TrainArgs) -> Result<()> {
    let train::Trained { config, model, prepared, data, report } = train::train(common.load_config()?, args)?;
    ui::note(&report);
    let run = RunDir::new(&config.out);
    let export = Export {
        config: &config,
        model: &model,
        adapter: Some((run.adapter(None)?, Origin::Run)),
        dir: run.export_dir(),
    };
    export.fetch()?;
    let exported = ExportReport { gguf: Some(export.report(export.gguf()?)), ..ExportReport::default() };
    if !common.json {
        ui::print(&exported)?;
    }
    let scores = eval::after_training(&config, &model, &prepared)?;
    // Again, now that there are scores.
    export.write_card(&export.dir)?;
    if common.json {
        return ui::print(json!({ "prepare": data, "train": report, "export": exported, "eval": scores }));
    }
    scores.map_or(Ok(()), |scores| ui::print(format_args!("\n{scores}")))
}
