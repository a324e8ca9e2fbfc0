//! The MLP's gated activation. A unit takes one vector of the gate, and the one of `up` that goes with it.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    tensor::Matrix,
};
use crate::{Activation, Operation};

impl Gpu {
    pub(super) fn gated(&self, input: Tensor<2>, activation: Activation) -> Tensor<2> {
        let x = self.input(&input);
        let y = self.activation([x.rows, x.cols / 2]);
        let size = self.vector_size(self.dtype, &[y.cols]);
        let (vectors, width, elem) = (y.len() / size, y.cols / size, y.elem());
        let [linear, cubic] = activation.coefficients();
        let (grid, cube) = self.spread(vectors);
        gated::launch(&self.client, grid, cube, size, x.arg(), y.arg(), vectors, width, linear, cubic, elem);
        y.record(Operation::Gated, [input], || {
            let gpu = self.clone();
            move |dy: Matrix| {
                let dx = gpu.activation(x.shape());
                let (grid, cube) = gpu.spread(vectors);
                let [x, dy, out] = [&x, &dy, &dx].map(Matrix::arg);
                gated_backward::launch(
                    &gpu.client,
                    grid,
                    cube,
                    size,
                    x,
                    dy,
                    out,
                    vectors,
                    width,
                    linear,
                    cubic,
                    elem,
                );
                [Some(dx)]
            }
        })
    }
}

/// Where this unit's gate is, when the output's rows are `width` vectors.
#[cube]
fn gate_index(width: usize) -> usize {
    ABSOLUTE_POS + ABSOLUTE_POS / width * width
}

#[cube]
fn sigmoid<N: Size>(g: Vector<f32, N>, linear: f32, cubic: f32) -> Vector<f32, N> {
    let one = Vector::new(1.0f32);
    one / (one + (g * (Vector::new(-linear) - Vector::new(cubic) * g * g)).exp())
}

#[cube(launch)]
fn gated<E: Float, N: Size>(
    gate_up: &[Vector<E, N>],
    y: &mut [Vector<E, N>],
    vectors: usize,
    width: usize,
    linear: f32,
    cubic: f32,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let at = gate_index(width);
        let g = widen(gate_up[at]);
        y[ABSOLUTE_POS] = narrow(g * sigmoid(g, linear, cubic) * widen(gate_up[at + width]));
    }
}

#[cube(launch)]
fn gated_backward<E: Float, N: Size>(
    gate_up: &[Vector<E, N>],
    dy: &[Vector<E, N>],
    dx: &mut [Vector<E, N>],
    vectors: usize,
    width: usize,
    linear: f32,
    cubic: f32,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let at = gate_index(width);
        let g = widen(gate_up[at]);
        let up = widen(gate_up[at + width]);
        let dy = widen(dy[ABSOLUTE_POS]);
        let s = sigmoid(g, linear, cubic);
        let steepness = Vector::new(linear) + Vector::new(3.0 * cubic) * g * g;
        dx[at] = narrow(dy * up * (s + g * s * (Vector::new(1.0f32) - s) * steepness));
        dx[at + width] = narrow(dy * g * s);
    }
}
