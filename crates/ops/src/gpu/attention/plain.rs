//! Attention one pair at a time, for any head size and without tensor cores.
//!
//! A cube is one plane, and takes one head of one token. Each unit holds every so many of its elements.

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{Attention, Sizes};
use crate::gpu::{Gpu, tensor::Matrix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Head {
    size: usize,
    lanes: usize,
    /// Elements that a unit holds.
    share: usize,
}

impl Gpu {
    pub(super) fn one_plane_each(&self, heads: usize, size: usize) -> (CubeCount, CubeDim, Head) {
        let lanes = self.client.properties().hardware.plane_size_min as usize;
        (self.grid(heads), CubeDim::new_1d(lanes as u32), Head { size, lanes, share: size.div_ceil(lanes) })
    }
}

impl Attention {
    fn one_plane_each(&self, heads: usize) -> (CubeCount, CubeDim, Head) {
        self.gpu.one_plane_each(self.qkv.rows * heads, self.heads.size)
    }

    pub(super) fn plain_forward(&self, output: &Matrix) {
        let (client, elem) = (&self.gpu.client, output.elem());
        let (grid, cube, head) = self.one_plane_each(self.heads.query);
        let parents = self.forest.parents(&self.gpu);
        let [qkv, positions, parents, output, log_sums] =
            [&self.qkv, &self.forest.positions, parents, output, &self.log_sums].map(Matrix::arg);
        plain_attention::launch(
            client,
            grid,
            cube,
            qkv,
            positions,
            parents,
            output,
            log_sums,
            self.sizes(),
            head,
            elem,
        );
    }

    /// Each output's dot product with its gradient, laid out as the log sums are.
    pub(super) fn dots(&self, output: &Matrix, dy: &Matrix) -> Matrix {
        let (client, dots) = (&self.gpu.client, self.gpu.empty(self.log_sums.shape(), DType::F32));
        let (grid, cube, head) = self.one_plane_each(self.heads.query);
        output_dots::launch(
            client,
            grid,
            cube,
            output.arg(),
            dy.arg(),
            dots.arg(),
            self.sizes(),
            head,
            dy.elem(),
        );
        dots
    }

    fn saved<E: Float>(&self, dy: &Matrix, dots: &Matrix) -> SavedLaunch<E> {
        SavedLaunch::new(
            self.qkv.arg(),
            dy.arg(),
            self.log_sums.arg(),
            dots.arg(),
            self.forest.positions.arg(),
        )
    }

    pub(super) fn plain_backward(&self, output: &Matrix, dy: &Matrix, gradient: &Matrix) {
        let dots = &self.dots(output, dy);
        let (client, elem) = (&self.gpu.client, dy.elem());
        let parents = self.forest.parents(&self.gpu).arg();
        let (grid, cube, head) = self.one_plane_each(self.heads.query);
        plain_queries::launch(
            client,
            grid,
            cube,
            self.saved(dy, dots),
            parents,
            gradient.arg(),
            self.sizes(),
            head,
            elem,
        );
        let (grid, cube, head) = self.one_plane_each(self.heads.key_value);
        plain_keys::launch(
            client,
            grid,
            cube,
            self.saved(dy, dots),
            self.forest.ends.arg(),
            gradient.arg(),
            self.sizes(),
            head,
            elem,
        );
    }
}

#[derive(CubeLaunch, CubeType)]
struct Saved<E: Float> {
    qkv: Box<[E]>,
    dy: Box<[E]>,
    log_sums: Box<[f32]>,
    dots: Box<[f32]>,
    positions: Box<[u32]>,
}

#[cube]
pub(super) fn zeros(#[comptime] head: Head) -> Array<f32> {
    let mut values = Array::<f32>::new(head.share);
    #[unroll]
    for turn in 0..head.share {
        values[turn] = 0.0f32;
    }
    values
}

/// This unit's share of head number `slot` of a matrix, counted on through its rows.
#[cube]
pub(super) fn read<E: Float>(matrix: &[E], slot: usize, #[comptime] head: Head) -> Array<f32> {
    let mut values = Array::<f32>::new(head.share);
    #[unroll]
    for turn in 0..head.share {
        let at = turn * head.lanes + UNIT_POS as usize;
        let value = f32::cast_from(matrix[slot * head.size + min(at, head.size - 1)]);
        values[turn] = select(at < head.size, value, 0.0f32);
    }
    values
}

#[cube]
pub(super) fn write<E: Float>(
    matrix: &mut [E],
    slot: usize,
    values: &Array<f32>,
    factor: f32,
    #[comptime] head: Head,
) {
    #[unroll]
    for turn in 0..head.share {
        let at = turn * head.lanes + UNIT_POS as usize;
        if at < head.size {
            matrix[slot * head.size + at] = E::cast_from(values[turn] * factor);
        }
    }
}

#[cube]
pub(super) fn dot(left: &Array<f32>, right: &Array<f32>, #[comptime] head: Head) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for turn in 0..head.share {
        sum += left[turn] * right[turn];
    }
    sync_plane();
    plane_sum(sum)
}

/// `sum = keep * sum + factor * term`
#[cube]
pub(super) fn blend(sum: &mut Array<f32>, keep: f32, term: &Array<f32>, factor: f32, #[comptime] head: Head) {
    #[unroll]
    for turn in 0..head.share {
        sum[turn] = keep * sum[turn] + factor * term[turn];
    }
}

