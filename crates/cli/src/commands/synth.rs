use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;
use tooltune_agent::{Filter, Kind, SynthData, SynthOptions, Teacher, from_teacher, from_templates};
use tooltune_client::{Served, Settings};
use tooltune_files::Batch;
use tooltune_run::{Progress, Unit};

use super::tool_sources::{check, read_catalog};
use crate::args::{Common, SynthArgs};
use crate::view::{progress, terminal};

pub fn main(common: &Common, args: &SynthArgs) -> Result<()> {
    ensure!(args.test <= 0.5, "--test is over half, which would leave too little to train on");
    let (mut batch, [train_file, test_file]) =
        (Batch::new(&args.out, common.force), ["train.jsonl", "test.jsonl"]);
    batch.check([train_file, test_file])?;
    let catalog = read_catalog(&args.tools, &Filter::default())?;
    check(&catalog)?;
    let options = SynthOptions {
        tools: catalog.tools(),
        count: args.count,
        test_share: args.test,
        max_tools: args.max_tools,
        seed: args.seed,
    };
    let SynthData { train, test, rejected } = match &args.templates {
        Some(path) => from_templates(path, &options)?,
        None => ask_teacher(args, &options)?,
    };
    for (reason, (count, first)) in &rejected {
        terminal::note(format_args!("Rejected {count} as {reason}, such as: {first}"));
    }
    ensure!(!train.is_empty(), "no example is left to train on; a larger teacher writes better ones");
    let train = Written::new(&mut batch, train_file, &train)?;
    let test = Written::new(&mut batch, test_file, &test)?;
    batch.commit()?;
    let rejected = rejected.into_iter().map(|(reason, (count, _))| (reason, count)).collect();
    terminal::report(&Report { train, test, rejected }, common.json, |Report { train, test, .. }| {
        let (train_file, test_file) = (train.file.display(), test.file.display());
        format!("Wrote {} rows to {train_file} and {} to {test_file}", train.rows, test.rows)
    })
}

fn ask_teacher(args: &SynthArgs, options: &SynthOptions) -> Result<SynthData> {
    let endpoint = args.connection.endpoint(args.openai.is_some())?;
    let name = args.openai.as_ref().or(args.ollama.as_ref()).expect("clap requires one");
    let settings = Settings { temperature: args.temperature, ..endpoint.settings(args.max_tokens) };
    let teacher = Teacher {
        model: &Served::connect(name, &settings)?,
        name,
        kinds: if args.kind.is_empty() { &Kind::ALL } else { &args.kind },
        concurrency: args.concurrency,
        journal: &args.out.join(".teacher.jsonl"),
    };
    let title = &format!("Asking {name} for {} examples", args.count);
    let show = |done, total| {
        progress::show(Progress { title, unit: Unit::Items, done: done as u64, total: total as u64 })
    };
    Ok(from_teacher(&teacher, options, show)?)
}

#[derive(Serialize)]
struct Written {
    file: PathBuf,
    rows: usize,
}

impl Written {
    fn new(batch: &mut Batch, name: &str, rows: &[Value]) -> Result<Self> {
        batch.write(name, String::from_iter(rows.iter().map(|row| format!("{row}\n"))))?;
        Ok(Self { file: batch.dir().join(name), rows: rows.len() })
    }
}

#[derive(Serialize)]
struct Report {
    train: Written,
    test: Written,
    rejected: BTreeMap<String, usize>,
}
