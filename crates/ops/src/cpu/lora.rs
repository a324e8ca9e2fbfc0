//! The adapters' thin products, a few tokens at a time: `h = scale dropout(x) Aᵀ` and `y = h Bᵀ`.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    Isa,
    buffer::Buffer,
    host::Host,
    isa::vectorized,
    math,
    matmul::{Kernel, MAX_LANES, Packed, Right, TILE_ROWS, View, ViewMut, Write, blocks, split, transpose},
    saved::Recomputation,
};
use crate::{
    Dropout, Frozen, Lora,
    dropout::Mask,
    frozen::stacked,
    memory::{F32, LinearShape},
};

/// Tokens whose masked inputs are held at once.
const TOKEN_BLOCK: usize = 4 * TILE_ROWS;
/// The adapters' gradients are summed in this many parts, however many threads there are.
const GRADIENT_PARTS: usize = 8;

fn padded_rank(rank: usize) -> usize {
    rank.next_multiple_of(MAX_LANES)
}

/// The bytes of `h`, which the forward pass returns.
pub(super) fn low_rank_bytes(shape: LinearShape) -> usize {
    shape.tokens * shape.projections * padded_rank(shape.rank) * F32
}

/// The bytes of each part's sums in the backward pass, and of the gradients that they add up to.
pub(super) fn backward_scratch_bytes(shape: LinearShape) -> usize {
    (GRADIENT_PARTS + 1) * shape.adapter_bytes()
}

pub(super) struct Adapters {
    isa: Isa,
    a: Host,
    b: Host,
    scale: f32,
    dropout: Option<Dropout>,
    /// Each projection's columns of `y`, which are also its rows of `b`.
    outputs: Vec<Range<usize>>,
    rank: usize,
    /// The distance between two projections' parts of a row of `h`: the rank, padded for the kernel.
    padded_rank: usize,
}

impl Adapters {
    pub(super) fn new(isa: Isa, lora: &Lora, projections: &[Frozen]) -> Self {
        let (a, b) = (Host::of(&lora.a), Host::of(&lora.b));
        let outputs: Vec<_> = stacked(projections).map(|(outputs, _)| outputs).collect();
        let rank = b.cols;
        assert_eq!(a.shape(), [outputs.len() * rank, projections[0].cols], "the shape of LoRA's A");
        assert_eq!(b.rows, outputs[outputs.len() - 1].end, "the rows of LoRA's B");
        let padded_rank = padded_rank(rank);
        Self { isa, a, b, scale: lora.scale, dropout: lora.dropout.clone(), outputs, rank, padded_rank }
    }

    /// Each projection's A and B as right factors, both transposed or neither.
    fn pack(&self, transposed: bool) -> Vec<[Packed; 2]> {
        let (a, b, rank) = (self.a.view(), self.b.view(), self.rank);
        let pack = |(index, outputs): (usize, &Range<usize>)| {
            let a = Right::new(&a, index * rank..(index + 1) * rank, 0..self.a.cols);
            let b = Right::new(&b, outputs.clone(), 0..rank);
            [a, b]
                .map(|right| Kernel::f32(self.isa).pack(&if transposed { right.transposed() } else { right }))
        };
        self.outputs.par_iter().enumerate().map(pack).collect()
    }

    fn h_stride(&self) -> usize {
        self.outputs.len() * self.padded_rank
    }

    /// Writes `h Bᵀ` to `y`, and returns `h`.
    pub(super) fn forward(&self, x: &Host, y: &mut [f32]) -> Buffer {
        let (kernel, packed) = (Kernel::f32(self.isa), self.pack(true));
        let (inputs, y_stride, h_stride) = (x.cols, self.b.rows, self.h_stride());
        let mut h = Buffer::zeroed(x.rows * h_stride);
        let tasks = y.par_chunks_mut(TOKEN_BLOCK * y_stride).zip(h.par_chunks_mut(TOKEN_BLOCK * h_stride));
        let scratch = || Buffer::dirty(TOKEN_BLOCK * inputs);
        tasks.enumerate().for_each_init(scratch, |dropped, (block, (y, h))| {
            let (first, count) = (block * TOKEN_BLOCK, y.len() / y_stride);
            let x = &x[first * inputs..][..count * inputs];
            for (index, (outputs, [a, b])) in self.outputs.iter().zip(&packed).enumerate() {
                let dropped = self.drop_inputs(index, first, x, dropped);
                let h = &mut h[index * self.padded_rank..];
                kernel.product(
                    dropped,
                    a.panels(),
                    ViewMut::new(h, [count, self.rank], h_stride),
                    Write::Replace,
                );
                h.chunks_mut(h_stride).for_each(|h| math::scale(self.isa, &mut h[..self.rank], self.scale));
                let y = ViewMut::new(&mut y[outputs.start..], [count, outputs.len()], y_stride);
                kernel.product(View::new(h, [count, self.rank], h_stride), b.panels(), y, Write::Replace);
            }
        });
        h
    }

