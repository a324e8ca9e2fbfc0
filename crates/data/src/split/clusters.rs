//! Clusters near-duplicate rows, by locality-sensitive hashing of their MinHash signatures.

use std::collections::HashMap;

use crate::build::record::RowStats;
use crate::util::similarity::{MIN_JACCARD, SIGNATURE_LEN};

/// Rows are compared if this many consecutive values of their signatures agree. Near-duplicates almost surely have such
/// a band.
const BAND_LEN: usize = 3;
/// A row is compared with at most this many earlier rows of its bucket, so that the work stays linear.
const MOST_CANDIDATES: usize = 8;

fn are_near_duplicates(a: &[u16; SIGNATURE_LEN], b: &[u16; SIGNATURE_LEN]) -> bool {
    a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 >= MIN_JACCARD * SIGNATURE_LEN as f64
}

/// Groups near-duplicates, rows with the same first request, and rows of which one is a prefix of the other. A cluster
/// is a list of indices into `rows`.
pub(crate) fn clusters(rows: &[&RowStats]) -> Vec<Vec<usize>> {
    let mut sets = DisjointSets::new(rows.len());
    // Visit the rows by hash, so that the result does not depend on their order.
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|&row| rows[row].content_hash());

    let wholes: HashMap<_, _> = order.iter().map(|&row| (rows[row].content_hash(), row)).collect();
    let mut first_requests = HashMap::new();
    for &row in &order {
        for &prefix in rows[row].prefix_hashes.iter().filter_map(|prefix| wholes.get(prefix)) {
            sets.join(row, prefix);
        }
        if let Some(request) = rows[row].minhash.first_request {
            sets.join(row, *first_requests.entry(request).or_insert(row));
        }
    }

    let signatures: Vec<_> =
        order.iter().filter_map(|&row| Some((row, rows[row].minhash.signature.as_ref()?))).collect();
    for band in (0..SIGNATURE_LEN).step_by(BAND_LEN) {
        let key = |signature: &[u16; SIGNATURE_LEN]| {
            signature[band..][..BAND_LEN].iter().fold(0, |key, &least| key << 16 | u64::from(least))
        };
        let mut keyed: Vec<_> =
            signatures.iter().enumerate().map(|(at, (_, signature))| (key(signature), at)).collect();
        keyed.sort_unstable();
        for bucket in keyed.chunk_by(|a, b| a.0 == b.0) {
            for (place, &(_, at)) in bucket.iter().enumerate() {
                for &(_, candidate) in &bucket[place.saturating_sub(MOST_CANDIDATES)..place] {
                    let (row, signature) = signatures[at];
                    let (candidate, theirs) = signatures[candidate];
                    if sets.root(row) != sets.root(candidate) && are_near_duplicates(signature, theirs) {
                        sets.join(row, candidate);
                    }
                }
            }
        }
    }

    let mut clusters = vec![Vec::new(); rows.len()];
    order.into_iter().for_each(|row| clusters[sets.root(row)].push(row));
    clusters.retain(|cluster| !cluster.is_empty());
    clusters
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
