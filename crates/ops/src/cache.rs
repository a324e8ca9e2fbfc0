//! The KV cache: what generation keeps of the tokens so far.

use burn::tensor::Tensor;

use crate::{Engine, Heads, Layout};

/// One layer's keys and values: a row for each token, in the order in which they came.
pub struct KvCache {
    /// Stored as a vector, since burn may pad the rows of a matrix. `None` only while an engine writes to it.
    pub(crate) values: Option<Tensor<1>>,
    pub(crate) heads: Heads,
    capacity: usize,
    len: usize,
}

impl KvCache {
    pub fn new(engine: &Engine, heads: Heads, capacity: usize) -> Self {
        let len = capacity * 2 * heads.key_value * heads.size;
        let values = Tensor::empty([len], (&engine.device(), engine.activation_dtype()));
        Self { values: Some(values), heads, capacity, len: 0 }
    }

    /// The width of a token's row: its key heads, and then its value heads.
    pub(crate) fn width(&self) -> usize {
        2 * self.heads.key_value * self.heads.size
    }

    pub(crate) fn tensor(&self) -> &Tensor<1> {
        self.values.as_ref().expect("no engine is writing to the cache")
    }

    /// Makes room for the tokens of `qkv`, and returns the index of the first value to write.
    pub(crate) fn claim(&mut self, qkv: &Tensor<2>) -> usize {
        let ([tokens, width], first) = (qkv.dims(), self.len * self.width());
        assert_eq!(width, self.heads.query * self.heads.size + self.width(), "the width of `qkv`");
        self.len += tokens;
        assert!(self.len <= self.capacity, "the cache holds only {} tokens", self.capacity);
        first
    }

    /// The row of the first of `queries` newest tokens.
    pub(crate) fn first_of_newest(&self, queries: usize, lineage: &Lineage) -> usize {
        assert_eq!(self.len, lineage.parents.len(), "the lineage is of the cached tokens");
        self.len - queries
    }
}

/// The forest of the cached tokens. Unlike a [`Layout`], it can grow at any token.
pub struct Lineage {
    /// Each token's parent. A root stands for itself.
    pub(crate) parents: Vec<u32>,
    positions: Vec<u32>,
}

impl Lineage {
    pub fn of(layout: &Layout) -> Self {
        Self { parents: layout.parents(), positions: layout.position().to_vec() }
    }

    /// Adds a token, and returns its row.
    pub fn grow(&mut self, parent: u32) -> u32 {
        self.positions.push(self.position(parent) + 1);
        self.parents.push(parent);
        self.parents.len() as u32 - 1
    }

    pub fn position(&self, token: u32) -> u32 {
        self.positions[token as usize]
    }

    /// How many tokens `token` sees, itself included.
    pub(crate) fn reach(&self, token: usize, window: Option<usize>) -> usize {
        (self.positions[token] as usize + 1).min(window.unwrap_or(usize::MAX))
    }

    /// The tokens that `token` sees, from itself backwards.
    pub(crate) fn seen_by(&self, token: usize, window: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(token), |&token| Some(self.parents[token] as usize))
            .take(self.reach(token, window))
    }
}