    /// Writes the adapters' share of the input's gradient to `dx`, unless that is empty. Returns the gradients of A and B.
    pub(super) fn backward(&self, x: &Recomputation, h: &[f32], dy: &Host, mut dx: &mut [f32]) -> [Host; 2] {
        let (packed, inputs, rank) = (self.pack(false), self.a.cols, self.rank);
        let parts = split(dy.rows, GRADIENT_PARTS, TOKEN_BLOCK);
        let parts: Vec<_> = parts.map(|tokens| (dx.split_off_mut(..tokens.len() * inputs), tokens)).collect();
        let sums: Vec<Buffer> = parts
            .into_par_iter()
            .map(|(dx, tokens)| self.backward_part(&packed, x, h, dy, dx.unwrap_or_default(), tokens))
            .collect();
        let mut sums = sums.into_iter();
        let mut total = sums.next().expect("a row has tokens");
        sums.for_each(|sum| math::add_scaled(self.isa, &mut total, &sum, 1.0));

        let (mut da, mut db) = (Buffer::dirty(self.a.len()), Buffer::dirty(self.b.len()));
        for (from, to) in total.chunks(inputs * rank).zip(da.chunks_mut(inputs * rank)) {
            transpose(
                self.isa,
                View::new(from, [inputs, rank], rank),
                ViewMut::new(to, [rank, inputs], inputs),
            );
        }
        db.copy_from_slice(&total[self.a.len()..]);
        [Host::new(da, self.a.shape()), Host::new(db, self.b.shape())]
    }

    /// Returns what `tokens` add to the gradients: of each projection's Aᵀ, and then of B.
    fn backward_part(
        &self,
        packed: &[[Packed; 2]],
        input: &Recomputation,
        h: &[f32],
        dy: &Host,
        dx: &mut [f32],
        tokens: Range<usize>,
    ) -> Buffer {
        let (kernel, inputs, rank, padded) =
            (Kernel::f32(self.isa), self.a.cols, self.rank, self.padded_rank);
        let mut sums = Buffer::zeroed(self.a.len() + self.b.len());
        let (da, db) = sums.split_at_mut(self.a.len());
        let [mut x, mut scratch] = [(); 2].map(|()| Buffer::dirty(TOKEN_BLOCK * inputs));
        let mut dh = Buffer::zeroed(TOKEN_BLOCK * padded);
        let mut dx_blocks = dx.chunks_mut(TOKEN_BLOCK * inputs);
        for tokens in blocks(tokens, TOKEN_BLOCK) {
            let dx = dx_blocks.next().unwrap_or_default();
            let (first, count) = (tokens.start, tokens.len());
            let x = &mut x[..count * inputs];
            input.read(first, x);
            dx.fill(0.0);
            for (index, (outputs, [a, b])) in self.outputs.iter().zip(packed).enumerate() {
                let dy = dy.view().rows(tokens.clone()).cols(outputs.clone());
                kernel.product(dy, b.panels(), ViewMut::new(&mut dh, [count, rank], padded), Write::Replace);
                math::scale(self.isa, &mut dh[..count * padded], self.scale);

                let h = kernel.unpacked(&h[first * self.h_stride() + index * padded..], self.h_stride());
                let db = ViewMut::new(&mut db[outputs.start * rank..], [outputs.len(), rank], rank);
                kernel.product(dy.transposed(), h, db, Write::Add);

                let dropped = self.drop_inputs(index, first, x, &mut scratch);
                let da = ViewMut::new(&mut da[index * inputs * rank..], [inputs, rank], rank);
                kernel.product(dropped.transposed(), kernel.unpacked(&dh, padded), da, Write::Add);

                if dx.is_empty() {
                    continue;
                }
                let dh = View::new(&dh, [count, rank], padded);
                let Some(dropout) = &self.dropout else {
                    kernel.product(dh, a.panels(), ViewMut::new(dx, [count, inputs], inputs), Write::Add);
                    continue;
                };
                kernel.product(
                    dh,
                    a.panels(),
                    ViewMut::new(&mut scratch, [count, inputs], inputs),
                    Write::Replace,
                );
                for ((token, dx), share) in (first..).zip(dx.chunks_mut(inputs)).zip(scratch.chunks(inputs)) {
                    add_masked(self.isa, share, dropout.mask(index, token), dx);
                }
            }
        }
        sums
    }

    /// `x`, whose first row is token `first`, as projection `index`'s adapter sees it.
    fn drop_inputs<'a>(&self, index: usize, first: usize, x: &'a [f32], scratch: &'a mut [f32]) -> View<'a> {
        let inputs = self.a.cols;
        let shape = [x.len() / inputs, inputs];
        let Some(dropout) = &self.dropout else { return View::new(x, shape, inputs) };
        for ((token, x), out) in (first..).zip(x.chunks(inputs)).zip(scratch.chunks_mut(inputs)) {
            apply_mask(self.isa, x, dropout.mask(index, token), out);
        }
        View::new(scratch, shape, inputs)
    }
}

vectorized! {
    fn apply_mask(x: &[f32], mask: Mask, out: &mut [f32]) {
        for ((out, x), column) in out.iter_mut().zip(x).zip(0..u32::MAX) {
            *out = x * mask.factor(column);
        }
    }

    fn add_masked(x: &[f32], mask: Mask, total: &mut [f32]) {
        for ((total, x), column) in total.iter_mut().zip(x).zip(0..u32::MAX) {
            *total += x * mask.factor(column);
        }
    }
}
