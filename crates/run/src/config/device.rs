//! The values of `train.device` and `train.precision`.

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
    Vulkan,
}

impl TryFrom<String> for Device {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        Ok(match name.as_str() {
            "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            "cuda" => Self::Cuda(0),
            "vulkan" => Self::Vulkan,
            other => Self::Cuda(other.strip_prefix("cuda:").context("not a device")?.parse::<u8>()?.into()),
        })
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[serde(alias = "auto")]
    Bf16,
    F32,
}

impl Precision {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }
}

impl From<Precision> for tooltune_ops::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Bf16 => Self::Bf16,
            Precision::F32 => Self::F32,
        }
    }
}
