use std::path::PathBuf;

use tooltune_agent::Kind;

use super::parsers::{count, one_of, share, temperature};
use super::server::ServerArgs;

/// The defaults of `synth`, which `teach` takes too.
pub mod synth {
    pub const COUNT: usize = 600;
    pub const TEST_SHARE: f64 = 0.15;
    pub const MAX_TOOLS: usize = 22;
    pub const CONCURRENCY: usize = 4;
    pub const TEMPERATURE: f32 = 0.9;
    pub const MAX_TOKENS: usize = 2048;
}

#[derive(clap::Subcommand)]
pub enum ToolsCommand {
    /// Read tools from a file, an MCP server or Nushell, and show what each costs
    Import(ImportArgs),
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A list of tools, a log, an OpenAPI document, a Python file, or Nushell's `scope commands | to json` [default: standard input]
    #[arg(conflicts_with_all = ["mcp", "nushell"])]
    pub file: Option<PathBuf>,
    /// Write the tools here, for synth and chat
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Respell the tools as this client would send them
    #[arg(long, value_name = "NAME")]
    pub client: Option<Client>,
    #[command(flatten)]
    pub tools: ToolArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Client {
    OllamaPython,
}

#[derive(clap::Args)]
pub struct SourceArgs {
    /// An MCP server: its command line, or its URL, with any token in TUNE_MCP_TOKEN; may be repeated
    #[arg(long, value_name = "COMMAND|URL")]
    pub mcp: Vec<String>,
    /// Nushell's commands, as `nu` or as --nushell=PROGRAM lists them
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "nu")]
    pub nushell: Option<String>,
    /// Variables that MCP servers and Nushell get besides PATH, HOME and a few more, as in GITHUB_TOKEN,HTTPS_PROXY
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub env: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running tools")]
pub struct RunnerArgs {
    #[command(flatten)]
    pub sources: SourceArgs,
    /// The tools that may really run, unasked and on any arguments, as in ls,'read_*'
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub allow: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which tools")]
pub struct ToolArgs {
    #[command(flatten)]
    pub sources: SourceArgs,
    /// Only tools with these names, as in ls,'str *'
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub name: Vec<String>,
    /// Only tools of these categories, as in filesystem,filters
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub category: Vec<String>,
    /// Leave out tools with these names
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Of Nushell's flags keep only these, as in all,reverse; `input` counts as one
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub flags: Vec<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way").required(true).multiple(true).args(["templates", "ollama", "openai"]))]
pub struct SynthArgs {
    /// The tools to teach
    #[arg(long, value_name = "FILE", default_value = "tools.json")]
    pub tools: PathBuf,
    /// Fill in these phrasings and values; needs no model, and a teacher adds paraphrases
    #[arg(long, value_name = "FILE")]
    pub templates: Option<PathBuf>,
    /// Have the teacher grow these examples of yours, in other words and with other values
    #[arg(long, value_name = "FILE", requires = "server", conflicts_with = "templates")]
    pub examples: Option<PathBuf>,
    /// Have this model in Ollama write the examples
    #[arg(long, value_name = "NAME", group = "server")]
    pub ollama: Option<String>,
    /// Have this model at an OpenAI-compatible API write them, with the key in OPENAI_API_KEY
    #[arg(long, value_name = "NAME", group = "server")]
    pub openai: Option<String>,
    /// The folder for train.jsonl and test.jsonl
    #[arg(long, value_name = "DIR", default_value = "datasets/synth")]
    pub out: PathBuf,
    /// How many examples to try for
    #[arg(long, value_name = "N", default_value_t = synth::COUNT, value_parser = count(100_000))]
    pub count: usize,
    /// The share of the phrasings, and of the values, that only the test has
    #[arg(long, value_name = "SHARE", default_value_t = synth::TEST_SHARE, value_parser = share)]
    pub test: f64,
    /// The most tools that a row offers
    #[arg(long, value_name = "N", default_value_t = synth::MAX_TOOLS, value_parser = count(512))]
    pub max_tools: usize,
    /// Seeds the values, the split and the teacher
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The kinds that a teacher writes [default: all]
    #[arg(long, value_delimiter = ',', requires = "server", conflicts_with_all = ["templates", "examples"])]
    #[arg(value_parser = one_of(Kind::ALL, Kind::name))]
    pub kind: Vec<Kind>,
    /// Requests to the teacher at a time
    #[arg(long, value_name = "N", default_value_t = synth::CONCURRENCY, value_parser = count(256))]
    pub concurrency: usize,
    /// The teacher's temperature
    #[arg(long, value_name = "T", default_value_t = synth::TEMPERATURE, value_parser = temperature)]
    pub temperature: f32,
    /// The teacher's longest answer
    #[arg(long, value_name = "N", default_value_t = synth::MAX_TOKENS, value_parser = count(1 << 16))]
    pub max_tokens: usize,
    #[command(flatten)]
    pub runner: RunnerArgs,
    #[command(flatten)]
    pub connection: ServerArgs,
}

#[derive(clap::Args)]
pub struct ChatArgs {
    /// One request; without it, each line of standard input is one, and the line /bad takes the last out of --log's labels
    pub request: Option<String>,
    /// The run to chat with [default: that of --config, or else the newest finished run under checkpoints/]
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    pub run: Option<PathBuf>,
    /// Take this checkpoint in place of the final adapter
    #[arg(long, value_name = "N", conflicts_with = "server")]
    pub step: Option<usize>,
    /// Chat with this model in Ollama
    #[arg(long, value_name = "NAME", group = "server")]
    pub ollama: Option<String>,
    /// Chat with this model at an OpenAI-compatible API, with the key in OPENAI_API_KEY
    #[arg(long, value_name = "NAME", group = "server")]
    pub openai: Option<String>,
    /// Offer the tools of this file, as it describes them, which is how the model learned them
    #[arg(long, value_name = "FILE")]
    pub tools: Option<PathBuf>,
    /// A file with the system prompt
    #[arg(long, value_name = "FILE")]
    pub system: Option<PathBuf>,
    /// Run these tools without asking, as in ls,'read_*'; adds to chat.allow
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Take the paths of these Nushell commands or parameters for globs, as in cp,rm.paths
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub glob: Vec<String>,
    /// Never put tools into the prompt of a model that has none of its own
    #[arg(long)]
    pub no_tagged: bool,
    /// The model that takes over, on the same server or, from a run, in Ollama [default: chat.fallback]
    #[arg(long, value_name = "NAME")]
    pub fallback: Option<String>,
    /// An OpenAI-compatible API that has the fallback, with its key in TUNE_FALLBACK_API_KEY
    #[arg(long, value_name = "URL")]
    pub fallback_url: Option<String>,
    /// Add the conversation to this file, as training data
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    #[command(flatten)]
    pub sources: ToolArgs,
    #[command(flatten)]
    pub connection: ServerArgs,
}
