//! Lays factors out as the tile kernel reads them. Frozen weights are expanded on the way.

use std::ops::Range;

use super::{Kernel, Panels, View, ViewMut, transpose};
use crate::cpu::{buffer::Buffer, isa::vectorized, math};

/// A matrix that is read a piece of a row at a time, however it is stored.
pub(in crate::cpu) trait Rows: Sync {
    /// Fills `out` from `row`, starting at `column`.
    fn read(&self, row: usize, column: usize, out: &mut [f32]);
}

impl Rows for View<'_> {
    fn read(&self, row: usize, column: usize, out: &mut [f32]) {
        out.copy_from_slice(&self.row(row)[column..][..out.len()]);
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
}

impl Packed {
    pub fn panels(&self) -> Panels<'_> {
        Panels { values: &self.values, row_stride: self.width, panel_stride: self.depth * self.width }
    }
}

/// A left factor, converted if the kernel reads pairs.
pub(in crate::cpu) enum Left<'a> {
    Floats(View<'a>),
    Pairs(Buffer, [usize; 2]),
}

impl Left<'_> {
    pub(super) fn view(&self) -> View<'_> {
        match self {
            Self::Floats(view) => *view,
            Self::Pairs(words, shape) => View::new(words, *shape, shape[1]),
        }
    }
}

impl Kernel {
    /// The words that hold `count` values along the summed axis.
    pub(super) fn words(self, count: usize) -> usize {
        if self.pairs { count.div_ceil(2) } else { count }
    }

    pub fn left(self, x: View<'_>) -> Left<'_> {
        use rayon::prelude::*;
        if !self.pairs {
            return Left::Floats(x);
        }
        let shape = [x.shape[0], self.words(x.shape[1])];
        let mut words = Buffer::dirty(shape[0] * shape[1]);
        let rows = words.par_chunks_mut(shape[1]).enumerate().with_min_len(64);
        rows.for_each(|(row, words)| self.pair_neighbours(x.row(row), words));
        Left::Pairs(words, shape)
    }

    fn pair_neighbours(self, values: &[f32], words: &mut [f32]) {
        let (halves, padding) = bytemuck::cast_slice_mut(words).split_at_mut(values.len());
        math::narrow(self.isa, values, halves);
        padding.fill(0);
    }

    pub fn pack(self, right: &Right) -> Packed {
        let (width, depth) = (self.width(), self.words(right.depth.len()));
        let mut values = Buffer::dirty(right.outputs.len().next_multiple_of(width) * depth);
        // Stale padding would never be stored, but a denormal in it would slow its whole vector.
        if !right.outputs.len().is_multiple_of(width) {
            values.rchunks_mut(width * depth).take(1).for_each(|last| last.fill(0.0));
        }
        if right.transposed {
            self.pack_columns(right, &mut values);
        } else {
            self.pack_rows(right, &mut values);
        }
        Packed { values, width, depth }
    }

    /// Each row of the matrix becomes a row of every panel.
    fn pack_rows(self, right: &Right, panels: &mut [f32]) {
        let (width, depth, outputs) = (self.width(), self.words(right.depth.len()), right.outputs.len());
        let mut lines = Buffer::zeroed(2 * outputs.next_multiple_of(width));
        let (line, next) = lines.split_at_mut(outputs.next_multiple_of(width));
        for (word, row) in right.depth.clone().step_by(1 + usize::from(self.pairs)).enumerate() {
            right.matrix.read(row, right.outputs.start, &mut line[..outputs]);
            if self.pairs {
                if row + 1 < right.depth.end {
                    right.matrix.read(row + 1, right.outputs.start, &mut next[..outputs]);
                } else {
                    next.fill(0.0);
                }
                pair_lines(self.isa, line, next);
            }
            deal(self.isa, line, &mut panels[word * width..], width, depth * width);
        }
    }

    /// Each row of the matrix becomes a column of one panel.
    fn pack_columns(self, right: &Right, panels: &mut [f32]) {
        const GROUP: usize = 8;
        let (width, depth) = (self.width(), self.words(right.depth.len()));
        let mut scratch = Buffer::dirty(GROUP * depth + right.depth.len());
        let (lines, floats) = scratch.split_at_mut(GROUP * depth);
        for first in (0..right.outputs.len()).step_by(GROUP) {
            let count = GROUP.min(right.outputs.len() - first);
            for (row, line) in (right.outputs.start + first..).zip(lines.chunks_exact_mut(depth)).take(count)
            {
                if self.pairs {
                    right.matrix.read(row, right.depth.start, floats);
                    self.pair_neighbours(floats, line);
                } else {
                    right.matrix.read(row, right.depth.start, line);
                }
            }
            let columns = &mut panels[first / width * depth * width + first % width..];
            transpose(
                self.isa,
                View::new(lines, [count, depth], depth),
                ViewMut::new(columns, [depth, count], width),
            );
        }
    }
}

vectorized! {
    /// Leaves `low` holding a bf16 of each line in every word.
    fn pair_lines(low: &mut [f32], high: &[f32]) {
        for (low, &high) in low.iter_mut().zip(high) {
            *low = f32::from_bits(u32::from(math::to_bf16(*low)) | u32::from(math::to_bf16(high)) << 16);
        }
    }

    /// Hands each panel its `width` words of `line`.
    fn deal(line: &[f32], panels: &mut [f32], width: usize, panel_stride: usize) {
        for (panel, piece) in line.chunks_exact(width).enumerate() {
            // A copy of fixed size stays inline.
            let to = panels[panel * panel_stride..][..width].as_chunks_mut::<16>().0;
            to.iter_mut().zip(piece.as_chunks().0).for_each(|(to, from)| *to = *from);
        }
    }
}
