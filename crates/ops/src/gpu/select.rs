//! Selecting rows. Both passes make each row of their result from a list of rows, so neither needs atomics.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{
    Gpu,
    launch::{narrow, widen},
    tensor::Matrix,
};
use crate::Operation;

impl Gpu {
    pub(super) fn select(&self, input: Tensor<2>, rows: &[u32]) -> Tensor<2> {
        let x = self.input(&input);
        let starts: Vec<u32> = (0..=rows.len() as u32).collect();
        self.sum_rows(&x, &starts, rows).record(Operation::Select, [input], || {
            let mut selected: Vec<u32> = (0..rows.len() as u32).collect();
            selected.sort_by_key(|&index| rows[index as usize]);
            let start = |row| selected.partition_point(|&index| rows[index as usize] < row) as u32;
            let (gpu, starts) = (self.clone(), Vec::from_iter((0..=x.rows as u32).map(start)));
            move |dy: Matrix| [Some(gpu.sum_rows(&dy, &starts, &selected))]
        })
    }

    /// Row `i` of the result is the sum of the rows `sources[starts[i]..starts[i + 1]]` of `x`.
    fn sum_rows(&self, x: &Matrix, starts: &[u32], sources: &[u32]) -> Matrix {
        assert!(sources.iter().all(|&row| (row as usize) < x.rows), "a row beyond {} is selected", x.rows);
        let sums = self.activation([starts.len() - 1, x.cols]);
        let size = self.vector_size(self.dtype, &[x.cols]);
        let (vectors, width) = (sums.len() / size, x.cols / size);
        let (grid, cube) = self.spread(vectors);
        let [starts, sources] = [starts, sources].map(|indices| self.upload(indices).arg());
        sum_rows::launch(
            &self.client,
            grid,
            cube,
            size,
            x.arg(),
            starts,
            sources,
            sums.arg(),
            vectors,
            width,
            x.elem(),
        );
        sums
    }
}

#[cube(launch)]
fn sum_rows<E: Float, N: Size>(
    x: &[Vector<E, N>],
    starts: &[u32],
    sources: &[u32],
    sums: &mut [Vector<E, N>],
    vectors: usize,
    width: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let row = ABSOLUTE_POS / width;
        let mut sum = Vector::<f32, N>::new(0.0f32);
        for index in starts[row]..starts[row + 1] {
            sum += widen(x[sources[index as usize] as usize * width + ABSOLUTE_POS % width]);
        }
        sums[ABSOLUTE_POS] = narrow(sum);
    }
}
