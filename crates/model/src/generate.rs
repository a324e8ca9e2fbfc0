//! Continues many prompts at once. Their shared prefixes are computed, and cached, once for each batch.

use burn::tensor::Tensor;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use tooltune_ops::{KvCache, Lineage};
use tooltune_weights::{Architecture, Attention, Layer};

use crate::{Adapters, Model, Row, layer::heads, pass::Pass};

/// More sequences would not make a decoding step's products more efficient, and each has a row of logits.
const MOST_SEQUENCES: usize = 128;
/// In the prefill, the MLP runs on this many tokens at a time.
const MLP_CHUNK: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub max_tokens: usize,
    /// A temperature of zero is greedy decoding.
    pub temperature: f32,
    pub seed: u64,
    /// The most tokens that a batch may cache, its answers included. A longer prompt runs alone.
    pub batch_tokens: usize,
}

impl Sampling {
    /// The bytes that a batch takes however few its tokens: a chunk of the MLP, or a step's logits twice.
    pub fn working_bytes(architecture: &Architecture, value_bytes: usize) -> u64 {
        let widest = architecture.layers.iter().map(|layer| layer.mlp.size).fold(0, usize::max);
        let mlp = MLP_CHUNK * 4 * widest * value_bytes;
        mlp.max(2 * MOST_SEQUENCES * architecture.vocab_size * size_of::<f32>()) as u64
    }

    /// The bytes that each of `batch_tokens` takes: its keys and values, and its activations in one layer.
    pub fn bytes_per_token(architecture: &Architecture, value_bytes: usize) -> u64 {
        let attentions = || architecture.layers.iter().map(|layer| &layer.attention);
        let cached: usize = attentions().map(|attention| 2 * attention.key_width()).sum();
        let qkv = attentions().map(|attention| attention.query_width() + 2 * attention.key_width());
        let working = 3 * qkv.fold(0, usize::max) + 4 * architecture.hidden_size;
        ((cached + working) * value_bytes) as u64
    }
}

/// A prompt that is still being continued.
struct Running {
    prompt: usize,
    /// The row of the sequence's last token in the KV cache.
    tip: u32,
    random: ChaCha8Rng,
}

impl Model {
    /// The tokens that follow each prompt, until `has_ended` says so of them or there are `max_tokens`.
    /// No prompt may be empty. `progress` gets the number of prompts that are done.
    pub fn generate(
        &self,
        prompts: &[Vec<u32>],
        adapters: Option<&Adapters>,
        sampling: Sampling,
        has_ended: impl Fn(&[u32]) -> bool,
        mut progress: impl FnMut(usize),
    ) -> Vec<Vec<u32>> {
        let (mut answers, mut done) = (vec![Vec::new(); prompts.len()], 0);
        for members in batches(prompts, sampling) {
            let row = Row::of_prompts(members.iter().map(|&index| &prompts[index][..]));
            let mut batch = Batch::new(self, adapters, &row, members.len() * sampling.max_tokens);
            let mut hidden = batch.prefill(&row);
            let start = |(prompt, tip)| {
                // A stream for each prompt, so that its draws do not depend on the rest of the batch.
                let mut random = ChaCha8Rng::seed_from_u64(sampling.seed);
                random.set_stream(prompt as u64);
                Running { prompt, tip, random }
            };
            let mut running: Vec<_> = members.into_iter().zip(row.predictor_tokens()).map(start).collect();
            loop {
                let logits = self.head(hidden);
                let rows = logits.par_chunks(self.architecture.vocab_size).zip(&mut running);
                let drawn: Vec<_> =
                    rows.map(|(logits, one)| draw(logits, sampling.temperature, &mut one.random)).collect();
                let (mut drawn, mut next) = (drawn.into_iter(), Vec::new());
                running.retain(|one| {
                    let answer = &mut answers[one.prompt];
                    answer.extend(drawn.next());
                    let goes_on = answer.len() < sampling.max_tokens && !has_ended(answer);
                    if goes_on {
                        next.extend(answer.last());
                    } else {
                        done += 1;
                        progress(done);
                    }
                    goes_on
                });
                if running.is_empty() {
                    break;
                }
                hidden = batch.decode(&next, &mut running);
            }
        }
        answers
    }
}

