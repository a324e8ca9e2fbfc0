//! What transformers and PEFT compute, and how far from it we are. Every error is relative to the largest value of the
//! peer's tensor.

use std::fs;
use std::path::{Path, PathBuf};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_model::Sequence;
use tooltune_testkit::{Tiny, python, tiny_model};
use tooltune_weights::{Adapter, Architecture, Base};

pub const TOLERANCE: f64 = 1e-4;

/// What `peft_reference.py` printed and wrote.
pub struct Peft {
    pub figures: Value,
    pub out: TempDir,
}

impl Peft {
    /// `job` holds the task and what is particular to it.
    pub fn run(mut job: Value, model: &Path, base: Base, examples: &[Sequence]) -> Self {
        let out = TempDir::new().unwrap();
        job["model"] = json!(model);
        job["base"] = json!(base);
        job["examples"] = examples.iter().map(|e| json!({ "ids": e.ids, "learned": e.loss_mask })).collect();
        job["out"] = json!(out.path());
        let job_file = out.path().join("job.json");
        fs::write(&job_file, job.to_string()).unwrap();
        Self { figures: python("peft_reference.py", [job_file]).parse().unwrap(), out }
    }

    pub fn logits(&self) -> Vec<f32> {
        read_logits(self.out.path())
    }

    pub fn adapter(&self, name: &str, config: &Architecture) -> Adapter {
        Adapter::load(&self.out.path().join(name), config).unwrap()
    }
}

pub fn read_logits(dir: &Path) -> Vec<f32> {
    let bytes = fs::read(dir.join("logits.f32")).unwrap();
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

pub fn error(ours: &[f32], theirs: &[f32]) -> f64 {
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.iter().chain(theirs).all(|value| value.is_finite()));
    let largest = theirs.iter().fold(0f32, |largest, value| largest.max(value.abs()));
    assert!(largest > 0.0, "the peer's tensor is all zeros");
    f64::from(ours.iter().zip(theirs).fold(0f32, |worst, (a, b)| worst.max((a - b).abs())) / largest)
}

pub fn scalar_error(ours: f64, theirs: &Value) -> f64 {
    error(&[ours as f32], &[theirs.as_f64().unwrap() as f32])
}

/// The worst of every A and every B, each judged by its own largest value.
pub fn adapter_error(ours: &Adapter, theirs: &Adapter) -> f64 {
    assert_eq!(ours.layers.len(), theirs.layers.len());
    let pairs = ours.layers.iter().flatten().zip(theirs.layers.iter().flatten());
    // A layer that lacks a projection has an empty pair in its place.
    pairs
        .filter(|(ours, theirs)| !(ours.a.is_empty() && theirs.a.is_empty()))
        .flat_map(|(ours, theirs)| [error(&ours.a, &theirs.a), error(&ours.b, &theirs.b)])
        .fold(0.0, f64::max)
}

#[track_caller]
pub fn assert_within(tolerance: f64, case: &str, errors: &[(&str, f64)]) {
    let figures: Vec<_> = errors.iter().map(|(what, error)| format!("{what} {error:.1e}")).collect();
    let report = format!("{case}: {}", figures.join(", "));
    println!("{report}");
    assert!(errors.iter().all(|&(_, error)| error <= tolerance), "over {tolerance:e}: {report}");
}

/// Random tokens, about half of them learned. Every other example begins as the one before it, so rows that
/// share prefixes branch.
pub fn examples(lengths: &[usize], config: &Architecture) -> Vec<Sequence> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut examples: Vec<Sequence> = Vec::new();
    for (index, &length) in lengths.iter().enumerate() {
        let mut ids: Vec<_> = (0..length).map(|_| random.random_range(0..config.vocab_size as u32)).collect();
        if index % 2 == 1 {
            let earlier = &examples[index - 1].ids;
            let shared = length.min(earlier.len()) / 2;
            ids[..shared].copy_from_slice(&earlier[..shared]);
        }
        let loss_mask = (0..length).map(|at| at + 1 == length || (at > 0 && random.random())).collect();
        examples.push(Sequence::new(ids, loss_mask));
    }
    examples
}

pub fn tiny(kind: Tiny) -> (PathBuf, Architecture) {
    let folder = tiny_model(kind);
    let config = Architecture::from_dir(&folder).unwrap();
    (folder, config)
}
