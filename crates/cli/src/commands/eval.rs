use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tooltune_chat::{Answerer, Dialect};
use tooltune_client::{Served, Settings};
use tooltune_data::{Prepared, read_text};
use tooltune_eval::{Evaluation, Question, Results, Role, Sitting};

use crate::args::{Common, EvalArgs};
use crate::base_model::BaseModel;
use crate::chosen_run::{self, Choice};
use crate::config::{Config, Values};
use crate::local_model::LocalModel;
use crate::overwriting::refuse_an_input;
use crate::run_dir::RunDir;
use crate::run_report::{self, RunReport};
use crate::score_table::ScoreTable;
use crate::ui::{self, Tasks, counted};
use crate::{run_data, suites};

/// The evaluation ran, and its results fail `--fail-under` or `--fail-on-regression`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FellShort(String);

impl FellShort {
    pub const EXIT_STATUS: u8 = 3;
}

pub fn main(common: &Common, args: &EvalArgs) -> Result<()> {
    let mut overrides = common.overrides()?;
    for (key, value) in [("eval.limit", args.limit), ("eval.max_tokens", args.max_tokens)] {
        value.map_or(Ok(()), |value| overrides.set(key, &value.to_string()))?;
    }
    let is_served = args.ollama.is_some() || args.openai.is_some();
    let asks_base = if is_served { args.base.is_some() } else { args.only != Some(Role::Tuned) };
    ensure!(
        !args.fail_on_regression || asks_base && args.only.is_none(),
        "--fail-on-regression needs both models: leave out --only or, with a server, add --base NAME"
    );
    let may_be_missing = is_served || args.only == Some(Role::Base);
    let mut config =
        chosen_run::choose(common, Choice { run: args.run.as_deref(), may_be_missing }, &overrides)?;
    if !args.suite.is_empty() {
        config.eval.suites.clone_from(&args.suite);
    }
    for output in args.answers.iter().chain(&args.report) {
        let sources =
            config.data.sources.iter().chain(&config.data.eval_sources).map(|source| &source.source);
        let named = config.eval.suites.iter().chain(&args.tools).chain(&config.data.tools).chain(sources);
        refuse_an_input(output, named.map(Path::new).chain(args.system.as_deref()))?;
    }
    let run = RunDir::new(&config.out);
    let has_run = run.record()?.is_some();
    let adapter = (!may_be_missing).then(|| run.adapter(args.step)).transpose()?;
    let questions = questions(&config, args, &overrides, has_run)?;

    let sittings = if is_served {
        ask_server(&config, args, &questions)?
    } else {
        let base = chosen_run::open_base(&config, overrides.text("model.id"))?;
        ask_engine(&config, &base, asks_base, adapter.as_deref(), args.temperature, &questions)?
    };
    if let Some(path) = &args.answers {
        let lines: String = sittings
            .iter()
            .flat_map(|sitting| sitting.records(&questions))
            .map(|record| format!("{record}\n"))
            .collect();
        tooltune_weights::write_file(path, lines.as_bytes())?;
    }
    let mut title = title(&config);
    title.extend(args.system.as_ref().map(|path| format!(", under {}", path.display())));
    let alone = args.report.clone().or((!has_run).then(|| PathBuf::from(run_report::PAGE)));
    let table = record(&config, Evaluation::new(title, &questions, &sittings), alone)?;
    // A closed pipe must not hide the verdict from CI.
    let printed = ui::report(&table, common.json);
    judge(&table.results, args).and(printed)
}

/// The end of `tune run`. `None` if there is nothing to ask.
pub fn after_training(config: &Config, base: &BaseModel, prepared: &Prepared) -> Result<Option<ScoreTable>> {
    let questions = suites::questions(config, None, || Ok(prepared.clone()))?;
    if questions.is_empty() {
        ui::note("Nothing is held out to evaluate on; `tune eval --suite reliability` needs nothing.");
        return Ok(None);
    }
    let adapter = RunDir::new(&config.out).adapter(None)?;
    let sittings = ask_engine(config, base, true, Some(&adapter), 0.0, &questions)?;
    record(config, Evaluation::new(title(config), &questions, &sittings), None).map(Some)
}

