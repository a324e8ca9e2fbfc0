use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::args::{Common, PrepareArgs};
use crate::data_report::DataReport;
use crate::output_file::OutputFile;
use crate::run_data;
use crate::ui::{self, counted};

pub fn main(common: &Common, args: &PrepareArgs) -> Result<()> {
    let mut config = common.load_config()?;
    config.data.strict |= args.strict;
    if !args.suite.is_empty() {
        config.eval.suites.clone_from(&args.suite);
    }
    let sources = config.data.sources.iter().chain(&config.data.eval_sources).map(|source| &source.source);
    let inputs = sources.chain(&config.data.tools).map(Path::new);
    args.export.as_ref().map(|path| OutputFile::claim(path, common.force, inputs)).transpose()?;
    let (model, prepared) = run_data::for_training(&config)?;
    let mut report = DataReport::new(&config, &model, &prepared)?;
    if let Some(path) = &args.export {
        // Only now are the files of a folder known.
        let inputs = prepared.summary.sources.iter().map(|file| Path::new(&file.source));
        let rows = OutputFile::claim(path, common.force, inputs)?
            .write_with(|file| Ok(prepared.export(file, args.split)?))?;
        ui::note(format_args!("Wrote {} to {}", counted(rows, "row"), path.display()));
        report.exported = Some(PathBuf::from(path));
    }
    ui::report(&report, common.json)
}
