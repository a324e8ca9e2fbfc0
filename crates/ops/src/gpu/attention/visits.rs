//! Which tiles of a layout hold a pair that attention must compute.

use crate::Layout;

/// Cuts a row into runs of `size` tokens, and knows which runs see which.
pub(super) struct Runs {
    layout: Layout,
    size: usize,
    window: u32,
    /// For each run, the furthest end of its tokens.
    reach: Vec<usize>,
    /// For each run, the nearest end of its tokens.
    shortest_reach: Vec<usize>,
    /// For each run, the greatest position.
    deepest: Vec<u32>,
    /// For each token, the least position in its run up to it.
    shallowest: Vec<u32>,
}

impl Runs {
    pub(super) fn new(layout: &Layout, window: u32, size: usize) -> Self {
        let greatest = |values: &[u32]| values.iter().copied().fold(0, u32::max);
        let least = |values: &[u32]| values.iter().copied().fold(u32::MAX, u32::min);
        let least_so_far = |least: &mut u32, &position: &u32| {
            *least = position.min(*least);
            Some(*least)
        };
        let shallowest =
            layout.position().chunks(size).flat_map(|run| run.iter().scan(u32::MAX, least_so_far));
        Self {
            layout: layout.clone(),
            size,
            window,
            reach: layout.end().chunks(size).map(|ends| greatest(ends) as usize).collect(),
            shortest_reach: layout.end().chunks(size).map(|ends| least(ends) as usize).collect(),
            deepest: layout.position().chunks(size).map(greatest).collect(),
            shallowest: shallowest.collect(),
        }
    }

    /// Whether run `queries` sees run `keys`. Never wrongly false, and without a window never wrongly true.
    fn sees(&self, queries: usize, keys: usize) -> bool {
        let (first, reach) = (queries * self.size, self.reach[keys]);
        if keys >= queries || reach <= first {
            return keys == queries;
        }
        // Only ancestors of the first query can be seen, and the last of them is the deepest.
        let nearest =
            (keys * self.size..(keys + 1) * self.size).rfind(|&key| self.layout.end()[key] as usize > first);
        let shallowest = self.shallowest[reach.min(first + self.size) - 1];
        nearest.is_some_and(|key| shallowest < self.layout.position()[key] + self.window)
    }

    /// Whether every token of run `queries` sees every token of run `keys`. A short last run never does.
    fn sees_all(&self, queries: usize, keys: usize) -> bool {
        let (first_key, end) = (keys * self.size, (queries + 1) * self.size);
        // The keys are then a chain of ancestors, of which the first is the furthest from any query.
        keys < queries
            && self.shortest_reach[keys] >= end
            && self.deepest[queries] - self.layout.position()[first_key] < self.window
    }

    /// For each block of two runs of queries, the runs of keys that it must visit.
    pub(super) fn keys_of_queries(&self) -> Vec<u32> {
        self.lists(|queries, keys| (queries, keys))
    }

    /// For each block of two runs of keys, the runs of queries that it must visit.
    pub(super) fn queries_of_keys(&self) -> Vec<u32> {
        self.lists(|keys, queries| (queries, keys))
    }

    /// Block `i`'s list is `lists[lists[i]..lists[i + 1]]`. An entry is twice its run's number, plus one if
    /// the tile needs no mask. `pair` orders a block's run and a visited one as queries and keys.
    fn lists(&self, pair: impl Fn(usize, usize) -> (usize, usize)) -> Vec<u32> {
        let (runs, blocks) = (self.reach.len(), self.reach.len().div_ceil(2));
        let mut lists = vec![blocks as u32 + 1; blocks + 1];
        for block in 0..blocks {
            for other in 0..runs {
                let pairs = (2 * block..runs.min(2 * block + 2)).map(|own| pair(own, other));
                if pairs.clone().any(|(queries, keys)| self.sees(queries, keys)) {
                    let whole = pairs.filter(|&(queries, keys)| self.sees_all(queries, keys)).count() == 2;
                    lists.push(2 * other as u32 + u32::from(whole));
                }
            }
            lists[block + 1] = lists.len() as u32;
        }
        lists
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::random::Random;

    fn any_pair(layout: &Layout, window: Option<usize>, queries: usize, keys: usize) -> bool {
        let tokens = |run: usize| 8 * run..layout.tokens().min(8 * run + 8);
        tokens(queries).any(|query| tokens(keys).any(|key| layout.sees(query, key, window)))
    }

    #[test]
    fn no_seen_tile_is_skipped_and_few_unseen_ones_are_visited() {
        for seed in 0..20 {
            let layout = Random::new(seed).forest(403);
            for window in [None, Some(1), Some(1 + seed as usize * 3)] {
                let runs = Runs::new(&layout, window.unwrap_or(403) as u32, 8);
                let (mut seen, mut visited) = (0, 0);
                for (queries, keys) in (0..51).flat_map(|queries| (0..51).map(move |keys| (queries, keys))) {
                    let expected = any_pair(&layout, window, queries, keys);
                    assert!(runs.sees(queries, keys) || !expected, "seed {seed}, runs {queries} and {keys}");
                    seen += usize::from(expected);
                    visited += usize::from(runs.sees(queries, keys));
                }
                let spare = if window.is_some() { seen / 4 } else { 0 };
                assert!(visited <= seen + spare, "seed {seed}, window {window:?}: {visited} for {seen}");
            }
        }
    }

    #[test]
    fn a_tile_goes_unmasked_exactly_when_all_of_its_pairs_are_seen() {
        let mut counts = [0, 0];
        for seed in 0..40 {
            let tokens = 380 + seed as usize;
            let layout = Random::new(seed).forest(tokens);
            for window in [None, Some(1), Some(16 + seed as usize)] {
                let runs = Runs::new(&layout, window.unwrap_or(tokens) as u32, 8);
                let sees = |query, key| query < tokens && key < tokens && layout.sees(query, key, window);
                for (lists, of_queries) in [(runs.keys_of_queries(), true), (runs.queries_of_keys(), false)] {
                    let meet = |own, other| if of_queries { sees(own, other) } else { sees(other, own) };
                    for block in 0..tokens.div_ceil(16) {
                        for &entry in &lists[lists[block] as usize..lists[block + 1] as usize] {
                            let run = entry as usize / 2;
                            let whole = (16 * block..16 * block + 16)
                                .all(|own| (8 * run..8 * run + 8).all(|other| meet(own, other)));
                            assert_eq!(entry % 2 == 1, whole, "seed {seed}, block {block}, run {run}");
                            counts[usize::from(whole)] += 1;
                        }
                    }
                }
            }
        }
        assert!(counts.iter().all(|&count| count > 1000), "{counts:?} masked and whole tiles");
    }
}
