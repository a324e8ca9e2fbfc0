//! Chooses the examples that are held out.

use sha2::{Digest, Sha256};

use crate::{Example, Split};

/// Holds out the nearest whole number to `share` of the examples, and never all of them.
///
/// They are ranked by a seeded hash of their text, so the choice does not depend on the order of
/// the rows, and stays much the same when rows are added.
pub(crate) fn hold_out(examples: &mut [Example], share: f64, seed: u64) {
    let count = ((examples.len() as f64 * share).round() as usize).min(examples.len().saturating_sub(1));
    let mut ranked: Vec<_> = examples.iter_mut().collect();
    ranked.sort_by_cached_key(|example| {
        Sha256::new().chain_update(seed.to_le_bytes()).chain_update(&example.text).finalize()
    });
    for example in &mut ranked[..count] {
        example.split = Split::Holdout;
    }
}
