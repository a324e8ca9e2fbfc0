//! The KV cache: what generation keeps of the tokens so far.

use std::{collections::BTreeMap, iter, sync::OnceLock};

use burn::tensor::{Int, Tensor};

use crate::{Engine, Heads, Layout};

/// One layer's keys and values, with a row for each slot of its [`Lineage`].
pub struct KvCache {
    /// Stored as a vector, since burn may pad the rows of a matrix. `None` only while an engine writes to it.
    pub(crate) values: Option<Tensor<1>>,
    pub(crate) heads: Heads,
    slots: usize,
}

impl KvCache {
    pub fn new(engine: &Engine, heads: Heads, lineage: &Lineage) -> Self {
        let slots = lineage.slots();
        let len = slots * 2 * heads.key_value * heads.size;
        let values = Tensor::empty([len], (&engine.device(), engine.activation_dtype()));
        Self { values: Some(values), heads, slots }
    }

    /// The width of a token's row: its key heads, and then its value heads.
    pub(crate) fn width(&self) -> usize {
        2 * self.heads.key_value * self.heads.size
    }

    pub(crate) fn tensor(&self) -> &Tensor<1> {
        self.values.as_ref().expect("no engine is writing to the cache")
    }

    /// Panics unless `qkv` holds the newest tokens of `lineage`, and the cache has its slots.
    pub(crate) fn assert_fits(&self, qkv: &Tensor<2>, lineage: &Lineage) {
        assert_eq!(qkv.dims(), [lineage.newest, self.heads.qkv_width()], "the shape of `qkv`");
        assert_eq!(self.slots, lineage.slots(), "the cache was made for the lineage");
    }
}

/// Which slots of a KV cache each sequence of a batch sees. All layers with the same window share one.
///
/// A token that several sequences see has one slot, which is reused once none of them can see it any more.
pub struct Lineage {
    window: usize,
    sequences: Vec<Sequence>,
    /// For each slot, how many sequences see it.
    viewers: Vec<u32>,
    free: Vec<u32>,
    /// The number of the newest tokens: all of the prompts at first, and then one for each sequence.
    newest: usize,
    stores: Vec<[u32; 2]>,
    /// A GPU's copy, which the first layer of a step uploads for all.
    pub(crate) uploaded: OnceLock<Tensor<1, Int>>,
}

struct Sequence {
    /// The slots of its tokens, oldest first.
    slots: Vec<u32>,
    /// How many of `slots` have left the window.
    forgotten: usize,
}

impl Sequence {
    fn seen(&self) -> &[u32] {
        &self.slots[self.forgotten..]
    }
}

impl Lineage {
    /// Sequences that continue the tokens `tips` of `prompts`, each by at most `steps` tokens.
    pub fn new(prompts: &Layout, tips: &[u32], window: Option<usize>, steps: usize) -> Self {
        let (window, parents) = (window.unwrap_or(usize::MAX), prompts.parents());
        // The prompt's tokens that the first new token sees, nearest first.
        let ancestors = |tip: u32| {
            let count = (prompts.position()[tip as usize] as usize + 1).min(window - 1);
            iter::successors(Some(tip), |&token| Some(parents[token as usize])).take(count)
        };
        // For each token of the prompts, the number of steps that see it.
        let mut lifetimes = vec![0; prompts.tokens()];
        for (distance, token) in tips.iter().flat_map(|&tip| ancestors(tip).enumerate()) {
            lifetimes[token as usize] = steps.min(window - 1 - distance).max(lifetimes[token as usize]);
        }
        let stored = (0..).zip(&lifetimes).filter(|(_, lifetime)| **lifetime > 0);
        let stores = Vec::from_iter(stored.zip(0..).map(|((token, _), slot)| [token, slot]));
        let mut slot_of = vec![None; prompts.tokens()];
        stores.iter().for_each(|&[token, slot]| slot_of[token as usize] = Some(slot));

        let mut viewers = vec![0; most_slots(&lifetimes, tips.len(), window, steps)];
        let sequence = |&tip: &u32| {
            let mut slots = Vec::from_iter(ancestors(tip).filter_map(|token| slot_of[token as usize]));
            slots.reverse();
            slots.iter().for_each(|&slot| viewers[slot as usize] += 1);
            Sequence { slots, forgotten: 0 }
        };
        let sequences = tips.iter().map(sequence).collect();
        let free = (stores.len() as u32..viewers.len() as u32).rev().collect();
        Self { window, sequences, viewers, free, newest: prompts.tokens(), stores, uploaded: OnceLock::new() }
    }

