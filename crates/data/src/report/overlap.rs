//! Detects contamination: requests of an evaluation that are also in the training data.

use std::collections::HashSet;

use serde::Serialize;

use crate::{DataError, Phrasing, PrefixFilter, Prepared, Split};

/// A request, and the first training row that holds it or a near-copy.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Overlap {
    pub request: String,
    pub source: String,
    pub row: usize,
}

impl Prepared {
    /// An overlap for each of `requests` that a user also makes in the training data, in the order of `requests`.
    pub fn overlap(&self, requests: &[&str]) -> Result<Vec<Overlap>, DataError> {
        let mut filter = PrefixFilter::new(requests);
        let mut found = vec![None; requests.len()];
        let mut seen = HashSet::new();
        for example in self.examples()? {
            let example = example?;
            if example.split == Split::Holdout {
                continue;
            }
            let conversation = example.conversation();
            for trained in
                conversation.requests().map(Phrasing::of).filter(|trained| seen.insert(trained.hash()))
            {
                for request in filter.take_near_copies(&trained) {
                    let source = example.source.clone();
                    let row = example.row;
                    found[request] = Some(Overlap { request: requests[request].to_owned(), source, row });
                }
            }
        }
        Ok(found.into_iter().flatten().collect())
    }
}
