//! A model as it lies on disk: its architecture, its safetensors shards, NF4 quantization and LoRA adapter files.
//!
//! Everything here works on local folders. Matrices are row-major `[out, in]`, as in the checkpoint, and are
//! read a block of rows at a time, so loading costs little more memory than what is loaded.

mod adapter;
mod architecture;
mod bitsandbytes;
mod built_in;
mod checkpoint;
mod error;
mod family;
mod files;
mod foreign_adapter;
mod nf4;
mod random;
mod shards;
mod tensor_file;
mod weight;

pub use adapter::{ADAPTER_FILES, Adapter, LoraPair};
pub use architecture::{
    Activation, Architecture, Attention, Gguf, GgufValue, KnownTokenizer, Layer, Mlp, Module, Norm,
    Projection, RequiredScheme, Rope, RopeScaling, SavedConfig, Scheme,
};
pub use built_in::BuiltIn;
pub use checkpoint::{Base, Bf16Matrix, Checkpoint, Matrix, Tensors};
pub use error::{Result, WeightsError};
pub use family::{known_tokenizers, shapes};
pub use files::{read_json, read_text};
pub use nf4::{NF4_BLOCK, NF4_LEVELS, Nf4Matrix, nested_levels};
pub use shards::{safetensors_header, shard_files};
pub use weight::Weight;

#[cfg(target_endian = "big")]
compile_error!("safetensors and GGUF are little-endian, and tensors are copied as they lie in memory");
