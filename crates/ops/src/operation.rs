//! The operations by name, for checks and profiles.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Embed,
    Linear,
    RmsNorm,
    Add,
    Rope,
    Attention,
    KvCache,
    Sample,
    Gated,
    Select,
    LogProbs,
    AdamW,
}

impl Operation {
    pub const ALL: [Self; 12] = [
        Self::Embed,
        Self::Linear,
        Self::RmsNorm,
        Self::Add,
        Self::Rope,
        Self::Attention,
        Self::KvCache,
        Self::Sample,
        Self::Gated,
        Self::Select,
        Self::LogProbs,
        Self::AdamW,
    ];

    /// The name that `tune doctor` and `tune bench` print, in their JSON too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Linear => "linear",
            Self::RmsNorm => "rms_norm",
            Self::Add => "add",
            Self::Rope => "rope",
            Self::Attention => "attention",
            Self::KvCache => "kv_cache",
            Self::Sample => "sample",
            Self::Gated => "gated",
            Self::Select => "select",
            Self::LogProbs => "cross_entropy",
            Self::AdamW => "adamw",
        }
    }
}
