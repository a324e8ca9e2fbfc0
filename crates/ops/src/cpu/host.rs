//! burn's tensors as plain rows of floats, and back, without copying.

use std::{mem::MaybeUninit, ops::Deref};

use burn::{
    backend::{Flex, TensorMetadata, flex::FlexTensor},
    tensor::{DType, Tensor, TensorData},
};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use rayon::prelude::*;

use super::{buffer::Buffer, matmul::View};
use crate::{Operation, autodiff};

/// A task gets about this many floats, so that handing it over costs little beside the work.
pub(super) const TASK_LEN: usize = 16 * 1024;

/// A contiguous f32 matrix, outside the autodiff graph. Clones share their memory.
#[derive(Clone)]
pub(super) struct Host {
    tensor: FlexTensor,
    pub rows: usize,
    pub cols: usize,
}

impl Host {
    pub(super) fn new(values: Buffer, [rows, cols]: [usize; 2]) -> Self {
        let len = size_of_val(&*values);
        // SAFETY: the controller's memory is `len` initialized bytes.
        let bytes = unsafe { Bytes::from_controller(Box::new(Pooled(values)), len) };
        Self {
            tensor: FlexTensor::from_data(TensorData::from_bytes(bytes, [rows, cols], DType::F32)),
            rows,
            cols,
        }
    }

    /// Calls `fill(scratch, index, row)` for every row, on all threads.
    pub(super) fn from_rows(
        [rows, cols]: [usize; 2],
        scratch_len: usize,
        fill: impl Fn(&mut [f32], usize, &mut [f32]) + Sync,
    ) -> Self {
        let mut values = Buffer::dirty(rows * cols);
        let task_rows = TASK_LEN.div_ceil(cols);
        values.par_chunks_mut(task_rows * cols).enumerate().for_each_init(
            || vec![0.0; scratch_len],
            |scratch, (task, block)| {
                for (index, row) in block.chunks_exact_mut(cols).enumerate() {
                    fill(scratch, task * task_rows + index, row);
                }
            },
        );
        Self::new(values, [rows, cols])
    }

    pub(super) fn of(tensor: &Tensor<2>) -> Self {
        Self::from_flex(floats(tensor))
    }

    fn from_flex(tensor: FlexTensor) -> Self {
        let [rows, cols] = tensor.shape().dims();
        Self { tensor: tensor.to_contiguous(), rows, cols }
    }

    pub(super) fn into_tensor(self) -> Tensor<2> {
        Tensor::from_primitive::<Flex>(self.tensor)
    }

    /// See [`autodiff::record`].
    pub(super) fn record<F, const N: usize>(
        self,
        operation: Operation,
        inputs: [Tensor<2>; N],
        save: impl FnOnce() -> F,
    ) -> Tensor<2>
    where
        F: FnOnce(Host) -> [Option<Host>; N] + Send + 'static,
    {
        autodiff::record::<Flex, _, N>(operation, inputs, self.tensor, || {
            let backward = save();
            |gradient| backward(Self::from_flex(gradient)).map(|gradient| Some(gradient?.tensor))
        })
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    pub(super) fn row(&self, index: usize) -> &[f32] {
        &self[index * self.cols..][..self.cols]
    }

    pub(super) fn view(&self) -> View<'_> {
        View::new(self, self.shape(), self.cols)
    }
}

impl Deref for Host {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.tensor.storage()
    }
}

pub(super) fn floats<const D: usize>(tensor: &Tensor<D>) -> FlexTensor {
    tensor.clone().inner().try_into_primitive::<Flex>().expect("the CPU engine's tensors are on the CPU")
}

/// Lets a tensor own a pooled buffer.
struct Pooled(Buffer);

impl AllocationController for Pooled {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: the same bytes; the trait forbids its caller to write uninitialized ones.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), size_of_val(&*self.0)) })
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the same bytes, read only.
        Ok(unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), size_of_val(&*self.0)) })
    }
}
