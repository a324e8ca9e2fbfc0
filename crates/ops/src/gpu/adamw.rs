//! The sum of a step's gradients, the optimizer's update and the norm that clips it.
//!
//! Adapters are many and small, so a launch takes several. `CUBE_POS_Y` tells a cube which one is its own.

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::{Gpu, launch::cube_sum, tensor::Matrix};
use crate::{AdamW, Moments};

/// A launch takes as many tensors as a layer's adapters have.
const TENSORS_A_LAUNCH: usize = 8;
const CUBES_A_TENSOR: usize = 64;
/// An update reads a gradient, a weight and two moments, and writes the last three anew.
const BUFFERS_A_TENSOR: usize = 7;

type Buffers<N> = Sequence<Box<[Vector<f32, N>]>>;

/// The tensors of one launch.
struct Batch {
    grid: CubeCount,
    cube: CubeDim,
    vector_size: usize,
    lengths: SequenceArg<usize>,
}

impl Gpu {
    pub(super) fn accumulate(&self, sums: &mut [Tensor<2>], terms: &[Tensor<2>], first: bool) {
        let per_launch = self.tensors_a_launch();
        for (tensors, terms) in sums.chunks_mut(per_launch).zip(terms.chunks(per_launch)) {
            let [sums, terms] =
                [&*tensors, terms].map(|tensors| Vec::from_iter(tensors.iter().map(Matrix::of)));
            let Batch { grid, cube, vector_size, lengths } = self.batch(&terms);
            accumulate::launch(
                &self.client,
                grid,
                cube,
                vector_size,
                buffers(&terms),
                buffers(&sums),
                lengths,
                first.into(),
            );
            // A sum whose rows burn had padded is now a copy.
            tensors.iter_mut().zip(sums).for_each(|(tensor, sum)| *tensor = sum.into_tensor());
        }
    }

    pub(super) fn global_norm(&self, tensors: &[Tensor<2>]) -> f32 {
        let (count, per_launch) = (tensors.len() * CUBES_A_TENSOR, self.tensors_a_launch());
        let squares = self.empty([1, count], DType::F32);
        for (index, tensors) in tensors.chunks(per_launch).enumerate() {
            let tensors: Vec<_> = tensors.iter().map(Matrix::of).collect();
            let Batch { grid, cube, vector_size, lengths } = self.batch(&tensors);
            let (tensors, first) = (buffers(&tensors), index * per_launch * CUBES_A_TENSOR);
            sum_squares::launch(
                &self.client,
                grid,
                cube,
                vector_size,
                tensors,
                lengths,
                squares.arg(),
                first,
            );
        }
        squares.into_tensor().into_data().iter::<f64>().sum::<f64>().sqrt() as f32
    }

    /// Writes new tensors: the caller keeps the old state until it knows the new one to be finite.
    pub(super) fn adamw(
        &self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    ) {
        let mut states: Vec<_> = (weights.iter_mut().zip(moments))
            .flat_map(|(weight, Moments { first, second })| [weight, first, second])
            .collect();
        let per_launch = self.tensors_a_launch();
        for (states, gradients) in states.chunks_mut(3 * per_launch).zip(gradients.chunks(per_launch)) {
            let gradients: Vec<_> = gradients.iter().map(Matrix::of).collect();
            let old: Vec<_> = states.iter().map(|state| Matrix::of(state)).collect();
            let new: Vec<_> = old.iter().map(|old| self.empty(old.shape(), DType::F32)).collect();
            let Batch { grid, cube, vector_size, lengths } = self.batch(&gradients);
            let [gradients, old, out] = [&gradients, &old, &new].map(|matrices| buffers(matrices));
            adamw::launch(&self.client, grid, cube, vector_size, gradients, old, out, lengths, rates(step));
            for (state, new) in states.iter_mut().zip(new) {
                **state = new.into_tensor();
            }
        }
    }

    fn tensors_a_launch(&self) -> usize {
        // One buffer holds the scalars.
        let buffers = self.client.properties().hardware.max_bindings as usize - 1;
        (buffers / BUFFERS_A_TENSOR).clamp(1, TENSORS_A_LAUNCH)
    }

