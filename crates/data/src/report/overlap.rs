//! Detects contamination: requests of an evaluation that are also in the training data.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::util::similarity::MIN_JACCARD;
use crate::{DataError, Phrasing, Prepared, Split};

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

/// A prefix filter for similarity search: near-duplicates share one of their rarest bigrams, so common ones, such as
/// "what is", are never looked up.
struct PrefixFilter {
    /// The requests to look for. Each becomes `None` once it has been found.
    requests: Vec<Option<Phrasing>>,
    frequencies: HashMap<u64, usize>,
    holders: HashMap<u64, Vec<usize>>,
}

impl PrefixFilter {
    fn new(requests: &[&str]) -> Self {
        let requests = Vec::from_iter(requests.iter().map(|request| Phrasing::of(request)));
        let mut filter = Self { requests: Vec::new(), frequencies: HashMap::new(), holders: HashMap::new() };
        requests
            .iter()
            .flat_map(Phrasing::pairs)
            .for_each(|&pair| *filter.frequencies.entry(pair).or_default() += 1);
        for (number, request) in requests.into_iter().enumerate() {
            filter
                .rarest(&request)
                .into_iter()
                .for_each(|pair| filter.holders.entry(pair).or_default().push(number));
            filter.requests.push(Some(request));
        }
        filter
    }

    /// The rarest bigrams of `phrasing`: one more of them than a near-duplicate can lack.
    fn rarest(&self, phrasing: &Phrasing) -> Vec<u64> {
        let mut pairs = phrasing.pairs().to_vec();
        pairs.sort_by_cached_key(|pair| (self.frequencies.get(pair), *pair));
        pairs.truncate(pairs.len() - (MIN_JACCARD * pairs.len() as f64) as usize + 1);
        pairs
    }

    fn take_near_copies(&mut self, trained: &Phrasing) -> Vec<usize> {
        let mut taken = Vec::new();
        for pair in self.rarest(trained) {
            let Some(holders) = self.holders.get_mut(&pair) else { continue };
            holders.retain(|&number| {
                let request = &mut self.requests[number];
                taken.extend(request.take_if(|request| request.is_near_copy_of(trained)).map(|_| number));
                request.is_some()
            });
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_filter_finds_what_comparing_all_finds(
            requests in prop::collection::vec("([abc] ){0,12}", 1..40), trained in "([abc] ){0,12}"
        ) {
            let requests = Vec::from_iter(requests.iter().map(String::as_str));
            let trained = Phrasing::of(&trained);
            let mut found = PrefixFilter::new(&requests).take_near_copies(&trained);
            found.sort_unstable();
            let all = (0..requests.len()).filter(|&number| Phrasing::of(requests[number]).is_near_copy_of(&trained));
            prop_assert_eq!(found, Vec::from_iter(all));
        }
    }
}
