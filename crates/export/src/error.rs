use std::path::PathBuf;

use tooltune_weights::WeightsError;

use crate::Quant;

pub type Result<T, E = ExportError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Weights(#[from] WeightsError),

    /// Servers would load the file and compute something other than what was trained.
    #[error("{path} cannot be exported to GGUF: {reason}; choose another base model")]
    Unservable { path: PathBuf, reason: String },

    #[error(
        "{tensor} holds values too large for {quant}; export as bf16 or f32, and check that training did not \
         diverge"
    )]
    OutOfRange { tensor: String, quant: Quant },

    #[error("there is no GGUF type {0:?} to export; choose f32, f16, bf16 or q8_0")]
    UnknownQuant(String),
}
