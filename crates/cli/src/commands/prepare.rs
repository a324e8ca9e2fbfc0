use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::args::{Common, PrepareArgs};
use crate::data_report::DataReport;
use crate::overwriting::refuse_an_input;
use crate::run_data;
use crate::ui::{self, counted};

pub fn main(common: &Common, args: &PrepareArgs) -> Result<()> {
    let mut config = common.load_config()?;
    config.data.strict |= args.strict;
    if !args.suite.is_empty() {
        config.eval.suites.clone_from(&args.suite);
    }
    let (model, prepared) = run_data::for_training(&config)?;
    let mut report = DataReport::new(&config, &model, &prepared)?;
    if let Some(path) = &args.export {
        let files = prepared.summary.sources.iter().map(|file| file.source.as_str());
        refuse_an_input(path, files.chain(config.data.tools.as_deref()).map(Path::new))?;
        let rows = prepared.export(path, args.split)?;
        ui::note(format_args!("Wrote {} to {}", counted(rows, "row"), path.display()));
        report.exported = Some(PathBuf::from(path));
    }
    ui::report(&report, common.json)
}
