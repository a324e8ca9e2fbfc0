//! Holds every engine that this machine can run to the reference, forward and backward.

mod attention;
mod elementwise;
mod linear;

use std::sync::Arc;

use burn::tensor::{Device, Tensor, TensorData};
use half::bf16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Engine, Frozen, Layout, Nf4, Precision,
    cpu::{Cpu, Isa},
};

/// Each with its tolerance, relative to a tensor's largest value. bf16 keeps 8 bits.
fn engines() -> Vec<(Engine, f32)> {
    let precisions = [(Precision::F32, 2e-5), (Precision::Bf16, 2e-2)];
    let on = |isa| {
        precisions.map(|(precision, tolerance)| (Engine(Arc::new(Cpu::new(isa, precision))), tolerance))
    };
    Isa::available().into_iter().flat_map(on).collect()
}

struct Random(ChaCha8Rng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.0.random_range(-1.0..1.0)).collect()
    }

    fn indices(&mut self, count: usize, bound: usize) -> Vec<u32> {
        (0..count).map(|_| self.below(bound) as u32).collect()
    }

    fn matrix(&mut self, shape: [usize; 2]) -> TensorData {
        TensorData::new(self.floats(shape[0] * shape[1]), shape)
    }

    fn frozen(&mut self, shape: [usize; 2], nf4: bool, device: &Device) -> Frozen {
        let count = shape[0] * shape[1];
        if !nf4 {
            return Frozen::bf16(shape, self.floats(count).into_iter().map(bf16::from_f32).collect(), device);
        }
        let matrix = Nf4 {
            codes: (0..count.div_ceil(2)).map(|_| self.0.random()).collect(),
            levels: self.floats(16).try_into().unwrap(),
            scale_codes: (0..count.div_ceil(64)).map(|_| self.0.random()).collect(),
            scale_levels: self.floats(256).try_into().unwrap(),
            group_scales: self.floats(count.div_ceil(64 * 256)),
            scale_offset: 0.3,
        };
        Frozen::nf4(shape, matrix, device)
    }

    /// Long chains that now and then branch off higher up, or start a new tree.
    fn forest(&mut self, tokens: usize) -> Layout {
        let mut positions = vec![0];
        while positions.len() < tokens {
            let next = positions[positions.len() - 1] + 1;
            positions.push(match self.below(80) {
                0 => 0,
                1 | 2 => self.below(next as usize) as u32,
                _ => next,
            });
        }
        Layout::from_positions(positions)
    }
}

fn values(tensor: Tensor<2>) -> Vec<f32> {
    tensor.into_data().try_into_vec().unwrap()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let largest = expected.iter().fold(0f32, |largest, value| largest.max(value.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let close = (actual - expected).abs() <= tolerance * largest;
        assert!(close, "{what}: element {index} is {actual}, not {expected} (the largest is {largest})");
    }
}

/// The output, and then each input's gradient under a random weighting of the output.
fn run<const N: usize>(
    engine: &Engine,
    inputs: &[TensorData; N],
    operation: impl Fn(&Engine, [Tensor<2>; N]) -> Tensor<2>,
) -> Vec<Vec<f32>> {
    let device = engine.device();
    let plain = inputs.clone().map(|data| Tensor::from_data(data, &device));
    let tracked = plain.clone().map(|input| input.autodiff().require_grad());
    let output = operation(engine, tracked.clone());
    let weights = Tensor::from_data(Random::new(99).matrix(output.dims()), &device);
    let gradients = (output.clone() * weights).sum().backward();
    let output = values(output);
    assert_close(&values(operation(engine, plain)), &output, 1e-6, "the output without autodiff");
    [output].into_iter().chain(tracked.map(|input| values(input.grad(&gradients).unwrap()))).collect()
}

fn check<const N: usize>(
    case: &str,
    inputs: [TensorData; N],
    operation: impl Fn(&Engine, [Tensor<2>; N]) -> Tensor<2>,
) {
    let expected = run(&Engine::reference(), &inputs, &operation);
    for (engine, tolerance) in engines() {
        for (index, (actual, expected)) in run(&engine, &inputs, &operation).iter().zip(&expected).enumerate()
        {
            assert_close(actual, expected, tolerance, &format!("{case}, {}, result {index}", engine.name()));
        }
    }
}
