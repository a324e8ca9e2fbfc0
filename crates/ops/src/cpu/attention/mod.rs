//! Flash attention over a forest, a tile of scores at a time.
//!
//! Tiles are held transposed, `[keys, queries]`: keys and values are then left factors, which are
//! put into the kernel's words once for all queries.

mod backward;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod cached;
mod forward;
mod head_rows;
mod prefix;
mod softmax;
mod tiles;

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Cpu, Isa,
    buffer::Buffer,
    host::Host,
    math,
    matmul::{Kernel, LANES, Lanes, Panels, ShortRows, TILE_ROWS, View, ViewMut, Write, blocks, transpose},
    saved::{Recomputation, Saved},
};
use crate::{
    Heads, Layout, Operation, Recomputable,
    memory::{F32, KernelMemory, ValueBytes},
};
use head_rows::HeadRows;
use tiles::Block;

/// A block has a query for each lane.
const QUERIES: usize = LANES;
/// Keys are cut into cells of this many, and a tile lies within one.
const KEYS: usize = 16 * TILE_ROWS;
/// The head sizes of a gang's blocks add up to at most this, so that they fit the second-level cache.
const GANG_WIDTH: usize = 256;
/// Short rows go block by block, which leaves tasks for every thread.
const FEWEST_GANGS: usize = 16;

/// Keeps `qkv`, the output and the log of each softmax's sum. Each pass holds the keys and values as
/// [`Shared`] factors, and each task of the backward pass its own sums for their gradients.
pub(crate) fn memory(tokens: usize, heads: Heads, bytes: ValueBytes) -> KernelMemory {
    let factor = heads.key_value * tokens * heads.size * bytes.saved;
    let tasks = heads.query * backward::tasks_per_head(heads.query, tokens.div_ceil(QUERIES));
    let sums = 2 * tokens * HeadRows::stride(heads.size) * F32;
    KernelMemory {
        kept: tokens * heads.query * (heads.size * bytes.saved + F32),
        forward_scratch: forward::FACTORS.len() * factor,
        backward_scratch: backward::FACTORS.len() * factor + tasks * sums,
        ..KernelMemory::KEEPS_INPUT
    }
}

impl Cpu {
    pub(super) fn attention(
        self,
        input: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Recomputable {
        let attention = Attention::new(self, &Host::of(&input), heads, layout, window, scale);
        let (output, log_sums) = attention.forward();
        output.record_recomputable(Operation::Attention, input, |output| {
            let output = self.save(output);
            (Recomputation::copy(output.clone()), move |dy| attention.backward(&output, &log_sums, &dy))
        })
    }
}

struct Attention {
    isa: Isa,
    kernel: Kernel,
    qkv: Saved,
    heads: Heads,
    tokens: usize,
    blocks: Vec<Block>,
    /// How many blocks go through the keys together. The keys of a long row outgrow the second-level cache,
    /// and a gang fetches each cell once.
    gang: usize,
    scale: f32,
}

fn lanes(values: &mut [f32], rows: usize) -> &mut [Lanes] {
    &mut values.as_chunks_mut().0[..rows]
}

fn tile(values: &mut [f32], rows: usize) -> ViewMut<'_> {
    ViewMut::new(values, [rows, QUERIES], QUERIES)
}

/// The keys or values of each head as a left factor.
#[derive(Clone, Copy, PartialEq)]
enum Shared {
    /// `[tokens, head size]`
    Keys,
    Values,
    /// `[head size, KEYS]` for each cell, one below the other.
    TransposedKeys,
    TransposedValues,
}

impl Attention {
    fn new(cpu: Cpu, qkv: &Host, heads: Heads, layout: &Layout, window: Option<usize>, scale: f32) -> Self {
        // Both passes read the saved copy: the weights that the backward pass rebuilds then sum to one.
        let (qkv, blocks) = (cpu.save(qkv), tiles::plan(layout, window));
        let gang = (GANG_WIDTH / heads.size).min(blocks.len() / FEWEST_GANGS).max(1);
        Self {
            isa: cpu.isa,
            kernel: cpu.large_kernel(),
            qkv,
            heads,
            tokens: layout.tokens(),
            blocks,
            gang,
            scale,
        }
    }

