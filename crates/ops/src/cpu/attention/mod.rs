//! Attention over a forest, a tile of scores at a time.
//!
//! Tiles are held transposed, `[keys, queries]`: keys and values are then left factors, which need no
//! packing and may start anywhere.

mod backward;
mod forward;
mod head_rows;
mod softmax;
mod tiles;

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Cpu, Isa,
    host::{Host, Saved},
    math,
    matmul::{TILE_ROWS, ViewMut},
};
use crate::{Heads, Layout, Operation};
use head_rows::HeadRows;
use tiles::Block;

const QUERIES: usize = 64;
const KEYS: usize = 16 * TILE_ROWS;

/// One value for each query of a block.
type Lanes = [f32; QUERIES];

impl Cpu {
    pub(super) fn attend(
        self,
        input: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Tensor<2> {
        // Both passes read the saved copy: the weights that the backward pass rebuilds then sum to one.
        let qkv = self.save(&Host::of(&input));
        let blocks = tiles::plan(layout, window);
        let attention = Attention { isa: self.isa, qkv, heads, tokens: layout.tokens(), blocks, scale };
        let (output, log_sums) = attention.forward();
        output.clone().record(Operation::Attention, [input], || {
            let output = self.save(&output);
            move |dy| [Some(attention.backward(&output, &log_sums, &dy))]
        })
    }
}

struct Attention {
    isa: Isa,
    qkv: Saved,
    heads: Heads,
    tokens: usize,
    blocks: Vec<Block>,
    scale: f32,
}

fn lanes(values: &mut [f32], rows: usize) -> &mut [Lanes] {
    &mut values.as_chunks_mut().0[..rows]
}

fn tile(values: &mut [f32], rows: usize) -> ViewMut<'_> {
    ViewMut::new(values, [rows, QUERIES], QUERIES)
}

impl Attention {
    fn head(&self, index: usize, tokens: Range<usize>, factor: f32) -> HeadRows {
        HeadRows::new([tokens.len(), self.heads.size], |token, row| {
            self.qkv.read(tokens.start + token, index * self.heads.size, row);
            math::scale(self.isa, row, factor);
        })
    }

    /// The key heads, then the value heads.
    fn keys_and_values(&self) -> Vec<HeadRows> {
        let heads = self.heads.query..self.heads.query + 2 * self.heads.key_value;
        heads.into_par_iter().map(|index| self.head(index, 0..self.tokens, 1.0)).collect()
    }

    fn group(&self, query_head: usize) -> usize {
        query_head / (self.heads.query / self.heads.key_value)
    }

    /// Cuts the query heads' columns into rectangles: by head, and then by block.
    fn rectangles<'a>(&self, values: &'a mut [f32], stride: usize) -> Vec<(usize, usize, ViewMut<'a>)> {
        let mut all = ViewMut::new(values, [self.tokens, stride], stride);
        let mut rectangles = Vec::new();
        for head in 0..self.heads.query {
            let mut column = all.split_off(1, self.heads.size);
            let blocks = self.blocks.iter().enumerate();
            rectangles
                .extend(blocks.map(|(index, block)| (head, index, column.split_off(0, block.queries.len()))));
        }
        rectangles
    }
}
