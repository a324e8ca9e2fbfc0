//! Matrix products, from the register tile up to all threads.
//!
//! The right factor is expanded and packed one cache-sized block at a time, so a frozen matrix never
//! exists in floats. Each sum runs in one order however the work is split, so results do not depend on
//! the number of threads.

mod left;
mod pack;
mod small;
mod tile;
mod transpose;
mod vector;
mod view;
mod words;

use std::ops::Range;

use rayon::prelude::*;

pub(super) use left::{Band, Left};
pub(super) use pack::{Packed, Right, Rows};
pub(super) use small::{LANES, Lanes, ShortRows};
pub(super) use tile::{Kernel, MAX_LANES, Panels, TILE_ROWS, Write};
pub(super) use transpose::transpose;
pub(super) use view::{View, ViewMut};
pub(super) use words::Words;

/// Words along the summed axis in a block: six such rows take under half of a first-level cache.
const BLOCK_DEPTH: usize = 384;
/// The rows of a result that are finished together, while they are in the cache.
pub(super) const FINISHED_ROWS: usize = 8 * TILE_ROWS;

/// Cuts `0..len` into at most `count` nearly equal ranges that start at multiples of `unit`.
pub(super) fn split(len: usize, count: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let units = len.div_ceil(unit);
    let count = count.min(units);
    (0..count).map(move |part| part * units / count * unit..len.min((part + 1) * units / count * unit))
}

/// Cuts `range` into pieces of `size`, and what is left.
pub(super) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Work on a product's result that would otherwise take a pass of its own over memory.
pub(super) trait Epilogue: Sync {
    /// Returns a function that takes some rows of these columns, once the product is in them.
    fn for_columns(&self, cols: Range<usize>) -> impl FnMut(Range<usize>, ViewMut);
}

/// No epilogue.
impl Epilogue for () {
    fn for_columns(&self, _: Range<usize>) -> impl FnMut(Range<usize>, ViewMut) {
        |_, _| {}
    }
}

impl Kernel {
    /// `out = left right`, on this thread.
    pub fn multiply(self, left: &Left, right: &Right, mut out: ViewMut, write: Write) {
        let [rows, cols] = out.shape;
        for strip in blocks(0..cols, self.block_width()) {
            let (out, right) = (out.split_off(1, strip.len()), right.part(0..right.depth.len(), strip));
            self.multiply_strip(left, 0..rows, &right, out, write, |_, _| {});
        }
    }

    /// `out = left right`, on all threads.
    pub fn multiply_parallel(self, left: &Left, right: &Right, mut out: ViewMut, epilogue: &impl Epilogue) {
        let ([rows, cols], threads) = (out.shape, rayon::current_num_threads());
        // Threads that split the rows each pack the same weights, but get more even shares than of few panels.
        let worth_packing = if self.words == Words::Bf16Pairs { 480 } else { 1920 };
        let (strips, bands) = if rows >= threads * worth_packing {
            (cols.div_ceil(self.block_width()), threads)
        } else {
            let strips = cols.div_ceil(self.block_width()).next_multiple_of(threads);
            let strips = strips.min(cols.div_ceil(self.width()));
            (strips, if strips.is_multiple_of(threads) { 1 } else { (2 * threads).div_ceil(strips).max(2) })
        };
        let mut tasks = Vec::new();
        for band in split(rows, bands, FINISHED_ROWS) {
            let mut out = out.split_off(0, band.len());
            for strip in split(cols, strips, self.width()) {
                tasks.push((out.split_off(1, strip.len()), band.clone(), strip));
            }
        }
        tasks.into_par_iter().with_max_len(1).for_each(|(out, band, strip)| {
            let right = right.part(0..right.depth.len(), strip.clone());
            self.multiply_strip(left, band, &right, out, Write::Replace, epilogue.for_columns(strip));
        });
    }

    /// Columns in a block, which then takes under half of the smallest second-level cache beside such vectors.
    fn block_width(self) -> usize {
        (3 * self.width()).max(128)
    }

    /// How the summed axis is cut into blocks.
    fn layers(self, depth: usize) -> Vec<Range<usize>> {
        split(depth, self.words.holding(depth).div_ceil(BLOCK_DEPTH), 32).collect()
    }

    /// `right` is at most a block wide.
    fn multiply_strip(
        self,
        left: &Left,
        rows: Range<usize>,
        right: &Right,
        mut out: ViewMut,
        write: Write,
        mut finish: impl FnMut(Range<usize>, ViewMut),
    ) {
        assert_eq!([left.depth(), out.shape[1]], [right.depth.len(), right.outputs.len()]);
        let layers = self.layers(right.depth.len());
        for (index, layer) in layers.iter().enumerate() {
            let packed = self.pack(&right.part(layer.clone(), 0..right.outputs.len()));
            let write = if index == 0 { write } else { Write::Add };
            let mut out = out.reborrow();
            for rows in blocks(rows.clone(), FINISHED_ROWS) {
                let mut out = out.split_off(0, rows.len());
                let [words, steps] = left.part(rows.clone(), layer, [index, layers.len()]);
                self.scaled_product(words, steps, packed.panels(), out.reborrow(), write);
                if index + 1 == layers.len() {
                    finish(rows, out);
                }
            }
        }
    }
}
