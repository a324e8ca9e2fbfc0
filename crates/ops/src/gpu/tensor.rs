//! burn's tensors as plain device buffers, and back, without copying.

use burn::{
    backend::{Cube, TensorMetadata, cubecl::dtype_to_elem_type},
    tensor::{DType, Element, Int, Tensor},
};
use burn_cubecl::{kernel::into_contiguous, tensor::CubeTensor};
use cubecl::{ir::ElemType, prelude::BufferArg, server::Handle};

use super::Gpu;
use crate::{Operation, autodiff, profile};

const ELSEWHERE: &str = "a GPU engine's tensors are on its device";

/// A row-major matrix without padding, outside the autodiff graph. Clones share their memory.
#[derive(Clone)]
pub(super) struct Matrix {
    tensor: CubeTensor,
    pub rows: usize,
    pub cols: usize,
}

impl Matrix {
    /// A vector becomes one row. Copies only if burn has padded the rows.
    pub(super) fn of<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::from_cube(tensor.clone().inner().try_into_primitive::<Cube>().expect(ELSEWHERE))
    }

    pub(super) fn of_ints(tensor: &Tensor<1, Int>) -> Self {
        Self::from_cube(tensor.clone().try_into_primitive::<Cube>().expect(ELSEWHERE))
    }

    pub(super) fn from_cube(tensor: CubeTensor) -> Self {
        let shape = tensor.shape();
        let (&cols, rows) = shape.split_last().expect("a tensor has a dimension");
        Self { rows: rows.iter().product(), cols, tensor: into_contiguous(tensor) }
    }

    pub(super) fn into_tensor(self) -> Tensor<2> {
        Tensor::from_primitive::<Cube>(self.tensor)
    }

    /// See [`autodiff::record`]. Each gradient must have its input's type.
    pub(super) fn record<F, const N: usize>(
        self,
        operation: Operation,
        inputs: [Tensor<2>; N],
        save: impl FnOnce() -> F,
    ) -> Tensor<2>
    where
        F: FnOnce(Matrix) -> [Option<Matrix>; N] + Send + 'static,
    {
        autodiff::record::<Cube, _, N>(operation, inputs, self.tensor, || {
            let backward = save();
            |gradient| backward(Self::from_cube(gradient)).map(|gradient| Some(gradient?.tensor))
        })
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    pub(super) fn len(&self) -> usize {
        self.rows * self.cols
    }

    pub(super) fn dtype(&self) -> DType {
        self.tensor.dtype
    }

    /// The element type, for a kernel's `#[define(E)]` argument.
    pub(super) fn elem(&self) -> ElemType {
        dtype_to_elem_type(self.tensor.dtype)
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.tensor.handle
    }

    /// The buffer, for a kernel's `&[E]` or `&mut [Vector<E, N>]` argument.
    pub(super) fn arg(&self) -> BufferArg {
        // SAFETY: the tensor is contiguous, so its buffer holds this many elements.
        unsafe { BufferArg::from_raw_parts(self.tensor.handle.clone(), self.len()) }
    }

    /// The buffer as 32-bit words, which every device can read.
    pub(super) fn words(&self) -> BufferArg {
        // SAFETY: these are the matrix's own bytes.
        unsafe { BufferArg::from_raw_parts(self.tensor.handle.clone(), self.len() * self.dtype().size() / 4) }
    }
}

impl Gpu {
    /// An activation that an operation is given. A kernel would misread any other type without a word.
    pub(super) fn input(&self, tensor: &Tensor<2>) -> Matrix {
        assert_eq!(tensor.dtype(), self.dtype, "an activation has the engine's type");
        Matrix::of(tensor)
    }

    /// An uninitialized matrix, which holds whatever its memory held before.
    pub(super) fn empty(&self, shape: [usize; 2], dtype: DType) -> Matrix {
        let len = shape[0] * shape[1];
        // Kernels index with 32 bits, and would wrap around without a word.
        assert!(u32::try_from(len).is_ok(), "a GPU cannot index a {shape:?} matrix: try shorter rows");
        let handle = self.client.empty(len * dtype.size());
        profile::allocated(|device| device.memory_pool_usage().map_or(0, |usage| usage.bytes_in_use));
        self.matrix(handle, shape, dtype)
    }

    /// An [`empty`](Self::empty) matrix of the activation type.
    pub(super) fn activation(&self, shape: [usize; 2]) -> Matrix {
        self.empty(shape, self.dtype)
    }

    /// `values` as one row.
    pub(super) fn upload<E: Element>(&self, values: &[E]) -> Matrix {
        self.matrix(
            self.client.create_from_slice(bytemuck::cast_slice(values)),
            [1, values.len()],
            E::dtype(),
        )
    }

    pub(super) fn matrix(&self, handle: Handle, [rows, cols]: [usize; 2], dtype: DType) -> Matrix {
        let (client, device) = (self.client.clone(), self.device.clone());
        Matrix {
            tensor: CubeTensor::new_contiguous(client, device, [rows, cols].into(), handle, dtype),
            rows,
            cols,
        }
    }
}
