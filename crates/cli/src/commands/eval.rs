use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tooltune_chat::{Answerer, Dialect};
use tooltune_client::{Served, Settings};
use tooltune_data::{Prepared, read_text};
use tooltune_eval::{Evaluation, Question, Results, Role, Sitting, Source, Suite};
use tooltune_export::ADAPTER_KEY;

use crate::adapter::StoredAdapter;
use crate::args::{Common, EvalArgs};
use crate::base_model::BaseModel;
use crate::chosen_run::{self, Choice};
use crate::config::{Config, Values};
use crate::local_model::LocalModel;
use crate::output_file::OutputFile;
use crate::run_dir::RunDir;
use crate::run_report::{self, RunReport};
use crate::scored::Scored;
use crate::ui::{self, Tasks, counted};
use crate::{migration, run_data, suites};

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
    let served = args.openai.as_ref().or(args.ollama.as_ref());
    let served =
        served.map(|name| anyhow::Ok(Served::connect(name, &server_settings(args, 1)?)?)).transpose()?;
    let served_adapter = served.and_then(|served| served.gguf_key(ADAPTER_KEY));
    let choice =
        Choice { run: args.run.as_deref(), may_be_missing, served_adapter: served_adapter.as_deref() };
    let mut config = chosen_run::choose(common, choice, &overrides)?;
    if !args.suite.is_empty() {
        config.eval.suites.clone_from(&args.suite);
    }
    let run = RunDir::new(&config.out);
    let has_run = run.record()?.is_some();
    let [answers, alone] = claim_files(&config, args, has_run, common.force)?;
    let adapter = (!may_be_missing).then(|| run.adapter(args.step)).transpose()?;
    let suite = suite(&config, args, &overrides, has_run)?;

    let temperature = args.temperature.unwrap_or(config.export.temperature);
    let sittings = if is_served {
        ask_server(&config, args, temperature, served_adapter, &suite.questions)?
    } else {
        let base = chosen_run::open_base(&config, overrides.text("model.id"))?;
        ask_engine(&config, &base, asks_base, adapter.as_ref(), temperature, &suite.questions)?
    };
    let mut title = title(&config);
    title.extend(
        args.system
            .as_ref()
            .map(|path| format!(", under {}", path.file_name().unwrap_or_default().display())),
    );
    let evaluation = Evaluation::new(title, &suite, &sittings);
    let scored = Scored { config: &config, evaluation, adapter: adapter.as_ref(), alone };
    // First, so that no failure to save loses the scores. Nor may a closed pipe hide the verdict from CI.
    let table = scored.table();
    let printed = ui::report(&table, common.json);
    let records = sittings.iter().flat_map(|sitting| sitting.records(&suite.questions));
    let saved_answers = answers
        .map_or(Ok(()), |file| file.write(String::from_iter(records.map(|record| format!("{record}\n")))));
    scored.save(common.force).and(saved_answers)?;
    judge(&table.results, args).and(printed)
}

/// The end of `tune run`. `None` if there is nothing to ask.
pub fn after_training<'a>(
    config: &'a Config,
    base: &BaseModel,
    prepared: &Prepared,
    adapter: &'a StoredAdapter,
) -> Result<Option<Scored<'a>>> {
    let mut suite = suites::gather(config, None, || Ok(prepared.clone()))?;
    if suite.questions.is_empty() {
        ui::note("Nothing is held out to evaluate on; `tune eval --suite reliability` needs nothing.");
        return Ok(None);
    }
    suite.mark_trained_on(prepared)?;
    let sittings =
        ask_engine(config, base, true, Some(adapter), config.export.temperature, &suite.questions)?;
    let evaluation = Evaluation::new(title(config), &suite, &sittings);
    Ok(Some(Scored { config, evaluation, adapter: Some(adapter), alone: None }))
}

