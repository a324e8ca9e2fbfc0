//! Parts and transposes of a matrix, without copying.

use std::ops::Range;

use crate::gpu::tensor::Matrix;

/// Where a matrix lies in a buffer, in elements.
#[derive(Clone, Copy, Debug)]
pub(in crate::gpu) struct Window {
    pub offset: usize,
    pub shape: [usize; 2],
    /// The distance between rows, or between columns if `transposed`.
    pub stride: usize,
    pub transposed: bool,
}

impl Window {
    pub(super) fn whole(shape: [usize; 2]) -> Self {
        Self { offset: 0, shape, stride: shape[1], transposed: false }
    }

    pub(in crate::gpu) fn strides(self) -> [usize; 2] {
        if self.transposed { [1, self.stride] } else { [self.stride, 1] }
    }

    pub(super) fn narrow(mut self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape[axis], "{range:?} is outside {:?}", self.shape);
        self.offset += range.start * self.strides()[axis];
        self.shape[axis] = range.len();
        self
    }

    pub(super) fn transpose(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], transposed: !self.transposed, ..self }
    }
}

/// A window that is inside its matrix.
#[derive(Clone)]
pub(in crate::gpu) struct View {
    pub matrix: Matrix,
    pub window: Window,
}

impl View {
    pub(in crate::gpu) fn of(matrix: &Matrix) -> Self {
        Self::shaped(matrix, matrix.shape())
    }

    pub(in crate::gpu) fn shaped(matrix: &Matrix, shape: [usize; 2]) -> Self {
        assert!(shape[0] * shape[1] <= matrix.len(), "the elements of a view of shape {shape:?}");
        Self { matrix: matrix.clone(), window: Window::whole(shape) }
    }

    pub(in crate::gpu) fn rows(self, range: Range<usize>) -> Self {
        Self { window: self.window.narrow(0, range), ..self }
    }

    pub(in crate::gpu) fn cols(self, range: Range<usize>) -> Self {
        Self { window: self.window.narrow(1, range), ..self }
    }

    pub(in crate::gpu) fn transposed(self) -> Self {
        Self { window: self.window.transpose(), ..self }
    }
}
