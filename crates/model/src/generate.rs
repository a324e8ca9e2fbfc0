//! Continues many prompts at once. Their shared prefixes are computed, and cached, once for each batch.

use std::collections::BTreeMap;

use burn::tensor::Tensor;
use tooltune_ops::{KvCache, Lineage, draw_key};
use tooltune_weights::{Architecture, Attention, Layer};

use crate::{Adapters, Model, Row, layer::heads, pass::Pass};

/// In the prefill, the MLP runs on this many tokens at a time.
const MLP_CHUNK: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub max_tokens: usize,
    /// A temperature of zero is greedy decoding.
    pub temperature: f32,
    pub seed: u64,
    /// The most tokens in a batch, its answers included. A longer prompt runs alone.
    pub batch_tokens: usize,
    /// The most that a batch's tokens may take, by [`Self::sequence_bytes`]. A larger prompt runs alone.
    pub batch_bytes: u64,
    /// A token whose probability of opening each answer is wanted.
    pub watched: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    pub ids: Vec<u32>,
    /// The probability that the first of `ids` is [`Sampling::watched`], at a temperature of 1.
    pub watched_probability: Option<f32>,
}

impl Sampling {
    /// More sequences would not make a decoding step's products more efficient, and each has a row of logits.
    pub const MOST_SEQUENCES: usize = 128;

    /// The bytes that a batch takes however few its tokens: a chunk of the MLP, or a step's logits.
    pub fn working_bytes(architecture: &Architecture, value_bytes: usize) -> u64 {
        let widest = architecture.layers.iter().map(|layer| layer.mlp.size).fold(0, usize::max);
        let mlp = MLP_CHUNK * 4 * widest * value_bytes;
        mlp.max(Self::MOST_SEQUENCES * architecture.vocab_size * size_of::<f32>()) as u64
    }

    /// The bytes that a sequence of this many tokens takes: its KV cache, and its activations in one layer.
    pub fn sequence_bytes(architecture: &Architecture, value_bytes: usize, tokens: usize) -> u64 {
        Addition::alone(tokens).bytes(architecture, value_bytes)
    }
}

/// What a sequence adds to a batch.
#[derive(Clone, Copy)]
struct Addition {
    /// Its tokens, the answer's included, but for the prefix that it shares with the prompt before it.
    tokens: usize,
    /// The most tokens of that prefix that its window sees and the other's has left behind.
    lagging: usize,
}

impl Addition {
    fn alone(tokens: usize) -> Self {
        Self { tokens, lagging: 0 }
    }

    fn after(before: &[u32], prompt: &[u32], max_tokens: usize) -> Self {
        let shared = before.iter().zip(prompt).take_while(|(a, b)| a == b).count();
        let lagging = before.len().saturating_sub(prompt.len()).min(shared);
        Self { tokens: prompt.len() - shared + max_tokens, lagging }
    }

    /// The most slots that it adds to a layer's KV cache.
    fn slots(self, window: Option<usize>) -> usize {
        window.map_or(self.tokens, |window| window.min(self.tokens + self.lagging))
    }

