//! Measures a whole training step on one row.

use std::{sync::atomic::AtomicBool, time::Instant};

use burn::tensor::{Tensor, bf16};
use serde::Serialize;
use tooltune_model::{Adapters, Engine, Model};
use tooltune_ops::{Frozen, mix};

use crate::{LoraSettings, Result, Rows, Sequence, State, TrainError, gradient};

const TIMED_RUNS: usize = 4;

#[derive(Debug, Serialize)]
pub struct Benchmark {
    pub tokens_per_s: f64,
    /// The process's peak resident size, where the system tells it.
    pub peak_bytes: Option<u64>,
    /// Shows that the step did its work.
    pub grad_norm: f32,
    pub model_flops_per_s: f64,
    pub matmul_flops_per_s: f64,
}

/// The best of a few steps on `len` random tokens, the last quarter of them labelled.
pub fn bench(model: &Model, lora: LoraSettings, len: usize) -> Result<Benchmark> {
    // The token after the row is its last target, so that the row stores exactly `len`.
    let example = Sequence {
        ids: (0..=len as u32).map(|at| mix(at) % model.config().vocab_size as u32).collect(),
        learned: (0..=len).map(|at| at > len - len.div_ceil(4)).collect(),
    };
    let rows = Rows { max_len: len, max_shared_len: len, share_prefixes: false };
    let flops =
        model.training_flops(rows.build([&example]).first().ok_or(TrainError::NothingToLearn)?, lora.r);

    let (mut state, mut grad_norm, never) =
        (State::new(Adapters::new(lora, 0, model)), 0.0, AtomicBool::new(false));
    let seconds = best_seconds(|| {
        let gradient = gradient(model, &state.adapters, &[&example], rows, Some(state.step as u32), &never);
        let gradient = gradient.expect("the row has labels");
        state.update(model, &gradient, 1e-4, 0.0, 1.0);
        grad_norm = gradient.norm;
    });
    Ok(Benchmark {
        tokens_per_s: len as f64 / seconds,
        peak_bytes: peak_resident_bytes(),
        grad_norm,
        model_flops_per_s: flops / seconds,
        matmul_flops_per_s: matmul_rate(model.engine()),
    })
}

/// After one run to warm up.
fn best_seconds(mut run: impl FnMut()) -> f64 {
    let times = (0..=TIMED_RUNS).map(|_| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64()
    });
    times.collect::<Vec<_>>()[1..].iter().copied().fold(f64::INFINITY, f64::min)
}

fn matmul_rate(engine: &Engine) -> f64 {
    const SIZE: usize = 2048;
    let values =
        (0..SIZE * SIZE).map(|index| bf16::from_f32(mix(index as u32) as f32 / u32::MAX as f32 - 0.5));
    let weight = [Frozen::bf16([SIZE; 2], values.collect(), &engine.device())];
    let x: Tensor<2> = engine.embed(&weight[0], &Vec::from_iter(0..SIZE as u32), 1.0);
    2.0 * SIZE.pow(3) as f64 / best_seconds(|| drop(engine.linear(x.clone(), &weight, None)))
}

fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
