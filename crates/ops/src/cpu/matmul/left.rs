//! Left factors in the kernel's words.

use std::ops::Range;

use rayon::prelude::*;

use super::{Kernel, View, Words, blocks, words};
use crate::cpu::{buffer::Buffer, math};

/// The rows that one task converts.
const TASK_ROWS: usize = 64;

pub(in crate::cpu) struct Left<'a> {
    kernel: Kernel,
    floats: View<'a>,
    /// If the words are not floats: rows of them, and the step of each [`Kernel::layers`] in each row.
    pairs: Option<(Buffer, Vec<f32>)>,
}

/// Consecutive rows of a [`Left`], for one thread to convert.
pub(in crate::cpu) struct Band<'a> {
    kernel: Kernel,
    floats: View<'a>,
    pub rows: Range<usize>,
    words: &'a mut [f32],
    steps: &'a mut [f32],
}

impl Kernel {
    pub fn left(self, floats: View<'_>) -> Left<'_> {
        let mut left = self.unfilled_left(floats);
        if left.pairs.is_some() {
            let bands = left.bands(blocks(0..floats.shape[0], TASK_ROWS));
            bands.into_par_iter().for_each(|mut band| band.fill(band.rows.clone()));
        }
        left
    }

    /// The caller fills the [`Left::bands`], and can use each piece while it is in the cache.
    pub fn unfilled_left(self, floats: View<'_>) -> Left<'_> {
        let [rows, depth] = floats.shape;
        let pairs = (self.words != Words::F32).then(|| {
            (Buffer::dirty(rows * self.words.holding(depth)), vec![0.0; rows * self.layers(depth).len()])
        });
        Left { kernel: self, floats, pairs }
    }

    /// Packs neighbouring `values` two to a word, and returns their step.
    pub(super) fn pair_neighbours(self, values: &[f32], words: &mut [f32]) -> f32 {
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
}

impl Left<'_> {
    pub(super) fn depth(&self) -> usize {
        self.floats.shape[1]
    }

    /// `ranges` must follow one another from the first row to the last.
    pub fn bands(&mut self, ranges: impl Iterator<Item = Range<usize>>) -> Vec<Band<'_>> {
        let (kernel, floats) = (self.kernel, self.floats);
        let (mut words, mut steps): (&mut [f32], &mut [f32]) = match &mut self.pairs {
            Some((words, steps)) => (words, steps),
            None => (&mut [], &mut []),
        };
        let [words_in_row, steps_in_row] = [words.len(), steps.len()].map(|len| len / floats.shape[0].max(1));
        let band = |rows: Range<usize>| Band {
            kernel,
            floats,
            words: words.split_off_mut(..rows.len() * words_in_row).expect("a band is of the factor's rows"),
            steps: steps.split_off_mut(..rows.len() * steps_in_row).expect("a band is of the factor's rows"),
            rows,
        };
        ranges.map(band).collect()
    }

    /// A rectangle for [`Kernel::product`], whose words must have no steps. `cols` starts at a whole word.
    pub fn view(&self, rows: Range<usize>, cols: Range<usize>) -> View<'_> {
        let Some((words, _)) = &self.pairs else { return self.floats.rows(rows).cols(cols) };
        pairs(words, self.floats.shape, cols).rows(rows)
    }

    /// The words of `layer`, which is number `index` of `count`, and their step in each row.
    pub(super) fn part(
        &self,
        rows: Range<usize>,
        layer: &Range<usize>,
        [index, count]: [usize; 2],
    ) -> [View<'_>; 2] {
        let steps = self.pairs.as_ref().map_or(View::NONE, |(_, steps)| {
            View::new(steps, [self.floats.shape[0], count], count).cols(index..index + 1).rows(rows.clone())
        });
        [self.view(rows, layer.clone()), steps]
    }
}

impl Band<'_> {
    /// Converts `rows`, which count from the factor's first.
    pub fn fill(&mut self, rows: Range<usize>) {
        if self.kernel.words == Words::F32 {
            return;
        }
        let depth = self.floats.shape[1];
        let layers = self.kernel.layers(depth);
        let targets = self.words.chunks_mut(depth.div_ceil(2)).zip(self.steps.chunks_mut(layers.len()));
        for ((words, steps), row) in targets.skip(rows.start - self.rows.start).zip(rows) {
            for (layer, step) in layers.iter().zip(steps) {
                let values = &self.floats.row(row)[layer.clone()];
                *step = self.kernel.pair_neighbours(values, &mut words[layer.start / 2..]);
            }
        }
    }

    /// As [`Left::view`], for `reader`: the kernel of this factor, or one of floats.
    pub fn view(&self, reader: Kernel, rows: Range<usize>, cols: Range<usize>) -> View<'_> {
        if reader.words == Words::F32 {
            return self.floats.rows(rows).cols(cols);
        }
        let own = rows.start - self.rows.start..rows.end - self.rows.start;
        pairs(self.words, [self.rows.len(), self.floats.shape[1]], cols).rows(own)
    }
}

/// The words that hold `cols` of a matrix of this many values.
fn pairs(words: &[f32], [rows, depth]: [usize; 2], cols: Range<usize>) -> View<'_> {
    let width = depth.div_ceil(2);
    View::new(words, [rows, width], width).cols(cols.start / 2..cols.end.div_ceil(2))
}
