//! Where the hub and its cache are, from the variables that all Hugging Face tools read.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

#[derive(Clone)]
pub(crate) struct Access {
    pub endpoint: String,
    pub cache: PathBuf,
    pub offline: bool,
    pub use_xet: bool,
    /// How long the hub may send nothing before a request fails.
    pub timeout: Duration,
    pub token: Option<String>,
}

impl Access {
    pub(crate) fn from_env() -> Self {
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            cache: variable("HF_HUB_CACHE")
                .or_else(|| variable("HUGGINGFACE_HUB_CACHE"))
                .map_or_else(|| hf_home().join("hub"), PathBuf::from),
            offline: is_set("HF_HUB_OFFLINE"),
            use_xet: !is_set("HF_HUB_DISABLE_XET"),
            timeout: Duration::from_secs(seconds.filter(|&seconds: &u64| seconds > 0).unwrap_or(60)),
            token: token().filter(|_| !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
        }
    }
}

/// Not hf-hub's, which takes `/tmp` for the home folder where `HOME` is not set, as on Windows.
fn hf_home() -> PathBuf {
    let in_home = || env::home_dir().unwrap_or_default().join(".cache");
    let caches = || variable("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

/// The token in `HF_TOKEN`, or else the one that `hf auth login` stored.
fn token() -> Option<String> {
    let stored =
        || fs::read_to_string(variable("HF_TOKEN_PATH").map_or(hf_home().join("token"), PathBuf::from)).ok();
    variable("HF_TOKEN")
        .or_else(stored)
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()))
}