    fn batch(&self, tensors: &[Matrix]) -> Batch {
        let lengths: Vec<_> = tensors.iter().map(Matrix::len).collect();
        let vector_size = self.vector_size(DType::F32, &lengths);
        Batch {
            grid: CubeCount::Static(CUBES_A_TENSOR as u32, tensors.len() as u32, 1),
            cube: CubeDim::new_1d(super::launch::UNITS),
            vector_size,
            lengths: lengths.iter().map(|length| length / vector_size).collect(),
        }
    }
}

fn buffers<N: Size>(matrices: &[Matrix]) -> SequenceArg<Box<[Vector<f32, N>]>> {
    matrices.iter().map(Matrix::arg).collect()
}

#[derive(CubeType, CubeLaunch)]
struct Rates {
    gradient_scale: f32,
    forget_first: f32,
    forget_second: f32,
    decay: f32,
    rate: f32,
    root_correction: f32,
}

fn rates(step: &AdamW) -> RatesLaunch {
    let crate::spec::Rates { forget: [first, second], decay, rate, root_correction } = step.rates();
    RatesLaunch::new(step.gradient_scale, first, second, decay, rate, root_correction)
}

/// `first` is not compiled in, so that a step of several rows needs no other kernel than a step of one.
#[cube(launch)]
fn accumulate<N: Size>(terms: &Buffers<N>, sums: &mut Buffers<N>, lengths: &Sequence<usize>, first: u32) {
    #[unroll]
    for index in 0..lengths.len() {
        if CUBE_POS_Y as usize == index {
            for at in range_stepped(ABSOLUTE_POS_X as usize, lengths[index], stride()) {
                let mut sum = terms.index(index)[at];
                if first == 0 {
                    sum += sums.index(index)[at];
                }
                sums.index_mut(index)[at] = sum;
            }
        }
    }
}

/// Each cube leaves its part of the sum in `squares`, from `first` on.
#[cube(launch)]
fn sum_squares<N: Size>(tensors: &Buffers<N>, lengths: &Sequence<usize>, squares: &mut [f32], first: usize) {
    let mut sum = Vector::<f32, N>::new(0.0f32);
    #[unroll]
    for index in 0..lengths.len() {
        if CUBE_POS_Y as usize == index {
            let tensor = &tensors[index];
            for at in range_stepped(ABSOLUTE_POS_X as usize, lengths[index], stride()) {
                sum += tensor[at] * tensor[at];
            }
        }
    }
    let sum = cube_sum(sum.vector_sum());
    if UNIT_POS == 0 {
        squares[first + CUBE_POS] = sum;
    }
}

/// `old` and `new` hold three buffers for each gradient: the weight, and its first and second moment.
#[cube(launch)]
fn adamw<N: Size>(
    gradients: &Buffers<N>,
    old: &Buffers<N>,
    new: &mut Buffers<N>,
    lengths: &Sequence<usize>,
    rates: &Rates,
) {
    #[unroll]
    for index in 0..lengths.len() {
        if CUBE_POS_Y as usize == index {
            for at in range_stepped(ABSOLUTE_POS_X as usize, lengths[index], stride()) {
                let gradient = gradients.index(index)[at] * Vector::new(rates.gradient_scale);
                let (first, second) = (old.index(3 * index + 1)[at], old.index(3 * index + 2)[at]);
                let first = first + Vector::new(rates.forget_first) * (gradient - first);
                let second = second + Vector::new(rates.forget_second) * (gradient * gradient - second);
                let spread = second.sqrt() / Vector::new(rates.root_correction) + Vector::new(EPSILON);
                let decayed = old.index(3 * index)[at] * Vector::new(rates.decay);
                new.index_mut(3 * index)[at] = decayed - Vector::new(rates.rate) * first / spread;
                new.index_mut(3 * index + 1)[at] = first;
                new.index_mut(3 * index + 2)[at] = second;
            }
        }
    }
}

const EPSILON: f32 = AdamW::EPSILON;

/// The units that share a tensor.
#[cube]
fn stride() -> usize {
    (CUBE_COUNT_X * CUBE_DIM) as usize
}