    fn bytes(self, architecture: &Architecture, value_bytes: usize) -> u64 {
        let attentions = || architecture.layers.iter().map(|layer| &layer.attention);
        let cached =
            architecture.layers.iter().map(|layer| self.slots(layer.attention.window) * layer.cached_width());
        let qkv = attentions().map(|attention| heads(attention).qkv_width());
        let sources = (0..architecture.layers.len()).filter(|&layer| architecture.shares_keys(layer)).count();
        let working = (3 + sources) * qkv.fold(0, usize::max) + 4 * architecture.hidden_size;
        ((cached.sum::<usize>() + self.tokens * working) * value_bytes) as u64
    }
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
    ) -> Vec<Generation> {
        let (mut answers, mut done) = (vec![Generation::default(); prompts.len()], 0);
        let value_bytes = self.engine.activation_dtype().size();
        for mut running in batches(prompts, sampling, |added| added.bytes(&self.architecture, value_bytes)) {
            let row = Row::of_prompts(running.iter().map(|&prompt| &prompts[prompt][..]));
            // An answer's last token is not run.
            let mut batch = Batch::new(self, adapters, &row, sampling.max_tokens.saturating_sub(1));
            let mut hidden = batch.prefill(&row);
            for step in 0.. {
                let keys =
                    Vec::from_iter(running.iter().map(|&prompt| draw_key(sampling.seed, prompt, step)));
                let logits = self.device_logits(hidden);
                if let Some(token) = sampling.watched.filter(|_| step == 0) {
                    for (&prompt, probability) in running.iter().zip(probabilities(&logits, token)) {
                        answers[prompt].watched_probability = probability;
                    }
                }
                let drawn = self.engine.sample(logits, sampling.temperature, &keys);
                let (mut goes_on, mut ids, mut positions) = (Vec::new(), Vec::new(), Vec::new());
                running.retain(|&prompt| {
                    let (id, answer) = (drawn[goes_on.len()], &mut answers[prompt].ids);
                    answer.push(id);
                    let unfinished = answer.len() < sampling.max_tokens && !has_ended(answer);
                    if unfinished {
                        ids.push(id);
                        positions.push((prompts[prompt].len() + step) as u32);
                    } else {
                        done += 1;
                        progress(done);
                    }
                    goes_on.push(unfinished);
                    unfinished
                });
                if running.is_empty() {
                    break;
                }
                hidden = batch.decode(&goes_on, &ids, &positions);
            }
        }
        answers
    }
}

/// The probability of `token` in each row of logits. The host computes it, so that the device needs no room for that.
fn probabilities(logits: &Tensor<2>, token: u32) -> Vec<Option<f32>> {
    let values: Vec<f32> = logits.to_data().try_to_vec_as().expect("logits are floats");
    let probability = |row: &[f32]| {
        let own = *row.get(token as usize)?;
        Some(row.iter().map(|&logit| f64::from(logit - own).exp()).sum::<f64>().recip() as f32)
    };
    values.chunks(logits.dims()[1]).map(probability).collect()
}

/// The indices of the prompts in each batch. They are sorted by their tokens, so that neighbours share the longest prefixes.
fn batches(prompts: &[Vec<u32>], sampling: Sampling, bytes_of: impl Fn(Addition) -> u64) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..prompts.len());
    order.sort_by_key(|&index| &prompts[index]);
    let (mut batches, mut tokens, mut bytes) = (Vec::<Vec<usize>>::new(), 0, 0);
    for index in order {
        if let Some(batch) = batches.last_mut().filter(|batch| batch.len() < Sampling::MOST_SEQUENCES) {
            let added =
                Addition::after(&prompts[batch[batch.len() - 1]], &prompts[index], sampling.max_tokens);
            (tokens, bytes) = (tokens + added.tokens, bytes + bytes_of(added));
            if tokens <= sampling.batch_tokens && bytes <= sampling.batch_bytes {
                batch.push(index);
                continue;
            }
        }
        batches.push(vec![index]);
        let alone = Addition::alone(prompts[index].len() + sampling.max_tokens);
        (tokens, bytes) = (alone.tokens, bytes_of(alone));
    }
    batches
}

struct Batch<'a> {
    model: &'a Model,
    adapters: Option<&'a Adapters>,
    /// The caches of the layers that have keys and values of their own, which come first.
    caches: Vec<KvCache>,
    /// A lineage for each window that some layer has.
    lineages: BTreeMap<Option<usize>, Lineage>,
}

impl<'a> Batch<'a> {
    fn new(model: &'a Model, adapters: Option<&'a Adapters>, prompts: &Row, steps: usize) -> Self {
        let (tips, mut lineages) = (Vec::from_iter(prompts.predictor_tokens()), BTreeMap::new());
        let cache = |Layer { attention, .. }: &Layer| {
            let lineage = || Lineage::new(&prompts.layout, &tips, attention.window, steps);
            KvCache::new(
                &model.engine,
                heads(attention),
                lineages.entry(attention.window).or_insert_with(lineage),
            )
        };
        let caches =
            model.architecture.layers[..=model.architecture.last_with_keys()].iter().map(cache).collect();
        Self { model, adapters, caches, lineages }
    }

