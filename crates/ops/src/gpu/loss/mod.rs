//! The head and each target's log-probability, in one pass over the vocabulary.
//!
//! As on the CPU, the softmax-weighted mean of the head's rows is gathered a panel of logits at a time,
//! and rescaled whenever the largest logit so far rises. The target is kept out of the sums, so that the
//! small gradient of a token that is nearly learned is not the difference of two rounded large ones.
//! Under a soft cap, each row also counts by the slope of the cap at its logit.

use std::{ops::Range, slice};

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{UNITS, cube_max, cube_sum},
    product::{View, Write},
    tensor::Matrix,
    weights::split,
};
use crate::{
    Frozen, Operation,
    memory::gpu::loss::{TOKEN_BLOCK, panel_rows},
};

// What is known of each token's logits so far.
const LARGEST: usize = 0;
/// The sum of `exp(logit - largest)`, without the target's.
const OTHERS: usize = 1;
const TARGET_LOGIT: usize = 2;
const STATISTICS: usize = 3;
const LOWEST: f32 = f32::MIN;

struct Scan<'a> {
    gpu: &'a Gpu,
    hidden: Matrix,
    head: &'a Frozen,
    soft_cap: Option<f32>,
    targets: Matrix,
    /// `[tokens, STATISTICS]`
    statistics: Matrix,
    /// Each token's gradient. Until its block is done, a row holds the target's row of the head.
    gradient: Option<Matrix>,
}

impl Gpu {
    pub(super) fn log_probs(
        &self,
        input: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2> {
        let hidden = self.input(&input);
        assert!(targets.len() == hidden.rows && targets.iter().all(|&target| (target as usize) < head.rows));
        let scan = Scan {
            gpu: self,
            hidden,
            head,
            soft_cap,
            targets: self.upload(targets),
            statistics: self.empty([targets.len(), STATISTICS], DType::F32),
            gradient: input.is_tracked().then(|| self.embedded(head, targets, 1.0)),
        };
        split(targets.len(), TOKEN_BLOCK).for_each(|tokens| scan.block(tokens));

        let log_probs = self.empty([targets.len(), 1], DType::F32);
        let (cubes, dim) = self.spread(targets.len());
        write_log_probs::launch(&self.client, cubes, dim, scan.statistics.arg(), log_probs.arg());
        log_probs.record(Operation::LogProbs, [input], || {
            let (gpu, gradient) = (self.clone(), scan.gradient);
            move |weights: Matrix| [gradient.inspect(|gradient| gpu.weigh_gradient(gradient, &weights))]
        })
    }

    /// Turns each token's gradient of the cross entropy into that of its weighted log-probability, in place.
    fn weigh_gradient(&self, gradient: &Matrix, weights: &Matrix) {
        assert_eq!((weights.shape(), weights.dtype()), ([gradient.rows, 1], DType::F32), "one f32 a label");
        let size = self.vector_size(self.dtype, &[gradient.cols]);
        let (cubes, dim) = self.spread(gradient.len() / size);
        let (width, elem) = (gradient.cols / size, gradient.elem());
        weigh_gradient::launch(&self.client, cubes, dim, size, gradient.arg(), weights.arg(), width, elem);
    }
}

impl Scan<'_> {
    fn block(&self, tokens: Range<usize>) {
        let (gpu, count) = (self.gpu, tokens.len());
        let hidden = View::of(&self.hidden).rows(tokens.clone());
        // The head's rows, weighted as in `OTHERS`.
        let weighted = self.gradient.as_ref().map(|_| gpu.empty([count, self.head.cols], DType::F32));
        let inverse_cap = self.soft_cap.map_or(0.0, f32::recip);
        let limit = panel_rows(gpu.scratch_bytes(), gpu.dtype.size());
        gpu.for_each_panel(slice::from_ref(self.head), limit, |ids, rows| {
            let logits = gpu.empty([count, ids.len()], DType::F32);
            gpu.product(&hidden, &rows.clone().transposed(), &View::of(&logits), Write::Replace);
            let weights = weighted.as_ref().map(|_| gpu.activation(logits.shape()));
            let size = gpu.vector_size(DType::F32, &[ids.len()]);
            // SAFETY: a cube keeps to its token's row of each matrix, and the grid has one for each.
            unsafe {
                weigh::launch_unchecked(
                    &gpu.client,
                    CubeCount::Static(count as u32, 1, 1),
                    CubeDim::new_1d(UNITS),
                    size,
                    logits.arg(),
                    self.targets.arg(),
                    self.statistics.arg(),
                    weights.as_ref().map(Matrix::arg).into(),
                    weighted.as_ref().map(Matrix::arg).into(),
                    PanelLaunch::new(tokens.start, ids.start, ids.len() / size, self.head.cols, inverse_cap),
                    self.soft_cap.is_some(),
                    self.hidden.elem(),
                );
            }
            if let Some((weights, weighted)) = weights.zip(weighted.as_ref()) {
                gpu.product(&View::of(&weights), &rows, &View::of(weighted), Write::term_at(ids.start));
            }
        });

        if let Some((weighted, gradient)) = weighted.zip(self.gradient.as_ref()) {
            let size = gpu.vector_size(DType::F32, &[gradient.cols]);
            let (cubes, dim) = gpu.spread(weighted.len() / size);
            finish::launch(
                &gpu.client,
                cubes,
                dim,
                size,
                weighted.arg(),
                self.statistics.arg(),
                gradient.arg(),
                tokens.start,
                gradient.cols / size,
                inverse_cap,
                gradient.elem(),
            );
        }
    }
}

