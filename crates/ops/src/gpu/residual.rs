//! The residual stream's add with the norms around it: `sum = skip + norm(branch)`, and then `norm(sum)`.
//!
//! One kernel makes any part of that, and one its backward pass. A cube takes one row. A unit reads again only
//! what it has read or written itself, and finds that in the cache.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{cube_sum, narrow, widen},
    norm::{along_input, inverse_rms},
    tensor::Matrix,
};
use crate::{
    Norm, Operation, Residual, Skip,
    residual::{Branch, Handover},
};

/// Which terms a launch has. CubeCL's cache key counts the options that are given, but not which they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Terms {
    branch: bool,
    branch_norm: bool,
    norm: bool,
    /// In the backward pass: whether the sum has a gradient besides its norm's.
    direct: bool,
}

#[derive(CubeLaunch, CubeType)]
struct Shape {
    rows: usize,
    /// The vectors in a row.
    width: usize,
    branch_epsilon: f32,
    epsilon: f32,
}

/// A norm's input, and the norm.
type Normed = (Matrix, Norm);

impl Gpu {
    pub(super) fn residual_sum(&self, residual: Residual) -> Tensor<2> {
        if residual.branch.is_none() {
            return residual.skip.value;
        }
        self.add_with_norms(residual, None).1
    }

    /// Returns the sum, and the operation's result: the sum's norm if there is one, or else the sum.
    pub(super) fn add_with_norms(&self, residual: Residual, norm: Option<&Norm>) -> (Skip, Tensor<2>) {
        let Residual { skip: Skip { value: skip, handover: earlier }, branch } = residual;
        let (branch, branch_norm) = branch.map_or((None, None), |Branch { value, norm }| (Some(value), norm));
        let addend = branch.as_ref().map(|branch| self.input(branch));
        let (sum, normed) =
            self.residual_forward(self.input(&skip), addend.as_ref(), branch_norm.as_ref(), norm);

        let (gpu, handover) = (self.clone(), Handover::default());
        let later = handover.clone();
        let before = addend.zip(branch_norm);
        let after = norm.map(|norm| (sum.clone(), norm.clone()));
        let backward = move |dy: Matrix| {
            let [direct, dy] = match after {
                Some(_) => [take(&later), Some(dy)],
                None => [Some(dy), None],
            };
            gpu.residual_backward(direct, after.zip(dy), before)
        };
        let output = normed.unwrap_or(sum.clone());
        let operation = if norm.is_some() { Operation::RmsNorm } else { Operation::Add };
        let output = match branch {
            None => output.record(operation, [skip], || |dy| [Some(backward(dy).0)]),
            Some(branch) => output.record(operation, [skip, branch], || {
                move |dy| {
                    let (d_sum, d_branch) = backward(dy);
                    if let Some(earlier) = earlier {
                        *earlier.lock().expect(UNSHARED) = Some(d_sum.clone().into_tensor());
                    }
                    [Some(d_sum), Some(d_branch)]
                }
            }),
        };
        (Skip { value: sum.into_tensor(), handover: Some(handover) }, output)
    }

    fn residual_forward(
        &self,
        skip: Matrix,
        branch: Option<&Matrix>,
        branch_norm: Option<&Norm>,
        norm: Option<&Norm>,
    ) -> (Matrix, Option<Matrix>) {
        assert!(
            branch.is_none_or(|branch| branch.shape() == skip.shape()),
            "a branch has the stream's shape"
        );
        let sum = branch.map(|_| self.activation(skip.shape()));
        let normed = norm.map(|_| self.activation(skip.shape()));
        let (size, shape, (grid, cube)) = self.residual_launch(&skip, branch_norm, norm);
        let terms = Terms {
            branch: branch.is_some(),
            branch_norm: branch_norm.is_some(),
            norm: norm.is_some(),
            direct: false,
        };
        add_norm::launch(
            &self.client,
            grid,
            cube,
            size,
            skip.arg(),
            branch.map(Matrix::arg).into(),
            branch_norm.map(weight).into(),
            norm.map(weight).into(),
            sum.as_ref().map(Matrix::arg).into(),
            normed.as_ref().map(Matrix::arg).into(),
            shape,
            terms,
            skip.elem(),
        );
        (sum.unwrap_or(skip), normed)
    }

