//! A model as it lies on disk: its config, its safetensors shards, NF4 quantization and LoRA adapter files.
//!
//! Everything here works on local folders. Matrices are row-major `[out, in]`, as in the checkpoint, and are
//! read a block of rows at a time, so loading costs little more memory than what is loaded.

mod adapter;
mod bitsandbytes;
mod checkpoint;
mod config;
mod error;
mod files;
mod foreign_adapter;
mod names;
mod nf4;
mod random;
mod shards;
mod tensor_file;
mod tiny;

pub use adapter::{ADAPTER_FILES, Adapter, LoraPair};
pub use checkpoint::{Base, Bf16Matrix, Checkpoint, Matrix, Tensors};
pub use config::{Family, ModelConfig, Rope, RopeScaling, SHAPES};
pub use error::{Result, WeightsError};
pub use files::{read_json, read_text};
pub use names::{Norm, Projection, Weight};
pub use nf4::{NF4_BLOCK, NF4_LEVELS, Nf4Matrix, nested_levels};
pub use shards::{safetensors_header, shard_files};
pub use tiny::write_tiny_gemma3;

#[cfg(target_endian = "big")]
compile_error!("safetensors and GGUF are little-endian, and tensors are copied as they lie in memory");
