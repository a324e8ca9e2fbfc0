//! Clusters near-duplicate rows, by locality-sensitive hashing of their MinHash signatures.

use std::collections::HashMap;

use crate::build::record::Facts;
use crate::util::similarity::{ALIKE, MINIMA};

/// Rows are compared if this many minima in a row agree. For alike rows, some such band almost surely does.
const BAND: usize = 3;
/// Rows of one band are compared with at most this many earlier ones, so that the work stays linear.
const MOST_RIVALS: usize = 8;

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
