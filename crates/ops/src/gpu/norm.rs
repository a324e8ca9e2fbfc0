//! RMSNorm over each row. A cube takes one row, and its second look at that row comes from the cache.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{cube_sum, narrow, widen},
    tensor::Matrix,
};
use crate::{Norm, Operation};

impl Gpu {
    pub(super) fn rms_norm(&self, input: Tensor<2>, norm: &Norm) -> Tensor<2> {
        let (x, weight, epsilon) = (self.input(&input), Matrix::of(&norm.weight), norm.epsilon);
        let y = self.activation(x.shape());
        let size = self.vector_size(self.dtype, &[x.cols]);
        let (rows, width, elem) = (x.rows, x.cols / size, x.elem());
        let (grid, cube) = self.cube_a_row(rows, width);
        rms_norm::launch(
            &self.client,
            grid,
            cube,
            size,
            x.arg(),
            weight.arg(),
            y.arg(),
            rows,
            width,
            epsilon,
            elem,
        );
        y.record(Operation::RmsNorm, [input], || {
            let gpu = self.clone();
            move |dy: Matrix| {
                let dx = gpu.activation(x.shape());
                let (grid, cube) = gpu.cube_a_row(rows, width);
                let [x, weight, dy, out] = [&x, &weight, &dy, &dx].map(Matrix::arg);
                rms_norm_backward::launch(
                    &gpu.client,
                    grid,
                    cube,
                    size,
                    x,
                    weight,
                    dy,
                    out,
                    rows,
                    width,
                    epsilon,
                    elem,
                );
                [Some(dx)]
            }
        })
    }
}

/// `squares` is the sum of `count` squares.
#[cube]
pub(super) fn inverse_rms(squares: f32, count: usize, epsilon: f32) -> f32 {
    1.0 / (squares / f32::cast_from(count) + epsilon).sqrt()
}

/// Moving along x changes nothing, so the gradient loses this multiple of x. `dot` is the sum of
/// `dy * weight * x`.
#[cube]
pub(super) fn along_input(dot: f32, count: usize, inverse_rms: f32) -> f32 {
    dot * inverse_rms / f32::cast_from(count) * inverse_rms * inverse_rms
}

#[cube(launch)]
fn rms_norm<E: Float, N: Size>(
    x: &[Vector<E, N>],
    weight: &[Vector<f32, N>],
    y: &mut [Vector<E, N>],
    rows: usize,
    width: usize,
    epsilon: f32,
    #[define(E)] _elem: ElemType,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = CUBE_POS * width;
    let mut squares = Vector::<f32, N>::new(0.0f32);
    for at in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let x = widen(x[row + at]);
        squares += x * x;
    }
    let factor = inverse_rms(cube_sum(squares.vector_sum()), width * N::value(), epsilon);
    for at in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        y[row + at] = narrow(widen(x[row + at]) * Vector::new(factor) * weight[at]);
    }
}

#[cube(launch)]
fn rms_norm_backward<E: Float, N: Size>(
    x: &[Vector<E, N>],
    weight: &[Vector<f32, N>],
    dy: &[Vector<E, N>],
    dx: &mut [Vector<E, N>],
    rows: usize,
    width: usize,
    epsilon: f32,
    #[define(E)] _elem: ElemType,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = CUBE_POS * width;
    let mut squares = Vector::<f32, N>::new(0.0f32);
    let mut dot = Vector::<f32, N>::new(0.0f32);
    for at in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let x = widen(x[row + at]);
        squares += x * x;
        dot += widen(dy[row + at]) * weight[at] * x;
    }
    let count = width * N::value();
    let factor = inverse_rms(cube_sum(squares.vector_sum()), count, epsilon);
    let along = along_input(cube_sum(dot.vector_sum()), count, factor);
    for at in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let direct = widen(dy[row + at]) * weight[at] * Vector::new(factor);
        dx[row + at] = narrow(direct - widen(x[row + at]) * Vector::new(along));
    }
}