/// The file of answers, and the page of an evaluation that goes into no run's report.
fn claim_files(
    config: &Config,
    args: &EvalArgs,
    has_run: bool,
    force: bool,
) -> Result<[Option<OutputFile>; 2]> {
    let sources = config.data.sources.iter().chain(&config.data.eval_sources).map(|source| &source.source);
    let named = config.eval.suites.iter().chain(&args.tools).chain(&config.data.tools).chain(sources);
    let inputs = named.map(Path::new).chain(args.system.as_deref());
    let page = args.report.as_deref().or((!has_run).then_some(Path::new(run_report::PAGE)));
    ensure!(page.is_none() || page != args.answers.as_deref(), "--answers and the report need a file each");
    match page.and_then(|page| page.parent().zip(page.file_name())) {
        Some((dir, name)) => migration::adopt_page(dir, &name.to_string_lossy())?,
        None => RunReport(config).check(force)?,
    }
    let claim =
        |path: Option<&Path>| path.map(|path| OutputFile::claim(path, force, inputs.clone())).transpose();
    Ok([claim(args.answers.as_deref())?, claim(page)?])
}

fn suite(config: &Config, args: &EvalArgs, overrides: &Values, has_run: bool) -> Result<Suite> {
    let others = "name another suite, such as --suite reliability";
    let prepared = || {
        ensure!(has_run || args.only.is_some(), "the holdout is a run's, and there is no run; {others}");
        let base = chosen_run::open_base(config, overrides.text("model.id"))?;
        if has_run { run_data::of_run(&base, config) } else { run_data::prepare(&base, config) }
    };
    let mut suite = suites::gather(config, args.tools.as_deref(), prepared)?;
    ensure!(!suite.questions.is_empty(), "the run holds nothing out; {others}");
    if has_run && args.only != Some(Role::Base) {
        match run_data::stored(&config.resolved)? {
            Some(prepared) => suite.mark_trained_on(&prepared)?,
            None => ui::note(
                "The run's prepared data is not here, so questions that were trained on cannot be counted.",
            ),
        }
    }
    let system = args.system.as_deref().map(read_text).transpose().context("--system")?.unwrap_or_default();
    suite.questions.iter_mut().for_each(|question| question.prompt.prepend_system(system.trim()));
    Ok(suite)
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

fn ask(role: Role, model: &dyn Answerer, source: Source, questions: &[Question]) -> Result<Sitting> {
    let tasks = Tasks::default();
    let title = format!("Asking the {} model {}", role.name(), counted(questions.len(), "question"));
    tasks.show(&title, 0, questions.len());
    let mut sitting =
        Sitting::hold(role, model, questions, &mut |done| tasks.show(&title, done, questions.len()))?;
    sitting.source = source;
    Ok(sitting)
}

fn ask_engine(
    config: &Config,
    base: &BaseModel,
    asks_base: bool,
    adapter: Option<&StoredAdapter>,
    temperature: f32,
    questions: &[Question],
) -> Result<Vec<Sitting>> {
    let local = LocalModel::load(config, base, temperature)?;
    let tuned = adapter
        .map(|adapter| anyhow::Ok((Role::Tuned, local.with(Some(&adapter.dir))?, Some(&adapter.id))))
        .transpose()?;
    let base = asks_base.then_some((Role::Base, local.with(None)?, None));
    let source = |id: Option<&String>| Source { adapter: id.cloned(), served: None, temperature };
    base.iter().chain(&tuned).map(|(role, model, id)| ask(*role, model, source(*id), questions)).collect()
}

fn server_settings(args: &EvalArgs, max_tokens: usize) -> Result<Settings> {
    args.connection
        .settings(if args.openai.is_some() { Dialect::OpenAi } else { Dialect::Ollama }, max_tokens)
}

/// `adapter` is the id of the tuned model's, if the server has told it.
fn ask_server(
    config: &Config,
    args: &EvalArgs,
    temperature: f32,
    adapter: Option<String>,
    questions: &[Question],
) -> Result<Vec<Sitting>> {
    let settings = Settings {
        stream: args.stream,
        temperature,
        // An export's own top_k of 1 would undo the temperature.
        top_k: (temperature > 0.0).then_some(0),
        seed: config.train.seed,
        ..server_settings(args, config.eval.max_tokens)?
    };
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
    let source = |role, model: &Served| Source {
        adapter: adapter.clone().filter(|_| role == Role::Tuned),
        served: Some(model.id()),
        temperature,
    };
    models.iter().map(|(role, model)| ask(*role, model, source(*role, model), questions)).collect()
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
