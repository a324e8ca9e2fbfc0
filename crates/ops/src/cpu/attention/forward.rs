//! The forward pass. A task is a gang of blocks in one head.

use rayon::prelude::*;

use super::{Attention, Block, KEYS, Lanes, QUERIES, Shared, lanes, softmax, tile, tiles};
use crate::cpu::{
    buffer::Buffer,
    host::Host,
    matmul::{Packed, ShortRows, View, ViewMut, Write, transpose},
};

pub(super) const FACTORS: [Shared; 2] = [Shared::Keys, Shared::TransposedValues];

/// A block on its way through the keys.
struct Visitor {
    transposed_q: Packed,
    running: softmax::Running,
    /// `[head size, QUERIES]`, not yet divided by the softmax's denominator.
    output: Buffer,
}

impl Attention {
    /// Returns the output, and the log of the softmax's denominator by head and block.
    pub(super) fn forward(&self) -> (Host, Vec<Lanes>) {
        let shared = self.shared(&FACTORS);
        let width = self.heads.query * self.heads.size;
        let mut output = Buffer::dirty(self.tokens * width);
        let heads = self.rectangles(&mut output, width).into_par_iter().enumerate().with_max_len(1);
        let log_sums = heads.flat_map(|(head, rectangles)| {
            let kv = [0, 1].map(|kind| &shared[kind][self.group(head)]);
            let gangs = rectangles.into_par_iter().chunks(self.gang).zip(self.blocks.par_chunks(self.gang));
            gangs.with_max_len(1).flat_map_iter(move |(outs, gang)| self.forward_gang(head, gang, kv, outs))
        });
        let log_sums = log_sums.collect();
        (Host::new(output, [self.tokens, width]), log_sums)
    }

    fn forward_gang(
        &self,
        head: usize,
        gang: &[Block],
        [k, transposed_v]: [&ShortRows; 2],
        outs: Vec<ViewMut>,
    ) -> Vec<Lanes> {
        let (isa, size) = (self.isa, self.heads.size);
        let visitor = |block| Visitor {
            transposed_q: self.queries(head, block).packed_transposed(self.kernel),
            running: softmax::Running::new(),
            output: Buffer::zeroed(size * QUERIES),
        };
        let mut visitors: Vec<_> = gang.iter().map(visitor).collect();
        let mut scores = Buffer::dirty(KEYS * QUERIES);
        for (member, keys) in tiles::by_cell(gang) {
            let (Visitor { transposed_q, running, output }, rows) = (&mut visitors[member], keys.len());
            k.times(keys.clone(), 0..size, transposed_q.panels(), tile(&mut scores, rows), Write::Replace);
            gang[member].hide(isa, keys.clone(), lanes(&mut scores, rows));
            let (scores, kernel) = (lanes(&mut scores, rows), transposed_v.kernel);
            let weights = softmax::absorb(isa, kernel, scores, running, lanes(output, size));
            self.weigh(transposed_v, keys, weights, output);
        }
        let finish = |((Visitor { running, mut output, .. }, block), out): ((_, &Block), _)| {
            // The largest score adds at least one, so only a lane without a query is raised here.
            let sum = running.sum.map(|sum| if sum == 0.0 { 1.0 } else { sum });
            softmax::scale_lanes(isa, lanes(&mut output, size), &sum.map(f32::recip));
            transpose(isa, View::new(&output, [size, block.queries.len()], QUERIES), out);
            std::array::from_fn(|lane| running.largest[lane] + sum[lane].ln())
        };
        visitors.into_iter().zip(gang).zip(outs).map(finish).collect()
    }
}
