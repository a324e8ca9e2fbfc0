//! Hashes and random numbers that depend on a row's content, not on its position, and are the same in every release.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Hashes bytes with FNV-1a, and then [`mix`].
pub(crate) fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    mix(bytes
        .into_iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
}

/// SplitMix64's step.
pub(crate) fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// The sort key of `key` in the random order that `seed` gives for one `purpose`.
pub(crate) fn rank(seed: u64, purpose: &str, key: u64) -> u64 {
    mix(mix(seed) ^ hash(purpose.bytes()) ^ key)
}

/// A seeded generator that uses only ChaCha's raw stream, since a library's ranges and shuffles may change.
pub(crate) struct SeededRng(ChaCha8Rng);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    pub fn chance(&mut self, share: f64) -> bool {
        ((self.0.next_u64() >> 11) as f64) < share * (1u64 << 53) as f64
    }

    /// The items in random order. Taking a few of many costs little.
    pub fn shuffled<T>(&mut self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let mut items = Vec::from_iter(items);
        std::iter::from_fn(move || (!items.is_empty()).then(|| items.swap_remove(self.below(items.len()))))
    }
}
