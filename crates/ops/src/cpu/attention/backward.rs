//! The backward pass. It computes each tile again, from the saved log of the softmax's denominator.

use std::ops::Range;

use rayon::prelude::*;

use super::{Attention, Block, HeadRows, KEYS, Lanes, QUERIES, Shared, lanes, softmax, tile, tiles};
use crate::{
    Heads,
    cpu::{
        buffer::Buffer,
        host::Host,
        math,
        matmul::{Packed, ShortRows, View, ViewMut, Write, transpose},
        saved::Saved,
    },
};

/// The work is cut into about this many tasks, however many threads there are.
const BACKWARD_TASKS: usize = 16;
/// A head gets one task for this many blocks, at most.
const BLOCKS_PER_TASK: usize = 8;
pub(super) const FACTORS: [Shared; 3] = [Shared::Keys, Shared::Values, Shared::TransposedKeys];

pub(super) fn tasks_per_head(query_heads: usize, blocks: usize) -> usize {
    BACKWARD_TASKS.div_ceil(query_heads).min(blocks.div_ceil(BLOCKS_PER_TASK))
}

impl Attention {
    /// Each task owns some blocks of one query head, and sums its own gradients of keys and values.
    pub(super) fn backward(&self, output: &Saved, log_sums: &[Lanes], dy: &Host) -> Host {
        let Heads { query, key_value, size } = self.heads;
        let (shared, width) = (self.shared(&FACTORS), self.qkv.cols);
        let mut gradient = Buffer::dirty(self.tokens * width);

        // Late blocks cost the most, so the blocks are dealt out back and forth.
        let hands = tasks_per_head(query, self.blocks.len());
        let mut tasks: Vec<Vec<_>> = (0..query * hands).map(|_| Vec::new()).collect();
        for (head, rectangles) in self.rectangles(&mut gradient, width).into_iter().enumerate() {
            for (block, dq) in rectangles.into_iter().enumerate() {
                let turn = block % (2 * hands);
                tasks[head * hands + turn.min(2 * hands - 1 - turn)].push((block, dq));
            }
        }
        let run = |(task, mut blocks): (usize, Vec<(usize, ViewMut)>)| {
            let head = task / hands;
            let kv = [0, 1, 2].map(|kind| &shared[kind][self.group(head)]);
            let log_sums = &log_sums[head * self.blocks.len()..];
            let mut sums = [(); 2].map(|()| KeySums::new(self.tokens, size));
            while !blocks.is_empty() {
                let gang = blocks.drain(..self.gang.min(blocks.len())).map(|(index, dq)| {
                    Visitor::new(self, head, &self.blocks[index], output, dy, &log_sums[index], dq)
                });
                self.backward_gang(gang.collect(), kv, &mut sums);
            }
            sums
        };
        let sums: Vec<[KeySums; 2]> = tasks.into_par_iter().enumerate().with_max_len(1).map(run).collect();

        gradient.par_chunks_mut(KEYS * width).enumerate().for_each(|(cell, rows)| {
            rows.chunks_mut(width).for_each(|row| row[query * size..].fill(0.0));
            for (task, sums) in sums.iter().enumerate() {
                for (kind, sum) in sums.iter().enumerate() {
                    let head = query + kind * key_value + self.group(task / hands);
                    for (row, sum) in rows.chunks_mut(width).zip(sum.rows_of(cell)) {
                        math::add_scaled(self.isa, &mut row[head * size..], sum, 1.0);
                    }
                }
            }
        });
        Host::new(gradient, [self.tokens, width])
    }

