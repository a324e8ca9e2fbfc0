//! Text similarity, for finding near-duplicates: conversations in which the user says nearly the same.
//!
//! The measure is the Jaccard similarity of word bigrams. System prompts and tools do not count, since unrelated rows
//! share them.

use tooltune_chat::Conversation;

use crate::util::seeded::{hash, mix};

/// The Jaccard similarity from which two texts are near-duplicates.
pub(crate) const MIN_JACCARD: f64 = 0.65;
/// The length of a MinHash signature. It estimates the Jaccard similarity to within about 0.05.
pub(crate) const SIGNATURE_LEN: usize = 96;
/// A first request of this many words is more than a greeting, so rows that share it are near-duplicates.
const MIN_DISTINCTIVE_WORDS: usize = 8;

/// The sorted hashes of a text's word bigrams, ignoring case. The start and the end of the text count as words.
fn bigrams(text: &str) -> Vec<u64> {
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

/// The word bigrams of a text, for comparing it with other texts.
#[derive(PartialEq, Eq, Hash)]
pub struct Phrasing(Vec<u64>);

impl Phrasing {
    pub fn of(text: &str) -> Self {
        Self(bigrams(text))
    }

    pub(crate) fn pairs(&self) -> &[u64] {
        &self.0
    }

    pub(crate) fn hash(&self) -> u64 {
        hash_pairs(&self.0)
    }

    /// The Jaccard similarity of the two texts' bigrams, from 0 to 1.
    pub fn likeness(&self, other: &Self) -> f64 {
        let shared = self.0.iter().filter(|pair| other.0.binary_search(pair).is_ok()).count();
        shared as f64 / (self.0.len() + other.0.len() - shared) as f64
    }

    pub fn is_near_copy_of(&self, other: &Self) -> bool {
        self.likeness(other) >= MIN_JACCARD
    }
}

/// The hashes by which a conversation's near-duplicates are found.
pub(crate) struct MinHash {
    /// The MinHash signature of the user's messages. `None` if there are none.
    pub signature: Option<[u16; SIGNATURE_LEN]>,
    /// A hash of the first request, if it is more than a greeting.
    pub first_request: Option<u64>,
}

impl MinHash {
    pub fn of(conversation: &Conversation) -> Self {
        let requests: Vec<_> = conversation.requests().map(bigrams).collect();
        let least = |number: usize| {
            let factor = mix(number as u64) | 1;
            let hashes = requests.iter().flatten().map(|pair| pair.wrapping_mul(factor));
            hashes.min().map_or(0, |least| mix(least) as u16)
        };
        let first = requests.first().filter(|pairs| pairs.len() > MIN_DISTINCTIVE_WORDS);
        Self {
            signature: (!requests.is_empty()).then(|| std::array::from_fn(least)),
            first_request: first.map(|pairs| hash_pairs(pairs)),
        }
    }
}
