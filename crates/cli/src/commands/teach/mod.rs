//! `tune teach`: tools, data, rounds of training, Ollama and scores. Each stage resumes by itself, and so the whole does.

mod estimate;
mod rounds;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;
use tooltune_agent::{AllowedTools, Catalog, Round, SynthOptions, Teacher, read_catalog};
use tooltune_chat::{Dialect, Tool};
use tooltune_client::{OllamaModels, Served, Settings};
use tooltune_run::config::key;
use tooltune_run::{
    ConfigSource, Endpoint, EvalOptions, ExportOptions, Host, Models, OllamaModel, OutputFile, Run,
    ServedModels, Variant,
};

use super::eval::scores_even_if_unsaved;
use super::tool_sources::{allowed_tools, check};
use crate::args::{Common, TeachArgs, synth};
use crate::view::{scores, terminal};

const PRESET: &str = "teach";
const DATA: &str = "datasets/taught";
const TOOLS_FILE: &str = "tools.json";

/// What all stages share.
struct Course<'a> {
    args: &'a TeachArgs,
    host: &'a Host,
    ollama: &'a Endpoint,
    /// The config, with the keys that are the same in every round.
    source: ConfigSource,
    /// The folder of the data, and that of the first round's run.
    data: &'a Path,
    run: PathBuf,
    options: SynthOptions,
    teacher: Option<Teacher<'a>>,
}

pub fn main(common: &Common, args: &TeachArgs, host: Host) -> Result<()> {
    let ollama = &args.connection.endpoint(false)?;
    let library = OllamaModels::connect(&ollama.settings(1))?;
    let base = format!("{}-base", args.model);
    for name in [&args.model, &base] {
        ensure!(
            host.force || !library.has_foreign(name),
            "Ollama has a model {name} that tune did not write; choose another name, or add --force to replace it"
        );
    }
    let mut source = common.source()?.or_preset(PRESET);
    let name = args.model.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "-");
    let data = &Path::new(DATA).join(&name);
    let (tools, runner) = import(args, &source, &data.join(TOOLS_FILE), &host)?;
    source.overrides.set(key::data::tools, text(&data.join(TOOLS_FILE)))?;
    source.overrides.set(key::data::holdout, 0.0)?;

    let model = args.teacher.as_ref().map(|name| connect_teacher(name, args)).transpose()?;
    let teacher = model.as_ref().map(|model| Teacher {
        model,
        kinds: &[],
        concurrency: synth::CONCURRENCY,
        folder: data,
        runner: runner.as_deref().map(|runner| runner as _),
        most_new_answers: usize::MAX,
    });
    let config = Run::open(&source, host.clone())?.config().clone();
    // A config's own `train.out` is the folder of its own data's run.
    let is_named = source.overrides.text(key::train::out).is_some();
    let run = if is_named { config.train.out } else { Path::new("checkpoints").join(&name) };
    let options = SynthOptions {
        tools,
        count: args.count,
        test_share: synth::TEST_SHARE,
        max_tools: synth::MAX_TOOLS,
        seed: config.train.seed,
        round: Round::default(),
    };
    let course = Course { args, host: &host, ollama, source, data, run, options, teacher };
    terminal::note(course.estimate()?);
    let (run, rounds) = course.train_all_rounds()?;

    course.serve(&run, Variant::Base, &base)?;
    let mut served = ServedModels::connect(&args.model, ollama.clone())?;
    served.base = Some(base);
    ensure!(
        rounds[0].data.test.rows > 0 || !args.suite.is_empty(),
        "{} is in Ollama, but no example fell to the test set; raise --count, or add --suite",
        args.model
    );
    let runner = runner.clone().map(|runner| runner as _);
    let evaluated =
        run.evaluate(&EvalOptions { models: Models::Served(served), runner, ..EvalOptions::default() });
    let (scored, saved) = scores_even_if_unsaved(evaluated)?;
    let printed = match common.json {
        true => terminal::print(
            json!({"model": args.model, "tools": data.join(TOOLS_FILE), "rounds": rounds, "eval": scored}),
        ),
        false => terminal::print(format_args!("{}\n\n{} is in Ollama.", scores::text(&scored), args.model)),
    };
    scores::regression(&scored.results).into_iter().for_each(terminal::warn);
    saved?;
    run.refresh_model_card()?;
    printed
}

/// Reads the tools and saves them. Their sources stay running only if some are allowed to run.
fn import(
    args: &TeachArgs,
    source: &ConfigSource,
    file: &Path,
    host: &Host,
) -> Result<(Vec<Tool>, Option<Arc<AllowedTools>>)> {
    let save = |catalog: &Catalog| {
        check(catalog)?;
        OutputFile::claim(file, host.force, [])?.write(format!("{:#}\n", catalog.to_json()))?;
        anyhow::Ok(catalog.tools())
    };
    if let Some(path) = args.tools.as_ref().filter(|_| args.sources.sources.is_empty()) {
        ensure!(args.allow.is_empty(), "--allow needs --mcp or --nushell, to run the tools");
        return Ok((save(&read_catalog(path, &args.sources.filter())?)?, None));
    }
    let toolbox = args.sources.toolbox(args.tools.as_deref(), &[])?;
    let tools = save(&toolbox.catalog)?;
    let open = || {
        allowed_tools(toolbox, &args.allow, args.reset.as_deref(), &source.chat_section(host)?).map(Arc::new)
    };
    Ok((tools, (!args.allow.is_empty()).then(open).transpose()?))
}

fn connect_teacher(name: &str, args: &TeachArgs) -> Result<Served> {
    let mut endpoint = args.connection.endpoint(false)?;
    if let Some(url) = args.teacher_url.clone() {
        endpoint = Endpoint {
            dialect: Dialect::OpenAi,
            url,
            api_key: std::env::var("OPENAI_API_KEY").ok(),
            ..endpoint
        };
    }
    Ok(Served::connect(
        name,
        &Settings { temperature: synth::TEMPERATURE, ..endpoint.settings(synth::MAX_TOKENS) },
    )?)
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

impl Course<'_> {
    fn serve(&self, run: &Run, variant: Variant, name: &str) -> Result<()> {
        let ollama = Some(OllamaModel { name: name.to_owned(), endpoint: self.ollama.clone() });
        run.export(&ExportOptions { variant, ollama, ..ExportOptions::default() }).map(drop)
    }
}