fn questions(config: &Config, args: &EvalArgs, overrides: &Values, has_run: bool) -> Result<Vec<Question>> {
    let others = "name another suite, such as --suite reliability";
    if has_run && args.report.is_none() {
        RunReport(config).check()?;
    }
    let prepared = || {
        ensure!(has_run || args.only.is_some(), "the holdout is a run's, and there is no run; {others}");
        let base = chosen_run::open_base(config, overrides.text("model.id"))?;
        if has_run { run_data::of_run(&base, config) } else { run_data::prepare(&base, config) }
    };
    let mut questions = suites::questions(config, args.tools.as_deref(), prepared)?;
    ensure!(!questions.is_empty(), "the run holds nothing out; {others}");
    let system = args.system.as_deref().map(read_text).transpose().context("--system")?.unwrap_or_default();
    questions.iter_mut().for_each(|question| question.prompt.prepend_system(system.trim()));
    Ok(questions)
}

fn title(config: &Config) -> String {
    let names = config
        .eval
        .suites
        .iter()
        .map(|name| Path::new(name).file_name().unwrap_or_default().to_string_lossy());
    Vec::from_iter(names).join(" and ")
        + &config.eval.limit.map_or(String::new(), |limit| format!(", the first {limit}"))
}

fn ask(role: Role, model: &dyn Answerer, questions: &[Question]) -> Result<Sitting> {
    let (tasks, title) = (
        Tasks::default(),
        format!("Asking the {} model {}", role.name(), counted(questions.len(), "question")),
    );
    tasks.show(&title, 0, questions.len());
    Ok(Sitting::hold(role, model, questions, &mut |done| tasks.show(&title, done, questions.len()))?)
}

fn ask_engine(
    config: &Config,
    base: &BaseModel,
    asks_base: bool,
    adapter: Option<&Path>,
    temperature: f32,
    questions: &[Question],
) -> Result<Vec<Sitting>> {
    let local = LocalModel::load(config, base, temperature)?;
    let tuned = adapter.map(|dir| anyhow::Ok((Role::Tuned, local.with(Some(dir))?))).transpose()?;
    let base = asks_base.then_some((Role::Base, local.with(None)?));
    base.iter().chain(&tuned).map(|(role, model)| ask(*role, model, questions)).collect()
}

fn ask_server(config: &Config, args: &EvalArgs, questions: &[Question]) -> Result<Vec<Sitting>> {
    let dialect = if args.openai.is_some() { Dialect::OpenAi } else { Dialect::Ollama };
    let settings = args.connection.settings(dialect, config.eval.max_tokens)?;
    let settings =
        Settings { stream: args.stream, temperature: args.temperature, seed: config.train.seed, ..settings };
    let tuned = args.openai.as_ref().or(args.ollama.as_ref());
    let models = [(Role::Base, args.base.as_ref()), (Role::Tuned, tuned)];
    let models = models.into_iter().filter_map(|(role, name)| Some((role, name?)));
    let models = models
        .map(|(role, name)| Ok((role, Served::connect(name, &settings)?)))
        .collect::<Result<Vec<_>>>()?;
    // So that a mistyped name does not show only after the other model has answered everything.
    for (role, model) in models.iter().skip(1) {
        Sitting::hold(*role, model, &questions[..1], &mut |_| {})?;
    }
    models.iter().map(|(role, model)| ask(*role, model, questions)).collect()
}

/// Adds the evaluation to the run's report, or writes it `alone`.
fn record(config: &Config, evaluation: Evaluation, alone: Option<PathBuf>) -> Result<ScoreTable> {
    let results = evaluation.results.clone();
    match &alone {
        Some(path) => run_report::write_alone(path, evaluation)?,
        None => RunReport(config).add(evaluation)?,
    }
    Ok(ScoreTable { results, report: alone.unwrap_or_else(|| RunReport(config).page()) })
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
