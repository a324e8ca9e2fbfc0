//! One head of some tokens, copied to memory of its own.

use std::ops::Range;

use super::QUERIES;
use crate::cpu::{
    buffer::Buffer,
    matmul::{Kernel, MAX_LANES, Packed, Right, View},
};

/// `[tokens, head size]`
pub(super) struct HeadRows {
    values: Buffer,
    shape: [usize; 2],
    stride: usize,
}

impl HeadRows {
    /// A row takes an odd number of cache lines, so that a column does not crowd into a few cache sets.
    pub(super) fn stride(head_size: usize) -> usize {
        (head_size.div_ceil(MAX_LANES) | 1) * MAX_LANES
    }

    fn zeroed(shape @ [tokens, size]: [usize; 2]) -> Self {
        let stride = Self::stride(size);
        Self { values: Buffer::zeroed(tokens * stride), shape, stride }
    }

    /// A row for each lane. `fill` gets those that have a query, with its number in `queries`.
    pub(super) fn of_lanes(queries: Range<usize>, size: usize, fill: impl Fn(usize, &mut [f32])) -> Self {
        let mut rows = Self::zeroed([QUERIES, size]);
        queries
            .zip(rows.values.chunks_mut(rows.stride))
            .for_each(|(query, row)| fill(query, &mut row[..size]));
        rows
    }

    pub(super) fn row(&self, token: usize) -> &[f32] {
        &self.values[token * self.stride..][..self.shape[1]]
    }

    /// The first `tokens` as a right factor.
    pub(super) fn packed(&self, kernel: Kernel, tokens: usize) -> Packed {
        kernel.pack(&Right::new(&self.view(), 0..tokens, 0..self.shape[1]))
    }

    /// As a right factor with a column for each token.
    pub(super) fn packed_transposed(&self, kernel: Kernel) -> Packed {
        kernel.pack(&Right::new(&self.view(), 0..self.shape[0], 0..self.shape[1]).transposed())
    }

    fn view(&self) -> View<'_> {
        View::new(&self.values, self.shape, self.stride)
    }
}
