//! RoPE: the rotation of queries and keys by position, after the norm of each head if the layer has one.
//!
//! Element i of a head pairs with element i of its second half. A few neighbouring units of one plane share
//! a head, and each takes every so many of its pairs of vectors.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    norm::{along_input, inverse_rms},
    tensor::Matrix,
};
use crate::{HeadNorms, Heads, Operation, Rotation};

/// How the heads of a row are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Split {
    /// Heads before the keys, before the values, and in all.
    queries: usize,
    rotated: usize,
    heads: usize,
    /// Vectors in half a head.
    half: usize,
    /// Units to a head: a power of two.
    lanes: usize,
    /// Whether the values are normalized.
    value_norm: bool,
}

/// What both passes launch with.
struct Rope {
    gpu: Gpu,
    split: Split,
    vector_size: usize,
    cos: Matrix,
    sin: Matrix,
    norms: Option<[(Matrix, f32); 2]>,
}

impl Gpu {
    pub(super) fn rope(
        &self,
        input: Tensor<2>,
        heads: Heads,
        norms: Option<&HeadNorms>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        let vector_size = self.vector_size(self.dtype, &[heads.size / 2]);
        let (rotated, half) = (heads.query + heads.key_value, heads.size / 2 / vector_size);
        let lanes = half.next_power_of_two().min(self.client.properties().hardware.plane_size_min as usize);
        let value_norm = norms.is_some_and(|norms| norms.values);
        let rope = Rope {
            gpu: self.clone(),
            split: Split {
                queries: heads.query,
                rotated,
                heads: rotated + heads.key_value,
                half,
                lanes,
                value_norm,
            },
            vector_size,
            cos: Matrix::of(&rotation.cos),
            sin: Matrix::of(&rotation.sin),
            norms: norms
                .map(|norms| [&norms.query, &norms.key].map(|norm| (Matrix::of(&norm.weight), norm.epsilon))),
        };
        let qkv = self.input(&input);
        rope.forward(&qkv).record(Operation::Rope, [input], || {
            // A rotation alone is undone without its input.
            let saved = rope.norms.is_some().then_some(qkv);
            move |dy: Matrix| [Some(rope.backward(saved, &dy))]
        })
    }
}

impl Rope {
    fn forward(&self, qkv: &Matrix) -> Matrix {
        let Self { gpu, split, vector_size, .. } = self;
        let Some(norms) = self.norms() else { return self.turn(qkv, 1.0) };
        let (y, (grid, cube)) = (gpu.activation(qkv.shape()), self.spread(qkv));
        let [x, cos, sin, out] = [qkv, &self.cos, &self.sin, &y].map(Matrix::arg);
        normed_rope::launch(
            &gpu.client,
            grid,
            cube,
            *vector_size,
            x,
            cos,
            sin,
            norms,
            out,
            y.rows,
            *split,
            y.elem(),
        );
        y
    }

    fn backward(&self, qkv: Option<Matrix>, dy: &Matrix) -> Matrix {
        let Self { gpu, split, vector_size, .. } = self;
        let Some((qkv, norms)) = qkv.zip(self.norms()) else { return self.turn(dy, -1.0) };
        let (dx, (grid, cube)) = (gpu.activation(dy.shape()), self.spread(dy));
        let [x, cos, sin, dy, out] = [&qkv, &self.cos, &self.sin, dy, &dx].map(Matrix::arg);
        normed_rope_backward::launch(
            &gpu.client,
            grid,
            cube,
            *vector_size,
            x,
            cos,
            sin,
            norms,
            dy,
            out,
            dx.rows,
            *split,
            dx.elem(),
        );
        dx
    }

    fn turn(&self, x: &Matrix, direction: f32) -> Matrix {
        let Self { gpu, split, vector_size, .. } = self;
        let (y, (grid, cube)) = (gpu.activation(x.shape()), self.spread(x));
        let [x, cos, sin, out] = [x, &self.cos, &self.sin, &y].map(Matrix::arg);
        rope::launch(
            &gpu.client,
            grid,
            cube,
            *vector_size,
            x,
            cos,
            sin,
            direction,
            out,
            y.rows,
            *split,
            y.elem(),
        );
        y
    }

