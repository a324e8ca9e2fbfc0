//! Trains adapters: which examples make a step, its gradient, the update, and what is kept on disk.

mod bench;
mod checkpoint;
mod error;
mod metrics;
mod output;
mod schedule;
mod step;
mod training;

pub use bench::{Benchmark, Trial, bench};
pub use error::{Result, TrainError};
pub use metrics::Metrics;
pub use output::Output;
pub use schedule::{Batching, Dataset, Length, Schedule};
pub use step::{Gradient, State, gradient};
pub use tooltune_model::{LoraSettings, Rows, Sequence};
pub use training::{Event, Outcome, initial_adapter, train};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Recorded in the adapter, for PEFT to find its base.
    pub base_model: String,
    pub lora: LoraSettings,
    /// The folder of an adapter to start from.
    pub init: Option<std::path::PathBuf>,
    pub length: Length,
    pub batching: Batching,
    pub lr: f64,
    /// The share of the steps over which the learning rate rises from zero.
    pub warmup: f64,
    pub weight_decay: f64,
    /// The largest global norm of a gradient; zero for no limit.
    pub clip_norm: f32,
    pub seed: u64,
    pub rows: Rows,
    /// Steps between measurements of the held-out loss, at least 1. The last step has one too.
    pub eval_every: usize,
    /// In steps, at least 1.
    pub save_every: usize,
    /// Checkpoints to keep, at least 1.
    pub keep_last: usize,
}
