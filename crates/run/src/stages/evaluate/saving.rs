//! Which page an evaluation goes into.

use anyhow::Result;
use tooltune_eval::Evaluation;
use tooltune_files::Folder;

use crate::config::Config;
use crate::folder::adapter::StoredAdapter;
use crate::folder::dir::RunDir;
use crate::folder::report_page::{ReportPage, page_alone};
use crate::host::Host;
use crate::output_file::OutputFile;

/// Writes `own_page` if there is one, and else adds to the run's report. `adapter` is the one that our engine was asked with.
pub fn save(
    config: &Config,
    evaluation: Evaluation,
    adapter: Option<&StoredAdapter>,
    own_page: Option<OutputFile>,
    host: &Host,
) -> Result<()> {
    if let Some(page) = own_page {
        return page.write(page_alone(config, &evaluation)?);
    }
    let dir = &config.train.out;
    let folder = Folder::lock(dir)?;
    if RunDir::new(dir).is_still(config) && !adapter.is_some_and(StoredAdapter::is_replaced) {
        return ReportPage(config).add(&folder, evaluation, host.force);
    }
    drop(folder);
    let mut paths = (1..).map(|number| dir.join(format!("report-before-restart-{number}.html")));
    let path = paths.find(|path| !path.exists()).expect("numbers do not run out");
    host.warn(format_args!("the run was restarted meanwhile, so these scores go into {}", path.display()));
    OutputFile::claim(&path, false, [])?.write(page_alone(config, &evaluation)?)
}
