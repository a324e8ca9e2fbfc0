//! Frozen matrices, expanded a piece of a row at a time.

use burn::{
    backend::{Flex, flex::FlexTensor},
    tensor::{Int, Tensor},
};

use super::{Isa, host::floats, isa::vectorized, math, matmul::Rows};
use crate::frozen::{BLOCK, Frozen, GROUP, Storage};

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
            return match part {
                Part::Bf16(values) => {
                    math::widen(self.isa, &bytemuck::cast_slice(values.bytes())[start..][..out.len()], out)
                }
                Part::Nf4(nf4) => expand(self.isa, nf4, start, out),
            };
        }
        panic!("a row beyond the {} of the matrix was asked for", self.rows);
    }
}

vectorized! {
    /// `start` counts weights from the matrix's first.
    fn expand(nf4: &Nf4, start: usize, out: &mut [f32]) {
        let (codes, scale_codes) = (nf4.codes.bytes(), nf4.scale_codes.bytes());
        let scale_levels: &[f32] = bytemuck::cast_slice(nf4.scale_levels.bytes());
        let group_scales: &[f32] = bytemuck::cast_slice(nf4.group_scales.bytes());
        let (mut at, mut rest) = (start, out);
        while !rest.is_empty() {
            let block = at / BLOCK;
            let scale = scale_levels[usize::from(scale_codes[block])] * group_scales[block / GROUP] + nf4.scale_offset;
            let levels = nf4.levels.map(|level| level * scale);
            let (piece, after) = rest.split_at_mut((BLOCK - at % BLOCK).min(rest.len()));
            if at.is_multiple_of(2) && piece.len().is_multiple_of(2) {
                for (pair, byte) in piece.as_chunks_mut().0.iter_mut().zip(&codes[at / 2..]) {
                    *pair = [levels[usize::from(byte >> 4)], levels[usize::from(byte & 15)]];
                }
            } else {
                for (weight, index) in piece.iter_mut().zip(at..) {
                    *weight = levels[usize::from(codes[index / 2] >> (4 - index % 2 * 4) & 15)];
                }
            }
            (at, rest) = (at + piece.len(), after);
        }
    }
}
