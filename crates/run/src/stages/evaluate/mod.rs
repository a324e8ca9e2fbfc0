//! Scores tool calling, the base model beside the tuned one.

mod models;
mod saving;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tooltune_chat::ToolRunner;
use tooltune_data::read_text;
use tooltune_eval::{Evaluation, Role, Suite, require_runnable};

use crate::config::{Config, EvalSection};
use crate::data::{store, suites};
use crate::folder::migration;
use crate::folder::report_page::{PAGE, ReportPage};
use crate::host::Host;
use crate::output_file::OutputFile;
use crate::reports::EvalReport;
use crate::run::Run;
use models::Asking;
pub use models::{Models, ServedModels};

const OTHER_SUITES: &str = "name another suite, such as --suite reliability";

/// The default asks `eval.suites` of the base and the final adapter, and adds the scores to the run's report.
#[derive(Default)]
pub struct EvalOptions {
    pub models: Models,
    /// A file with the tools of requests that list none, in place of `data.tools`.
    pub tools: Option<String>,
    /// A file whose text goes before every question, as its system prompt.
    pub system: Option<PathBuf>,
    /// In place of `export.temperature`.
    pub temperature: Option<f32>,
    /// Write every answer and its verdict to this file, as JSONL.
    pub answers: Option<PathBuf>,
    /// Write a page of this evaluation alone, and leave the run's report as it is.
    pub page: Option<PathBuf>,
    /// Gives the results that the suites' tasks do not script.
    pub runner: Option<Arc<dyn ToolRunner>>,
}

/// The error of an evaluation whose suites have no questions.
#[derive(Debug, thiserror::Error)]
#[error("the run holds nothing out; {OTHER_SUITES}")]
pub struct NothingHeldOut;

/// The error of an evaluation that ran but could not be written. It carries the scores, so that they are not lost.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct NotSaved {
    pub report: EvalReport,
    pub cause: anyhow::Error,
}

impl Run {
    /// Fails before any question is asked if a file of the user's would be lost.
    pub fn evaluate(&self, options: &EvalOptions) -> Result<EvalReport> {
        let (config, host) = (&self.config, &self.host);
        host.check_stop()?;
        let has_record = self.dir().record()?.is_some();
        let [answers_file, own_page] = claim_files(config, options, has_record, host)?;
        let adapter = self.adapter(options.models.variant())?;
        let suite = self.suite(options, has_record)?;

        let asking = Asking { questions: &suite.questions, runner: options.runner.as_deref(), host };
        require_runnable(asking.questions, asking.runner)?;

        let temperature = options.temperature.unwrap_or(config.export.temperature);
        let answers = match &options.models {
            Models::Served(served) => served.ask(config, temperature, asking)?,
            Models::Local { only, .. } => {
                self.ask_engine(*only != Some(Role::Tuned), adapter.as_ref(), temperature, asking)?
            }
        };
        let evaluation = Evaluation::new(title(&config.eval, options.system.as_deref()), &suite, &answers);
        let page = own_page.as_ref().map_or_else(|| ReportPage(config).path(), OutputFile::path);
        let report = EvalReport { results: evaluation.results.clone(), report: page };

        let records = answers.iter().flat_map(|answers| answers.records(&suite.questions));
        let lines = records.map(|record| format!("{record}\n"));
        let saved_answers = answers_file.map_or(Ok(()), |file| file.write(String::from_iter(lines)));
        match saving::save(config, evaluation, adapter.as_ref(), own_page, host).and(saved_answers) {
            Ok(()) => Ok(report),
            Err(cause) => Err(NotSaved { report, cause }.into()),
        }
    }

    fn suite(&self, options: &EvalOptions, has_record: bool) -> Result<Suite> {
        let (config, host, only) = (&self.config, &self.host, options.models.only());
        let prepared = || {
            ensure!(
                has_record || only.is_some(),
                "the holdout is a run's, and there is no run; {OTHER_SUITES}"
            );
            let base = self.base()?;
            if has_record { store::of_run(base, config, host) } else { store::prepare(base, config, host) }
        };
        let mut suite = suites::gather(config, options.tools.as_deref(), prepared)?;
        ensure!(!suite.questions.is_empty(), NothingHeldOut);
        if has_record && only != Some(Role::Base) {
            match store::stored(&config.resolved)? {
                Some(prepared) => suite.mark_trained_on(&prepared)?,
                None => host.note(
                    "The run's prepared data is not here, so questions that were trained on cannot be counted.",
                ),
            }
        }
        let system =
            options.system.as_deref().map(read_text).transpose().context("--system")?.unwrap_or_default();
        suite.questions.iter_mut().for_each(|question| question.prompt.prepend_system(system.trim()));
        Ok(suite)
    }
}

/// The file of answers, and the page of an evaluation that goes into no run's report.
fn claim_files(
    config: &Config,
    options: &EvalOptions,
    has_record: bool,
    host: &Host,
) -> Result<[Option<OutputFile>; 2]> {
    let named = config.eval.suites.iter().chain(&options.tools).map(Path::new);
    let inputs = named.chain(config.data.inputs()).chain(options.system.as_deref());
    let page = options.page.as_deref().or((!has_record).then_some(Path::new(PAGE)));
    ensure!(
        page.is_none() || page != options.answers.as_deref(),
        "--answers and the report need a file each"
    );
    match page.and_then(|page| page.parent().zip(page.file_name())) {
        Some((dir, name)) => migration::adopt_page(dir, &name.to_string_lossy())?,
        None => ReportPage(config).check(host.force)?,
    }
    let claim = |path: Option<&Path>| {
        path.map(|path| OutputFile::claim(path, host.force, inputs.clone())).transpose()
    };
    Ok([claim(options.answers.as_deref())?, claim(page)?])
}

fn title(eval: &EvalSection, system: Option<&Path>) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut title = Vec::from_iter(eval.suites.iter().map(|suite| name(suite.as_ref()))).join(" and ");
    title.extend(eval.limit.map(|limit| format!(", the first {limit}")));
    title.extend(system.map(|path| format!(", under {}", name(path))));
    title
}
