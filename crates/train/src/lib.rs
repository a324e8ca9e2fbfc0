//! Trains adapters: which examples make a step, the objective and its gradient, the update, and what is kept on disk.

mod batch;
mod bench;
mod bench_decoding;
mod checkpoint;
mod error;
mod metrics;
mod objective;
mod output;
mod pairs;
mod schedule;
mod stage;
mod standings;
mod state;
mod tensorboard;
mod training;

pub use batch::{Batch, Gradient};
pub use bench::{Benchmark, Trial, bench, matmul_rate};
pub use bench_decoding::{DecodeTrial, bench_decoding};
pub use error::{Result, TrainError};
pub use metrics::Metrics;
pub use objective::*;
pub use output::Output;
pub use pairs::{Pair, PreferenceStage};
pub use schedule::{Batching, Dataset, Decay, Kinship, Length, Schedule};
pub use stage::Examiner;
pub use standings::Standings;
pub use state::State;
pub use tooltune_model::{Label, LogProbs, LoraSettings, Rows, Sequence};
pub use training::{Ending, Event, Trainer, initial_adapter};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The base model's id, which the adapter records for PEFT.
    pub base_model: String,
    pub lora: LoraSettings,
    /// The projections that are adapted.
    pub targets: Vec<tooltune_weights::Projection>,
    /// The folder of an adapter to start from.
    pub init: Option<std::path::PathBuf>,
    pub length: Length,
    pub batching: Batching,
    /// The groups with one prefix that are drawn together, at least 1. Packs are drawn as they are.
    pub examples_per_prefix: usize,
    pub lr: f64,
    pub decay: Decay,
    /// The share of the steps over which the learning rate rises from zero.
    pub warmup: f64,
    pub weight_decay: f64,
    /// The largest global norm of a gradient; zero for no limit.
    pub clip_norm: f32,
    pub seed: u64,
    pub rows: Rows,
    /// Steps between measurements on the holdout, at least 1. The last step has one too.
    pub eval_every: usize,
    /// Steps between checkpoints, at least 1.
    pub save_every: usize,
    /// Checkpoints to keep, at least 1.
    pub keep_last: usize,
    /// Whether the result is the best checkpoint by [`Standings`], rather than the last.
    pub keep_best: bool,
    /// A stage ends after this many measurements in a row without a higher accuracy.
    pub patience: Option<usize>,
}
