//! What each stage returns. Serialized, these are the results that `--json` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use tooltune_chat::Answer;
use tooltune_data::{Overlap, Split, Summary};
use tooltune_eval::Results;
use tooltune_export::{ExportedFile, Serving};
use tooltune_model::{Agreement, Backend, Parts, Strategy};
use tooltune_ops::Card;
use tooltune_ops::checks::CheckResult;
use tooltune_train::Benchmark;

use crate::config::Values;

#[derive(Serialize)]
pub struct DataReport {
    #[serde(flatten)]
    pub summary: Summary,
    pub sharing: Sharing,
    /// For each suite, its requests that are in the training data.
    pub overlap: BTreeMap<String, Vec<Overlap>>,
    pub fingerprint: String,
    pub dir: PathBuf,
    pub dropped_file: PathBuf,
    pub reused: bool,
    pub revisions: BTreeMap<String, String>,
    pub exported: Option<PathBuf>,
}

/// What prefix sharing saves, measured on a run's first steps.
#[derive(Serialize)]
pub struct Sharing {
    /// The steps that were measured: the first epoch, unless that is long.
    pub steps: usize,
    pub tokens_trained: usize,
    pub tokens_stored: usize,
}

impl Sharing {
    /// Tokens trained on for each that is computed.
    pub fn gain(&self) -> f64 {
        self.tokens_trained as f64 / self.tokens_stored as f64
    }
}

#[derive(Serialize)]
pub struct PlanReport {
    pub model: String,
    pub device: Backend,
    /// Tokens in the longest row.
    pub len: usize,
    pub fits: bool,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
    pub longest_len: Option<usize>,
    pub parts: Parts,
    pub strategy: Strategy,
    pub disk: Disk,
    pub flops_per_token: f64,
    pub recomputed_flops_per_token: f64,
    /// `None` for a bare shape, or where the data cannot be read.
    #[serde(flatten)]
    pub data: Option<PlannedData>,
    /// How the run fits, or what to change so that it does.
    #[serde(skip)]
    pub verdict: String,
}

#[derive(Serialize)]
pub struct PlannedData {
    pub sharing: Sharing,
    pub advice: Vec<String>,
    /// The supervised steps.
    pub steps: usize,
    /// About how long they take. `None` if the plan is for a card that this machine lacks.
    pub seconds: Option<f64>,
    /// The hyperparameters that the config leaves open.
    #[serde(skip)]
    pub chosen: Values,
}

/// In bytes.
#[derive(Serialize)]
pub struct Disk {
    /// The text model's weights, without a vision tower.
    pub download: u64,
    pub checkpoints: u64,
    pub export: u64,
}

#[derive(Serialize)]
pub struct TrainReport {
    #[serde(skip)]
    pub data: DataReport,
    pub run: PathBuf,
    pub adapter: PathBuf,
    pub already_finished: bool,
    /// The last step's figures, unless the metrics file is gone.
    pub steps: Option<usize>,
    pub loss: Option<f64>,
    pub eval_loss: Option<f64>,
    /// The step that the adapter is of, and its held-out accuracy.
    pub adapter_step: Option<usize>,
    pub eval_accuracy: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct ExportReport {
    #[serde(flatten)]
    pub gguf: Option<GgufReport>,
    pub safetensors: Option<PathBuf>,
    pub verify: Vec<VerifyReport>,
    pub ollama: Option<OllamaReport>,
    pub push: Option<PushReport>,
}

/// A commit to a repository on the hub.
#[derive(Serialize)]
pub struct PushReport {
    pub repo: String,
    pub commit: String,
    pub private: bool,
    pub files: Vec<String>,
    /// The command that runs it from the hub, if the hub can give Ollama its prompt.
    pub ollama_run: Option<String>,
}

#[derive(Serialize)]
pub struct GgufReport {
    /// The file that the Modelfile names.
    #[serde(flatten)]
    pub first: ExportedFile,
    pub files: Vec<ExportedFile>,
    pub modelfile: Option<PathBuf>,
    pub serving: Serving,
    pub serving_in_24_gb: Option<Serving>,
    /// Shell commands that serve the model.
    pub ollama_create: Option<String>,
    pub llama_server: String,
}

/// A model that was created in Ollama, and its answer to a request for the weather in Paris.
#[derive(Serialize)]
pub struct OllamaReport {
    pub name: String,
    pub prompt_is_as_trained: bool,
    pub answer: Answer,
}

#[derive(Serialize)]
pub struct VerifyReport {
    pub gguf: PathBuf,
    /// The adapter's folder, or else the base's name.
    #[serde(skip)]
    pub against: PathBuf,
    /// Where the prompts came from: the training data only if nothing is held out.
    pub split: Split,
    #[serde(flatten)]
    pub agreement: Agreement,
}

impl fmt::Display for VerifyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Agreement { tokens, kl_divergence, same_top_token } = self.agreement;
        write!(
            f,
            "{} has a KL divergence of {kl_divergence:.5} from {}, and the same top token for {:.1}% of {tokens}",
            self.gguf.display(),
            self.against.display(),
            100.0 * same_top_token
        )
    }
}

#[derive(Debug, Serialize)]
pub struct EvalReport {
    #[serde(flatten)]
    pub results: Results,
    /// The HTML page with the details.
    pub report: PathBuf,
}

#[derive(Serialize)]
pub struct BenchReport {
    pub shape: String,
    pub len: usize,
    pub engine: String,
    pub planned_bytes: u64,
    #[serde(flatten)]
    pub figures: Benchmark,
}

#[derive(Debug, Serialize)]
pub struct DecodeReport {
    pub shape: String,
    /// The tokens of each sequence's prompt.
    pub len: usize,
    pub sequences: usize,
    pub engine: String,
    /// The tokens that all sequences together decode in a second.
    pub tokens_per_s: f64,
}

#[derive(Serialize)]
pub struct DoctorReport {
    pub version: &'static str,
    pub system: String,
    pub processor: String,
    pub card: Option<Card>,
    /// What makes the engine slower than its device allows, such as a missing cuBLAS.
    pub warnings: Vec<String>,
    pub passed: bool,
    /// The engine that a run would take and, if that fails, its fallback.
    pub engines: Vec<CheckedEngine>,
}

#[derive(Serialize)]
pub struct CheckedEngine {
    pub engine: String,
    pub passed: bool,
    pub operations: Vec<CheckResult>,
}
