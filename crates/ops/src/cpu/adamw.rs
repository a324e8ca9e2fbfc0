//! The optimizer's update and the norm that clips it, over all adapters at once.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Cpu, buffer::Buffer, host::Host, isa::vectorized, math};
use crate::{AdamW, Moments, spec::Rates};

impl Cpu {
    pub(super) fn global_norm(self, tensors: &[Tensor<2>]) -> f32 {
        let square = |tensor| {
            let values = Host::of(tensor);
            values.chunks(4096).map(|chunk| f64::from(math::dot(self.isa, chunk, chunk))).sum()
        };
        let squares: Vec<f64> = tensors.par_iter().map(square).collect();
        squares.iter().sum::<f64>().sqrt() as f32
    }

    pub(super) fn adamw(
        self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    ) {
        weights.par_iter_mut().zip(gradients).zip(moments).for_each(
            |((weight, gradient), Moments { first, second })| {
                let gradient = Host::of(gradient);
                let tensors = [weight, first, second];
                let mut values = tensors.each_ref().map(|tensor| {
                    let mut values = Buffer::dirty(gradient.len());
                    values.copy_from_slice(&Host::of(tensor));
                    values
                });
                let [weight, first, second] = &mut values;
                descend(self.isa, step, &gradient, weight, first, second);
                for (tensor, values) in tensors.into_iter().zip(values) {
                    *tensor = Host::new(values, gradient.shape()).into_tensor();
                }
            },
        );
    }
}

vectorized! {
    fn descend(step: &AdamW, gradient: &[f32], weight: &mut [f32], first: &mut [f32], second: &mut [f32]) {
        let Rates { forget: [forget1, forget2], decay, rate, root_correction } = step.rates();
        for (((weight, first), second), gradient) in weight.iter_mut().zip(first).zip(second).zip(gradient) {
            let gradient = gradient * step.gradient_scale;
            *first += forget1 * (gradient - *first);
            *second += forget2 * (gradient * gradient - *second);
            *weight = *weight * decay - rate * *first / (second.sqrt() / root_correction + AdamW::EPSILON);
        }
    }
}
