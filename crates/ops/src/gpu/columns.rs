//! Joining columns, and scaling. One kernel makes both, forward and backward: it copies columns by a factor.

use std::ops::Range;

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    tensor::Matrix,
};
use crate::{Columns, Operation};

/// The columns `from` of one matrix go to those from `to` on of another. The rest of `written` gets zeros.
struct Move {
    from: Range<usize>,
    to: usize,
    written: Range<usize>,
    factor: f32,
}

/// A [`Move`] in vectors, with the widths of both matrices.
#[derive(CubeLaunch, CubeType)]
struct Places {
    rows: usize,
    x_width: usize,
    y_width: usize,
    from: usize,
    to: usize,
    count: usize,
    first_written: usize,
    written: usize,
}

impl Gpu {
    pub(super) fn scale(&self, input: Tensor<2>, factor: f32) -> Tensor<2> {
        let gpu = self.clone();
        let scaled = move |x: Matrix| {
            let y = gpu.activation(x.shape());
            gpu.copy_columns(&x, &y, Move { from: 0..x.cols, to: 0, written: 0..x.cols, factor });
            y
        };
        scaled(self.input(&input)).record(Operation::Add, [input], || move |dy| [Some(scaled(dy))])
    }

    pub(super) fn join_columns(&self, left: Columns, right: Columns) -> Tensor<2> {
        let seam = left.range.len();
        let joined = self.activation([left.of.dims()[0], seam + right.range.len()]);
        let backward =
            [(&left, 0..seam), (&right, seam..joined.cols)].map(|(Columns { of, range }, place)| {
                let forward =
                    Move { from: range.clone(), to: place.start, written: place.clone(), factor: 1.0 };
                self.copy_columns(&self.input(of), &joined, forward);
                of.is_tracked().then(|| Move {
                    from: place,
                    to: range.start,
                    written: 0..of.dims()[1],
                    factor: 1.0,
                })
            });
        joined.record(Operation::Select, [left.of, right.of], || {
            let gpu = self.clone();
            move |dy: Matrix| {
                backward.map(|back| {
                    let back = back?;
                    let dx = gpu.activation([dy.rows, back.written.end]);
                    gpu.copy_columns(&dy, &dx, back);
                    Some(dx)
                })
            }
        })
    }

    fn copy_columns(&self, x: &Matrix, y: &Matrix, Move { from, to, written, factor }: Move) {
        assert!(
            x.rows == y.rows && from.end <= x.cols && written.end <= y.cols,
            "the columns are the matrices'"
        );
        let widths = [x.cols, y.cols, from.start, to, from.len(), written.start, written.len()];
        let size = self.vector_size(self.dtype, &widths);
        let [x_width, y_width, from, to, count, first_written, written] = widths.map(|width| width / size);
        let places = PlacesLaunch::new(y.rows, x_width, y_width, from, to, count, first_written, written);
        let (grid, cube) = self.spread(y.rows * written);
        copy_columns::launch(&self.client, grid, cube, size, x.arg(), y.arg(), places, factor, y.elem());
    }
}

#[cube(launch)]
fn copy_columns<E: Float, N: Size>(
    x: &[Vector<E, N>],
    y: &mut [Vector<E, N>],
    places: &Places,
    factor: f32,
    #[define(E)] _elem: ElemType,
) {
    let (row, column) = (ABSOLUTE_POS / places.written, places.first_written + ABSOLUTE_POS % places.written);
    if row < places.rows {
        let mut value = Vector::<f32, N>::new(0.0f32);
        if column >= places.to && column < places.to + places.count {
            value = widen(x[row * places.x_width + places.from + column - places.to]) * Vector::new(factor);
        }
        y[row * places.y_width + column] = narrow(value);
    }
}
