use anyhow::Result;
use serde_json::json;
use tooltune_export::Variant;

use super::{eval, train};
use crate::args::{Common, TrainArgs};
use crate::base_model::BaseModel;
use crate::config::Config;
use crate::export_report::ExportReport;
use crate::exporting::Export;
use crate::run_dir::RunDir;
use crate::run_report::RunReport;
use crate::scored::Scored;
use crate::ui;

pub fn main(common: &Common, args: &TrainArgs) -> Result<()> {
    let claim = |config: &Config, model: &BaseModel| {
        Export::new(config, model, common.force).claim_gguf(Variant::Final)?;
        if args.restart { Ok(()) } else { RunReport(config).check(common.force) }
    };
    let train::Trained { config, model, prepared, data, report } = train::train(common, args, claim)?;
    ui::note(&report);
    let adapter = RunDir::new(&config.out).adapter(None)?;
    let export = Export { adapter: Some(&adapter), ..Export::new(&config, &model, common.force) };
    export.fetch()?;
    let exported = ExportReport { gguf: Some(export.report(export.gguf()?)), ..ExportReport::default() };
    // A reader that has closed stdout must not cost the run its other half.
    let printed_export = if common.json { Ok(()) } else { ui::print(&exported) };

    let scored = eval::after_training(&config, &model, &prepared, &adapter)?;
    let table = scored.as_ref().map(Scored::table);
    let printed_scores = match (common.json, table) {
        (true, table) => {
            ui::print(json!({ "prepare": data, "train": report, "export": exported, "eval": table }))
        }
        (false, table) => table.map_or(Ok(()), |table| ui::print(format_args!("\n{table}"))),
    };
    scored.map_or(Ok(()), |scored| scored.save(common.force))?;
    export.refresh_card()?;
    printed_export.and(printed_scores)
}
