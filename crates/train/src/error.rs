use std::{
    io,
    path::{Path, PathBuf},
};

use tooltune_ops::DeviceFault;
use tooltune_weights::WeightsError;

pub type Result<T, E = TrainError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum TrainError {
    #[error("lora.init names {path}, whose rank is {rank}; set lora.r = {rank}")]
    OtherRank { path: PathBuf, rank: usize },

    #[error(
        "lora.init names {path}, which adapts projections that lora.targets leaves out; remove lora.targets"
    )]
    OtherTargets { path: PathBuf },

    #[error("no training example has a token to learn")]
    NothingToLearn,

    #[error("the {what} is not finite at step {step}; {}. A lower train.lr usually helps", describe(kept))]
    NotFinite { what: &'static str, step: usize, kept: Option<PathBuf> },

    #[error("training stopped, and {}: {fault}", describe(kept))]
    Device { fault: DeviceFault, kept: Option<PathBuf> },

    #[error(transparent)]
    Benchmark(DeviceFault),

    #[error("{} has checkpoint format {found}, and this tune reads up to {known}; upgrade tune", path.display())]
    NewerFormat { path: PathBuf, found: u32, known: u32 },

    #[error("{} is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },

    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },

    #[error(transparent)]
    Weights(#[from] WeightsError),

    #[error(transparent)]
    File(#[from] tooltune_files::FileError),
}

impl TrainError {
    /// Whether a checkpoint is missing or spoilt. One that is only unreadable or too new may well be whole, and
    /// passing over it would train its steps again.
    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::NewerFormat { .. } | Self::Device { .. } => false,
            Self::Io { error, .. } => error.kind() == io::ErrorKind::NotFound,
            _ => true,
        }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, path: path.to_owned(), error }
    }
}

fn describe(kept: &Option<PathBuf>) -> String {
    kept.as_ref().map_or("no checkpoint had been saved".into(), |path| format!("{} is kept", path.display()))
}
