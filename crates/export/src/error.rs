use std::path::PathBuf;

use tooltune_weights::WeightsError;

use crate::Quant;

pub type Result<T, E = ExportError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Weights(#[from] WeightsError),

    #[error(transparent)]
    File(#[from] tooltune_files::FileError),

    /// Servers would load the file and compute something other than what was trained.
    #[error("{path} cannot be exported to GGUF: {reason}; choose another base model")]
    Unservable { path: PathBuf, reason: String },

    #[error(
        "{tensor} holds values too large for {quant}; export as bf16 or f32, and check that training did not \
         diverge"
    )]
    OutOfRange { tensor: String, quant: Quant },

    #[error("there is no GGUF type {0:?} to export; choose one of {all}", all = Quant::ALL.map(String::from).join(", "))]
    UnknownQuant(String),

    #[error("the system prompt spells the control token {0}, with which it could forge a turn; remove it")]
    ControlToken(String),

    #[error(
        "the system prompt has {0}, which a Modelfile cannot hold for this model; set export.system to a text without it"
    )]
    Unquotable(String),

    #[error(
        "the export needs {} MiB in {dir}, and only {} MiB are free; make room, or name another folder with --out",
        needed.div_ceil(1 << 20),
        free >> 20
    )]
    NoRoom { dir: PathBuf, needed: u64, free: u64 },

    #[error("{path} cannot be used: {problem}; export it again")]
    Damaged { path: PathBuf, problem: String },
}