/// The indices of the prompts in each batch. They are sorted by their tokens, so that neighbours share the longest prefixes.
fn batches(prompts: &[Vec<u32>], sampling: Sampling) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..prompts.len());
    order.sort_by_key(|&index| &prompts[index]);
    let (mut batches, mut tokens) = (Vec::<Vec<usize>>::new(), 0);
    for index in order {
        let alone = prompts[index].len() + sampling.max_tokens;
        if let Some(batch) = batches.last_mut().filter(|batch| batch.len() < MOST_SEQUENCES) {
            let before = &prompts[batch[batch.len() - 1]];
            tokens += alone - before.iter().zip(&prompts[index]).take_while(|(a, b)| a == b).count();
            if tokens <= sampling.batch_tokens {
                batch.push(index);
                continue;
            }
        }
        batches.push(vec![index]);
        tokens = alone;
    }
    batches
}

struct Batch<'a> {
    model: &'a Model,
    adapters: Option<&'a Adapters>,
    caches: Vec<KvCache>,
    lineage: Lineage,
}

impl<'a> Batch<'a> {
    fn new(model: &'a Model, adapters: Option<&'a Adapters>, prompts: &Row, new_tokens: usize) -> Self {
        let cache = |layer: &Layer| {
            KvCache::new(&model.engine, heads(&layer.attention), prompts.ids.len() + new_tokens)
        };
        let caches = model.architecture.layers.iter().map(cache).collect();
        Self { model, adapters, caches, lineage: Lineage::of(&prompts.layout) }
    }

    /// Runs the prompts and fills the KV caches. Returns the last layer's output for each prompt's last token.
    fn prefill(&mut self, row: &Row) -> Tensor<2> {
        let (engine, pass) = (&self.model.engine, Pass::new(self.model, row, self.adapters, None));
        pass.predictors(self.caches.iter_mut().enumerate().fold(pass.embed(), |x, (layer, cache)| {
            let x = pass.attention_by(layer, x, None, |qkv| {
                engine.append_kv(&qkv, cache);
                pass.attend(layer, qkv)
            });
            pass.untracked_mlp(layer, x, Some(MLP_CHUNK))
        }))
    }

    /// Appends one of `ids` to each of `running`, and returns the last layer's output for those tokens.
    fn decode(&mut self, ids: &[u32], running: &mut [Running]) -> Tensor<2> {
        let (Model { architecture, engine, .. }, lineage) = (self.model, &mut self.lineage);
        running.iter_mut().for_each(|one| one.tip = lineage.grow(one.tip));
        let positions: Vec<_> = running.iter().map(|one| lineage.position(one.tip)).collect();
        let row = Row::of_single_tokens(ids);
        let pass = Pass::new(self.model, &row, self.adapters, None).at(&positions);
        self.caches.iter_mut().enumerate().fold(pass.embed(), |x, (layer, cache)| {
            let x = pass.attention_by(layer, x, None, |qkv| {
                engine.append_kv(&qkv, cache);
                let Attention { window, scale, .. } = architecture.layers[layer].attention;
                engine.cached_attention(&qkv, cache, lineage, window, scale).into()
            });
            pass.mlp(layer, x, 0, None)
        })
    }
}

/// The largest logit after Gumbel noise is a draw from the softmax. A tie goes to the lowest id.
fn draw(logits: &[f32], temperature: f32, random: &mut ChaCha8Rng) -> u32 {
    let mut best = (0, f32::NEG_INFINITY);
    for (id, &logit) in (0..).zip(logits) {
        let noise = if temperature > 0.0 { -(-random.random::<f32>().ln()).ln() } else { 0.0 };
        let score = logit + temperature * noise;
        if score > best.1 {
            best = (id, score);
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_pays_once_for_what_its_prompts_share() {
        let prompts = [vec![7; 20], vec![1, 2, 3, 4, 6], vec![9], vec![1, 2, 3, 4, 5]];
        let sampling = Sampling { max_tokens: 2, temperature: 0.0, seed: 0, batch_tokens: 10 };
        assert_eq!(batches(&prompts, sampling), [vec![3, 1], vec![0], vec![2]]);
    }

    #[test]
    fn draws_follow_the_softmax_at_their_temperature() {
        let (mut random, logits) = (ChaCha8Rng::seed_from_u64(0), [0.0, 2.0 * 3f32.ln(), -99.0]);
        let ones = (0..4000).filter(|_| draw(&logits, 2.0, &mut random) == 1).count();
        assert!((2900..3100).contains(&ones), "{ones}");
        assert_eq!(draw(&[1.0, 5.0, 5.0], 0.0, &mut random), 1);
    }
}
