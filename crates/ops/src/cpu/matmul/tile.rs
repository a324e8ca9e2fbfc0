//! The innermost product: a tile of the result stays in registers while the factors stream past.

use std::ops::Range;

#[cfg(target_arch = "aarch64")]
use super::vector::arm;
#[cfg(target_arch = "x86_64")]
use super::vector::x86;
use super::{
    View, ViewMut, Words,
    vector::{Portable, Vector},
};
use crate::cpu::isa::{Isa, Level, prefetch};

/// Rows in a tile. With two vectors a row this fills AVX2's 16 registers, and with four the 32 of AVX-512 or NEON.
pub(in crate::cpu) const TILE_ROWS: usize = 6;
/// The lanes of the widest vector. A right factor's rows must be readable to a multiple of this.
pub(in crate::cpu) const MAX_LANES: usize = 16;

/// Whether a product replaces what its destination holds, or is added to it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu) enum Write {
    Replace,
    Add,
}

/// A right factor, cut into panels as wide as a tile.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Panels<'a> {
    pub(super) values: &'a [f32],
    pub(super) row_stride: usize,
    pub(super) panel_stride: usize,
    /// The step of each column, if the words hold integers.
    pub(super) steps: &'a [f32],
}

/// An instruction set, and what each 32-bit word of the factors holds.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Kernel {
    pub(super) isa: Isa,
    pub(super) words: Words,
}

impl Kernel {
    pub fn f32(isa: Isa) -> Self {
        Self { isa, words: Words::F32 }
    }

    /// Rounds the factors to 16 bits where the processor multiplies those faster.
    pub fn fastest(isa: Isa) -> Self {
        let words = match isa.level() {
            #[cfg(test)]
            Level::EmulatedAvx512Bf16 => Words::Bf16Pairs,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Bf16 => Words::Bf16Pairs,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512Vnni => Words::I16Pairs,
            #[cfg(target_arch = "aarch64")]
            Level::NeonBf16 => Words::Bf16Pairs,
            _ => Words::F32,
        };
        Self { isa, words }
    }

    /// The fastest kernel that rounds each value by itself.
    pub fn unscaled(self) -> Self {
        if self.words == Words::I16Pairs { Self::f32(self.isa) } else { self }
    }

    /// Whether the words are bf16, and the processor has instructions that make them.
    #[cfg(target_arch = "x86_64")]
    pub fn rounds_natively(self) -> bool {
        self.words == Words::Bf16Pairs && self.isa.has_bf16()
    }

    /// Columns in a tile.
    pub(super) fn width(self) -> usize {
        match self.isa.level() {
            Level::Portable => 16,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => 16,
            #[cfg(target_arch = "aarch64")]
            Level::Neon | Level::NeonBf16 => 16,
            #[cfg(any(test, target_arch = "x86_64"))]
            _ => 64,
        }
    }

    /// A row-major matrix as a right factor, where it lies.
    pub fn unpacked(self, values: &[f32], row_stride: usize) -> Panels<'_> {
        Panels { values, row_stride, panel_stride: self.width(), steps: &[] }
    }

    /// `out = left right`, on this thread. For speed, `right` should fit the second-level cache.
    pub fn product(self, left: View, right: Panels, out: ViewMut, write: Write) {
        self.scaled_product(left, View::NONE, right, out, write);
    }

    /// If the words hold integers, `steps` is a column with the step of each row of `left`.
    pub(super) fn scaled_product(self, left: View, steps: View, right: Panels, out: ViewMut, write: Write) {
        let ([rows, depth], cols) = (left.shape, out.shape[1]);
        assert!(rows == out.shape[0] && rows > 0 && depth > 0 && cols > 0);
        assert!((rows - 1) * left.stride + depth <= left.values.len());
        let last = cols.next_multiple_of(MAX_LANES) - 1;
        let last_read =
            last / self.width() * right.panel_stride + (depth - 1) * right.row_stride + last % self.width();
        assert!(right.panel_stride >= self.width() && last_read < right.values.len());

        let product = Product { left, steps, right, out, write };
        // SAFETY: the bounds were just checked, and an `Isa` exists only for instructions that are present.
        unsafe {
            match (self.isa.level(), self.words) {
                (Level::Portable, _) => product.run::<Portable<4, false>, 4>(),
                #[cfg(test)]
                (Level::EmulatedAvx512Bf16, Words::F32) => product.run::<Portable<16, false>, 4>(),
                #[cfg(test)]
                (Level::EmulatedAvx512Bf16, _) => product.run::<Portable<16, true>, 4>(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx2, Words::F32) => product.run::<x86::Avx2, 2>(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx2, _) => product.run::<x86::Avx2I16, 2>(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512Vnni, Words::I16Pairs) => product.run::<x86::Avx512I16, 4>(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512Bf16, Words::Bf16Pairs) => product.run::<x86::Avx512Bf16, 4>(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16, _) => product.run::<x86::Avx512, 4>(),
                #[cfg(target_arch = "aarch64")]
                (Level::NeonBf16, Words::Bf16Pairs) => product.run::<arm::Neon<true>, 4>(),
                #[cfg(target_arch = "aarch64")]
                (Level::Neon | Level::NeonBf16, _) => product.run::<arm::Neon<false>, 4>(),
            }
        }
    }
}

struct Product<'a> {
    left: View<'a>,
    steps: View<'a>,
    right: Panels<'a>,
    out: ViewMut<'a>,
    write: Write,
}

