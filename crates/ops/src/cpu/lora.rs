//! The adapters' thin products, a few tokens at a time: `h = scale dropout(x) Aᵀ` and `y = h Bᵀ`.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    Isa,
    buffer::Buffer,
    host::Host,
    isa::vectorized,
    math,
    matmul::{
        Band, Epilogue, FINISHED_ROWS, Kernel, Left, MAX_LANES, Packed, Right, Rows, ShortRows, TILE_ROWS,
        View, ViewMut, Write, blocks, split, transpose,
    },
    saved::Recomputation,
};
use crate::{
    Dropout, Frozen, Lora,
    dropout::Mask,
    frozen::stacked,
    memory::{F32, LinearShape},
};

/// Tokens whose masked inputs are held at once.
const TOKEN_BLOCK: usize = 8 * TILE_ROWS;
/// A block's columns that are packed at once, so that they stay in the first-level cache.
const PACKED_COLUMNS: usize = 192;
/// The adapters' gradients are summed in this many parts, however many threads there are.
const GRADIENT_PARTS: usize = 8;

fn padded_rank(rank: usize) -> usize {
    rank.next_multiple_of(MAX_LANES)
}

/// The bytes of `h`, which the forward pass returns.
pub(super) fn low_rank_bytes(shape: LinearShape) -> usize {
    shape.tokens * shape.projections * padded_rank(shape.rank) * F32
}

/// The bytes of `h`'s gradient, of each part's sums, and of the gradients that they add up to.
pub(super) fn backward_scratch_bytes(shape: LinearShape) -> usize {
    low_rank_bytes(shape) + (GRADIENT_PARTS + 1) * shape.adapter_bytes()
}

pub(super) struct Adapters {
    isa: Isa,
    kernel: Kernel,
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
    /// `base` is the kernel of the frozen matrices.
    pub(super) fn new(isa: Isa, base: Kernel, lora: &Lora, projections: &[Frozen]) -> Self {
        let (a, b) = (Host::of(&lora.a), Host::of(&lora.b));
        let outputs: Vec<_> = stacked(projections).map(|(outputs, _)| outputs).collect();
        let rank = b.cols;
        assert_eq!(a.shape(), [outputs.len() * rank, projections[0].cols], "the shape of LoRA's A");
        assert_eq!(b.rows, outputs[outputs.len() - 1].end, "the rows of LoRA's B");
        let padded_rank = padded_rank(rank);
        // A word of the output's gradient must not hold values of two projections.
        let is_even = outputs.iter().all(|outputs| outputs.start.is_multiple_of(2));
        let kernel = if is_even { base.unscaled() } else { Kernel::f32(isa) };
        Self {
            isa,
            kernel,
            a,
            b,
            scale: lora.scale,
            dropout: lora.dropout.clone(),
            outputs,
            rank,
            padded_rank,
        }
    }

    fn h_stride(&self) -> usize {
        self.outputs.len() * self.padded_rank
    }

    /// A projection's rows of A.
    fn a_rows(&self, projection: usize) -> Range<usize> {
        projection * self.rank..(projection + 1) * self.rank
    }

    /// A projection's columns of `h`.
    fn h_cols(&self, projection: usize) -> Range<usize> {
        projection * self.padded_rank..projection * self.padded_rank + self.rank
    }

    /// Returns `h`, and fills `left` with `x` on the way.
    pub(super) fn project_down(&self, x: &Host, left: &mut Left) -> Host {
        let (kernel, inputs, h_stride) = (self.kernel, x.cols, self.h_stride());
        let a = self.a.view();
        let pack = |projection| kernel.pack(&Right::new(&a, self.a_rows(projection), 0..inputs).transposed());
        let packed: Vec<_> = (0..self.outputs.len()).map(pack).collect();
        let mut h = Buffer::zeroed(x.rows * h_stride);
        let bands = left.bands(blocks(0..x.rows, TOKEN_BLOCK));
        let tasks = bands.into_par_iter().zip(h.par_chunks_mut(TOKEN_BLOCK * h_stride));
        let scratch = || (vec![0.0; inputs], ShortRows::new(kernel, [TOKEN_BLOCK, inputs]));
        tasks.for_each_init(scratch, |(line, dropped), (mut band, h)| {
            let (tokens, count) = (band.rows.clone(), band.rows.len());
            band.fill(tokens.clone());
            for (projection, a) in packed.iter().enumerate() {
                let h = ViewMut::new(&mut h[self.h_cols(projection).start..], [count, self.rank], h_stride);
                let Some(dropout) = &self.dropout else {
                    kernel.product(
                        band.view(kernel, tokens.clone(), 0..inputs),
                        a.panels(),
                        h,
                        Write::Replace,
                    );
                    continue;
                };
                for (row, token) in tokens.clone().enumerate() {
                    apply_mask(self.isa, x.row(token), dropout.mask(projection, token), 0, line);
                    dropped.fill(row, View::new(line, [1, inputs], inputs));
                }
                dropped.times(0..count, 0..inputs, a.panels(), h, Write::Replace);
            }
            math::scale(self.isa, h, self.scale);
        });
        Host::new(h, [x.rows, h_stride])
    }

