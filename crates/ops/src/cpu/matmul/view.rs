//! Rectangles of floats inside larger buffers.

use std::{marker::PhantomData, ops::Range};

/// A row-major matrix to read.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct View<'a> {
    pub(super) values: &'a [f32],
    pub(super) shape: [usize; 2],
    pub(super) stride: usize,
}

impl<'a> View<'a> {
    pub(super) const NONE: Self = Self { values: &[], shape: [0, 0], stride: 0 };

    /// A view whose rows start `stride` apart.
    pub fn new(values: &'a [f32], shape: [usize; 2], stride: usize) -> Self {
        Self { values, shape, stride }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape[0]);
        Self {
            values: &self.values[range.start * self.stride..],
            shape: [range.len(), self.shape[1]],
            ..self
        }
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape[1]);
        Self { values: &self.values[range.start..], shape: [self.shape[0], range.len()], ..self }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.shape[1]]
    }
}

/// A row-major matrix to write. Unlike a slice, it can be split into columns for several threads.
pub(in crate::cpu) struct ViewMut<'a> {
    pub(super) start: *mut f32,
    pub(super) shape: [usize; 2],
    pub(super) stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a view is the only way to its elements, as a mutable slice is.
unsafe impl Send for ViewMut<'_> {}

impl<'a> ViewMut<'a> {
    /// A view whose rows start `stride` apart.
    pub fn new(values: &'a mut [f32], [rows, cols]: [usize; 2], stride: usize) -> Self {
        assert!(cols <= stride && (rows == 0 || (rows - 1) * stride + cols <= values.len()));
        Self { start: values.as_mut_ptr(), shape: [rows, cols], stride, borrow: PhantomData }
    }

    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { ..*self }
    }

    /// Takes the first `count` rows (axis 0) or columns (axis 1) away from this view.
    pub fn split_off(&mut self, axis: usize, count: usize) -> Self {
        assert!(count <= self.shape[axis]);
        let mut taken = Self { ..*self };
        taken.shape[axis] = count;
        self.shape[axis] -= count;
        self.start = self.start.wrapping_add(count * [self.stride, 1][axis]);
        taken
    }

    #[inline]
    pub fn row(&mut self, index: usize) -> &mut [f32] {
        assert!(index < self.shape[0]);
        // SAFETY: the row lies within this view, which no other view overlaps.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(index * self.stride), self.shape[1]) }
    }
}
