//! Lays factors out as the tile kernel reads them. Frozen weights are expanded on the way.

use std::ops::Range;

use rayon::prelude::*;

use super::{Kernel, Panels, View, ViewMut, Words, transpose, words};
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
    /// The step of each column, if the words hold integers.
    steps: Vec<f32>,
}

impl Packed {
    pub fn panels(&self) -> Panels<'_> {
        let Self { values, width, depth, steps } = self;
        Panels { values, row_stride: *width, panel_stride: depth * width, steps }
    }
}

/// A left factor in the kernel's words.
pub(in crate::cpu) struct Left<'a> {
    floats: View<'a>,
    /// If the words are not floats: rows of them, and the step of each [`Kernel::layers`] in each row.
    pairs: Option<(Buffer, Vec<f32>)>,
}

impl Left<'_> {
    pub(super) fn depth(&self) -> usize {
        self.floats.shape[1]
    }

    /// The words of `layer`, which is number `index` of `count`, and their step in each row.
    pub(super) fn part(
        &self,
        rows: Range<usize>,
        layer: &Range<usize>,
        [index, count]: [usize; 2],
    ) -> [View<'_>; 2] {
        let Some((words, steps)) = &self.pairs else {
            return [self.floats.rows(rows).cols(layer.clone()), View::NONE];
        };
        let [all_rows, width] = [self.floats.shape[0], self.floats.shape[1].div_ceil(2)];
        let words = View::new(words, [all_rows, width], width).cols(layer.start / 2..layer.end.div_ceil(2));
        [words, View::new(steps, [all_rows, count], count).cols(index..index + 1)]
            .map(|view| view.rows(rows.clone()))
    }
}

impl Kernel {
    pub fn left(self, floats: View<'_>) -> Left<'_> {
        let pairs = (self.words != Words::F32).then(|| {
            let [rows, depth] = floats.shape;
            let (layers, width) = (self.layers(depth), self.words.holding(depth));
            let (mut words, mut steps) = (Buffer::dirty(rows * width), vec![0.0; rows * layers.len()]);
            let rows = words.par_chunks_mut(width).zip(steps.par_chunks_mut(layers.len())).enumerate();
            rows.with_min_len(64).for_each(|(row, (words, steps))| {
                for (layer, step) in layers.iter().zip(steps) {
                    *step =
                        self.pair_neighbours(&floats.row(row)[layer.clone()], &mut words[layer.start / 2..]);
                }
            });
            (words, steps)
        });
        Left { floats, pairs }
    }

    /// Packs neighbouring `values` two to a word, and returns their step.
    fn pair_neighbours(self, values: &[f32], words: &mut [f32]) -> f32 {
        let words = &mut words[..values.len().div_ceil(2)];
        let (halves, padding) = bytemuck::cast_slice_mut(words).split_at_mut(values.len());
        padding.fill(0);
        if self.words == Words::Bf16Pairs {
            math::narrow(self.isa, values, halves);
            return 1.0;
        }
        let step = words::step(math::dot(self.isa, values, values));
        words::round(self.isa, values, step.recip(), halves);
        step
    }

    pub fn pack(self, right: &Right) -> Packed {
        let (width, depth) = (self.width(), self.words.holding(right.depth.len()));
        let padded = right.outputs.len().next_multiple_of(width);
        let mut packed =
            Packed { values: Buffer::dirty(padded * depth), width, depth, steps: vec![0.0; padded] };
        // Stale padding would never be stored, but a denormal in it would slow its whole vector.
        if padded > right.outputs.len() {
            packed.values[(padded - width) * depth..].fill(0.0);
        }
        if right.transposed {
            self.pack_columns(right, &mut packed);
        } else {
            self.pack_rows(right, &mut packed);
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
            match self.words {
                Words::F32 => {}
                Words::Bf16Pairs => {
                    read(row + 1, &mut next);
                    words::pair_bf16(self.isa, &mut line, &next);
                }
                Words::I16Pairs => {
                    read(row + 1, &mut next);
                    words::pair_i16(self.isa, &mut line, &next, &factors);
                }
            }
            deal(self.isa, &line, &mut values[word * *width..], *width, *depth * *width);
        }
    }

    /// Each row of the matrix becomes a column of one panel.
    fn pack_columns(self, right: &Right, Packed { values, width, depth, steps }: &mut Packed) {
        const GROUP: usize = 8;
        let (width, depth) = (*width, *depth);
        let mut scratch = Buffer::dirty(GROUP * depth + right.depth.len());
        let (lines, floats) = scratch.split_at_mut(GROUP * depth);
        for group in super::blocks(0..right.outputs.len(), GROUP) {
            for (output, line) in group.clone().zip(lines.chunks_exact_mut(depth)) {
                let row = right.outputs.start + output;
                if self.words == Words::F32 {
                    right.matrix.read(row, right.depth.start, line);
                } else {
                    right.matrix.read(row, right.depth.start, floats);
                    steps[output] = self.pair_neighbours(floats, line);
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
}