#[derive(CubeLaunch, CubeType)]
struct Panel {
    first_token: usize,
    first_id: usize,
    /// The vectors of one token's logits.
    width: usize,
    hidden_width: usize,
    inverse_cap: f32,
}

/// `logits` under the soft cap, if there is one.
#[cube]
fn capped<N: Size>(logits: Vector<f32, N>, inverse_cap: f32, #[comptime] has_cap: bool) -> Vector<f32, N> {
    if comptime![has_cap] {
        let one = Vector::new(1.0f32);
        let tanh = one - Vector::new(2.0f32) / ((logits * Vector::new(2.0 * inverse_cap)).exp() + one);
        tanh / Vector::new(inverse_cap)
    } else {
        logits
    }
}

/// Takes one token's logits into its statistics, writes their `weights`, and rescales `weighted` to match.
#[allow(clippy::collapsible_if, reason = "the outer test is made when the kernel is compiled")]
#[cube(launch_unchecked)]
fn weigh<E: Float, N: Size>(
    logits: &[Vector<f32, N>],
    targets: &[u32],
    statistics: &mut [f32],
    mut weights: ComptimeOption<&mut [Vector<E, N>]>,
    weighted: ComptimeOption<&mut [f32]>,
    panel: Panel,
    #[comptime] has_cap: bool,
    #[define(E)] _elem: ElemType,
) {
    let (row, token) = (CUBE_POS * panel.width, panel.first_token + CUBE_POS);
    let (known, target) = (token * STATISTICS, targets[token] as usize);
    let mut before = LOWEST.runtime();
    let mut others = 0.0f32;
    if panel.first_id > 0 {
        before = statistics[known + LARGEST];
        others = statistics[known + OTHERS];
    }

    let mut largest = before;
    for column in range_stepped(UNIT_POS as usize, panel.width, CUBE_DIM as usize) {
        let vector = capped(logits[row + column], panel.inverse_cap, has_cap);
        #[unroll]
        for index in 0..N::value() {
            largest = max(largest, vector.extract(index));
        }
    }
    largest = cube_max(largest);

    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, panel.width, CUBE_DIM as usize) {
        let vector = capped(logits[row + column], panel.inverse_cap, has_cap);
        let mut weight = (vector - Vector::new(largest)).exp();
        #[unroll]
        for index in 0..N::value() {
            if panel.first_id + column * N::value() + index == target {
                statistics[known + TARGET_LOGIT] = vector.extract(index);
                weight.insert(index, 0.0f32);
            }
        }
        sum += weight.vector_sum();
        if comptime![has_cap] {
            let tanh = vector * Vector::new(panel.inverse_cap);
            weight *= Vector::new(1.0f32) - tanh * tanh;
        }
        #[comptime]
        if let ComptimeOption::Some(weights) = &mut weights {
            weights[row + column] = Vector::cast_from(weight);
        }
    }
    sum = cube_sum(sum);

    let shrink = (before - largest).exp();
    if UNIT_POS == 0 {
        statistics[known + LARGEST] = largest;
        statistics[known + OTHERS] = others * shrink + sum;
    }
    #[comptime]
    if let ComptimeOption::Some(weighted) = weighted {
        if panel.first_id > 0 && largest > before {
            for column in range_stepped(UNIT_POS as usize, panel.hidden_width, CUBE_DIM as usize) {
                weighted[CUBE_POS * panel.hidden_width + column] *= shrink;
            }
        }
    }
}

/// The sum of `exp(logit - largest)` over the whole vocabulary.
#[cube]
fn total(statistics: &[f32], token: usize) -> f32 {
    let known = token * STATISTICS;
    statistics[known + OTHERS] + (statistics[known + TARGET_LOGIT] - statistics[known + LARGEST]).exp()
}

/// Turns the targets' rows in `gradient` into the gradients of their tokens' cross entropy. Without a cap, `inverse_cap` is 0.
#[cube(launch)]
fn finish<E: Float, N: Size>(
    weighted: &[Vector<f32, N>],
    statistics: &[f32],
    gradient: &mut [Vector<E, N>],
    first_token: usize,
    width: usize,
    inverse_cap: f32,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < weighted.len() {
        let (token, at) = (first_token + ABSOLUTE_POS / width, first_token * width + ABSOLUTE_POS);
        let target = Vector::<f32, N>::cast_from(gradient[at]);
        let tanh = statistics[token * STATISTICS + TARGET_LOGIT] * inverse_cap;
        let share = statistics[token * STATISTICS + OTHERS] * (1.0 - tanh * tanh);
        let pull = weighted[ABSOLUTE_POS] - target * Vector::new(share);
        gradient[at] = Vector::cast_from(pull / Vector::new(total(statistics, token)));
    }
}

#[cube(launch)]
fn write_log_probs(statistics: &[f32], log_probs: &mut [f32]) {
    if ABSOLUTE_POS < log_probs.len() {
        let known = ABSOLUTE_POS * STATISTICS;
        let margin = statistics[known + TARGET_LOGIT] - statistics[known + LARGEST];
        log_probs[ABSOLUTE_POS] = margin - total(statistics, ABSOLUTE_POS).ln();
    }
}

/// `width` is the vectors in a row of `gradient`.
#[cube(launch)]
fn weigh_gradient<E: Float, N: Size>(
    gradient: &mut [Vector<E, N>],
    weights: &[f32],
    width: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < gradient.len() {
        let factor = Vector::new(-weights[ABSOLUTE_POS / width]);
        let weighted = Vector::<f32, N>::cast_from(gradient[ABSOLUTE_POS]) * factor;
        gradient[ABSOLUTE_POS] = Vector::cast_from(weighted);
    }
}