    /// Adds `h Bᵀ` to the output.
    pub(super) fn output_share<'a>(&'a self, h: &'a Host) -> impl Epilogue + 'a {
        OutputShare { adapters: self, h: self.kernel.left(h.view()) }
    }

    /// Adds `dropout(dh A)` to the input's gradient.
    pub(super) fn input_share<'a>(&'a self, dh: &'a Host) -> impl Epilogue + 'a {
        InputShare { adapters: self, dh: self.kernel.left(dh.view()) }
    }

    /// Returns the gradients of `dropout(x) Aᵀ`, of A and of B, and fills `left` with `dy` on the way.
    pub(super) fn backward(&self, x: &Recomputation, h: &Host, dy: &Host, left: &mut Left) -> [Host; 3] {
        let (b, [outputs, rank]) = (self.b.view(), self.b.shape());
        let pack = |outputs: &Range<usize>| self.kernel.pack(&Right::new(&b, outputs.clone(), 0..rank));
        let packed: Vec<_> = self.outputs.par_iter().map(pack).collect();
        let mut dh = Buffer::zeroed(h.len());
        let mut rest = &mut dh[..];
        let with_dh =
            |band: &Band| rest.split_off_mut(..band.rows.len() * h.cols).expect("a row for each token");
        let bands = left.bands(split(dy.rows, GRADIENT_PARTS, TOKEN_BLOCK));
        let parts: Vec<_> = bands.iter().map(with_dh).collect();
        let parts = bands.into_par_iter().zip(parts);
        let sums: Vec<_> =
            parts.map(|(band, dh)| self.backward_part(&packed, x, [h, dy], band, dh)).collect();
        let mut sums = sums.into_iter();
        let mut total = sums.next().expect("a row has tokens");
        sums.for_each(|sum| math::add_scaled(self.isa, &mut total, &sum, 1.0));

        let (mut da, mut db) = (Buffer::dirty(self.a.len()), Buffer::dirty(self.b.len()));
        da.copy_from_slice(&total[..self.a.len()]);
        let transposed_db = View::new(&total[self.a.len()..], [rank, outputs], outputs);
        transpose(self.isa, transposed_db, ViewMut::new(&mut db, [outputs, rank], rank));
        [Host::new(dh, h.shape()), Host::new(da, self.a.shape()), Host::new(db, self.b.shape())]
    }

    /// Writes the band's rows of `dh`, and returns what its tokens add to the gradients of A and then of Bᵀ.
    fn backward_part(
        &self,
        packed_b: &[Packed],
        input: &Recomputation,
        [h, dy]: [&Host; 2],
        mut band: Band,
        dh: &mut [f32],
    ) -> Buffer {
        let (kernel, inputs, rank, width) = (self.kernel, self.a.cols, self.rank, h.cols);
        let mut sums = Buffer::zeroed(self.a.len() + self.b.len());
        let (da, db) = sums.split_at_mut(self.a.len());
        let mut x = Buffer::dirty(TOKEN_BLOCK * inputs);
        let mut columns = Buffer::dirty(width * TOKEN_BLOCK);
        let mut transposed = ShortRows::new(kernel, [width, TOKEN_BLOCK]);
        let mut set = |transposed: &mut ShortRows, rows: &[f32]| {
            let count = rows.len() / width;
            let to = ViewMut::new(&mut columns, [width, count], count);
            transpose(self.isa, View::new(rows, [count, width], width), to);
            transposed.fill(0, View::new(&columns, [width, count], count));
        };
        for (tokens, dh) in blocks(band.rows.clone(), TOKEN_BLOCK).zip(dh.chunks_mut(TOKEN_BLOCK * width)) {
            let (first, count) = (tokens.start, tokens.len());
            band.fill(tokens.clone());
            set(&mut transposed, &h[first * width..][..count * width]);
            for (projection, (outputs, b)) in self.outputs.iter().zip(packed_b).enumerate() {
                let dh = ViewMut::new(&mut dh[self.h_cols(projection).start..], [count, rank], width);
                let left = band.view(kernel, tokens.clone(), outputs.clone());
                kernel.product(left, b.panels(), dh, Write::Replace);
                for cols in blocks(outputs.clone(), PACKED_COLUMNS) {
                    let dy = kernel.pack(&Right::new(&dy.view(), tokens.clone(), cols.clone()));
                    let db = ViewMut::new(&mut db[cols.start..], [rank, cols.len()], self.b.rows);
                    transposed.times(self.h_cols(projection), 0..count, dy.panels(), db, Write::Add);
                }
            }
            math::scale(self.isa, dh, self.scale);

            set(&mut transposed, dh);
            input.read(first, &mut x[..count * inputs]);
            let x = View::new(&x, [count, inputs], inputs);
            for (projection, da) in da.chunks_mut(rank * inputs).enumerate() {
                let masks = self
                    .dropout
                    .as_ref()
                    .map(|dropout| tokens.clone().map(|token| dropout.mask(projection, token)));
                let dropped = masks.map(|masks| Dropped { isa: self.isa, x, masks: masks.collect() });
                let seen: &dyn Rows = dropped.as_ref().map_or(&x, |dropped| dropped);
                for cols in blocks(0..inputs, PACKED_COLUMNS) {
                    let seen = kernel.pack(&Right::new(seen, 0..count, cols.clone()));
                    let da = ViewMut::new(&mut da[cols.start..], [rank, cols.len()], inputs);
                    transposed.times(self.h_cols(projection), 0..count, seen.panels(), da, Write::Add);
                }
            }
        }
        sums
    }
}

