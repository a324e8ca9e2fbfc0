//! Factors for attention's small products, which are made in the kernel's words a tile at a time.

use std::ops::Range;

use super::{Kernel, Panels, View, ViewMut, Words, Write, words};
use crate::cpu::{buffer::Buffer, isa::vectorized, math};

/// A row of a right factor that is paired where it lies.
pub(in crate::cpu) type Lanes = [f32; LANES];
pub(in crate::cpu) const LANES: usize = 64;

/// A left factor whose rows are short enough to have one step each.
pub(in crate::cpu) struct ShortRows {
    pub kernel: Kernel,
    words: Buffer,
    steps: Vec<f32>,
    stride: usize,
}

impl ShortRows {
    pub fn new(kernel: Kernel, [rows, depth]: [usize; 2]) -> Self {
        let stride = kernel.words.holding(depth);
        Self { kernel, words: Buffer::dirty(rows * stride), steps: vec![0.0; rows], stride }
    }

    /// Sets the rows from `first` on, as far along as `from` is wide.
    pub fn fill(&mut self, first: usize, from: View) {
        let (words, steps) =
            (&mut self.words[first * self.stride..], &mut self.steps[first..][..from.shape[0]]);
        if self.kernel.words != Words::Bf16Pairs {
            return fill(self.kernel.isa, self.kernel.words, from, words, self.stride, steps);
        }
        for (row, words) in words.chunks_mut(self.stride).take(from.shape[0]).enumerate() {
            self.kernel.pair_neighbours(from.row(row), words);
        }
    }

    /// The rows, for a caller that makes words with no steps itself.
    #[cfg(target_arch = "x86_64")]
    pub fn words_mut(&mut self) -> &mut [f32] {
        &mut self.words
    }

    /// `out = self[rows, depth] right`. `depth` starts at an even column.
    pub fn times(&self, rows: Range<usize>, depth: Range<usize>, right: Panels, out: ViewMut, write: Write) {
        let (count, kind) = (self.steps.len(), self.kernel.words);
        let words = View::new(&self.words, [count, self.stride], self.stride);
        let words = words.rows(rows.clone()).cols(kind.holding(depth.start)..kind.holding(depth.end));
        self.kernel.scaled_product(
            words,
            View::new(&self.steps, [count, 1], 1).rows(rows),
            right,
            out,
            write,
        );
    }
}

impl Kernel {
    /// `rows` as a right factor. It overwrites them with its words.
    pub fn paired<'a>(self, rows: &'a mut [Lanes], steps: &'a mut Lanes) -> Panels<'a> {
        pair(self.isa, self.words, rows, steps);
        Panels { steps, ..self.unpacked(rows.as_flattened(), LANES) }
    }
}

vectorized! {
    fn fill(kind: Words, from: View, words: &mut [f32], stride: usize, steps: &mut [f32]) {
        if kind == Words::I16Pairs {
            // Apart from the rounding, so that no row waits for its own square root.
            for (row, step) in steps.iter_mut().enumerate() {
                *step = math::dot_inline(from.row(row), from.row(row));
            }
            for step in steps.iter_mut() {
                *step = words::step(*step);
            }
        }
        for (row, (words, step)) in words.chunks_mut(stride).zip(steps).enumerate() {
            let values = from.row(row);
            if kind == Words::F32 {
                words[..values.len()].copy_from_slice(values);
                continue;
            }
            let halves: &mut [u16] = bytemuck::cast_slice_mut(words);
            if values.len() % 2 == 1 {
                halves[values.len()] = 0;
            }
            let factor = step.recip();
            halves.iter_mut().zip(values).for_each(|(half, value)| *half = words::to_i16(value * factor));
        }
    }

    fn pair(kind: Words, rows: &mut [Lanes], steps: &mut Lanes) {
        match kind {
            Words::F32 => {}
            Words::Bf16Pairs => pair_by(rows, &[1.0; LANES], math::to_bf16),
            Words::I16Pairs => {
                let mut factors = [0.0; LANES];
                for row in rows.iter() {
                    for lane in 0..LANES {
                        factors[lane] += row[lane] * row[lane];
                    }
                }
                for lane in 0..LANES {
                    steps[lane] = words::step(factors[lane]);
                    factors[lane] = steps[lane].recip();
                }
                pair_by(rows, &factors, words::to_i16);
            }
        }
    }
}

#[inline(always)]
fn pair_by(rows: &mut [Lanes], factors: &Lanes, narrow: impl Fn(f32) -> u16) {
    for index in 0..rows.len().div_ceil(2) {
        let (low, high) = (&rows[2 * index], rows.get(2 * index + 1).unwrap_or(&[0.0; LANES]));
        let mut paired = [0.0; LANES];
        for lane in 0..LANES {
            paired[lane] = words::word(narrow(low[lane] * factors[lane]), narrow(high[lane] * factors[lane]));
        }
        rows[index] = paired;
    }
}