    /// The rows of a cache.
    pub fn slots(&self) -> usize {
        self.viewers.len()
    }

    /// The sequences that have not ended.
    pub fn sequences(&self) -> usize {
        self.sequences.len()
    }

    /// Ends each sequence whose entry in `goes_on` is false, and adds a token to each of the others.
    pub fn advance(&mut self, goes_on: &[bool]) {
        assert_eq!(goes_on.len(), self.sequences.len(), "an entry for each sequence");
        let mut goes_on = goes_on.iter();
        self.sequences.retain_mut(|sequence| {
            let goes_on = goes_on.next() == Some(&true);
            let leaving = sequence.seen().len().saturating_sub(if goes_on { self.window - 1 } else { 0 });
            for &slot in &sequence.seen()[..leaving] {
                self.viewers[slot as usize] -= 1;
                self.free.extend((self.viewers[slot as usize] == 0).then_some(slot));
            }
            sequence.forgotten += leaving;
            goes_on
        });
        self.stores.clear();
        for (row, sequence) in (0..).zip(&mut self.sequences) {
            let slot = self.free.pop().expect("a lineage advances by no more steps than it was made for");
            self.viewers[slot as usize] = 1;
            sequence.slots.push(slot);
            self.stores.push([row, slot]);
        }
        (self.newest, self.uploaded) = (self.sequences.len(), OnceLock::new());
    }

    /// Each of the newest tokens that is to be stored: its row in `qkv`, and its slot.
    pub(crate) fn stores(&self) -> &[[u32; 2]] {
        &self.stores
    }

    /// The slots that the newest token of `sequence` sees, oldest first. The last is its own.
    pub(crate) fn seen_by(&self, sequence: usize) -> &[u32] {
        self.sequences[sequence].seen()
    }
}

/// The most slots in use at any step, if no sequence ends early. At least one, since no buffer may be empty.
fn most_slots(lifetimes: &[usize], sequences: usize, window: usize, steps: usize) -> usize {
    let mut expiring = BTreeMap::<usize, usize>::new();
    lifetimes.iter().for_each(|&lifetime| *expiring.entry(lifetime).or_default() += 1);
    let mut of_prompts = lifetimes.len();
    let in_use = (1..=steps.min(window)).map(|step| {
        of_prompts -= expiring.get(&(step - 1)).unwrap_or(&0);
        of_prompts + sequences * step
    });
    in_use.fold(1, usize::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::random::Random;

    #[test]
    fn a_window_stores_only_what_it_sees_and_a_prefix_is_stored_once() {
        let prompts = Layout::from_positions((0..100).chain(98..100).collect());
        let slots = |window, steps| Lineage::new(&prompts, &[99, 101], window, steps).slots();
        assert_eq!(slots(None, 50), 102 + 2 * 50);
        assert_eq!(slots(Some(10), 50), 2 * 10);
        assert_eq!(slots(Some(10), 1), 7 + 2 * 3);
    }

    /// Follows which token each slot holds, beside each sequence's whole list of tokens.
    #[test]
    fn each_sequence_sees_its_own_last_tokens_however_slots_are_reused() {
        for seed in 0..200 {
            let mut random = Random::new(seed);
            let (prompts, steps) = (random.forest(120), random.below(40));
            let (tips, window) = (random.indices(5, 120), (seed % 4 > 0).then(|| 1 + random.below(30)));
            let mut lineage = Lineage::new(&prompts, &tips, window, steps);
            let mut held = vec![usize::MAX; lineage.slots()];
            lineage.stores().iter().for_each(|&[row, slot]| held[slot as usize] = row as usize);
            let prompt = |&tip: &u32| (0..120).filter(|&key| prompts.sees(tip as usize, key, None)).collect();
            let mut texts: Vec<Vec<usize>> = tips.iter().map(prompt).collect();
            for step in 1..=steps {
                let goes_on = Vec::from_iter(texts.iter().map(|_| random.below(50) > 0));
                lineage.advance(&goes_on);
                texts = texts.into_iter().zip(goes_on).filter_map(|(text, on)| on.then_some(text)).collect();
                for &[row, slot] in lineage.stores() {
                    held[slot as usize] = 1000 * step + row as usize;
                    texts[row as usize].push(held[slot as usize]);
                }
                for (sequence, text) in texts.iter().enumerate() {
                    let seen = lineage.seen_by(sequence).iter().map(|&slot| held[slot as usize]);
                    let first = window.map_or(0, |window| text.len().saturating_sub(window));
                    assert_eq!(Vec::from_iter(seen), text[first..], "seed {seed}, step {step}");
                }
            }
        }
    }
}