    fn spread(&self, x: &Matrix) -> (CubeCount, CubeDim) {
        self.gpu.spread(x.rows * self.split.heads * self.split.lanes)
    }

    fn norms<N: Size>(&self) -> Option<NormWeightsLaunch<N>> {
        let [(query, query_epsilon), (key, key_epsilon)] = self.norms.as_ref()?;
        Some(NormWeightsLaunch::new(query.arg(), key.arg(), *query_epsilon, *key_epsilon))
    }
}

#[derive(CubeType, CubeLaunch)]
struct NormWeights<N: Size> {
    query: Box<[Vector<f32, N>]>,
    key: Box<[Vector<f32, N>]>,
    query_epsilon: f32,
    key_epsilon: f32,
}

#[cube]
impl<N: Size> NormWeights<N> {
    fn weight(&self, place: &Place, at: usize) -> Vector<f32, N> {
        if place.is_query { self.query[at] } else { self.key[at] }
    }

    fn epsilon(&self, place: &Place) -> f32 {
        select(place.is_query, self.query_epsilon, self.key_epsilon)
    }
}

/// This unit's head. Indices count vectors.
#[derive(CubeType)]
struct Place {
    /// Where the head starts, and where its token's angles do.
    start: usize,
    angles: usize,
    /// The pairs that the unit takes are `first..end` in steps of `lanes`; none beyond the last token.
    first: usize,
    end: usize,
    is_query: bool,
    is_value: bool,
}

#[cube]
impl Place {
    fn new(tokens: usize, #[comptime] split: Split) -> Place {
        let slot = ABSOLUTE_POS / split.lanes;
        let token = slot / split.heads;
        let head = slot % split.heads;
        Place {
            start: slot * 2 * split.half,
            angles: token * split.half,
            first: ABSOLUTE_POS % split.lanes,
            end: usize::cast_from(token < tokens) * split.half,
            is_query: head < split.queries,
            is_value: head >= split.rotated,
        }
    }
}

/// The sum of `value` over the units of one head. The whole plane must call it.
#[cube]
fn head_sum(value: f32, #[comptime] lanes: usize) -> f32 {
    let mut sum = value;
    sync_plane();
    #[unroll]
    for bit in 0..comptime![lanes.ilog2()] {
        sum += plane_shuffle_xor(sum, 1u32 << bit);
    }
    sum
}

#[cube]
fn turn<N: Size>(
    left: Vector<f32, N>,
    right: Vector<f32, N>,
    cos: Vector<f32, N>,
    sin: Vector<f32, N>,
) -> (Vector<f32, N>, Vector<f32, N>) {
    (left * cos - right * sin, right * cos + left * sin)
}

#[cube]
fn pass_through<E: Float, N: Size>(
    x: &[Vector<E, N>],
    y: &mut [Vector<E, N>],
    place: &Place,
    #[comptime] split: Split,
) {
    for pair in range_stepped(place.first, place.end, split.lanes) {
        let at = place.start + pair;
        y[at] = x[at];
        y[at + split.half] = x[at + split.half];
    }
}

#[cube(launch)]
fn rope<E: Float, N: Size>(
    x: &[Vector<E, N>],
    cos: &[Vector<f32, N>],
    sin: &[Vector<f32, N>],
    direction: f32,
    y: &mut [Vector<E, N>],
    tokens: usize,
    #[comptime] split: Split,
    #[define(E)] _elem: ElemType,
) {
    let place = Place::new(tokens, split);
    if place.is_value {
        pass_through(x, y, &place, split);
    } else {
        for pair in range_stepped(place.first, place.end, split.lanes) {
            let (at, angle) = (place.start + pair, place.angles + pair);
            let sin = sin[angle] * Vector::new(direction);
            let (left, right) = turn(widen(x[at]), widen(x[at + split.half]), cos[angle], sin);
            y[at] = narrow(left);
            y[at + split.half] = narrow(right);
        }
    }
}

