//! Lays right factors out as the tile kernel reads them. Frozen weights are expanded on the way.

use std::ops::Range;

use super::{Kernel, Panels, View, ViewMut, Words, blocks, transpose, words};
use crate::cpu::{Isa, buffer::Buffer, isa::vectorized, math};

/// The rows of a matrix that are expanded at a time.
const GROUP: usize = 16;

/// A matrix that is read a piece of a row at a time, however it is stored.
pub(in crate::cpu) trait Rows: Sync {
    /// Fills `out` from `row`, starting at `column`.
    fn read(&self, row: usize, column: usize, out: &mut [f32]);

    /// Writes a rectangle in bf16 to `out`, whose rows start `stride` apart.
    fn read_bf16(&self, isa: Isa, rows: Range<usize>, cols: Range<usize>, out: &mut [u16], stride: usize) {
        let mut line = vec![0.0; cols.len()];
        for (row, out) in rows.zip(out.chunks_mut(stride)) {
            self.read(row, cols.start, &mut line);
            math::narrow(isa, &line, out);
        }
    }
}

impl Rows for View<'_> {
    fn read(&self, row: usize, column: usize, out: &mut [f32]) {
        out.copy_from_slice(&self.row(row)[column..][..out.len()]);
    }

    fn read_bf16(&self, isa: Isa, rows: Range<usize>, cols: Range<usize>, out: &mut [u16], stride: usize) {
        for (row, out) in rows.zip(out.chunks_mut(stride)) {
            math::narrow(isa, &self.row(row)[cols.clone()], out);
        }
    }
}

/// A rectangle of a matrix as a right factor.
#[derive(Clone)]
pub(in crate::cpu) struct Right<'a> {
    matrix: &'a dyn Rows,
    transposed: bool,
    /// The summed axis: the matrix's rows, or its columns if it is transposed.
    pub(super) depth: Range<usize>,
    pub(super) outputs: Range<usize>,
}

impl<'a> Right<'a> {
    pub fn new(matrix: &'a dyn Rows, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self { matrix, transposed: false, depth: rows, outputs: cols }
    }

    pub fn transposed(self) -> Self {
        Self { transposed: !self.transposed, depth: self.outputs, outputs: self.depth, ..self }
    }

    /// The ranges count from this rectangle's corner.
    pub(super) fn part(&self, depth: Range<usize>, outputs: Range<usize>) -> Self {
        let within =
            |outer: &Range<usize>, inner: Range<usize>| outer.start + inner.start..outer.start + inner.end;
        Self { depth: within(&self.depth, depth), outputs: within(&self.outputs, outputs), ..*self }
    }
}

/// A right factor whose panels are contiguous, each `[depth, tile width]`.
pub(in crate::cpu) struct Packed {
    values: Buffer,
    width: usize,
    depth: usize,
    /// The step of each column, if the words hold integers.
    steps: Vec<f32>,
}

impl Packed {
    pub fn panels(&self) -> Panels<'_> {
        let Self { values, width, depth, steps } = self;
        Panels { values, row_stride: *width, panel_stride: depth * width, steps }
    }
}

impl Kernel {
    pub fn pack(self, right: &Right) -> Packed {
        let (width, depth) = (self.width(), self.words.holding(right.depth.len()));
        let padded = right.outputs.len().next_multiple_of(width);
        let mut packed =
            Packed { values: Buffer::dirty(padded * depth), width, depth, steps: vec![0.0; padded] };
        // Stale padding would never be stored, but a denormal in it would slow its whole vector.
        if padded > right.outputs.len() {
            packed.values[(padded - width) * depth..].fill(0.0);
        }
        match (right.transposed, self.words) {
            (true, _) => self.pack_columns(right, &mut packed),
            (false, Words::Bf16Pairs) => self.pack_bf16_rows(right, &mut packed),
            (false, _) => self.pack_rows(right, &mut packed),
        }
        packed
    }