    /// Returns the gradients of the sum and of the branch. `after` has the gradient of the sum's norm.
    fn residual_backward(
        &self,
        direct: Option<Matrix>,
        after: Option<(Normed, Matrix)>,
        before: Option<Normed>,
    ) -> (Matrix, Matrix) {
        let like = after.as_ref().map(|(_, dy)| dy).or(direct.as_ref()).expect("the sum has a gradient");
        let d_sum = after.as_ref().map(|_| self.activation(like.shape()));
        let d_branch = before.as_ref().map(|_| self.activation(like.shape()));
        if after.is_some() || before.is_some() {
            let (branch, branch_norm) = before.as_ref().map(|(branch, norm)| (branch, norm)).unzip();
            let (sum, norm) = after.as_ref().map(|((sum, norm), _)| (sum, norm)).unzip();
            let (size, shape, (grid, cube)) = self.residual_launch(like, branch_norm, norm);
            let terms = Terms {
                branch: before.is_some(),
                branch_norm: before.is_some(),
                norm: after.is_some(),
                direct: direct.is_some(),
            };
            add_norm_backward::launch(
                &self.client,
                grid,
                cube,
                size,
                direct.as_ref().map(Matrix::arg).into(),
                sum.map(Matrix::arg).into(),
                norm.map(weight).into(),
                after.as_ref().map(|(_, dy)| dy.arg()).into(),
                branch.map(Matrix::arg).into(),
                branch_norm.map(weight).into(),
                d_sum.as_ref().map(Matrix::arg).into(),
                d_branch.as_ref().map(Matrix::arg).into(),
                shape,
                terms,
                like.elem(),
            );
        }
        let d_sum = d_sum.unwrap_or(like.clone());
        (d_sum.clone(), d_branch.unwrap_or(d_sum))
    }

    fn residual_launch(
        &self,
        like: &Matrix,
        branch_norm: Option<&Norm>,
        norm: Option<&Norm>,
    ) -> (usize, ShapeLaunch, (CubeCount, CubeDim)) {
        let size = self.vector_size(self.dtype, &[like.cols]);
        let width = like.cols / size;
        let [branch_epsilon, epsilon] = [branch_norm, norm].map(|norm| norm.map_or(0.0, |norm| norm.epsilon));
        (size, ShapeLaunch::new(like.rows, width, branch_epsilon, epsilon), self.cube_a_row(like.rows, width))
    }
}

const UNSHARED: &str = "a backward pass runs on one thread";

fn take(handover: &Handover) -> Option<Matrix> {
    handover.lock().expect(UNSHARED).take().map(|gradient| Matrix::of(&gradient))
}

fn weight(norm: &Norm) -> BufferArg {
    Matrix::of(&norm.weight).arg()
}

#[cube(launch)]
fn add_norm<E: Float, N: Size>(
    skip: &[Vector<E, N>],
    branch: ComptimeOption<&[Vector<E, N>]>,
    branch_weight: ComptimeOption<&[Vector<f32, N>]>,
    weight: ComptimeOption<&[Vector<f32, N>]>,
    sum: ComptimeOption<&mut [Vector<E, N>]>,
    normed: ComptimeOption<&mut [Vector<E, N>]>,
    shape: &Shape,
    #[comptime] terms: Terms,
    #[define(E)] _elem: ElemType,
) {
    if CUBE_POS >= shape.rows {
        terminate!();
    }
    let row = CUBE_POS * shape.width;
    if terms.branch {
        let (branch, sum) = (branch.unwrap(), sum.unwrap());
        let mut factor = 1.0f32;
        if terms.branch_norm {
            factor = row_inverse_rms(branch, shape, shape.branch_epsilon);
        }
        for at in range_stepped(UNIT_POS as usize, shape.width, CUBE_DIM as usize) {
            let mut addend = widen(branch[row + at]);
            #[comptime]
            if let ComptimeOption::Some(weight) = &branch_weight {
                addend *= Vector::new(factor) * weight[at];
            }
            sum[row + at] = narrow(widen(skip[row + at]) + addend);
        }
        if terms.norm {
            norm_row(&*sum, weight.unwrap(), normed.unwrap(), shape);
        }
    } else {
        norm_row(skip, weight.unwrap(), normed.unwrap(), shape);
    }
}