#[cube(launch)]
fn plain_attention<E: Float>(
    qkv: &[E],
    positions: &[u32],
    parents: &[u32],
    output: &mut [E],
    log_sums: &mut [f32],
    sizes: &Sizes,
    #[comptime] head: Head,
    #[define(E)] _elem: ElemType,
) {
    let (token, query_head) = (CUBE_POS / sizes.query_heads, CUBE_POS % sizes.query_heads);
    if token >= sizes.tokens {
        terminate!();
    }
    let query = read(qkv, token * sizes.heads() + query_head, head);
    let mut weighted = zeros(head);
    let mut largest = f32::MIN.runtime();
    let mut sum = 0.0f32;
    let mut seen = token;
    for _ in 0..min(positions[token] + 1, sizes.window) {
        let slot = seen * sizes.heads() + sizes.keys_of(query_head);
        let score = dot(&query, &read(qkv, slot, head), head) * sizes.scale;
        let raised = max(largest, score);
        let (keep, weight) = ((largest - raised).exp(), (score - raised).exp());
        blend(&mut weighted, keep, &read(qkv, slot + sizes.key_heads, head), weight, head);
        sum = sum * keep + weight;
        largest = raised;
        seen = parents[seen] as usize;
    }
    write(output, CUBE_POS, &weighted, 1.0 / sum, head);
    if UNIT_POS == 0 {
        log_sums[query_head * sizes.padded + token] = largest + sum.ln();
    }
}

#[cube(launch)]
fn output_dots<E: Float>(
    output: &[E],
    dy: &[E],
    dots: &mut [f32],
    sizes: &Sizes,
    #[comptime] head: Head,
    #[define(E)] _elem: ElemType,
) {
    let (token, query_head) = (CUBE_POS / sizes.query_heads, CUBE_POS % sizes.query_heads);
    if token >= sizes.tokens {
        terminate!();
    }
    let sum = dot(&read(output, CUBE_POS, head), &read(dy, CUBE_POS, head), head);
    if UNIT_POS == 0 {
        dots[query_head * sizes.padded + token] = sum;
    }
}

#[cube(launch)]
fn plain_queries<E: Float>(
    saved: &Saved<E>,
    parents: &[u32],
    gradient: &mut [E],
    sizes: &Sizes,
    #[comptime] head: Head,
    #[define(E)] _elem: ElemType,
) {
    let (token, query_head) = (CUBE_POS / sizes.query_heads, CUBE_POS % sizes.query_heads);
    if token >= sizes.tokens {
        terminate!();
    }
    let (own, known) = (token * sizes.heads() + query_head, query_head * sizes.padded + token);
    let query = read(&saved.qkv, own, head);
    let dy = read(&saved.dy, CUBE_POS, head);
    let mut sum = zeros(head);
    let mut seen = token;
    for _ in 0..min(saved.positions[token] + 1, sizes.window) {
        let slot = seen * sizes.heads() + sizes.keys_of(query_head);
        let key = read(&saved.qkv, slot, head);
        let weight = (dot(&query, &key, head) * sizes.scale - saved.log_sums[known]).exp();
        let pull = dot(&dy, &read(&saved.qkv, slot + sizes.key_heads, head), head) - saved.dots[known];
        blend(&mut sum, 1.0f32, &key, weight * pull, head);
        seen = parents[seen] as usize;
    }
    write(gradient, own, &sum, sizes.scale, head);
}

#[cube(launch)]
fn plain_keys<E: Float>(
    saved: &Saved<E>,
    ends: &[u32],
    gradient: &mut [E],
    sizes: &Sizes,
    #[comptime] head: Head,
    #[define(E)] _elem: ElemType,
) {
    let (token, first_head) = (CUBE_POS / sizes.key_heads, CUBE_POS % sizes.key_heads * sizes.group);
    if token >= sizes.tokens {
        terminate!();
    }
    let own = token * sizes.heads() + sizes.keys_of(first_head);
    let key = read(&saved.qkv, own, head);
    let value = read(&saved.qkv, own + sizes.key_heads, head);
    let mut key_sum = zeros(head);
    let mut value_sum = zeros(head);
    let mut seer = token;
    while seer < ends[token] as usize {
        if saved.positions[seer] - saved.positions[token] < sizes.window {
            for query_head in first_head..first_head + sizes.group {
                let known = query_head * sizes.padded + seer;
                let query = read(&saved.qkv, seer * sizes.heads() + query_head, head);
                let dy = read(&saved.dy, seer * sizes.query_heads + query_head, head);
                let weight = (dot(&query, &key, head) * sizes.scale - saved.log_sums[known]).exp();
                let pull = dot(&dy, &value, head) - saved.dots[known];
                blend(&mut key_sum, 1.0f32, &query, weight * pull, head);
                blend(&mut value_sum, 1.0f32, &dy, weight, head);
            }
            seer += 1;
        } else {
            // Its descendants are further away still.
            seer = ends[seer] as usize;
        }
    }
    write(gradient, own, &key_sum, sizes.scale, head);
    write(gradient, own + sizes.key_heads, &value_sum, 1.0f32, head);
}