/// # Safety
/// Each method needs the bounds that [`Kernel::product`] checks, and its vector's instructions.
#[allow(unsafe_op_in_unsafe_fn, reason = "all of it is pointer arithmetic under the contract above")]
impl Product<'_> {
    /// A panel is `VECTORS` wide, and the last may be narrower.
    unsafe fn run<V: Vector, const VECTORS: usize>(&self) {
        let (width, cols) = (VECTORS * V::LANES, self.out.shape[1]);
        let whole = cols / width;
        if whole > 0 {
            self.rows::<V, VECTORS>(0..whole, width, width);
        }
        let (last, rest) = (whole..whole + 1, cols % width);
        match rest.div_ceil(V::LANES) {
            0 => {}
            1 => self.rows::<V, 1>(last, width, rest),
            2 if VECTORS > 2 => self.rows::<V, 2>(last, width, rest),
            3 if VECTORS > 3 => self.rows::<V, 3>(last, width, rest),
            _ => self.rows::<V, VECTORS>(last, width, rest),
        }
    }

    /// Covers the rows with the tallest tiles that fit. The panels start `width` apart, and have `cols` columns.
    unsafe fn rows<V: Vector, const VECTORS: usize>(&self, panels: Range<usize>, width: usize, cols: usize) {
        let mut row = 0;
        if VECTORS == 1 {
            // Six sums would wait for their own latency.
            row = self.tiles::<V, { 2 * TILE_ROWS }, 1>(row, &panels, width, cols);
        }
        row = self.tiles::<V, TILE_ROWS, VECTORS>(row, &panels, width, cols);
        row = self.tiles::<V, 4, VECTORS>(row, &panels, width, cols);
        row = self.tiles::<V, 2, VECTORS>(row, &panels, width, cols);
        self.tiles::<V, 1, VECTORS>(row, &panels, width, cols);
    }

    /// Computes whole tiles from row `first` on, and returns the first row that is left. A tile's rows of the
    /// left factor stay in the first-level cache while every panel meets them.
    #[inline(always)]
    unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        first: usize,
        panels: &Range<usize>,
        width: usize,
        cols: usize,
    ) -> usize {
        let count = (self.out.shape[0] - first) / ROWS;
        if count > 0 {
            V::with_instructions(
                #[inline(always)]
                || {
                    for tile in 0..count {
                        for panel in panels.clone() {
                            self.tile::<V, ROWS, VECTORS>(panel, [first + tile * ROWS, panel * width], cols);
                        }
                    }
                },
            );
        }
        first + count * ROWS
    }

    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        panel: usize,
        [first_row, first_col]: [usize; 2],
        cols: usize,
    ) {
        let (stride, left_stride, right_stride) = (self.out.stride, self.left.stride, self.right.row_stride);
        let out = self.out.start.add(first_row * stride + first_col);
        let left = self.left.values.as_ptr().add(first_row * left_stride);
        let right = self.right.values.as_ptr().add(panel * self.right.panel_stride);
        for row in 0..ROWS {
            for line in 0..(VECTORS * V::LANES).div_ceil(16) {
                prefetch(out.wrapping_add(row * stride + line * 16));
            }
        }
        let mut sums = [[V::splat(&0.0); VECTORS]; ROWS];
        for k in 0..self.left.shape[1] {
            let mut b = [V::splat(&0.0); VECTORS];
            for (index, b) in b.iter_mut().enumerate() {
                *b = V::load(right.add(k * right_stride + index * V::LANES));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let a = V::splat(left.add(row * left_stride + k));
                for (sum, b) in sums.iter_mut().zip(b) {
                    *sum = sum.accumulate(a, b);
                }
            }
        }
        if V::INTEGERS {
            let col_steps = &self.right.steps[first_col..][..VECTORS * V::LANES];
            for (row, sums) in sums.iter_mut().enumerate() {
                let row_step = V::splat(&self.steps.values[(first_row + row) * self.steps.stride]);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.to_floats(row_step, V::load(col_steps.as_ptr().add(index * V::LANES)));
                }
            }
        }

        match (cols == VECTORS * V::LANES, self.write) {
            (true, Write::Replace) => store(sums, out, stride, Write::Replace),
            (true, Write::Add) => store(sums, out, stride, Write::Add),
            (false, _) => {
                let mut edge = [[0.0; 4 * MAX_LANES]; ROWS];
                store(sums, edge.as_mut_ptr().cast(), 4 * MAX_LANES, Write::Replace);
                self.store_edge(&edge, out, cols);
            }
        }
    }

    /// Stores a tile that ends within a vector.
    #[inline(never)]
    unsafe fn store_edge(&self, edge: &[[f32; 4 * MAX_LANES]], out: *mut f32, cols: usize) {
        for (row, values) in edge.iter().enumerate() {
            let out = std::slice::from_raw_parts_mut(out.add(row * self.out.stride), cols);
            for (out, value) in out.iter_mut().zip(values) {
                *out = if self.write == Write::Add { *out + value } else { *value };
            }
        }
    }
}

/// # Safety
/// `out` must be valid for the whole tile, and the vector's instructions present.
#[inline(always)]
unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: [[V; VECTORS]; ROWS],
    out: *mut f32,
    stride: usize,
    write: Write,
) {
    for (row, sums) in sums.iter().enumerate() {
        for (index, sum) in sums.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let out = out.add(row * stride + index * V::LANES);
                if write == Write::Add { sum.add(V::load(out)) } else { *sum }.store(out);
            }
        }
    }
}