#[cube(launch)]
fn normed_rope<E: Float, N: Size>(
    x: &[Vector<E, N>],
    cos: &[Vector<f32, N>],
    sin: &[Vector<f32, N>],
    norms: &NormWeights<N>,
    y: &mut [Vector<E, N>],
    tokens: usize,
    #[comptime] split: Split,
    #[define(E)] _elem: ElemType,
) {
    let place = Place::new(tokens, split);
    let mut squares = Vector::<f32, N>::new(0.0f32);
    for pair in range_stepped(place.first, place.end, split.lanes) {
        let (left, right) = (widen(x[place.start + pair]), widen(x[place.start + pair + split.half]));
        squares += left * left + right * right;
    }
    let squares = head_sum(squares.vector_sum(), split.lanes);
    let factor = Vector::new(inverse_rms(squares, 2 * split.half * N::value(), norms.epsilon(&place)));
    if place.is_value {
        if comptime![split.value_norm] {
            for pair in range_stepped(place.first, place.end, split.lanes) {
                let at = place.start + pair;
                y[at] = narrow(widen(x[at]) * factor);
                y[at + split.half] = narrow(widen(x[at + split.half]) * factor);
            }
        } else {
            pass_through(x, y, &place, split);
        }
    } else {
        for pair in range_stepped(place.first, place.end, split.lanes) {
            let (at, angle) = (place.start + pair, place.angles + pair);
            let left = widen(x[at]) * factor * norms.weight(&place, pair);
            let right = widen(x[at + split.half]) * factor * norms.weight(&place, pair + split.half);
            let (left, right) = turn(left, right, cos[angle], sin[angle]);
            y[at] = narrow(left);
            y[at + split.half] = narrow(right);
        }
    }
}

/// One pair of the output's gradient, turned back and times the norm's weight. A value's needs neither.
#[cube]
fn turn_back<E: Float, N: Size>(
    dy: &[Vector<E, N>],
    cos: &[Vector<f32, N>],
    sin: &[Vector<f32, N>],
    norms: &NormWeights<N>,
    place: &Place,
    pair: usize,
    #[comptime] half: usize,
) -> (Vector<f32, N>, Vector<f32, N>) {
    let (at, angle) = (place.start + pair, place.angles + pair);
    let mut d_left = widen(dy[at]);
    let mut d_right = widen(dy[at + half]);
    if !place.is_value {
        // With its halves swapped, a pair turns the other way.
        let (right, left) = turn(d_right, d_left, cos[angle], sin[angle]);
        d_left = left * norms.weight(place, pair);
        d_right = right * norms.weight(place, pair + half);
    }
    (d_left, d_right)
}

#[cube(launch)]
fn normed_rope_backward<E: Float, N: Size>(
    x: &[Vector<E, N>],
    cos: &[Vector<f32, N>],
    sin: &[Vector<f32, N>],
    norms: &NormWeights<N>,
    dy: &[Vector<E, N>],
    dx: &mut [Vector<E, N>],
    tokens: usize,
    #[comptime] split: Split,
    #[define(E)] _elem: ElemType,
) {
    let place = Place::new(tokens, split);
    let mut squares = Vector::<f32, N>::new(0.0f32);
    let mut dot = Vector::<f32, N>::new(0.0f32);
    let mut is_normed = !place.is_value;
    if comptime![split.value_norm] {
        is_normed = true;
    }
    if is_normed {
        for pair in range_stepped(place.first, place.end, split.lanes) {
            let (left, right) = (widen(x[place.start + pair]), widen(x[place.start + pair + split.half]));
            let (d_left, d_right) = turn_back(dy, cos, sin, norms, &place, pair, split.half);
            squares += left * left + right * right;
            dot += d_left * left + d_right * right;
        }
    }
    let count = 2 * split.half * N::value();
    let factor = inverse_rms(head_sum(squares.vector_sum(), split.lanes), count, norms.epsilon(&place));
    let along = Vector::new(along_input(head_sum(dot.vector_sum(), split.lanes), count, factor));
    if !is_normed {
        pass_through(dy, dx, &place, split);
    } else {
        for pair in range_stepped(place.first, place.end, split.lanes) {
            let at = place.start + pair;
            let (d_left, d_right) = turn_back(dy, cos, sin, norms, &place, pair, split.half);
            dx[at] = narrow(d_left * Vector::new(factor) - widen(x[at]) * along);
            dx[at + split.half] = narrow(d_right * Vector::new(factor) - widen(x[at + split.half]) * along);
        }
    }
}