/// Some tokens' inputs as one adapter sees them.
struct Dropped<'a> {
    isa: Isa,
    x: View<'a>,
    masks: Vec<Mask>,
}

impl Rows for Dropped<'_> {
    fn read(&self, row: usize, column: usize, out: &mut [f32]) {
        apply_mask(self.isa, &self.x.row(row)[column..], self.masks[row], column as u32, out);
    }
}

struct OutputShare<'a> {
    adapters: &'a Adapters,
    h: Left<'a>,
}

impl Epilogue for OutputShare<'_> {
    fn for_columns(&self, cols: Range<usize>) -> impl FnMut(Range<usize>, ViewMut) {
        let Adapters { kernel, b, outputs, rank, .. } = self.adapters;
        let piece = |(projection, outputs): (usize, &Range<usize>)| {
            let own = outputs.start.max(cols.start)..outputs.end.min(cols.end);
            let pack = || kernel.pack(&Right::new(&b.view(), own.clone(), 0..*rank).transposed());
            (!own.is_empty()).then(|| (self.adapters.h_cols(projection), own.len(), pack()))
        };
        let pieces: Vec<_> = outputs.iter().enumerate().filter_map(piece).collect();
        move |tokens, mut y| {
            for (h_cols, width, b) in &pieces {
                let h = self.h.view(tokens.clone(), h_cols.clone());
                kernel.product(h, b.panels(), y.split_off(1, *width), Write::Add);
            }
        }
    }
}

struct InputShare<'a> {
    adapters: &'a Adapters,
    dh: Left<'a>,
}

impl Epilogue for InputShare<'_> {
    fn for_columns(&self, cols: Range<usize>) -> impl FnMut(Range<usize>, ViewMut) {
        let (adapters, kernel, width) = (self.adapters, self.adapters.kernel, cols.len());
        let a = adapters.a.view();
        let pack = |projection| kernel.pack(&Right::new(&a, adapters.a_rows(projection), cols.clone()));
        let packed: Vec<_> = (0..adapters.outputs.len()).map(pack).collect();
        let mut share = Buffer::dirty(FINISHED_ROWS * width);
        move |tokens, mut dx| {
            for (projection, a) in packed.iter().enumerate() {
                let dh = self.dh.view(tokens.clone(), adapters.h_cols(projection));
                let Some(dropout) = &adapters.dropout else {
                    kernel.product(dh, a.panels(), dx.reborrow(), Write::Add);
                    continue;
                };
                let out = ViewMut::new(&mut share, [tokens.len(), width], width);
                kernel.product(dh, a.panels(), out, Write::Replace);
                for (row, (token, share)) in tokens.clone().zip(share.chunks(width)).enumerate() {
                    let mask = dropout.mask(projection, token);
                    add_masked(adapters.isa, share, mask, cols.start as u32, dx.row(row));
                }
            }
        }
    }
}

vectorized! {
    /// `x` starts at the input `first`.
    fn apply_mask(x: &[f32], mask: Mask, first: u32, out: &mut [f32]) {
        for ((out, x), column) in out.iter_mut().zip(x).zip(first..u32::MAX) {
            *out = x * mask.factor(column);
        }
    }

    fn add_masked(x: &[f32], mask: Mask, first: u32, total: &mut [f32]) {
        for ((total, x), column) in total.iter_mut().zip(x).zip(first..u32::MAX) {
            *total += x * mask.factor(column);
        }
    }
}
