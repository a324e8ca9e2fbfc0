//! The innermost product: a tile of the result stays in registers while the factors stream past.

#[cfg(target_arch = "x86_64")]
use super::vector::x86;
use super::{
    View, ViewMut, Words,
    vector::{Portable, Vector},
};
use crate::cpu::isa::{Isa, Level, prefetch};

/// Rows in a tile. With two vectors a row this fills AVX2's 16 registers, and with four AVX-512's 32.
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
                (Level::Avx2, Words::F32) => product.avx2(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx2, _) => product.avx2_i16(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512Vnni, Words::I16Pairs) => product.avx512_i16(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512Bf16, Words::Bf16Pairs) => product.avx512_bf16(),
                #[cfg(target_arch = "x86_64")]
                (Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16, _) => product.avx512(),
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
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn avx2(&self) {
        self.run::<x86::Avx2, 2>()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn avx512(&self) {
        self.run::<x86::Avx512, 4>()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn avx512_bf16(&self) {
        self.run::<x86::Avx512Bf16, 4>()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn avx2_i16(&self) {
        self.run::<x86::Avx2I16, 2>()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn avx512_i16(&self) {
        self.run::<x86::Avx512I16, 4>()
    }

    /// Six rows of the left factor stay in the first-level cache while every panel meets them.
    #[inline(always)]
    unsafe fn run<V: Vector, const VECTORS: usize>(&self) {
        let [rows, cols] = self.out.shape;
        let mut row = 0;
        // Six sums of one vector each would wait for their own latency.
        while cols <= V::LANES && row + 2 * TILE_ROWS <= rows {
            self.tile::<V, { 2 * TILE_ROWS }, 1>(self.right.values.as_ptr(), [row, 0], cols);
            row += 2 * TILE_ROWS;
        }
        for row in (row..rows).step_by(TILE_ROWS) {
            match rows - row {
                ..=2 => self.tiles::<V, 2, VECTORS>(row),
                3..=4 => self.tiles::<V, 4, VECTORS>(row),
                _ => self.tiles::<V, TILE_ROWS, VECTORS>(row),
            }
        }
    }

    /// The tiles that start at `row`, one for each panel.
    #[inline(always)]
    unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(&self, row: usize) {
        let width = VECTORS * V::LANES;
        for panel in 0..self.out.shape[1].div_ceil(width) {
            let right = self.right.values.as_ptr().add(panel * self.right.panel_stride);
            let corner = [row, panel * width];
            let cols = width.min(self.out.shape[1] - panel * width);
            match cols.div_ceil(V::LANES) {
                1 => self.tile::<V, ROWS, 1>(right, corner, cols),
                2 if VECTORS > 2 => self.tile::<V, ROWS, 2>(right, corner, cols),
                3 if VECTORS > 3 => self.tile::<V, ROWS, 3>(right, corner, cols),
                _ => self.tile::<V, ROWS, VECTORS>(right, corner, cols),
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        right: *const f32,
        [first_row, first_col]: [usize; 2],
        cols: usize,
    ) {
        let rows = ROWS.min(self.out.shape[0] - first_row);
        let mut left = [self.left.values.as_ptr(); ROWS];
        for (row, left) in left.iter_mut().enumerate() {
            // Past the last row, a tile computes that row again and stores nothing.
            *left = left.add((first_row + row.min(rows - 1)) * self.left.stride);
        }
        let stride = self.out.stride;
        let out = self.out.start.add(first_row * stride + first_col);
        for row in 0..ROWS {
            for line in 0..(VECTORS * V::LANES).div_ceil(16) {
                prefetch(out.wrapping_add(row * stride + line * 16));
            }
        }
        let mut sums = [[V::splat(&0.0); VECTORS]; ROWS];
        for k in 0..self.left.shape[1] {
            let mut b = [V::splat(&0.0); VECTORS];
            for (index, b) in b.iter_mut().enumerate() {
                *b = V::load(right.add(k * self.right.row_stride + index * V::LANES));
            }
            for (sums, left) in sums.iter_mut().zip(left) {
                let a = V::splat(left.add(k));
                for (sum, b) in sums.iter_mut().zip(b) {
                    *sum = sum.accumulate(a, b);
                }
            }
        }
        if V::INTEGERS {
            let col_steps = &self.right.steps[first_col..][..VECTORS * V::LANES];
            for (row, sums) in sums.iter_mut().enumerate() {
                let row_step =
                    V::splat(&self.steps.values[(first_row + row.min(rows - 1)) * self.steps.stride]);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.to_floats(row_step, V::load(col_steps.as_ptr().add(index * V::LANES)));
                }
            }
        }

        if [rows, cols] == [ROWS, VECTORS * V::LANES] {
            return store(sums, out, stride, self.write);
        }
        let mut edge = [[0.0; 4 * MAX_LANES]; ROWS];
        store(sums, edge.as_mut_ptr().cast(), 4 * MAX_LANES, Write::Replace);
        for (row, values) in edge.iter().enumerate().take(rows) {
            for (out, value) in
                std::slice::from_raw_parts_mut(out.add(row * stride), cols).iter_mut().zip(values)
            {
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
