//! Where `tune` keeps what it can make again.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn dir() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("set HOME or XDG_CACHE_HOME to give tune a cache")?.join("tooltune"))
}
