//! The sum of a residual and a branch.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    tensor::Matrix,
};
use crate::Operation;

impl Gpu {
    pub(super) fn add(&self, x: Tensor<2>, y: Tensor<2>) -> Tensor<2> {
        let [left, right] = [&x, &y].map(|term| self.input(term));
        assert_eq!(left.shape(), right.shape());
        let sum = self.activation(left.shape());
        let size = self.vector_size(self.dtype, &[sum.cols]);
        let vectors = sum.len() / size;
        let (grid, cube) = self.spread(vectors);
        add::launch(&self.client, grid, cube, size, left.arg(), right.arg(), sum.arg(), vectors, sum.elem());
        sum.record(Operation::Add, [x, y], || |dy: Matrix| [Some(dy.clone()), Some(dy)])
    }
}

#[cube(launch)]
fn add<E: Float, N: Size>(
    x: &[Vector<E, N>],
    y: &[Vector<E, N>],
    sum: &mut [Vector<E, N>],
    vectors: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        sum[ABSOLUTE_POS] = narrow(widen(x[ABSOLUTE_POS]) + widen(y[ABSOLUTE_POS]));
    }
}
