//! Frozen matrices, expanded a piece of a row at a time.

use std::ops::Range;

use burn::{
    backend::{Flex, flex::FlexTensor},
    tensor::{Int, Tensor},
};

use super::{Isa, host::floats, isa::prefetch, math, matmul::Rows};
use crate::frozen::{BLOCK, Frozen, GROUP, Storage};

const ROWS_AHEAD: usize = 8;

/// Matrices of one width, one below the other.
pub(super) struct Stack {
    isa: Isa,
    parts: Vec<(usize, Part)>,
    pub rows: usize,
    pub cols: usize,
}

enum Part {
    Bf16(FlexTensor),
    Nf4(Box<Nf4>),
}

struct Nf4 {
    codes: FlexTensor,
    levels: [f32; 16],
    scale_codes: FlexTensor,
    scale_levels: FlexTensor,
    group_scales: FlexTensor,
    scale_offset: f32,
}

impl Stack {
    pub(super) fn new(isa: Isa, matrices: &[Frozen]) -> Self {
        let bytes = |tensor: &Tensor<1, Int>| {
            tensor.clone().try_into_primitive::<Flex>().expect("the CPU engine's weights are on the CPU")
        };
        let part = |matrix: &Frozen| match &matrix.storage {
            Storage::Bf16(values) => Part::Bf16(floats(values)),
            Storage::Nf4(nf4) => Part::Nf4(Box::new(Nf4 {
                codes: bytes(&nf4.codes),
                levels: *bytemuck::from_bytes(floats(&nf4.levels).bytes()),
                scale_codes: bytes(&nf4.scale_codes),
                scale_levels: floats(&nf4.scale_levels),
                group_scales: floats(&nf4.group_scales),
                scale_offset: nf4.scale_offset,
            })),
        };
        let parts = matrices.iter().map(|matrix| (matrix.rows, part(matrix))).collect();
        Self { isa, parts, rows: matrices.iter().map(|matrix| matrix.rows).sum(), cols: matrices[0].cols }
    }
}

impl Rows for Stack {
    fn read(&self, mut row: usize, column: usize, out: &mut [f32]) {
        for (rows, part) in &self.parts {
            if row >= *rows {
                row -= rows;
                continue;
            }
            let start = row * self.cols + column;
            // Packing walks down the rows in short pieces, which the processor does not foresee.
            let ahead = start + ROWS_AHEAD * self.cols;
            return match part {
                Part::Bf16(values) => {
                    let values = values.bytes();
                    prefetch_range(values, 2 * ahead, 2 * out.len());
                    math::widen(self.isa, &bytemuck::cast_slice(values)[start..][..out.len()], out)
                }
                Part::Nf4(nf4) => {
                    let nf4 = nf4.slices();
                    prefetch_range(nf4.codes, ahead / 2, out.len() / 2);
                    nf4.expand(self.isa, start, out)
                }
            };
        }
        panic!("a row beyond the {} of the matrix was asked for", self.rows);
    }

    fn read_bf16(&self, isa: Isa, rows: Range<usize>, cols: Range<usize>, out: &mut [u16], stride: usize) {
        let (mut lines, mut first) = (out.chunks_mut(stride), 0);
        for (count, part) in &self.parts {
            let own = rows.start.max(first) - first..rows.end.min(first + count).saturating_sub(first);
            first += count;
            let starts = own.map(|row| row * self.cols + cols.start);
            let pieces = starts.zip(&mut lines).map(|(start, line)| (start, &mut line[..cols.len()]));
            let ahead = 2 * ROWS_AHEAD * self.cols;
            match part {
                Part::Bf16(values) => {
                    let values = values.bytes();
                    for (start, out) in pieces {
                        prefetch_range(values, 2 * (start + ahead), 2 * out.len());
                        out.copy_from_slice(&bytemuck::cast_slice(values)[start..][..out.len()]);
                    }
                }
                Part::Nf4(nf4) => {
                    let nf4 = nf4.slices();
                    for (start, out) in pieces {
                        prefetch_range(nf4.codes, (start + ahead) / 2, out.len() / 2);
                        nf4.expand_to_bf16(isa, start, out);
                    }
                }
            }
        }
    }
}

fn prefetch_range(bytes: &[u8], start: usize, len: usize) {
    (start & !63..start + len).step_by(64).for_each(|at| prefetch(bytes.as_ptr().wrapping_add(at)));
}

/// An [`Nf4`] with its tensors' memory looked up.
struct Nf4Slices<'a> {
    codes: &'a [u8],
    levels: &'a [f32; 16],
    scale_codes: &'a [u8],
    scale_levels: &'a [f32],
    group_scales: &'a [f32],
    scale_offset: f32,
}

impl Nf4 {
    fn slices(&self) -> Nf4Slices<'_> {
        Nf4Slices {
            codes: self.codes.bytes(),
            levels: &self.levels,
            scale_codes: self.scale_codes.bytes(),
            scale_levels: bytemuck::cast_slice(self.scale_levels.bytes()),
            group_scales: bytemuck::cast_slice(self.group_scales.bytes()),
            scale_offset: self.scale_offset,
        }
    }
}

