//! RMSNorm over each row.

use burn::tensor::Tensor;

use super::{Cpu, Isa, host::Host, isa::vectorized, math, saved::Recomputation};
use crate::{Norm, Operation, Recomputable};

#[derive(Clone)]
pub(super) struct RowNorm {
    isa: Isa,
    weight: Host,
    epsilon: f32,
}

impl RowNorm {
    pub(super) fn new(isa: Isa, norm: &Norm) -> Self {
        Self { isa, weight: Host::of(&norm.weight), epsilon: norm.epsilon }
    }

    /// The same norm with a weight of 1.
    pub(super) fn unweighted(self) -> Self {
        Self { weight: Host::from_rows(self.weight.shape(), 0, |_, _, ones| ones.fill(1.0)), ..self }
    }

    fn inverse_rms(&self, x: &[f32]) -> f32 {
        (math::dot(self.isa, x, x) / x.len() as f32 + self.epsilon).sqrt().recip()
    }

    pub(super) fn forward(&self, x: &[f32], y: &mut [f32]) {
        weigh(self.isa, x, self.inverse_rms(x), &self.weight, y);
    }

    pub(super) fn backward(&self, x: &[f32], dy: &[f32], dx: &mut [f32]) {
        let inverse_rms = self.inverse_rms(x);
        weigh(self.isa, dy, inverse_rms, &self.weight, dx);
        // Moving along x changes nothing, so that part of the gradient is taken out.
        let along = math::dot(self.isa, dx, x) * inverse_rms * inverse_rms / x.len() as f32;
        math::add_scaled(self.isa, dx, x, -along);
    }
}

impl Cpu {
    pub(super) fn rms_norm(self, input: Tensor<2>, norm: &Norm) -> Recomputable {
        let norm = RowNorm::new(self.isa, norm);
        let (y, saved) = self.map_and_save(&input, input.dims()[1], |x, y| norm.forward(x, y));
        y.record_recomputable(Operation::RmsNorm, input, |y| {
            let (saved, again) = (saved.expect("a tracked input is saved"), norm.clone());
            let recomputation = Recomputation::by_row(saved.clone(), y.cols, move |x, y| again.forward(x, y));
            (recomputation, move |dy: Host| {
                Host::from_rows(dy.shape(), dy.cols, |x, row, dx| {
                    saved.read(row, 0, x);
                    norm.backward(x, dy.row(row), dx);
                })
            })
        })
    }
}

vectorized! {
    fn weigh(x: &[f32], factor: f32, weight: &[f32], out: &mut [f32]) {
        for ((out, x), weight) in out.iter_mut().zip(x).zip(weight) {
            *out = x * factor * weight;
        }
    }
}
