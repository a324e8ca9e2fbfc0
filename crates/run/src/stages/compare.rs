//! Puts runs side by side, from what their folders hold.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tooltune_eval::{RunRecord, SideBySide};

use crate::config::{Config, Values};
use crate::folder::dir::RunDir;
use crate::folder::local_paths::{LocalPaths, last_part};
use crate::folder::report_page::ReportPage;
use crate::host::Host;
use crate::output_file::OutputFile;

/// Compares the runs in these folders with the first, and writes that to `page` too. It asks no model anything.
pub fn compare(dirs: &[PathBuf], page: Option<&Path>, host: &Host) -> Result<SideBySide> {
    let own_files = Vec::from_iter(dirs.iter().flat_map(|dir| RunDir::new(dir).records()));
    let page = page.map(|path| OutputFile::claim(path, host.force, own_files.iter().map(PathBuf::as_path)));
    let page = page.transpose()?;
    let comparison = SideBySide::of(&dirs.iter().map(|dir| record(dir)).collect::<Result<Vec<_>>>()?);
    page.map(|page| page.write(comparison.to_html())).transpose()?;
    Ok(comparison)
}

fn record(dir: &Path) -> Result<RunRecord> {
    let run = RunDir::new(dir);
    let config =
        Config::new(run.record()?.with_context(|| format!("{run} holds no run"))?, &Values::default())?;
    let paths = LocalPaths::of(&config);
    let settings = config.values.in_effect().fixed();
    let mut settings =
        Vec::from_iter(settings.spelled().map(|(key, value)| (key.to_owned(), paths.shorten(&value))));
    // Equal sources may have held other rows.
    settings.push(("data fingerprint".into(), config.resolved.data_fingerprint.clone()));
    let page = ReportPage(&config);
    let adapter = run.is_finished().then(|| run.adapter(None)).transpose()?;
    Ok(RunRecord {
        name: last_part(&run.to_string()),
        settings: settings.into_iter().collect(),
        curves: run.curves(),
        evaluations: adapter.map_or(Ok(Vec::new()), |adapter| page.evaluations_of(&adapter))?,
    })
}
