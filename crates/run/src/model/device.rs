//! From `train.device` to an engine that has shown its kernels to be right.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use sha2::{Digest, Sha256};
use tooltune_ops::checks::Depth;
use tooltune_ops::{Engine, Operation, Precision};

use crate::config::{Config, Device};
use crate::host::Host;

/// Opens `train.device`, and notes which device that is and, if `auto` found no GPU, why.
pub fn open(config: &Config, host: &Host) -> Result<Engine> {
    let precision = config.train.precision.into();
    let engine = match config.train.device {
        Device::Cpu => cpu(precision)?,
        Device::Cuda(index) => Engine::cuda(index, precision)?,
        Device::Vulkan => Engine::vulkan(precision)?,
        Device::Auto => Engine::cuda(0, precision).or_else(|error| {
            if error.is_absent() {
                host.note(format_args!("No GPU: {error}"));
            } else {
                host.warn(format_args!("the GPU cannot be used: {error}"));
            }
            cpu(precision)
        })?,
    };
    host.note(format_args!("Device: {}", engine.name()));
    engine.warnings().into_iter().for_each(|warning| host.warn(warning));
    Ok(engine)
}

fn cpu(precision: Precision) -> Result<Engine> {
    let Some(name) = env::var("TUNE_INSTRUCTIONS").ok().filter(|name| !name.is_empty()) else {
        return Ok(Engine::cpu(precision));
    };
    Engine::cpu_in(&name, precision)
        .map_err(|known| anyhow!("TUNE_INSTRUCTIONS is {name}, but this processor has {}", known.join(", ")))
}

/// `engine` if its kernels agree with the reference, or else a fallback whose kernels do.
pub fn checked(engine: Engine, host: &Host) -> Result<Engine> {
    if !engine.is_gpu() {
        return Ok(engine);
    }
    let stamp = stamp(&engine)?;
    if stamp.exists() {
        return Ok(engine);
    }
    host.note("Checking the kernels, once for this card, driver and build");
    let mut outcomes =
        Operation::ALL.into_iter().map(|operation| (operation, operation.check(&engine, Depth::Quick)));
    let Some((operation, failure)) = outcomes.find(|(_, outcome)| !outcome.passed()) else {
        // Where the cache cannot be written, the next run checks again.
        let _ = fs::create_dir_all(&stamp);
        return Ok(engine);
    };
    let Some(safer) = fallback(&engine, operation, Depth::Quick) else {
        bail!(
            "a kernel gives wrong results on {}:\n  {failure}\n\
             Please report the output of `tune doctor`. --set train.device=cpu avoids the GPU.",
            engine.name()
        );
    };
    host.warn(format_args!(
        "a tuned kernel gives wrong results, so slower ones take over; \
         please report the output of `tune doctor`:\n  {failure}"
    ));
    host.note(format_args!("Device: {}", safer.name()));
    checked(safer, host)
}

/// The fastest form of `engine` on which an operation that has failed passes its check.
pub fn fallback(engine: &Engine, failed: Operation, depth: Depth) -> Option<Engine> {
    engine.fallbacks(failed).into_iter().find(|safer| failed.check(safer, depth).passed())
}

/// A path that exists once the check has passed on these kernels, this card and driver, and this very binary.
fn stamp(engine: &Engine) -> Result<PathBuf> {
    let binary = env::current_exe().and_then(fs::metadata).context("cannot find tune's own file")?;
    let key = format!("{:?}", (engine.describe().identity, binary.len(), binary.modified()?));
    let name = hex::encode(&Sha256::digest(key)[..16]);
    Ok(tooltune_files::cache_dir()?.join("checked").join(name))
}
