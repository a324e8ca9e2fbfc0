//! The MLP's gated activation. A unit takes one vector of the gate, and the one of `up` that goes with it.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    tensor::Matrix,
};
use crate::{Activation, Operation};

/// The coefficients of [`Activation::coefficients`].
#[derive(CubeLaunch, CubeType)]
pub(super) struct Curve {
    linear: f32,
    cubic: f32,
}

pub(super) fn curve(activation: Activation) -> CurveLaunch {
    let [linear, cubic] = activation.coefficients();
    CurveLaunch::new(linear, cubic)
}

impl Gpu {
    pub(super) fn gated(&self, input: Tensor<2>, activation: Activation) -> Tensor<2> {
        let x = self.input(&input);
        self.gated_forward(&x, activation).record(Operation::Gated, [input], || {
            let gpu = self.clone();
            move |dy: Matrix| [Some(gpu.gated_backward(&x, &dy, activation))]
        })
    }

    pub(super) fn gated_forward(&self, x: &Matrix, activation: Activation) -> Matrix {
        let y = self.activation([x.rows, x.cols / 2]);
        let size = self.vector_size(self.dtype, &[y.cols]);
        let (grid, cube) = self.spread(y.len() / size);
        gated::launch(
            &self.client,
            grid,
            cube,
            size,
            x.arg(),
            y.arg(),
            y.len() / size,
            y.cols / size,
            curve(activation),
            y.elem(),
        );
        y
    }

    pub(super) fn gated_backward(&self, x: &Matrix, dy: &Matrix, activation: Activation) -> Matrix {
        let dx = self.activation(x.shape());
        let size = self.vector_size(self.dtype, &[dy.cols]);
        let (grid, cube) = self.spread(dy.len() / size);
        let (width, curve) = (dy.cols / size, curve(activation));
        gated_backward::launch(
            &self.client,
            grid,
            cube,
            size,
            x.arg(),
            dy.arg(),
            dx.arg(),
            dy.len() / size,
            width,
            curve,
            dx.elem(),
        );
        dx
    }
}

/// Where this unit's gate is, when the output's rows are `width` vectors.
#[cube]
fn gate_index(width: usize) -> usize {
    ABSOLUTE_POS + ABSOLUTE_POS / width * width
}

#[cube]
fn sigmoid<N: Size>(g: Vector<f32, N>, curve: &Curve) -> Vector<f32, N> {
    let one = Vector::new(1.0f32);
    one / (one + (g * (Vector::new(-curve.linear) - Vector::new(curve.cubic) * g * g)).exp())
}

/// The activation of the gate `g`.
#[cube]
pub(super) fn gate<N: Size>(g: Vector<f32, N>, curve: &Curve) -> Vector<f32, N> {
    g * sigmoid(g, curve)
}

#[cube]
pub(super) fn gate_gradient<N: Size>(
    g: Vector<f32, N>,
    up: Vector<f32, N>,
    dy: Vector<f32, N>,
    curve: &Curve,
) -> Vector<f32, N> {
    let s = sigmoid(g, curve);
    let steepness = Vector::new(curve.linear) + Vector::new(3.0 * curve.cubic) * g * g;
    dy * up * (s + g * s * (Vector::new(1.0f32) - s) * steepness)
}

#[cube(launch)]
fn gated<E: Float, N: Size>(
    gate_up: &[Vector<E, N>],
    y: &mut [Vector<E, N>],
    vectors: usize,
    width: usize,
    curve: &Curve,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let at = gate_index(width);
        y[ABSOLUTE_POS] = narrow(gate(widen(gate_up[at]), curve) * widen(gate_up[at + width]));
    }
}

#[cube(launch)]
fn gated_backward<E: Float, N: Size>(
    gate_up: &[Vector<E, N>],
    dy: &[Vector<E, N>],
    dx: &mut [Vector<E, N>],
    vectors: usize,
    width: usize,
    curve: &Curve,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let at = gate_index(width);
        let (g, dy) = (widen(gate_up[at]), widen(dy[ABSOLUTE_POS]));
        dx[at] = narrow(gate_gradient(g, widen(gate_up[at + width]), dy, curve));
        dx[at + width] = narrow(dy * gate(g, curve));
    }
}
