//! One head of some tokens, copied to memory of its own.

use std::ops::Range;

use super::QUERIES;
use crate::cpu::{
    Isa,
    buffer::Buffer,
    matmul::{Kernel, MAX_LANES, Panels, View, ViewMut, transpose},
};

/// `[tokens, head size]`
pub(super) struct HeadRows {
    values: Buffer,
    shape: [usize; 2],
    stride: usize,
}

impl HeadRows {
    pub(super) fn new(shape @ [tokens, size]: [usize; 2], fill: impl Fn(usize, &mut [f32])) -> Self {
        // An odd number of cache lines, so that a column does not crowd into a few cache sets.
        let stride = (size.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let mut values = Buffer::zeroed(tokens * stride);
        values.chunks_mut(stride).enumerate().for_each(|(token, row)| fill(token, &mut row[..size]));
        Self { values, shape, stride }
    }

    pub(super) fn row(&self, token: usize) -> &[f32] {
        &self.values[token * self.stride..][..self.shape[1]]
    }

    pub(super) fn view(&self, tokens: &Range<usize>) -> View<'_> {
        View::new(&self.values, self.shape, self.stride).rows(tokens.clone())
    }

    pub(super) fn view_mut(&mut self, tokens: &Range<usize>) -> ViewMut<'_> {
        ViewMut::new(
            &mut self.values[tokens.start * self.stride..],
            [tokens.len(), self.shape[1]],
            self.stride,
        )
    }

    pub(super) fn panels(&self, kernel: Kernel) -> Panels<'_> {
        kernel.unpacked(&self.values, self.stride)
    }

    /// `[head size, QUERIES]`, zero past the last token.
    pub(super) fn to_lanes(&self, isa: Isa) -> Buffer {
        let [tokens, size] = self.shape;
        let mut lanes = Buffer::zeroed(size * QUERIES);
        transpose(isa, self.view(&(0..tokens)), ViewMut::new(&mut lanes, [size, tokens], QUERIES));
        lanes
    }
}
