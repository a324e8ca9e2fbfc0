//! From `train.device` to an engine that has shown its kernels to be right.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tooltune_ops::checks::Depth;
use tooltune_ops::{Engine, Operation, Precision};

use crate::config::Config;
use crate::ui;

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

/// Says which device it took and, if `auto` found no GPU, why.
pub fn open(config: &Config) -> Result<Engine> {
    let precision = config.train.precision.into();
    let engine = match config.train.device {
        Device::Cpu => cpu(precision)?,
        Device::Cuda(index) => Engine::cuda(index, precision)?,
        Device::Vulkan => vulkan(precision)?,
        Device::Auto => Engine::cuda(0, precision).or_else(|error| {
            if error.is_absent() {
                ui::note(format_args!("No GPU: {error}"));
            } else {
                ui::warn(format_args!("the GPU cannot be used: {error}"));
            }
            cpu(precision)
        })?,
    };
    ui::note(format_args!("Device: {}", engine.name()));
    Ok(engine)
}

fn cpu(precision: Precision) -> Result<Engine> {
    let Some(name) = env::var("TUNE_INSTRUCTIONS").ok().filter(|name| !name.is_empty()) else {
        return Ok(Engine::cpu(precision));
    };
    Engine::cpu_in(&name, precision)
        .map_err(|known| anyhow!("TUNE_INSTRUCTIONS is {name}, but this processor has {}", known.join(", ")))
}

#[cfg(feature = "vulkan")]
fn vulkan(precision: Precision) -> Result<Engine> {
    Ok(Engine::vulkan(precision)?)
}

#[cfg(not(feature = "vulkan"))]
fn vulkan(_: Precision) -> Result<Engine> {
    bail!(
        "this tune was built without Vulkan; build it with `--features vulkan`, or set train.device to auto"
    )
}

/// `engine` if its kernels agree with the reference, or else its safer form if those do.
pub fn checked(engine: Engine) -> Result<Engine> {
    if !engine.is_gpu() {
        return Ok(engine);
    }
    let stamp = stamp(&engine)?;
    if stamp.exists() {
        return Ok(engine);
    }
    ui::note("Checking the kernels, once for this card, driver and build");
    let mut outcomes = Operation::ALL.into_iter().map(|operation| operation.check(&engine, Depth::Quick));
    let Some(failure) = outcomes.find(|outcome| !outcome.passed()) else {
        // Where the cache cannot be written, the next run checks again.
        let _ = fs::create_dir_all(&stamp);
        return Ok(engine);
    };
    let Some(safer) = engine.safer() else {
        bail!(
            "a kernel gives wrong results on {}:\n  {failure}\n\
             Please report the output of `tune doctor`. --set train.device=cpu avoids the GPU.",
            engine.name()
        );
    };
    ui::warn(format_args!(
        "a tuned kernel gives wrong results, so slower ones take over; \
         please report the output of `tune doctor`:\n  {failure}"
    ));
    ui::note(format_args!("Device: {}", safer.name()));
    checked(safer)
}

/// Exists once the check has passed on these kernels, this card and driver, and this very binary.
fn stamp(engine: &Engine) -> Result<PathBuf> {
    let binary = env::current_exe().and_then(fs::metadata).context("cannot find tune's own file")?;
    let card = engine.card().map(|card| (card.name, card.driver, card.nvrtc));
    let key = format!("{:?}", (engine.name(), card, binary.len(), binary.modified()?));
    let name = hex::encode(&Sha256::digest(key)[..16]);
    Ok(tooltune_files::cache_dir()?.join("checked").join(name))
}
