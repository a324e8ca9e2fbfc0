//! Finds near-copies: conversations in which the user says nearly the same.
//!
//! Two texts are as alike as the share of their pairs of neighbouring words that both have. System prompts and
//! tools do not count, since unrelated rows share them.

use std::collections::HashMap;

use tooltune_chat::Conversation;

use crate::ledger::Facts;
use crate::seeded::{hash, mix};

pub(crate) const ALIKE: f64 = 0.65;
/// MinHash estimates the share to within about 0.05 from this many minima.
const MINIMA: usize = 96;
/// Rows are compared if this many minima in a row agree. For alike rows, some such band almost surely does.
const BAND: usize = 3;
/// Rows of one band are compared with at most this many earlier ones, so that the work stays linear.
const MOST_RIVALS: usize = 8;
/// A first request of this many words is no mere greeting, so rows that open with it are near-copies.
const TELLING_WORDS: usize = 8;

/// Sorted hashes of each pair of neighbouring words, in any letter case. The ends count as words.
fn word_pairs(text: &str) -> Vec<u64> {
    let lower = text.to_lowercase();
    // Scripts that are written without spaces get a word for each character.
    let words = lower
        .split_inclusive(|c: char| c >= '\u{2e80}')
        .flat_map(|run| run.split(|c: char| !c.is_alphanumeric()));
    let words = words.filter(|word| !word.is_empty()).map(|word| hash(word.bytes()));
    let words: Vec<_> = [0].into_iter().chain(words).chain([0]).collect();
    let mut pairs: Vec<_> = words.windows(2).map(|pair| mix(pair[0].rotate_left(1) ^ pair[1])).collect();
    pairs.sort_unstable();
    pairs.dedup();
    pairs
}

fn hash_pairs(pairs: &[u64]) -> u64 {
    pairs.iter().fold(0, |all, pair| mix(all ^ pair))
}

/// How something is put, to compare with how other things are.
#[derive(PartialEq, Eq, Hash)]
pub struct Phrasing(Vec<u64>);

impl Phrasing {
    pub fn of(text: &str) -> Self {
        Self(word_pairs(text))
    }

    pub(crate) fn pairs(&self) -> &[u64] {
        &self.0
    }

    pub(crate) fn hash(&self) -> u64 {
        hash_pairs(&self.0)
    }

    /// From 0 to 1.
    pub fn likeness(&self, other: &Self) -> f64 {
        let shared = self.0.iter().filter(|pair| other.0.binary_search(pair).is_ok()).count();
        shared as f64 / (self.0.len() + other.0.len() - shared) as f64
    }

    pub fn is_near_copy_of(&self, other: &Self) -> bool {
        self.likeness(other) >= ALIKE
    }
}

pub(crate) struct Sketch {
    /// `None` if the user says nothing.
    minima: Option<[u16; MINIMA]>,
    first_request: Option<u64>,
}

impl Sketch {
    pub fn of(conversation: &Conversation) -> Self {
        let requests: Vec<_> = conversation.requests().map(word_pairs).collect();
        let least = |number: usize| {
            let factor = mix(number as u64) | 1;
            let hashes = requests.iter().flatten().map(|pair| pair.wrapping_mul(factor));
            hashes.min().map_or(0, |least| mix(least) as u16)
        };
        let first = requests.first().filter(|pairs| pairs.len() > TELLING_WORDS);
        Self {
            minima: (!requests.is_empty()).then(|| std::array::from_fn(least)),
            first_request: first.map(|pairs| hash_pairs(pairs)),
        }
    }
}

fn are_alike(a: &[u16; MINIMA], b: &[u16; MINIMA]) -> bool {
    a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 >= ALIKE * MINIMA as f64
}

/// Parts the rows so that near-copies, and rows that open alike, are together. A family is indices of `rows`.
pub(crate) fn families(rows: &[&Facts]) -> Vec<Vec<usize>> {
    let mut sets = DisjointSets::new(rows.len());
    // In the order of their hashes, so that the order of the rows has no say.
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|&row| rows[row].identity());

    let wholes: HashMap<_, _> = order.iter().map(|&row| (rows[row].identity(), row)).collect();
    let mut first_requests = HashMap::new();
    for &row in &order {
        for &opening in rows[row].openings.iter().filter_map(|opening| wholes.get(opening)) {
            sets.join(row, opening);
        }
        if let Some(request) = rows[row].sketch.first_request {
            sets.join(row, *first_requests.entry(request).or_insert(row));
        }
    }

    let sketches: Vec<_> =
        order.iter().filter_map(|&row| Some((row, rows[row].sketch.minima.as_ref()?))).collect();
    for band in (0..MINIMA).step_by(BAND) {
        let key = |minima: &[u16; MINIMA]| {
            minima[band..][..BAND].iter().fold(0, |key, &least| key << 16 | u64::from(least))
        };
        let mut keyed: Vec<_> =
            sketches.iter().enumerate().map(|(at, (_, minima))| (key(minima), at)).collect();
        keyed.sort_unstable();
        for bucket in keyed.chunk_by(|a, b| a.0 == b.0) {
            for (place, &(_, at)) in bucket.iter().enumerate() {
                for &(_, rival) in &bucket[place.saturating_sub(MOST_RIVALS)..place] {
                    let ((row, minima), (rival, theirs)) = (sketches[at], sketches[rival]);
                    if sets.root(row) != sets.root(rival) && are_alike(minima, theirs) {
                        sets.join(row, rival);
                    }
                }
            }
        }
    }

    let mut families = vec![Vec::new(); rows.len()];
    order.into_iter().for_each(|row| families[sets.root(row)].push(row));
    families.retain(|family| !family.is_empty());
    families
}

/// Union-find: each item's parent.
pub struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(items: usize) -> Self {
        Self(Vec::from_iter(0..items))
    }

    pub fn root(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let root = self.root(a);
        self.0[root] = self.root(b);
    }
}
