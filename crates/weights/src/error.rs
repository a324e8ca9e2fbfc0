use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, WeightsError>;

#[derive(Debug, thiserror::Error)]
pub enum WeightsError {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },

    #[error(transparent)]
    Write(#[from] tooltune_files::FileError),

    #[error("{path} is not valid: {problem}")]
    Invalid { path: PathBuf, problem: String },

    #[error("{path} asks for {feature}, which is not supported; {advice}")]
    Unsupported { path: PathBuf, feature: String, advice: &'static str },

    #[error("{path} is not a whole safetensors file: {problem}; delete it, then download or copy it again")]
    Damaged { path: PathBuf, problem: String },

    #[error(
        "{dir} holds neither model.safetensors nor model.safetensors.index.json; \
         weights in another format must be saved as safetensors first"
    )]
    NoWeights { dir: PathBuf },

    #[error("{path} lacks the tensor {name}; check that the weights and config.json are of one model")]
    MissingTensor { path: PathBuf, name: String },

    #[error(
        "the tensor {name} in {path} has shape {found:?}, but the config implies {expected:?}; \
         check that the weights and the config are of one model"
    )]
    WrongShape { path: PathBuf, name: String, found: Vec<usize>, expected: Vec<usize> },

    #[error("the tensor {name} in {path} is stored as {dtype}; use a copy in bf16, f16 or f32")]
    WrongType { path: PathBuf, name: String, dtype: String },

    #[error("the tensor {name} in {path} holds NaN or infinity; use an undamaged copy")]
    NotFinite { path: PathBuf, name: String },

    #[error(
        "the tensor {name} in {path} matches no projection of the base model; \
         check that the adapter was trained on this model"
    )]
    UnmatchedTensor { path: PathBuf, name: String },

    #[error("{dir} holds {what}, which tune cannot take; {advice}")]
    ForeignAdapter { dir: PathBuf, what: String, advice: &'static str },

    #[error("the adapter does not fit the model: {0}")]
    AdapterMismatch(String),

    #[error("{path} has format version {found}, and this build reads up to {supported}; update tune")]
    NewerVersion { path: PathBuf, found: u32, supported: u32 },

    #[error("there is no shape named {0:?}; the shapes are {shapes}", shapes = crate::shapes().join(", "))]
    UnknownShape(String),
}

impl WeightsError {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, problem: impl ToString) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.to_string() }
    }
}
