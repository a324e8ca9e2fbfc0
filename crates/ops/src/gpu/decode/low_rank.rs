//! The first half of the adapters' share, `h = scale x Aᵀ`. The product's kernel multiplies it by B.

use burn::tensor::DType;
use cubecl::prelude::*;

use crate::{
    Lora,
    gpu::{
        Gpu,
        launch::{UNITS, cube_sum, widen},
        tensor::Matrix,
    },
};

/// The tokens that share a cube's read of one row of A.
const TOKENS: usize = 4;

impl Gpu {
    /// `hᵀ`, which is `[rows of A, tokens]`, in f32.
    pub(super) fn low_rank_of_few(&self, x: &Matrix, lora: &Lora) -> Matrix {
        let (a, size) = (Matrix::of(&lora.a), self.vector_size(DType::F32, &[x.cols]));
        assert_eq!((a.cols, a.dtype()), (x.cols, DType::F32), "A fits its input");
        let h = self.empty([a.rows, x.rows], DType::F32);
        decode_low_rank::launch(
            &self.client,
            CubeCount::Static(x.rows.div_ceil(TOKENS) as u32, a.rows as u32, 1),
            CubeDim::new_1d(UNITS),
            size,
            x.arg(),
            a.arg(),
            h.arg(),
            x.rows,
            x.cols / size,
            lora.scale,
            x.elem(),
        );
        h
    }
}

/// `width` is the vectors in a row of `x` and of `a`.
#[cube(launch)]
fn decode_low_rank<E: Float, N: Size>(
    x: &[Vector<E, N>],
    a: &[Vector<f32, N>],
    h: &mut [f32],
    tokens: usize,
    width: usize,
    scale: f32,
    #[define(E)] _elem: ElemType,
) {
    let (first, row) = (CUBE_POS_X as usize * TOKENS, CUBE_POS_Y as usize);
    let mut sums = Array::<Vector<f32, N>>::new(TOKENS);
    #[unroll]
    for token in 0..TOKENS {
        sums[token] = Vector::new(0.0f32);
    }
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let factors = a[row * width + column];
        #[unroll]
        for token in 0..TOKENS {
            sums[token] += factors * widen(x[min(first + token, tokens - 1) * width + column]);
        }
    }
    #[unroll]
    for token in 0..TOKENS {
        let sum = cube_sum(sums[token].vector_sum());
        if UNIT_POS == 0 && first + token < tokens {
            h[row * tokens + first + token] = sum * scale;
        }
    }
}
