use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use tooltune_agent::{
    Filter, Material, Round, SynthOptions, SynthReport, TEST_FILE, TRAIN_FILE, Teacher, read_catalog,
    synthesize,
};
use tooltune_client::{Served, Settings};
use tooltune_files::Batch;
use tooltune_run::{Host, Progress, Unit};

use super::tool_sources::check;
use crate::args::{Common, SynthArgs};
use crate::view::{progress, terminal};

pub fn main(common: &Common, args: &SynthArgs, host: &Host) -> Result<()> {
    ensure!(args.test <= 0.5, "--test is over half, which would leave too little to train on");
    let catalog = read_catalog(&args.tools, &Filter::default())?;
    check(&catalog)?;
    let options = SynthOptions {
        tools: catalog.tools(),
        count: args.count,
        test_share: args.test,
        max_tools: args.max_tools,
        seed: args.seed,
        round: Round::default(),
    };
    let runner = args.runner.open(None, common, host)?;
    let connect = |name: &String| {
        let endpoint = args.connection.endpoint(args.openai.is_some())?;
        let settings = Settings { temperature: args.temperature, ..endpoint.settings(args.max_tokens) };
        anyhow::Ok(Served::connect(name, &settings)?)
    };
    let model = args.openai.as_ref().or(args.ollama.as_ref()).map(connect).transpose()?;
    let teacher = model.as_ref().map(|model| Teacher {
        model,
        kinds: &args.kind,
        concurrency: args.concurrency,
        folder: &args.out,
        runner: runner.as_ref().map(|runner| runner as _),
        most_new_answers: usize::MAX,
    });
    let material = material(args.templates.as_deref(), args.examples.as_deref(), teacher.as_ref());
    let report = Report::of(write(material, &options, &args.out, common.force)?, &args.out)?;
    terminal::report(&report, common.json, Report::text)
}

pub(super) fn material<'a>(
    templates: Option<&'a Path>,
    examples: Option<&'a Path>,
    teacher: Option<&'a Teacher>,
) -> Material<'a> {
    match (templates, examples, teacher) {
        (Some(path), _, _) => Material::Templates(path, teacher),
        (_, Some(path), Some(teacher)) => Material::Examples(path, teacher),
        (_, _, teacher) => Material::Schemas(teacher.expect("clap requires templates or a teacher")),
    }
}

/// Writes the files, unless no example is left.
pub(super) fn write(
    material: Material,
    options: &SynthOptions,
    dir: &Path,
    force: bool,
) -> Result<SynthReport> {
    let mut batch = Batch::new(dir, force);
    batch.check([TRAIN_FILE, TEST_FILE])?;
    let title = "Asking the teacher for examples";
    let mut show = |done, total| {
        progress::show(Progress { title, unit: Unit::Items, done: done as u64, total: total as u64 })
    };
    let report = synthesize(material, options, &mut batch, &mut show)?;
    if report.train_rows > 0 {
        batch.commit()?;
    }
    Ok(report)
}

#[derive(Serialize)]
pub(super) struct Written {
    pub file: PathBuf,
    pub rows: usize,
}

#[derive(Serialize)]
pub(super) struct Report {
    pub train: Written,
    pub test: Written,
    rejected: BTreeMap<String, usize>,
}

impl Report {
    /// Shows what was rejected, and fails if that is all.
    pub fn of(SynthReport { train_rows, test_rows, rejected, .. }: SynthReport, dir: &Path) -> Result<Self> {
        for (reason, (count, first)) in &rejected {
            terminal::note(format_args!("Rejected {count} as {reason}, such as: {first}"));
        }
        ensure!(train_rows > 0, "no example is left to train on; a larger teacher writes better ones");
        Ok(Self {
            train: Written { file: dir.join(TRAIN_FILE), rows: train_rows },
            test: Written { file: dir.join(TEST_FILE), rows: test_rows },
            rejected: rejected.into_iter().map(|(reason, (count, _))| (reason, count)).collect(),
        })
    }

    pub fn text(&self) -> String {
        let Self { train, test, .. } = self;
        let test = (test.rows > 0).then(|| format!(" and {} to {}", test.rows, test.file.display()));
        format!("Wrote {} rows to {}{}", train.rows, train.file.display(), test.unwrap_or_default())
    }
}
