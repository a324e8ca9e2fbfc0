//! The command line. The doc comments on its items are the text of `--help`.

mod agent;
mod eval;
mod export;
mod parsers;
mod server;
mod teach;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use tooltune_data::{Reason, Split};
use tooltune_run::ConfigSource;
use tooltune_run::config::{Values, preset_names};
use tooltune_weights::shapes;

pub use agent::{
    ChatArgs, Client, ImportArgs, RunnerArgs, SourceArgs, SynthArgs, ToolArgs, ToolsCommand, synth,
};
pub use eval::EvalArgs;
pub use export::ExportArgs;
use parsers::{count, one_of};
pub use teach::TeachArgs;

const COMMON_HEADING: &str = "Options of every command";

/// Fine-tunes a language model to call tools, and exports it for Ollama and llama.cpp.
#[derive(Parser)]
#[command(name = "tune", version, after_help = "To see it work: tune run --config quickstart.toml")]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Prepare, train, export and evaluate in one go
    Run(TrainArgs),
    /// Download, check, render, tokenize and pack the data
    Prepare(PrepareArgs),
    /// Show prepared examples, with the learned text highlighted
    Inspect(InspectArgs),
    /// Show the memory, disk and work that a run needs, before any weights are downloaded
    Plan(PlanArgs),
    /// Train adapters; prepares first if needed, and resumes by itself
    Train(TrainArgs),
    /// Merge a run's adapter into its base, and write GGUF and a Modelfile, or safetensors
    Export(ExportArgs),
    /// Score tool calling, the base model beside the tuned one, and write report.html
    Eval(Box<EvalArgs>),
    /// Show runs side by side: the settings that differ, curves, scores and a paired test
    Compare(CompareArgs),
    /// Go from your tools to a measured model in Ollama: make data, train, export and evaluate
    Teach(Box<TeachArgs>),
    /// Bring in your own tools
    #[command(subcommand)]
    Tools(ToolsCommand),
    /// Make training and test data for your tools, from templates or a teacher model
    Synth(Box<SynthArgs>),
    /// Talk to a model, and run the tools that it calls
    Chat(Box<ChatArgs>),
    /// Measure a training or decoding step on random weights of a real model's shape
    Bench(BenchArgs),
    /// Describe this machine, and check every operation on its device against the reference
    Doctor(DoctorArgs),
    /// Write a commented config to start from
    Init(InitArgs),
    /// Print a script that completes tune's commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
#[command(next_help_heading = COMMON_HEADING)]
pub struct Common {
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(help = format!("A file, a file under configs/, or a preset: {}", Vec::from_iter(preset_names()).join(", ")))]
    pub config: Option<PathBuf>,
    #[arg(skip)]
    set: Vec<String>,
    /// Print results as JSON; progress stays on stderr
    #[arg(long, global = true)]
    pub json: bool,
    /// Also replace or delete files that tune did not write, or that have changed since
    #[arg(long, global = true)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct InitArgs {
    /// It must not exist yet, unless with --force
    #[arg(default_value = "tune.toml")]
    pub file: PathBuf,
}

#[derive(clap::Args)]
pub struct TrainArgs {
    /// Delete the run's checkpoints, adapter, metrics, report and exports, and start over
    #[arg(long)]
    pub restart: bool,
}

#[derive(clap::Args)]
pub struct PrepareArgs {
    /// Fail if any row fails a check, instead of dropping it
    #[arg(long)]
    pub strict: bool,
    /// Also write the cleaned examples as OpenAI JSONL
    #[arg(long, value_name = "FILE")]
    pub export: Option<PathBuf>,
    /// Export only this split
    #[arg(long, requires = "export", value_parser = one_of(Split::ALL, Split::name))]
    pub split: Option<Split>,
    /// Report which requests of this evaluation suite are in the training data [default: eval.suites]
    #[arg(long, value_name = "NAME|FILE")]
    pub suite: Vec<String>,
}

#[derive(clap::Args)]
pub struct InspectArgs {
    /// Show only the first N [default: 5, or all with --json]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only from files whose name holds this
    #[arg(long, value_name = "TEXT")]
    pub source: Option<String>,
    /// Only this row of each file, counted from 0, whether it was kept or dropped
    #[arg(long, value_name = "N")]
    pub row: Option<usize>,
    /// Show the rows that were dropped for this reason
    #[arg(long, value_name = "REASON")]
    pub reason: Option<Reason>,
    /// Show the rows that were dropped, for any reason
    #[arg(long)]
    pub dropped: bool,
    /// Only examples of this split
    #[arg(long, value_parser = one_of(Split::ALL, Split::name), conflicts_with_all = ["reason", "dropped"])]
    pub split: Option<Split>,
    /// Only examples that augmentation or a weight made
    #[arg(long, conflicts_with_all = ["reason", "dropped"])]
    pub augmented: bool,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Plan one row of data.max_len for this model's sizes, with no network
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(shapes()))]
    pub shape: Option<String>,
}

#[derive(clap::Args)]
pub struct CompareArgs {
    /// The runs' folders; the others are tested against the first
    #[arg(value_name = "RUN", num_args = 2.., required = true)]
    pub runs: Vec<PathBuf>,
    /// Also write a page with the runs' curves
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The model whose sizes to take
    #[arg(long, value_name = "NAME", default_value = shapes()[0], value_parser = PossibleValuesParser::new(shapes()))]
    pub shape: String,
    /// Tokens in the row; the last quarter is labelled
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(4..=1 << 17))]
    pub len: usize,
    /// Steps to time after one that warms up; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = count(10_000))]
    pub steps: usize,
    /// Time decoding instead, for this many sequences, each with its own prompt of --len tokens
    #[arg(long, value_name = "SEQUENCES", conflicts_with_all = ["profile", "mixed"])]
    #[arg(value_parser = count(tooltune_train::DecodeTrial::MOST_SEQUENCES as _))]
    pub decode: Option<usize>,
    /// Also show the time of each operation
    #[arg(long)]
    pub profile: bool,
    /// Go on with rows of mixed lengths, and count them in the peak memory
    #[arg(long)]
    pub mixed: bool,
    /// Skip the check of a GPU's kernels
    #[arg(long)]
    pub unchecked: bool,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Run only the few cases that come before training
    #[arg(long, conflicts_with = "large")]
    pub quick: bool,
    /// Also run cases as wide as Gemma 3 12B, which need about 6 GiB of memory
    #[arg(long)]
    pub large: bool,
}

impl Args {
    /// Exits on `--help` or a mistake.
    pub fn from_env() -> Self {
        let matches = Self::definition().get_matches();
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let levels = std::iter::successors(Some(&matches), |matches| Some(matches.subcommand()?.1));
        args.common.set = levels.filter_map(|level| level.get_many("set")).flatten().cloned().collect();
        args
    }

    pub fn definition() -> clap::Command {
        with_set(Self::command())
    }
}

/// `--set` is declared at each level, because clap would let the values of a global option that follow the command
/// erase those before it.
fn with_set(command: clap::Command) -> clap::Command {
    let set = Arg::new("set").long("set").value_name("SECTION.KEY=VALUE").action(ArgAction::Append);
    let set = set.help("Override a config key, as in --set train.lr=2e-4; may be repeated");
    command.arg(set.help_heading(COMMON_HEADING)).mut_subcommands(with_set)
}

impl Common {
    pub fn source(&self) -> Result<ConfigSource> {
        Ok(ConfigSource { file: self.config.clone(), overrides: Values::from_assignments(&self.set)? })
    }
}
