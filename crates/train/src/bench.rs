//! Measures a whole training step on one row.

use std::{sync::atomic::AtomicBool, time::Instant};

use burn::tensor::{Tensor, bf16};
use serde::Serialize;
use tooltune_model::{Adapters, Engine, Model, RowSize};
use tooltune_ops::{Frozen, Profile, mix};

use crate::{Batch, LoraSettings, Result, Rows, Sequence, State, Supervised, TrainError};

/// The side of the plain matmul doubles up to the last of these, or until it takes [`LONG_PRODUCT`].
const MATMUL_SIDES: [usize; 6] = [256, 512, 1024, 2048, 4096, 8192];
const LONG_PRODUCT: f64 = 0.03;
/// The rows of a mixed trial, in 97ths of its length, so that their tensors are no multiples of each other.
const MIXED_LENGTHS: [usize; 8] = [79, 31, 67, 11, 92, 43, 56, 97];

#[derive(Debug, Serialize)]
pub struct Benchmark {
    pub tokens_per_s: f64,
    /// The memory that the card's driver counts as used, or on the CPU the process's peak resident size.
    pub peak_bytes: Option<u64>,
    /// The gradient's norm, which shows that the step did its work.
    pub grad_norm: f32,
    pub model_flops_per_s: f64,
    pub matmul_flops_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

#[derive(Clone, Copy)]
pub struct Trial {
    /// The number of random tokens in the one row, the last quarter of them labelled.
    pub len: usize,
    /// The steps that are timed, after one warm-up step. The fastest counts.
    pub steps: usize,
    /// Whether to run one more step and time each operation.
    pub profile: bool,
    /// Whether to go on with rows of other lengths, which may fragment the memory.
    pub mixed: bool,
}

impl Trial {
    pub fn row(self) -> RowSize {
        RowSize { tokens: self.len, labels: self.len.div_ceil(4) }
    }
}

pub fn bench(model: &Model, lora: LoraSettings, trial: Trial) -> Result<Benchmark> {
    model.engine().guard(|| measure(model, lora, trial)).map_err(TrainError::Benchmark)?
}

fn measure(model: &Model, lora: LoraSettings, trial: Trial) -> Result<Benchmark> {
    let (len, engine) = (trial.len, model.engine());
    let example = random_example(model, trial.row());
    let rows = Rows { max_len: len, max_shared_len: len, share_prefixes: false };
    let flops =
        model.training_flops(rows.build([&example]).first().ok_or(TrainError::NothingToLearn)?, lora.r);

    let mut state = State::new(Adapters::new(lora, 0, model));
    let mut grad_norm = 0.0;
    let mut step = |example: &Sequence| {
        let batch = Batch { model, objective: &Supervised, examples: &[example], rows };
        let gradient = batch.gradient(&state.adapters, Some(state.step as u32), &AtomicBool::new(false));
        let gradient = gradient.expect("the row has labels");
        state.update(model, &gradient, 1e-4, 0.0, 1.0);
        gradient.norm
    };
    let seconds = best_seconds(engine, trial.steps, || grad_norm = step(&example));
    let profile = trial.profile.then(|| engine.profile(|| grad_norm = step(&example)));
    if trial.mixed {
        for share in MIXED_LENGTHS {
            step(&random_example(model, Trial { len: (len * share).div_ceil(97), ..trial }.row()));
        }
    }
    let peak_bytes = match engine.card() {
        Some(card) => Some(card.total_bytes - card.free_bytes),
        None => peak_resident_bytes(),
    };
    Ok(Benchmark {
        tokens_per_s: len as f64 / seconds,
        peak_bytes,
        grad_norm,
        model_flops_per_s: flops / seconds,
        matmul_flops_per_s: matmul_rate(engine),
        profile,
    })
}

fn random_example(model: &Model, RowSize { tokens, labels }: RowSize) -> Sequence {
    // The token after the row is its last target, so that the row stores exactly `tokens`.
    Sequence::new(
        (0..=tokens as u32).map(|at| mix(at) % model.architecture().vocab_size as u32).collect(),
        (0..=tokens).map(|at| at > tokens - labels).collect(),
    )
}

/// The shortest time of `runs` runs, after one to warm up.
fn best_seconds(engine: &Engine, runs: usize, mut run: impl FnMut()) -> f64 {
    let times = (0..=runs).map(|_| {
        let start = Instant::now();
        run();
        engine.device().sync().map_or(f64::INFINITY, |()| start.elapsed().as_secs_f64())
    });
    times.collect::<Vec<_>>()[1..].iter().copied().fold(f64::INFINITY, f64::min)
}

/// The FLOP/s of a plain product with a frozen matrix.
pub fn matmul_rate(engine: &Engine) -> f64 {
    let mut best = 0.0;
    for side in MATMUL_SIDES {
        let values =
            (0..side * side).map(|index| bf16::from_f32(mix(index as u32) as f32 / u32::MAX as f32 - 0.5));
        let weight = [Frozen::bf16([side; 2], values.collect(), &engine.device())];
        let x: Tensor<2> = engine.embed(&weight[0], &Vec::from_iter(0..side as u32), 1.0);
        let seconds = best_seconds(engine, 4, || drop(engine.linear(x.clone().into(), &weight, None)));
        best = f64::max(best, 2.0 * side.pow(3) as f64 / seconds);
        if seconds > LONG_PRODUCT {
            break;
        }
    }
    best
}

fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