    fn backward_gang(
        &self,
        mut gang: Vec<Visitor>,
        [k, v, transposed_k]: [&ShortRows; 3],
        [dk, dv]: &mut [KeySums; 2],
    ) {
        let (isa, size) = (self.isa, self.heads.size);
        let [mut p, mut ds] = [(); 2].map(|()| Buffer::dirty(KEYS * QUERIES));
        let mut differentiated = softmax::Differentiated::new(self.kernel, KEYS);
        for (member, keys) in tiles::by_cell(gang.iter().map(|visitor| visitor.block)) {
            let Visitor { block, q, dy, transposed_q, transposed_dy, mean, log_sum, dq, .. } =
                &mut gang[member];
            let (rows, count) = (keys.len(), block.queries.len());
            k.times(keys.clone(), 0..size, transposed_q.panels(), tile(&mut p, rows), Write::Replace);
            v.times(keys.clone(), 0..size, transposed_dy.panels(), tile(&mut ds, rows), Write::Replace);
            block.hide(isa, keys.clone(), lanes(&mut p, rows));
            let tiles = [lanes(&mut p, rows), lanes(&mut ds, rows)];
            self.weigh(transposed_k, keys, differentiated.set(isa, tiles, [log_sum, mean], count), dq);
            for (left, (right, sum)) in differentiated.left.iter().zip([(dy, &mut *dv), (q, &mut *dk)]) {
                left.times(0..rows, 0..count, right.panels(), sum.view_mut(keys), Write::Add);
            }
        }
        for Visitor { block, mut dq, out, .. } in gang {
            math::scale(isa, &mut dq, self.scale);
            transpose(isa, View::new(&dq, [size, block.queries.len()], QUERIES), out);
        }
    }
}

/// A task's sums for the gradient of the keys or of the values. A cell is zeroed when it is first visited, which
/// brings it into the cache, and one that is never visited costs nothing.
struct KeySums {
    values: Buffer,
    is_visited: Vec<bool>,
    size: usize,
}

impl KeySums {
    fn new(tokens: usize, size: usize) -> Self {
        let values = Buffer::dirty(tokens * HeadRows::stride(size));
        Self { values, is_visited: vec![false; tokens.div_ceil(KEYS)], size }
    }

    /// `keys` lie within a cell.
    fn view_mut(&mut self, keys: &Range<usize>) -> ViewMut<'_> {
        let (cell, stride) = (keys.start / KEYS, HeadRows::stride(self.size));
        if !std::mem::replace(&mut self.is_visited[cell], true) {
            let rest = &mut self.values[cell * KEYS * stride..];
            let len = rest.len().min(KEYS * stride);
            rest[..len].fill(0.0);
        }
        ViewMut::new(&mut self.values[keys.start * stride..], [keys.len(), self.size], stride)
    }

    /// The rows of a cell, or none if it was not visited.
    fn rows_of(&self, cell: usize) -> impl Iterator<Item = &[f32]> {
        let stride = HeadRows::stride(self.size);
        let rows = self.values[cell * KEYS * stride..].chunks(stride);
        rows.take(if self.is_visited[cell] { KEYS } else { 0 }).map(|row| &row[..self.size])
    }
}

/// A block on its way through the keys.
struct Visitor<'a> {
    block: &'a Block,
    q: Packed,
    dy: Packed,
    transposed_q: Packed,
    transposed_dy: Packed,
    /// `dy · output`, which is the weighted mean of the weights' gradients.
    mean: Lanes,
    log_sum: &'a Lanes,
    /// `[head size, QUERIES]`, which ends up in `out`.
    dq: Buffer,
    out: ViewMut<'a>,
}

impl<'a> Visitor<'a> {
    fn new(
        attention: &Attention,
        head: usize,
        block: &'a Block,
        output: &Saved,
        dy: &Host,
        log_sum: &'a Lanes,
        out: ViewMut<'a>,
    ) -> Self {
        let (kernel, size) = (attention.kernel, attention.heads.size);
        let dy = HeadRows::of_lanes(block.queries.clone(), size, |token, row| {
            row.copy_from_slice(&dy.row(token)[head * size..][..size])
        });
        let (mut mean, mut row) = ([0.0; QUERIES], vec![0.0; size]);
        for (lane, token) in block.queries.clone().enumerate() {
            output.read(token, head * size, &mut row);
            mean[lane] = math::dot(attention.isa, &row, dy.row(lane));
        }
        let of_block = [&attention.queries(head, block), &dy];
        let [q, dy] = of_block.map(|rows| rows.packed(kernel, block.queries.len()));
        let [transposed_q, transposed_dy] = of_block.map(|rows| rows.packed_transposed(kernel));
        Self {
            block,
            q,
            dy,
            transposed_q,
            transposed_dy,
            mean,
            log_sum,
            dq: Buffer::zeroed(size * QUERIES),
            out,
        }
    }
}
