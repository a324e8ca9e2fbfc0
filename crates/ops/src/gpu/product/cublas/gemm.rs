//! A row-major product as a call of `cublasGemmEx`.
//!
//! cuBLAS is column-major, so it sees each of our matrices as its transpose. It is therefore asked for
//! `outᵀ = rightᵀ leftᵀ`: the factors swap places, and nothing moves.

use std::ffi::{c_int, c_void};

use burn::tensor::DType;

use super::library::{GemmEx, Handle, check};
use crate::gpu::product::{Write, view::Window};

const R_32F: c_int = 0;
const R_16F: c_int = 2;
const R_16BF: c_int = 14;
/// Unlike `CUBLAS_COMPUTE_32F_FAST_TF32`, this keeps every bit of f32 factors.
const COMPUTE_32F: c_int = 68;
const GEMM_DEFAULT: c_int = -1;

#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// The address of the buffer, not of the window.
    pub address: u64,
    pub dtype: DType,
    pub window: Window,
}

impl Operand {
    fn start(self) -> *mut c_void {
        (self.address + (self.window.offset * self.dtype.size()) as u64) as *mut c_void
    }

    fn data_type(self) -> c_int {
        match self.dtype {
            DType::BF16 => R_16BF,
            DType::F16 => R_16F,
            _ => R_32F,
        }
    }
}

/// # Safety
///
/// Each window must be inside live memory of `handle`'s device until the product has run.
pub(super) unsafe fn multiply(
    gemm: GemmEx,
    handle: Handle,
    [left, right, out]: [Operand; 3],
    write: Write,
) -> Result<(), String> {
    let int = |size: usize| c_int::try_from(size).map_err(|_| format!("{size} is too large for cuBLAS"));
    let ([rows, depth], cols) = (left.window.shape, out.window.shape[1]);
    let (alpha, beta) = (1.0, if write == Write::Add { 1.0 } else { 0.0 });
    // SAFETY: cuBLAS reads the two scalars before it returns, and touches only the three windows.
    let status = unsafe {
        gemm(
            handle,
            right.window.transposed.into(),
            left.window.transposed.into(),
            int(cols)?,
            int(rows)?,
            int(depth)?,
            &alpha,
            right.start(),
            right.data_type(),
            int(right.window.stride)?,
            left.start(),
            left.data_type(),
            int(left.window.stride)?,
            &beta,
            out.start(),
            out.data_type(),
            int(out.window.stride)?,
            COMPUTE_32F,
            GEMM_DEFAULT,
        )
    };
    check("cublasGemmEx", status)
}
