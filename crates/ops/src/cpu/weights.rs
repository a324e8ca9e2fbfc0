//! Frozen matrices, expanded a piece of a row at a time.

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
                    prefetch_range(nf4.codes.bytes(), ahead / 2, out.len() / 2);
                    nf4.expand(self.isa, start, out)
                }
            };
        }
        panic!("a row beyond the {} of the matrix was asked for", self.rows);
    }
}

fn prefetch_range(bytes: &[u8], start: usize, len: usize) {
    (start & !63..start + len).step_by(64).for_each(|at| prefetch(bytes.as_ptr().wrapping_add(at)));
}

impl Nf4 {
    /// `start` counts weights from the matrix's first.
    fn expand(&self, isa: Isa, start: usize, out: &mut [f32]) {
        let (codes, scale_codes) = (self.codes.bytes(), self.scale_codes.bytes());
        let scale_levels: &[f32] = bytemuck::cast_slice(self.scale_levels.bytes());
        let group_scales: &[f32] = bytemuck::cast_slice(self.group_scales.bytes());
        let (mut at, mut rest) = (start, out);
        while !rest.is_empty() {
            let block = at / BLOCK;
            let scale = scale_levels[usize::from(scale_codes[block])] * group_scales[block / GROUP]
                + self.scale_offset;
            let (piece, after) = rest.split_at_mut((BLOCK - at % BLOCK).min(rest.len()));
            let done = if at.is_multiple_of(2) {
                look_up_eights(isa, &self.levels, scale, &codes[at / 2..], piece)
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
#[cfg(not(target_arch = "x86_64"))]
fn look_up_eights(_: Isa, _: &[f32; 16], _: f32, _: &[u8], _: &mut [f32]) -> usize {
    0
}

/// Returns how many of `out` it has filled.
#[cfg(target_arch = "x86_64")]
fn look_up_eights(isa: Isa, levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [f32]) -> usize {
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