impl Nf4Slices<'_> {
    #[inline(always)]
    fn scale(&self, block: usize) -> f32 {
        self.scale_levels[usize::from(self.scale_codes[block])] * self.group_scales[block / GROUP]
            + self.scale_offset
    }

    /// As [`Self::expand`], rounded to bf16.
    fn expand_to_bf16(&self, isa: Isa, start: usize, out: &mut [u16]) {
        #[cfg(target_arch = "x86_64")]
        if isa.has_bf16() && start.is_multiple_of(32) && out.len().is_multiple_of(32) {
            // SAFETY: the instructions are present.
            return unsafe { self.look_up_bf16(start, out) };
        }
        #[cfg(target_arch = "aarch64")]
        if isa.has_bf16() && start.is_multiple_of(32) && out.len().is_multiple_of(32) {
            for (at, out) in (start..).step_by(32).zip(out.chunks_mut(32)) {
                // SAFETY: the instructions are present.
                unsafe {
                    super::neon::look_up_bf16(self.levels, self.scale(at / BLOCK), &self.codes[at / 2..], out)
                };
            }
            return;
        }
        let mut floats = [0.0; 4 * BLOCK];
        for (index, out) in out.chunks_mut(floats.len()).enumerate() {
            self.expand(isa, start + index * floats.len(), &mut floats[..out.len()]);
            math::narrow(isa, &floats, out);
        }
    }

    /// Rounds each block's 16 levels rather than its weights. Both ends are at multiples of 32 weights.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn look_up_bf16(&self, start: usize, out: &mut [u16]) {
        use std::arch::x86_64::*;

        let levels: __m512 = bytemuck::cast(*self.levels);
        let codes = self.codes[start / 2..][..out.len() / 2].as_chunks::<16>().0;
        let mut table = _mm512_setzero_si512();
        for (index, (out, codes)) in out.as_chunks_mut::<32>().0.iter_mut().zip(codes).enumerate() {
            let at = start + 32 * index;
            if index == 0 || at.is_multiple_of(BLOCK) {
                let scaled = _mm512_mul_ps(levels, _mm512_set1_ps(self.scale(at / BLOCK)));
                // The table is there twice, since a permutation reads a fifth bit.
                // SAFETY: any bits are a valid register.
                table =
                    unsafe { std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(scaled, scaled)) };
            }
            let bytes = _mm512_cvtepu8_epi32(bytemuck::cast(*codes));
            let codes = _mm512_or_si512(_mm512_srli_epi32::<4>(bytes), _mm512_slli_epi32::<16>(bytes));
            *out = bytemuck::cast(_mm512_permutexvar_epi16(codes, table));
        }
    }

    /// `start` counts weights from the matrix's first.
    fn expand(&self, isa: Isa, start: usize, out: &mut [f32]) {
        let (codes, mut at, mut rest) = (self.codes, start, out);
        while !rest.is_empty() {
            let scale = self.scale(at / BLOCK);
            let (piece, after) = rest.split_at_mut((BLOCK - at % BLOCK).min(rest.len()));
            let done = if at.is_multiple_of(2) {
                look_up_vectors(isa, self.levels, scale, &codes[at / 2..], piece)
            } else {
                0
            };
            for (weight, index) in piece[done..].iter_mut().zip(at + done..) {
                *weight = self.levels[usize::from(codes[index / 2] >> (4 - index % 2 * 4) & 15)] * scale;
            }
            (at, rest) = (at + piece.len(), after);
        }
    }
}

/// Returns how many of `out` it has filled.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn look_up_vectors(_: Isa, _: &[f32; 16], _: f32, _: &[u8], _: &mut [f32]) -> usize {
    0
}

#[cfg(target_arch = "aarch64")]
fn look_up_vectors(isa: Isa, levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [f32]) -> usize {
    // SAFETY: the instructions are present.
    if isa.has_neon() { unsafe { super::neon::look_up(levels, scale, codes, out) } } else { 0 }
}

#[cfg(target_arch = "x86_64")]
fn look_up_vectors(isa: Isa, levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [f32]) -> usize {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    fn avx2(levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [f32]) -> usize {
        let [low, high] =
            bytemuck::cast::<_, [__m256; 2]>(*levels).map(|half| _mm256_mul_ps(half, _mm256_set1_ps(scale)));
        let shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
        let (eights, codes) = (out.as_chunks_mut::<8>().0, codes.as_chunks().0);
        for (out, &codes) in eights.iter_mut().zip(codes) {
            // A permutation reads a code's low three bits; its fourth picks the half of the table.
            let codes = _mm256_srlv_epi32(_mm256_set1_epi32(i32::from_le_bytes(codes)), shifts);
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes));
            let (low, high) = (_mm256_permutevar8x32_ps(low, codes), _mm256_permutevar8x32_ps(high, codes));
            *out = bytemuck::cast(_mm256_blendv_ps(low, high, is_high));
        }
        8 * eights.len()
    }

    // SAFETY: the instructions are present.
    if isa.has_avx2() { unsafe { avx2(levels, scale, codes, out) } } else { 0 }
}
