//! Columns of two matrices, side by side.

use std::ops::Range;

use burn::tensor::Tensor;

use super::host::Host;
use crate::{Columns, Operation};

pub(super) fn join(left: Columns, right: Columns) -> Tensor<2> {
    let [from_left, from_right] = [&left.of, &right.of].map(Host::of);
    let seam = left.range.len();
    let joined = Host::from_rows([from_left.rows, seam + right.range.len()], 0, |_, row, y| {
        y[..seam].copy_from_slice(&from_left.row(row)[left.range.clone()]);
        y[seam..].copy_from_slice(&from_right.row(row)[right.range.clone()]);
    });
    let parts = [(&left, 0), (&right, seam)]
        .map(|(Columns { of, range }, first)| of.is_tracked().then(|| (first, range.clone(), of.dims()[1])));
    joined.record(Operation::Select, [left.of, right.of], || {
        |dy| parts.map(|part| part.map(|(first, range, width)| gradient(&dy, first, range, width)))
    })
}

/// A matrix of `width` that has `dy`'s columns from `first` on in `range`, and zeros elsewhere.
fn gradient(dy: &Host, first: usize, range: Range<usize>, width: usize) -> Host {
    Host::from_rows([dy.rows, width], 0, |_, row, dx| {
        dx.fill(0.0);
        dx[range.clone()].copy_from_slice(&dy.row(row)[first..][..range.len()]);
    })
}
