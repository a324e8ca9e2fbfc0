use std::path::PathBuf;

use super::server::ServerArgs;

#[derive(clap::Args)]
pub struct ExportArgs {
    /// Write GGUF and a Modelfile, which is also the default
    #[arg(long)]
    pub gguf: bool,
    /// Write merged/, a folder that transformers loads: in bf16, or f32 with --quant f32
    #[arg(long)]
    pub safetensors: bool,
    /// f32, f16, bf16, q8_0, q6_k, q4_k_m or q4_0; several, with commas, come from one pass [default: export.quant]
    #[arg(long, value_name = "Q")]
    pub quant: Vec<String>,
    /// Export the base model with no adapter, to compare with
    #[arg(long, conflicts_with = "step")]
    pub base: bool,
    /// The run's folder [default: that of --config, or else the newest finished run under checkpoints/]
    #[arg(long, value_name = "DIR")]
    pub run: Option<PathBuf>,
    /// Export this checkpoint in place of the final adapter
    #[arg(long, value_name = "N")]
    pub step: Option<usize>,
    /// Export an adapter that PEFT or Unsloth trained, in place of a run's
    #[arg(long, value_name = "DIR", conflicts_with_all = ["base", "run", "step"])]
    pub adapter: Option<PathBuf>,
    /// Where the files go [default: export/ in the run's or the adapter's folder]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Run each GGUF file and compare it with the trained model; given a FILE, check only that and write nothing
    #[arg(long, value_name = "FILE")]
    pub verify: Option<Option<PathBuf>>,
    /// Create the model under this name on a running Ollama, and check the prompt that it gets there
    #[arg(long, value_name = "NAME", group = "server")]
    pub ollama: Option<String>,
    /// Upload the GGUF files, the card and what `ollama run` needs to this repository on the Hugging Face hub, privately
    #[arg(long, value_name = "OWNER/NAME", conflicts_with_all = ["base", "safetensors"])]
    pub push: Option<String>,
    /// Upload the adapter, as PEFT loads it, and merge nothing
    #[arg(long, requires = "push", conflicts_with_all = ["gguf", "quant", "out", "verify", "ollama"])]
    pub adapter_only: bool,
    /// Let everyone see a new repository, or push to one that is public
    #[arg(long, requires = "push")]
    pub public: bool,
    #[command(flatten)]
    pub connection: ServerArgs,
}