#[cube]
fn row_inverse_rms<E: Float, N: Size>(x: &[Vector<E, N>], shape: &Shape, epsilon: f32) -> f32 {
    let mut squares = Vector::<f32, N>::new(0.0f32);
    for at in range_stepped(UNIT_POS as usize, shape.width, CUBE_DIM as usize) {
        let x = widen(x[CUBE_POS * shape.width + at]);
        squares += x * x;
    }
    inverse_rms(cube_sum(squares.vector_sum()), shape.width * N::value(), epsilon)
}

#[cube]
fn norm_row<E: Float, N: Size>(
    x: &[Vector<E, N>],
    weight: &[Vector<f32, N>],
    y: &mut [Vector<E, N>],
    shape: &Shape,
) {
    let (row, factor) = (CUBE_POS * shape.width, row_inverse_rms(x, shape, shape.epsilon));
    for at in range_stepped(UNIT_POS as usize, shape.width, CUBE_DIM as usize) {
        y[row + at] = narrow(widen(x[row + at]) * Vector::new(factor) * weight[at]);
    }
}

#[cube(launch)]
fn add_norm_backward<E: Float, N: Size>(
    direct: ComptimeOption<&[Vector<E, N>]>,
    sum: ComptimeOption<&[Vector<E, N>]>,
    weight: ComptimeOption<&[Vector<f32, N>]>,
    d_normed: ComptimeOption<&[Vector<E, N>]>,
    branch: ComptimeOption<&[Vector<E, N>]>,
    branch_weight: ComptimeOption<&[Vector<f32, N>]>,
    d_sum: ComptimeOption<&mut [Vector<E, N>]>,
    d_branch: ComptimeOption<&mut [Vector<E, N>]>,
    shape: &Shape,
    #[comptime] terms: Terms,
    #[define(E)] _elem: ElemType,
) {
    if CUBE_POS >= shape.rows {
        terminate!();
    }
    let none = ComptimeOption::<&[Vector<E, N>]>::new_None();
    if terms.norm {
        let d_sum = d_sum.unwrap();
        norm_row_backward(
            sum.unwrap(),
            weight.unwrap(),
            d_normed.unwrap(),
            &direct,
            d_sum,
            shape,
            shape.epsilon,
        );
        if terms.branch_norm {
            let (branch, weight) = (branch.unwrap(), branch_weight.unwrap());
            norm_row_backward(branch, weight, &*d_sum, &none, d_branch.unwrap(), shape, shape.branch_epsilon);
        }
    } else {
        let (branch, weight) = (branch.unwrap(), branch_weight.unwrap());
        norm_row_backward(
            branch,
            weight,
            direct.unwrap(),
            &none,
            d_branch.unwrap(),
            shape,
            shape.branch_epsilon,
        );
    }
}

/// Writes to `dx` the gradient that `dy` gives the norm's input, plus `other`.
#[cube]
fn norm_row_backward<E: Float, N: Size>(
    x: &[Vector<E, N>],
    weight: &[Vector<f32, N>],
    dy: &[Vector<E, N>],
    other: &ComptimeOption<&[Vector<E, N>]>,
    dx: &mut [Vector<E, N>],
    shape: &Shape,
    epsilon: f32,
) {
    let row = CUBE_POS * shape.width;
    let mut squares = Vector::<f32, N>::new(0.0f32);
    let mut dot = Vector::<f32, N>::new(0.0f32);
    for at in range_stepped(UNIT_POS as usize, shape.width, CUBE_DIM as usize) {
        let x = widen(x[row + at]);
        squares += x * x;
        dot += widen(dy[row + at]) * weight[at] * x;
    }
    let count = shape.width * N::value();
    let factor = inverse_rms(cube_sum(squares.vector_sum()), count, epsilon);
    let along = along_input(cube_sum(dot.vector_sum()), count, factor);
    for at in range_stepped(UNIT_POS as usize, shape.width, CUBE_DIM as usize) {
        let mut gradient =
            widen(dy[row + at]) * weight[at] * Vector::new(factor) - widen(x[row + at]) * Vector::new(along);
        #[comptime]
        if let ComptimeOption::Some(other) = other {
            gradient += widen(other[row + at]);
        }
        dx[row + at] = narrow(gradient);
    }
}
