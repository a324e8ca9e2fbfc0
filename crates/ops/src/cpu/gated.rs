//! The MLP's gated activation.

use burn::tensor::Tensor;

use super::{Cpu, host::Host, isa::vectorized, math, saved::Recomputation};
use crate::{Activation, Operation, Recomputable};

impl Cpu {
    pub(super) fn gated(self, input: Tensor<2>, activation: Activation) -> Recomputable {
        let coefficients = activation.coefficients();
        let shape = input.dims();
        let make_row = move |x: &[f32], y: &mut [f32]| forward(self.isa, coefficients, x, y);
        let (y, saved) = self.map_and_save(&input, shape[1] / 2, make_row);
        y.record_recomputable(Operation::Gated, input, |y| {
            let saved = saved.expect("a tracked input is saved");
            let recomputation = Recomputation::by_row(saved.clone(), y.cols, make_row);
            (recomputation, move |dy: Host| {
                Host::from_rows(shape, shape[1], |x, row, dx| {
                    saved.read(row, 0, x);
                    backward(self.isa, coefficients, x, dy.row(row), dx);
                })
            })
        })
    }
}

#[inline(always)]
fn sigmoid([linear, cubic]: [f32; 2], g: f32) -> f32 {
    1.0 / (1.0 + math::exp(-g * (linear + cubic * g * g)))
}

vectorized! {
    fn forward(coefficients: [f32; 2], gate_up: &[f32], y: &mut [f32]) {
        let (gate, up) = gate_up.split_at(y.len());
        for ((y, &g), up) in y.iter_mut().zip(gate).zip(up) {
            *y = g * sigmoid(coefficients, g) * up;
        }
    }

    fn backward(coefficients: [f32; 2], gate_up: &[f32], dy: &[f32], dx: &mut [f32]) {
        let [linear, cubic] = coefficients;
        let (gate, up) = gate_up.split_at(dy.len());
        let (d_gate, d_up) = dx.split_at_mut(dy.len());
        for ((((d_gate, d_up), &g), up), dy) in d_gate.iter_mut().zip(d_up).zip(gate).zip(up).zip(dy) {
            let s = sigmoid(coefficients, g);
            *d_gate = dy * up * (s + g * s * (1.0 - s) * (linear + 3.0 * cubic * g * g));
            *d_up = dy * g * s;
        }
    }
}