    /// Runs the prompts and fills the KV caches. Returns the last layer's output for each prompt's last token.
    fn prefill(&mut self, row: &Row) -> Tensor<2> {
        let pass = Pass::new(self.model, row, self.adapters, None);
        let x = (0..self.model.layers.len()).fold(pass.embed().into(), |x, layer| {
            let x = pass.attention_by(layer, x, None, |qkv| {
                self.append_kv(layer, &qkv);
                pass.attend(layer, qkv)
            });
            pass.untracked_mlp(layer, x, Some(MLP_CHUNK))
        });
        pass.predictors(pass.sum(x))
    }

    /// Appends one of `ids` to each sequence that `goes_on`, and returns the last layer's output for those tokens.
    fn decode(&mut self, goes_on: &[bool], ids: &[u32], positions: &[u32]) -> Tensor<2> {
        let Model { architecture, engine, .. } = self.model;
        self.lineages.values_mut().for_each(|lineage| lineage.advance(goes_on));
        let row = Row::of_single_tokens(ids);
        let pass = Pass::new(self.model, &row, self.adapters, None).at(positions);
        pass.sum((0..architecture.layers.len()).fold(pass.embed().into(), |x, layer| {
            let x = pass.attention_by(layer, x, None, |qkv| {
                self.append_kv(layer, &qkv);
                let Layer { attention: Attention { window, scale, .. }, keys_from, .. } =
                    architecture.layers[layer];
                let cache = &self.caches[keys_from.unwrap_or(layer)];
                engine.cached_attention(&qkv, cache, &self.lineages[&window], scale).into()
            });
            pass.mlp(layer, x, None)
        }))
    }

    fn append_kv(&mut self, layer: usize, qkv: &Tensor<2>) {
        let window = self.model.architecture.layers[layer].attention.window;
        if let Some(cache) = self.caches.get_mut(layer) {
            self.model.engine.append_kv(qkv, cache, &self.lineages[&window]);
        }
    }
}

#[cfg(test)]
mod tests {
    use tooltune_ops::mix;

    use super::*;

    const GREEDY: Sampling = Sampling {
        max_tokens: 2,
        temperature: 0.0,
        seed: 0,
        batch_tokens: usize::MAX,
        batch_bytes: u64::MAX,
        watched: None,
    };

    #[test]
    fn a_batch_pays_once_for_what_its_prompts_share() {
        let prompts = [vec![7; 20], vec![1, 2, 3, 4, 6], vec![9], vec![1, 2, 3, 4, 5]];
        let sampling = Sampling { batch_tokens: 10, ..GREEDY };
        assert_eq!(batches(&prompts, sampling, |_| 0), [vec![3, 1], vec![0], vec![2]]);
    }

    #[test]
    fn a_batch_does_not_pay_for_what_a_window_forgets() {
        let (prompts, sampling) = ([1, 2, 3].map(|id| vec![id; 20]), Sampling { batch_bytes: 22, ..GREEDY });
        let within = |window| batches(&prompts, sampling, |added| added.slots(window) as u64);
        assert_eq!(within(None), [[0], [1], [2]]);
        assert_eq!(within(Some(8)), [vec![0, 1], vec![2]]);
    }

    #[test]
    fn a_cache_has_no_more_slots_than_its_batch_paid_for() {
        for seed in 0..300u32 {
            let below = |what: u32, bound: u32| mix(mix(seed) ^ what) % bound;
            let prompt =
                |index| [vec![0; 1 + below(index, 40) as usize], vec![1; below(index + 9, 40) as usize]];
            let mut prompts = Vec::from_iter((0..4).map(|index| prompt(index).concat()));
            prompts.sort();
            let (window, steps) = (Some(1 + below(20, 50) as usize), 1 + below(21, 20) as usize);
            let row = Row::of_prompts(prompts.iter().map(|prompt| &prompt[..]));
            let lineage = Lineage::new(&row.layout, &Vec::from_iter(row.predictor_tokens()), window, steps);
            let later = prompts.windows(2).map(|pair| Addition::after(&pair[0], &pair[1], steps));
            let paid =
                later.chain([Addition::alone(prompts[0].len() + steps)]).map(|added| added.slots(window));
            assert!(lineage.slots() <= paid.sum(), "seed {seed}");
        }
    }
}