    /// Each row of the matrix becomes a row of every panel.
    fn pack_rows(self, right: &Right, Packed { values, width, depth, steps }: &mut Packed) {
        let read = |row: usize, line: &mut [f32]| match row < right.depth.end {
            true => right.matrix.read(row, right.outputs.start, &mut line[..right.outputs.len()]),
            false => line.fill(0.0),
        };
        let [mut line, mut next, mut factors] = [(); 3].map(|()| vec![0.0; steps.len()]);
        if self.words == Words::I16Pairs {
            // Expanding the rows twice is cheaper than keeping them as floats.
            for row in right.depth.clone() {
                read(row, &mut line);
                words::add_squares(self.isa, &line, steps);
            }
            for (step, factor) in steps.iter_mut().zip(&mut factors) {
                *step = words::step(*step);
                *factor = step.recip();
            }
        }
        for (word, row) in right.depth.clone().step_by(self.words.values_in_one()).enumerate() {
            read(row, &mut line);
            if self.words == Words::I16Pairs {
                read(row + 1, &mut next);
                words::pair_i16(self.isa, &mut line, &next, &factors);
            }
            deal(self.isa, &line, &mut values[word * *width..], *width, *depth * *width);
        }
    }

    /// As [`Self::pack_rows`], with no floats on the way.
    fn pack_bf16_rows(self, right: &Right, Packed { values, width, depth, steps }: &mut Packed) {
        let stride = steps.len();
        let mut scratch = Buffer::zeroed(GROUP * stride / 2);
        let lines: &mut [u16] = bytemuck::cast_slice_mut(&mut scratch);
        for rows in blocks(right.depth.clone(), GROUP) {
            right.matrix.read_bf16(self.isa, rows.clone(), right.outputs.clone(), lines, stride);
            let lines = &mut lines[..rows.len().next_multiple_of(2) * stride];
            lines[rows.len() * stride..].fill(0);
            let panels = &mut values[(rows.start - right.depth.start) / 2 * *width..];
            deal_pairs(self.isa, lines, stride, panels, *width, *depth * *width);
        }
    }

    /// Each row of the matrix becomes a column of one panel.
    fn pack_columns(self, right: &Right, Packed { values, width, depth, steps }: &mut Packed) {
        let (width, depth) = (*width, *depth);
        let mut scratch = Buffer::dirty(GROUP * depth + right.depth.len());
        let (lines, floats) = scratch.split_at_mut(GROUP * depth);
        // The last word of an odd line has a half that no row fills.
        lines.chunks_exact_mut(depth).for_each(|line| line[depth - 1] = 0.0);
        for group in blocks(0..right.outputs.len(), GROUP) {
            let rows = right.outputs.start + group.start..right.outputs.start + group.end;
            if self.words == Words::Bf16Pairs {
                let halves = bytemuck::cast_slice_mut(lines);
                right.matrix.read_bf16(self.isa, rows, right.depth.clone(), halves, 2 * depth);
            } else {
                for ((row, output), line) in rows.zip(group.clone()).zip(lines.chunks_exact_mut(depth)) {
                    if self.words == Words::F32 {
                        right.matrix.read(row, right.depth.start, line);
                    } else {
                        right.matrix.read(row, right.depth.start, floats);
                        steps[output] = self.pair_neighbours(floats, line);
                    }
                }
            }
            let columns = &mut values[group.start / width * depth * width + group.start % width..];
            let (from, to) = (
                View::new(lines, [group.len(), depth], depth),
                ViewMut::new(columns, [depth, group.len()], width),
            );
            transpose(self.isa, from, to);
        }
    }
}

vectorized! {
    /// Hands each panel its `width` words of `line`.
    fn deal(line: &[f32], panels: &mut [f32], width: usize, panel_stride: usize) {
        for (panel, piece) in line.chunks_exact(width).enumerate() {
            // A copy of fixed size stays inline.
            let to = panels[panel * panel_stride..][..width].as_chunks_mut::<16>().0;
            to.iter_mut().zip(piece.as_chunks().0).for_each(|(to, from)| *to = *from);
        }
    }

    /// Makes a row of every panel from each two of `lines`, which are `stride` long.
    fn deal_pairs(lines: &[u16], stride: usize, panels: &mut [f32], width: usize, panel_stride: usize) {
        for (row, pair) in lines.chunks_exact(2 * stride).enumerate() {
            let (low, high) = pair.split_at(stride);
            for (panel, (low, high)) in low.chunks_exact(width).zip(high.chunks_exact(width)).enumerate() {
                let to = panels[panel * panel_stride + row * width..][..width].as_chunks_mut::<16>().0;
                for ((to, low), high) in to.iter_mut().zip(low.as_chunks::<16>().0).zip(high.as_chunks::<16>().0) {
                    let (low, high, mut paired) = (*low, *high, [0.0; 16]);
                    for lane in 0..16 {
                        paired[lane] = words::word(low[lane], high[lane]);
                    }
                    *to = paired;
                }
            }
        }
    }
}
