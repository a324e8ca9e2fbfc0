//! Training on small random models.

mod gradients;
mod objective;
mod resume;
mod schedule;
mod stages;

use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tooltune_model::{Adapters, Engine, Model, Precision};
use tooltune_train::{Batching, Dataset, Decay, Gradient, Length, LoraSettings, Rows, Sequence, Settings};
use tooltune_weights::{Architecture, Base, Checkpoint, Projection};

const VOCABULARY: u32 = 97;
const LORA: LoraSettings = LoraSettings { r: 4, alpha: 8.0, dropout: 0.2 };

/// A Gemma 3 with one windowed layer and one global.
fn architecture() -> Architecture {
    let config = json!({
        "model_type": "gemma3_text", "vocab_size": VOCABULARY, "hidden_size": 40, "intermediate_size": 72,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 12,
        "query_pre_attn_scalar": 12, "sliding_window": 9, "sliding_window_pattern": 2,
    });
    Architecture::from_json(&config, Path::new("test")).unwrap()
}

fn model(engine: Engine) -> Model {
    Model::load(&Checkpoint::random(architecture(), 0), Base::Nf4, engine, |_, _| ()).unwrap()
}

fn cpu_model() -> Model {
    model(Engine::cpu(Precision::F32))
}

/// Examples of unequal length, most of which go on from some part of an earlier one.
fn examples(seed: u64, count: usize) -> Vec<Sequence> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut examples: Vec<Sequence> = Vec::new();
    for _ in 0..count {
        let earlier =
            examples.get(random.random_range(0..=examples.len())).map_or(&[][..], |earlier| &earlier.ids);
        let mut ids = earlier[..earlier.len().min(random.random_range(0..60))].to_vec();
        let added = if ids.len() > 1 && random.random_bool(0.3) { 0 } else { random.random_range(2..40) };
        ids.extend((0..added).map(|_| random.random_range(0..VOCABULARY)));
        let loss_mask = (0..ids.len()).map(|at| at == 1 || random.random_bool(0.4)).collect();
        examples.push(Sequence::new(ids, loss_mask));
    }
    examples
}

/// Seven packs: at three a step, each epoch ends on a partial step.
fn dataset() -> Dataset {
    let packs = (0..7).map(|pack| vec![2 * pack, 2 * pack + 1]).collect();
    Dataset { examples: examples(1, 14), packs, kinship: Default::default(), holdout: examples(2, 3) }
}

fn rows(max_len: usize, share_prefixes: bool) -> Rows {
    Rows { max_len, max_shared_len: max_len, share_prefixes }
}

fn settings() -> Settings {
    Settings {
        targets: Projection::ALL.to_vec(),
        examples_per_prefix: 1,
        decay: Decay::Cosine,
        keep_best: true,
        patience: None,
        init: None,
        base_model: "random".into(),
        lora: LORA,
        length: Length::Epochs(3),
        batching: Batching::Packs(3),
        lr: 1e-2,
        warmup: 0.1,
        weight_decay: 0.01,
        clip_norm: 1.0,
        seed: 5,
        rows: rows(128, true),
        eval_every: 2,
        save_every: 2,
        keep_last: 2,
    }
}

/// Adapters whose B is not zero, so that A has a gradient too.
fn random_adapters(model: &Model, seed: u64) -> Adapters {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut stored = Adapters::new(LORA, 0, model).to_stored(model.architecture());
    let values = stored.layers.iter_mut().flatten().flat_map(|pair| &mut pair.b);
    values.for_each(|value| *value = random.random_range(-0.2..0.2));
    Adapters::from_stored(&stored, model)
}

#[track_caller]
fn assert_same(actual: &Gradient, expected: &Gradient, tolerance: f32) {
    assert!(
        (actual.loss / expected.loss - 1.0).abs() < f64::from(tolerance),
        "{} is not {}",
        actual.loss,
        expected.loss
    );
    assert!(expected.norm > 0.0);
    for (actual, expected) in actual.values.tensors().iter().zip(expected.values.tensors()) {
        let [error, largest] =
            [actual.clone() - expected.clone(), expected.clone()].map(|x| x.abs().max().into_scalar::<f32>());
        assert!(error <= tolerance * largest, "off by {error} where the largest value is {largest}");
    }
}
