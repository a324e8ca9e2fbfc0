use std::path::PathBuf;

use tooltune_run::Role;

use super::agent::RunnerArgs;
use super::parsers::{one_of, share, temperature};
use super::server::ServerArgs;

const SERVER_HEADING: &str = "Asking a server, in place of the built-in engine";

#[derive(clap::Args)]
pub struct EvalArgs {
    /// holdout, reliability, quickstart, a BFCL file or a file of your own; may be repeated [default: eval.suites]
    #[arg(long, value_name = "NAME|FILE")]
    pub suite: Vec<String>,
    /// Ask only the first N questions of each suite
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Put this file's text before every question, as its system prompt
    #[arg(long, value_name = "FILE")]
    pub system: Option<PathBuf>,
    /// The tools of requests that list none [default: data.tools, or tools.json beside a CSV file]
    #[arg(long, value_name = "FILE")]
    pub tools: Option<String>,
    /// The run's folder [default: that of --config, or else the newest finished run under checkpoints/]
    #[arg(long, value_name = "DIR")]
    pub run: Option<PathBuf>,
    /// Take this checkpoint in place of the final adapter
    #[arg(long, value_name = "N", conflicts_with = "server")]
    pub step: Option<usize>,
    /// Ask only one of the two models; the base needs no run
    #[arg(long, conflicts_with = "server")]
    #[arg(value_parser = one_of(Role::ALL, Role::name))]
    pub only: Option<Role>,
    /// The longest answer [default: eval.max_tokens]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// Sample at this temperature, seeded by train.seed; 0 takes the likeliest token [default: export.temperature]
    #[arg(long, value_name = "T", value_parser = temperature)]
    pub temperature: Option<f32>,
    /// Exit with 3 if the tuned model gets less than this right, as in 0.8 or 80%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub fail_under: Option<f64>,
    /// Exit with 3 if it gets fewer right than its base, or is significantly worse in a category
    #[arg(long)]
    pub fail_on_regression: bool,
    /// Write every answer and its verdict as JSONL
    #[arg(long, value_name = "FILE")]
    pub answers: Option<PathBuf>,
    /// Write a page of this evaluation alone, and leave the run's report as it is
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Ask this model through Ollama's own API
    #[arg(long, value_name = "NAME", group = "server", help_heading = SERVER_HEADING)]
    pub ollama: Option<String>,
    /// Ask this model through an OpenAI-compatible API, with the key in OPENAI_API_KEY
    #[arg(long, value_name = "NAME", group = "server", help_heading = SERVER_HEADING)]
    pub openai: Option<String>,
    /// The untuned model on the same server, as `tune export --base` writes it
    #[arg(long, value_name = "NAME", requires = "server", help_heading = SERVER_HEADING)]
    pub base: Option<String>,
    /// Have the answers streamed, as most clients do
    #[arg(long, requires = "server", help_heading = SERVER_HEADING)]
    pub stream: bool,
    #[command(flatten)]
    pub runner: RunnerArgs,
    /// Run this before each task whose tools really run, to undo what the last one did
    #[arg(long, value_name = "COMMAND", requires = "allow")]
    pub reset: Option<String>,
    #[command(flatten)]
    pub connection: ServerArgs,
}
