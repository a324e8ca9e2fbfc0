//! Generation in f32: greedy against transformers, and sampled.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tooltune_model::{Adapters, Engine, Model, Precision, Sampling};
use tooltune_testkit::{Tiny, python, tiny_model};
use tooltune_weights::{Adapter, Base};

use crate::sandbox::RUN;
use crate::trained::{self, load};

/// Three times the tiny Gemma's window.
const NEW_TOKENS: usize = 24;

/// Some begin alike, one is the opening of another, and one is there twice.
fn prompts(vocabulary: usize) -> Vec<Vec<u32>> {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let mut tokens = |count| Vec::from_iter((0..count).map(|_| random.random_range(3..vocabulary as u32)));
    let shared = tokens(19);
    let after_shared = [0, 1, 0, 13, 120].map(|count| [shared.clone(), tokens(count)].concat());
    [1, 5, 37].map(tokens).into_iter().chain(after_shared).collect()
}

fn without_cache(model: &Model, adapters: Option<&Adapters>, prompt: &[u32], stop: u32) -> Vec<u32> {
    let mut ids = prompt.to_vec();
    while ids.len() < prompt.len() + NEW_TOKENS && ids[prompt.len()..].last() != Some(&stop) {
        let logits = model.logits(&ids, adapters);
        let last = (0..).zip(&logits[logits.len() - model.architecture().vocab_size..]);
        ids.extend(last.max_by(|a, b| a.1.total_cmp(b.1)).map(|(id, _): (u32, _)| id));
    }
    ids.split_off(prompt.len())
}

fn assert_generates_as_transformers(kind: Tiny) {
    let folder = tiny_model(kind);
    let (sandbox, _) = trained::train(&folder);
    let models =
        [Engine::cpu(Precision::F32), Engine::reference()].map(|engine| load(&folder, Base::Nf4, engine));
    let (config, adapter) = (models[0].architecture(), sandbox.path(RUN).join("adapter"));
    let prompts = prompts(config.vocab_size);
    let mut answers = Vec::new();
    for adapter in [None, Some(&adapter)] {
        let stored = adapter.map(|dir| Adapter::load(dir, config).unwrap());
        let adapters = |model| stored.as_ref().map(|stored| Adapters::from_stored(stored, model));
        // So that at least one answer ends early, and leaves its batch.
        let stop = without_cache(&models[0], adapters(&models[0]).as_ref(), &prompts[2], u32::MAX)[5];
        let ways = [true, false].map(|cache| json!({"dtype": "float32", "batch": 1, "cache": cache}));
        let job = json!({"model": folder, "base": "nf4", "adapter": adapter, "prompts": prompts, "max_tokens": NEW_TOKENS, "stop": [stop], "ways": ways});
        sandbox.write("job.json", job.to_string());
        let theirs: Value = python("generate.py", [sandbox.path("job.json")]).parse().unwrap();
        assert_eq!(theirs[0]["answers"], theirs[1]["answers"]);
        let theirs: Vec<Vec<u32>> = serde_json::from_value(theirs[0]["answers"].clone()).unwrap();
        assert!(theirs.iter().any(|answer| answer.len() == NEW_TOKENS), "{theirs:?}");

        for (model, batch_tokens) in [(&models[0], 1 << 12), (&models[0], 100), (&models[1], 1 << 12)] {
            let sampling = Sampling {
                max_tokens: NEW_TOKENS,
                temperature: 0.0,
                seed: 0,
                batch_tokens,
                batch_bytes: u64::MAX,
                watched: Some(stop),
            };
            let ours = model.generate(
                &prompts,
                adapters(model).as_ref(),
                sampling,
                |ids| ids.last() == Some(&stop),
                |_| {},
            );
            for (prompt, generation) in prompts.iter().zip(&ours) {
                let logits = model.logits(prompt, adapters(model).as_ref());
                let odds = Vec::from_iter(
                    logits[logits.len() - logits.len() / prompt.len()..].iter().map(|logit| logit.exp()),
                );
                let expected = odds[stop as usize] / odds.iter().sum::<f32>();
                assert!((generation.watched_probability.unwrap() / expected - 1.0).abs() < 1e-4);
            }
            let ours = Vec::from_iter(ours.into_iter().map(|generation| generation.ids));
            assert_eq!(ours, theirs, "{kind:?} with {adapter:?}, in batches of {batch_tokens} tokens");
        }
        let uncached = prompts
            .iter()
            .map(|prompt| without_cache(&models[0], adapters(&models[0]).as_ref(), prompt, stop));
        assert_eq!(Vec::from_iter(uncached), theirs);
        answers.push(theirs);
    }
    assert_ne!(answers[0], answers[1], "the adapter changes nothing");
}

#[test]
#[ignore = "needs peers"]
fn gemma_generates_as_in_transformers_beyond_its_window() {
    assert_generates_as_transformers(Tiny::Gemma);
}

#[test]
#[ignore = "needs peers"]
fn llama_generates_as_in_transformers() {
    assert_generates_as_transformers(Tiny::Llama);
}

#[test]
#[ignore = "needs peers"]
fn a_prompts_draws_depend_on_the_seed_and_not_on_its_batch() {
    let model = load(&tiny_model(Tiny::Gemma), Base::Nf4, Engine::cpu(Precision::F32));
    let prompts = prompts(model.architecture().vocab_size);
    let answers = |seed, batch_bytes| {
        let sampling = Sampling {
            max_tokens: NEW_TOKENS,
            temperature: 1.0,
            seed,
            batch_tokens: 1 << 12,
            batch_bytes,
            watched: None,
        };
        model.generate(&prompts, None, sampling, |_| false, |_| {})
    };
    let together = answers(0, u64::MAX);
    assert_eq!(together, answers(0, 0), "each prompt alone");
    assert_ne!(together, answers(1, u64::MAX));
    assert_eq!(prompts[3], prompts[5]);
    assert_ne!(together[3], together[5], "a prompt that is there twice is drawn twice");
}
