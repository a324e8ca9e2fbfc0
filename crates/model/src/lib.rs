//! Gemma 3 and Llama with LoRA adapters, written forward only and for no device in particular.

mod adapters;
mod layer;
mod model;
mod row;

pub use adapters::{Adapters, LoraSettings};
pub use model::Model;
pub use row::{Row, Rows, Sequence};
pub use tooltune_ops::{Engine, Precision};
