//! Which tokens of a row see which.

use std::sync::Arc;

/// A forest of tokens in depth-first order. Each token sees itself and its ancestors.
///
/// Packed examples are trees without branches; examples with a common prefix share it.
#[derive(Clone, Debug)]
pub struct Layout {
    position: Arc<[u32]>,
    end: Arc<[u32]>,
}

impl Layout {
    /// Depths in depth-first order determine the forest: a token's parent is the nearest earlier
    /// token whose position is one less.
    ///
    /// # Panics
    /// If a token has no such parent.
    pub fn from_positions(position: Vec<u32>) -> Self {
        let mut end = vec![position.len() as u32; position.len()];
        let mut path: Vec<usize> = Vec::new();
        for (token, &depth) in position.iter().enumerate() {
            assert!(depth as usize <= path.len(), "token {token} at position {depth} has no parent");
            for closed in path.drain(depth as usize..) {
                end[closed] = token as u32;
            }
            path.push(token);
        }
        Self { position: position.into(), end: end.into() }
    }

    pub fn tokens(&self) -> usize {
        self.position.len()
    }

    /// Each token's place in its own example.
    pub fn position(&self) -> &[u32] {
        &self.position
    }

    /// For each token, one past the last token that descends from it.
    pub(crate) fn end(&self) -> &[u32] {
        &self.end
    }

    /// For each token, the one before it in its example. A root stands for itself.
    pub(crate) fn parents(&self) -> Vec<u32> {
        let mut path = Vec::new();
        let parent = |(token, &depth): (u32, &u32)| {
            path.truncate(depth as usize);
            path.push(token);
            path[depth.saturating_sub(1) as usize]
        };
        (0..).zip(self.position.iter()).map(parent).collect()
    }

    pub(crate) fn sees(&self, query: usize, key: usize, window: Option<usize>) -> bool {
        (key..self.end[key] as usize).contains(&query)
            && window.is_none_or(|window| ((self.position[query] - self.position[key]) as usize) < window)
    }

    /// How many (query, key) pairs attention must compute.
    pub fn visible_pairs(&self, window: Option<usize>) -> u64 {
        self.position.iter().map(|&at| (at as usize + 1).min(window.unwrap_or(usize::MAX)) as u64).sum()
    }
}
