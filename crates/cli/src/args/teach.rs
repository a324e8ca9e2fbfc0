use std::path::PathBuf;

use super::agent::{ToolArgs, synth};
use super::parsers::count;
use super::server::ServerArgs;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way").required(true).multiple(true).args(["templates", "teacher"]))]
#[command(group = clap::ArgGroup::new("from").required(true).multiple(true).args(["tools", "mcp", "nushell"]))]
pub struct TeachArgs {
    /// The model to create in Ollama, beside NAME-base
    #[arg(value_name = "NAME", group = "server")]
    pub model: String,
    /// The tools to teach, in any file that `tools import` reads, in place of a server's own list
    #[arg(long, value_name = "FILE")]
    pub tools: Option<PathBuf>,
    /// Fill in these phrasings and values; a teacher adds paraphrases
    #[arg(long, value_name = "FILE")]
    pub templates: Option<PathBuf>,
    /// Have this model in Ollama write the requests
    #[arg(long, value_name = "NAME")]
    pub teacher: Option<String>,
    /// An OpenAI-compatible API that has the teacher, with its key in OPENAI_API_KEY
    #[arg(long, value_name = "URL", requires = "teacher")]
    pub teacher_url: Option<String>,
    /// Have the teacher grow these examples of yours
    #[arg(long, value_name = "FILE", requires = "teacher", conflicts_with = "templates")]
    pub examples: Option<PathBuf>,
    /// How many examples to try for in the first round
    #[arg(long, value_name = "N", default_value_t = synth::COUNT, value_parser = count(100_000))]
    pub count: usize,
    /// Each round after the first trains on half as many new examples, mostly of what the model misses
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(20))]
    pub rounds: usize,
    /// A suite to ask at the end, besides the test set; may be repeated
    #[arg(long, value_name = "NAME|FILE")]
    pub suite: Vec<String>,
    /// The tools that may really run, unasked and on any arguments, for a teacher's results and a suite's tasks
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Run this before each task whose tools really run
    #[arg(long, value_name = "COMMAND", requires = "allow")]
    pub reset: Option<String>,
    /// Train anew, as after a change of the tools, the templates or the config
    #[arg(long)]
    pub restart: bool,
    #[command(flatten)]
    pub sources: ToolArgs,
    #[command(flatten)]
    pub connection: ServerArgs,
}
