//! Attention over a forest, a tile of scores at a time.
//!
//! Tiles are held transposed, `[keys, queries]`: keys and values are then left factors, which need no
//! packing and may start anywhere. The backward pass computes each tile again, from the saved log of
//! the softmax's denominator.

mod softmax;
mod tiles;

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Cpu, Isa,
    buffer::Buffer,
    host::{Host, Saved},
    math,
    matmul::{Kernel, MAX_LANES, TILE_ROWS, View, ViewMut, Write, transpose},
};
use crate::{Heads, Layout};
use tiles::Block;

const QUERIES: usize = 64;
const KEYS: usize = 16 * TILE_ROWS;
/// The backward pass is split into at least about this many tasks, however many threads there are.
const BACKWARD_TASKS: usize = 16;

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
        output.clone().record([input], || {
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

/// One head of some tokens, `[tokens, head size]`, in memory of its own.
struct HeadRows {
    values: Buffer,
    shape: [usize; 2],
    stride: usize,
}

impl HeadRows {
    fn new(shape @ [tokens, size]: [usize; 2], fill: impl Fn(usize, &mut [f32])) -> Self {
        // An odd number of cache lines, so that a column does not crowd into a few cache sets.
        let stride = (size.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let mut values = Buffer::zeroed(tokens * stride);
        values.chunks_mut(stride).enumerate().for_each(|(token, row)| fill(token, &mut row[..size]));
        Self { values, shape, stride }
    }

    fn row(&self, token: usize) -> &[f32] {
        &self.values[token * self.stride..][..self.shape[1]]
    }

    fn view(&self, tokens: &Range<usize>) -> View<'_> {
        View::new(&self.values, self.shape, self.stride).rows(tokens.clone())
    }

    fn view_mut(&mut self, tokens: &Range<usize>) -> ViewMut<'_> {
        ViewMut::new(
            &mut self.values[tokens.start * self.stride..],
            [tokens.len(), self.shape[1]],
            self.stride,
        )
    }

    /// `[head size, QUERIES]`, zero past the last token.
    fn to_lanes(&self, isa: Isa) -> Buffer {
        let [tokens, size] = self.shape;
        let mut lanes = Buffer::zeroed(size * QUERIES);
        transpose(isa, self.view(&(0..tokens)), ViewMut::new(&mut lanes, [size, tokens], QUERIES));
        lanes
    }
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

    /// Returns the output, and the log of the softmax's denominator by head and block.
    fn forward(&self) -> (Host, Vec<Lanes>) {
        let (shared, width) = (self.keys_and_values(), self.heads.query * self.heads.size);
        let mut output = Buffer::dirty(self.tokens * width);
        let tasks = self.rectangles(&mut output, width).into_par_iter().with_max_len(1);
        let log_sums = tasks
            .map(|(head, block, out)| self.forward_block(&shared, head, &self.blocks[block], out))
            .collect();
        (Host::new(output, [self.tokens, width]), log_sums)
    }

    fn forward_block(&self, shared: &[HeadRows], head: usize, block: &Block, out: ViewMut) -> Lanes {
        let (isa, kernel, size) = (self.isa, Kernel::f32(self.isa), self.heads.size);
        let (k, v) = (&shared[self.group(head)], &shared[self.heads.key_value + self.group(head)]);
        let q = self.head(head, block.queries.clone(), self.scale).to_lanes(isa);
        let (mut scores, mut output) = (Buffer::dirty(KEYS * QUERIES), Buffer::zeroed(size * QUERIES));
        let mut running = softmax::Running::new();
        for keys in &block.key_tiles {
            kernel.product(
                k.view(keys),
                kernel.unpacked(&q, QUERIES),
                tile(&mut scores, keys.len()),
                Write::Replace,
            );
            block.hide(isa, keys.clone(), lanes(&mut scores, keys.len()));
            softmax::absorb(isa, lanes(&mut scores, keys.len()), &mut running, lanes(&mut output, size));
            let weights = kernel.unpacked(&scores, QUERIES);
            kernel.product(v.view(keys).transposed(), weights, tile(&mut output, size), Write::Add);
        }
        // The largest score adds one, so only a lane without a query is raised here.
        let sum = running.sum.map(|sum| if sum == 0.0 { 1.0 } else { sum });
        softmax::scale_lanes(isa, lanes(&mut output, size), &sum.map(f32::recip));
        transpose(isa, View::new(&output, [size, block.queries.len()], QUERIES), out);
        std::array::from_fn(|lane| running.largest[lane] + sum[lane].ln())
    }

    /// Each task owns some blocks of one query head, and sums its own gradients of keys and values.
    fn backward(&self, output: &Saved, log_sums: &[Lanes], dy: &Host) -> Host {
        let Heads { query, key_value, size } = self.heads;
        let (shared, width) = (self.keys_and_values(), self.qkv.cols);
        let mut gradient = Buffer::dirty(self.tokens * width);

        // Late blocks cost the most, so the blocks are dealt out back and forth.
        let hands = BACKWARD_TASKS.div_ceil(query).min(self.blocks.len().div_ceil(8));
        let mut tasks: Vec<Vec<_>> = (0..query * hands).map(|_| Vec::new()).collect();
        for (head, block, dq) in self.rectangles(&mut gradient, width) {
            let turn = block % (2 * hands);
            tasks[head * hands + turn.min(2 * hands - 1 - turn)].push((block, dq));
        }
        let run = |(task, blocks): (usize, Vec<(usize, ViewMut)>)| {
            let head = task / hands;
            let kv = [&shared[self.group(head)], &shared[key_value + self.group(head)]];
            let mut sums = [(); 2].map(|()| HeadRows::new([self.tokens, size], |_, _| ()));
            for (index, dq) in blocks {
                let block = &self.blocks[index];
                let upstream =
                    Upstream::new(self, head, block, output, dy, &log_sums[head * self.blocks.len() + index]);
                self.backward_block(head, block, &upstream, kv, &mut sums, dq);
            }
            sums
        };
        let sums: Vec<[HeadRows; 2]> = tasks.into_par_iter().enumerate().with_max_len(1).map(run).collect();

        gradient.par_chunks_mut(width).enumerate().with_min_len(QUERIES).for_each(|(token, row)| {
            let row = &mut row[query * size..];
            row.fill(0.0);
            for (task, sums) in sums.iter().enumerate() {
                for (kind, sum) in sums.iter().enumerate() {
                    let head = kind * key_value + self.group(task / hands);
                    math::add_scaled(self.isa, &mut row[head * size..], sum.row(token), 1.0);
                }
            }
        });
        Host::new(gradient, [self.tokens, width])
    }

    fn backward_block(
        &self,
        head: usize,
        block: &Block,
        upstream: &Upstream,
        [k, v]: [&HeadRows; 2],
        [dk, dv]: &mut [HeadRows; 2],
        dq_out: ViewMut,
    ) {
        let (isa, kernel, size, count) =
            (self.isa, Kernel::f32(self.isa), self.heads.size, block.queries.len());
        let (q, dy) = (self.head(head, block.queries.clone(), self.scale), &upstream.dy);
        let (q_lanes, dy_lanes) = (q.to_lanes(isa), dy.to_lanes(isa));
        let [mut p, mut ds] = [(); 2].map(|()| Buffer::dirty(KEYS * QUERIES));
        let mut dq = Buffer::zeroed(size * QUERIES);
        for keys in &block.key_tiles {
            let rows = keys.len();
            kernel.product(
                k.view(keys),
                kernel.unpacked(&q_lanes, QUERIES),
                tile(&mut p, rows),
                Write::Replace,
            );
            kernel.product(
                v.view(keys),
                kernel.unpacked(&dy_lanes, QUERIES),
                tile(&mut ds, rows),
                Write::Replace,
            );
            block.hide(isa, keys.clone(), lanes(&mut p, rows));
            softmax::differentiate(
                isa,
                lanes(&mut p, rows),
                lanes(&mut ds, rows),
                upstream.log_sum,
                &upstream.mean,
            );

            for (left, right, sum) in [(&p, dy, &mut *dv), (&ds, &q, &mut *dk)] {
                let right = kernel.unpacked(&right.values, right.stride);
                kernel.product(
                    View::new(left, [rows, count], QUERIES),
                    right,
                    sum.view_mut(keys),
                    Write::Add,
                );
            }
            kernel.product(
                k.view(keys).transposed(),
                kernel.unpacked(&ds, QUERIES),
                tile(&mut dq, size),
                Write::Add,
            );
        }
        math::scale(isa, &mut dq, self.scale);
        transpose(isa, View::new(&dq, [size, count], QUERIES), dq_out);
    }
}

/// What the backward pass knows of one block of one head before it visits any key.
struct Upstream<'a> {
    dy: HeadRows,
    /// `dy · output`, which is the weighted mean of the weights' gradients.
    mean: Lanes,
    log_sum: &'a Lanes,
}

impl<'a> Upstream<'a> {
    fn new(
        attention: &Attention,
        head: usize,
        block: &Block,
        output: &Saved,
        dy: &Host,
        log_sum: &'a Lanes,
    ) -> Self {
        let (size, first) = (attention.heads.size, block.queries.start);
        let dy = HeadRows::new([block.queries.len(), size], |lane, row| {
            row.copy_from_slice(&dy.row(first + lane)[head * size..][..size]);
        });
        let (mut mean, mut row) = ([0.0; QUERIES], vec![0.0; size]);
        for (lane, mean) in mean.iter_mut().enumerate().take(block.queries.len()) {
            output.read(first + lane, head * size, &mut row);
            *mean = math::dot(attention.isa, &row, dy.row(lane));
        }
        Self { dy, mean, log_sum }
    }
}
