//! An evaluation that has run, and the report that it goes into.

use anyhow::Result;
use tooltune_eval::Evaluation;
use tooltune_files::Folder;

use crate::adapter::StoredAdapter;
use crate::config::Config;
use crate::output_file::OutputFile;
use crate::run_dir::RunDir;
use crate::run_report::{self, RunReport};
use crate::score_table::ScoreTable;
use crate::ui;

pub struct Scored<'a> {
    pub config: &'a Config,
    pub evaluation: Evaluation,
    /// The one that our engine was asked with.
    pub adapter: Option<&'a StoredAdapter>,
    /// A page of its own, in place of the run's report.
    pub alone: Option<OutputFile>,
}

impl Scored<'_> {
    pub fn table(&self) -> ScoreTable {
        let report = self.alone.as_ref().map_or_else(|| RunReport(self.config).page(), OutputFile::path);
        ScoreTable { results: self.evaluation.results.clone(), report }
    }

    pub fn save(self, force: bool) -> Result<()> {
        let Self { config, evaluation, adapter, alone } = self;
        if let Some(page) = alone {
            return page.write(run_report::page_alone(config, &evaluation)?);
        }
        let folder = Folder::lock(&config.out)?;
        if RunDir::new(&config.out).is_still(config) && !adapter.is_some_and(StoredAdapter::is_replaced) {
            return RunReport(config).add(&folder, evaluation, force);
        }
        drop(folder);
        let mut paths = (1..).map(|number| config.out.join(format!("report-before-restart-{number}.html")));
        let path = paths.find(|path| !path.exists()).expect("numbers do not run out");
        ui::warn(format_args!("the run was restarted meanwhile, so these scores go into {}", path.display()));
        OutputFile::claim(&path, false, [])?.write(run_report::page_alone(config, &evaluation)?)
    }
}
