//! A prefix filter for similarity search: near-duplicates share one of their rarest bigrams, so common ones, such as
//! "what is", are never looked up.

use std::collections::HashMap;

use super::similarity::{MIN_JACCARD, Phrasing};

pub struct PrefixFilter {
    /// The requests to look for. Each becomes `None` once it has been found.
    requests: Vec<Option<Phrasing>>,
    frequencies: HashMap<u64, usize>,
    holders: HashMap<u64, Vec<usize>>,
}

impl PrefixFilter {
    pub fn new(requests: &[&str]) -> Self {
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

    pub fn has_near_copy_of(&self, other: &Phrasing) -> bool {
        let holders = self.rarest(other).into_iter().filter_map(|pair| self.holders.get(&pair)).flatten();
        holders
            .filter_map(|&number| self.requests[number].as_ref())
            .any(|request| request.is_near_copy_of(other))
    }

    /// The places of the requests that `trained` is a near-copy of. Each is found only once.
    pub fn take_near_copies(&mut self, trained: &Phrasing) -> Vec<usize> {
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
            let mut filter = PrefixFilter::new(&requests);
            let (has_any, mut found) = (filter.has_near_copy_of(&trained), filter.take_near_copies(&trained));
            prop_assert_eq!(has_any, !found.is_empty());
            found.sort_unstable();
            let all = (0..requests.len()).filter(|&number| Phrasing::of(requests[number]).is_near_copy_of(&trained));
            prop_assert_eq!(found, Vec::from_iter(all));
        }
    }
}
