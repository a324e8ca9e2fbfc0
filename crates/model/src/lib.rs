//! A decoder-only transformer with LoRA adapters, written forward only and for no device in particular.

mod adapters;
mod backward;
mod embedding;
mod generate;
mod layer;
mod log_probs;
mod model;
mod pass;
mod per_layer_input;
mod plan;
mod predictions;
mod row;

pub use adapters::{Adapters, LoraSettings};
pub use backward::GradientSum;
pub use generate::{Generation, Sampling};
pub use log_probs::LogProbs;
pub use model::Model;
pub use plan::{Backend, KeptProducts, Limits, Parts, Plan, Strategy, Work, Workload};
pub use predictions::{Agreement, Predictions};
pub use row::{Label, Row, RowSize, Rows, Sequence};
pub use tooltune_ops::{Engine, Precision};