    /// The scaled queries of a block, and zeros in its spare lanes.
    fn queries(&self, head: usize, block: &Block) -> HeadRows {
        HeadRows::of_lanes(block.queries.clone(), self.heads.size, |token, row| {
            self.qkv.read(token, head * self.heads.size, row);
            math::scale(self.isa, row, self.scale);
        })
    }

    /// The factor of each of `kinds`, for each key head.
    fn shared(&self, kinds: &[Shared]) -> Vec<Vec<ShortRows>> {
        let heads = || (0..self.heads.key_value).into_par_iter();
        kinds.par_iter().map(|&kind| heads().map(|head| self.shared_head(kind, head)).collect()).collect()
    }

    fn shared_head(&self, kind: Shared, head: usize) -> ShortRows {
        let Heads { query, key_value, size } = self.heads;
        let first = query + if matches!(kind, Shared::Keys | Shared::TransposedKeys) { 0 } else { key_value };
        let by_token = matches!(kind, Shared::Keys | Shared::Values);
        let shape = if by_token { [self.tokens, size] } else { [self.tokens.div_ceil(KEYS) * size, KEYS] };
        // A scale that several tokens' values share would let hidden ones change the rounding of the rest.
        let kernel = if kind == Shared::TransposedValues { self.kernel.unscaled() } else { self.kernel };
        let mut factor = ShortRows::new(kernel, shape);
        let [mut rows, mut columns] = [(); 2].map(|()| Buffer::dirty(KEYS * size));
        for (cell, tokens) in blocks(0..self.tokens, KEYS).enumerate() {
            for (token, row) in tokens.clone().zip(rows.chunks_mut(size)) {
                self.qkv.read(token, (first + head) * size, row);
            }
            let rows = View::new(&rows, [tokens.len(), size], size);
            if by_token {
                factor.fill(tokens.start, rows);
            } else {
                transpose(self.isa, rows, ViewMut::new(&mut columns, [size, tokens.len()], KEYS));
                factor.fill(cell * size, View::new(&columns, [size, tokens.len()], KEYS));
            }
        }
        factor
    }

    /// `sums += transposed[.., keys] weights`
    fn weigh(&self, transposed: &ShortRows, keys: &Range<usize>, weights: Panels, sums: &mut [f32]) {
        let (size, cell, first) = (self.heads.size, keys.start / KEYS, keys.start % KEYS);
        transposed.times(
            cell * size..(cell + 1) * size,
            first..first + keys.len(),
            weights,
            tile(sums, size),
            Write::Add,
        );
    }

    fn group(&self, query_head: usize) -> usize {
        query_head / (self.heads.query / self.heads.key_value)
    }

    /// Cuts the query heads' columns into rectangles: by head, and then by block.
    fn rectangles<'a>(&self, values: &'a mut [f32], stride: usize) -> Vec<Vec<ViewMut<'a>>> {
        let mut all = ViewMut::new(values, [self.tokens, stride], stride);
        let of_head = |_| {
            let mut column = all.split_off(1, self.heads.size);
            self.blocks.iter().map(|block| column.split_off(0, block.queries.len())).collect()
        };
        (0..self.heads.query).map(of_head).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Precision, checks::random::Random};

    #[test]
    fn the_size_of_a_gang_changes_no_bit() {
        let (tokens, heads) = (700, Heads { query: 2, key_value: 1, size: 32 });
        let (cpu, mut random) = (Cpu::new(Isa::best(), Precision::Bf16), Random::new(1));
        let [qkv, dy] = [4, 2].map(|count| {
            let mut values = Buffer::dirty(tokens * count * heads.size);
            values.copy_from_slice(&random.floats(tokens * count * heads.size));
            Host::new(values, [tokens, count * heads.size])
        });
        let chain = Layout::from_positions((0..tokens as u32).collect());
        for (layout, window) in [(&random.forest(tokens), None), (&chain, None), (&chain, Some(150))] {
            let [alone, together] = [1, 4].map(|gang| {
                let attention = Attention { gang, ..Attention::new(cpu, &qkv, heads, layout, window, 0.3) };
                let (output, log_sums) = attention.forward();
                [output.to_vec(), attention.backward(&cpu.save(&output), &log_sums, &dy).to_vec()]
            });
            assert!(alone == together, "with window {window:?}");
        }
    }
}
