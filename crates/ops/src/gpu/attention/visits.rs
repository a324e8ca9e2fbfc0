//! Which tiles of a layout hold a pair that attention must compute.

use crate::Layout;

/// Cuts a row into runs of `size` tokens, and knows which runs see which.
pub(super) struct Runs {
    layout: Layout,
    size: usize,
    window: u32,
    /// For each run, the furthest end of its tokens.
    reach: Vec<usize>,
    /// For each token, the least position in its run up to it.
    shallowest: Vec<u32>,
}

impl Runs {
    pub(super) fn new(layout: &Layout, window: u32, size: usize) -> Self {
        let furthest = |ends: &[u32]| ends.iter().copied().fold(0, u32::max) as usize;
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
            reach: layout.end().chunks(size).map(furthest).collect(),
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

    /// For each block of two runs of queries, the runs of keys that it must visit.
    pub(super) fn keys_of_queries(&self) -> Vec<u32> {
        self.lists(|queries, keys| self.sees(queries, keys))
    }

    /// For each block of two runs of keys, the runs of queries that it must visit.
    pub(super) fn queries_of_keys(&self) -> Vec<u32> {
        self.lists(|keys, queries| self.sees(queries, keys))
    }

    /// Block `i`'s list is `lists[lists[i]..lists[i + 1]]`.
    fn lists(&self, meet: impl Fn(usize, usize) -> bool) -> Vec<u32> {
        let (runs, blocks) = (self.reach.len(), self.reach.len().div_ceil(2));
        let mut lists = vec![blocks as u32 + 1; blocks + 1];
        for block in 0..blocks {
            let visited = |&other: &usize| (2 * block..runs.min(2 * block + 2)).any(|own| meet(own, other));
            lists.extend((0..runs).filter(visited).map(|run| run as u32));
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
}
