use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tooltune_eval::Results;
use tooltune_run::config::key;
use tooltune_run::reports::EvalReport;
use tooltune_run::{EvalOptions, Host, Models, NotSaved, Run, ServedModels};

use crate::args::{Common, EvalArgs};
use crate::view::{scores, terminal};

/// The error of an evaluation whose results fail `--fail-under` or `--fail-on-regression`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FellShort(String);

impl FellShort {
    pub const EXIT_STATUS: u8 = 3;
}

pub fn main(common: &Common, args: &EvalArgs, host: Host) -> Result<()> {
    let mut source = common.source()?;
    for (key, value) in [(key::eval::limit, args.limit), (key::eval::max_tokens, args.max_tokens)] {
        value.map_or(Ok(()), |value| source.overrides.set_typed(key, &value.to_string()))?;
    }
    if !args.suite.is_empty() {
        source.overrides.set(key::eval::suites, args.suite.clone())?;
    }
    let models = models(args)?;
    let runner = args.runner.open(args.reset.as_deref(), common, &host)?;
    let run = Run::find(&source, &models.selection(args.run.clone()), host)?;
    let (report, saved) = scores_even_if_unsaved(run.evaluate(&EvalOptions {
        models,
        tools: args.tools.clone(),
        system: args.system.clone(),
        temperature: args.temperature,
        answers: args.answers.clone(),
        page: args.report.clone(),
        runner: runner.map(|runner| Arc::new(runner) as _),
    }))?;
    // A closed pipe must not hide the verdict from CI.
    let printed = terminal::report(&report, common.json, scores::text);
    saved.and(judge(&report.results, args)).and(printed)
}

/// The scores, and whether they were saved.
pub(super) fn scores_even_if_unsaved(evaluated: Result<EvalReport>) -> Result<(EvalReport, Result<()>)> {
    match evaluated {
        Ok(report) => Ok((report, Ok(()))),
        Err(error) => error.downcast().map(|NotSaved { report, cause }| (report, Err(cause))),
    }
}

fn models(args: &EvalArgs) -> Result<Models> {
    let served = args.openai.as_ref().or(args.ollama.as_ref());
    let asks_both = if served.is_some() { args.base.is_some() } else { args.only.is_none() };
    ensure!(
        asks_both || !args.fail_on_regression,
        "--fail-on-regression needs both models: leave out --only or, with a server, add --base NAME"
    );
    let Some(name) = served else { return Ok(Models::Local { step: args.step, only: args.only }) };
    let mut served = ServedModels::connect(name, args.connection.endpoint(args.openai.is_some())?)?;
    served.base.clone_from(&args.base);
    served.stream = args.stream;
    Ok(Models::Served(served))
}

fn judge(results: &Results, args: &EvalArgs) -> Result<()> {
    let scores = results.tuned.as_ref().or(results.base.as_ref()).expect("a model was asked");
    if let Some(least) = args.fail_under.filter(|&least| scores.all.accuracy < least) {
        let (correct, total) = (scores.all.correct, scores.all.total);
        bail!(FellShort(format!("{correct} of {total} are right, which is under {:.1}%", 100.0 * least)));
    }
    match results.regression().filter(|_| args.fail_on_regression) {
        Some(line) => bail!(FellShort(format!("the tuned model is worse than its base on `{}`", line.name))),
        None => Ok(()),
    }
}
