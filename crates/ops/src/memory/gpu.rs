//! The memory of the GPU engine: of its kernels, of CubeCL's pool and of CUDA itself.
//!
//! Each kernel's figures lie in its folder. They are declared here, outside the feature `gpu`, since a plan
//! may be for a card that this build cannot use.

#[path = "../gpu/attention/memory.rs"]
pub(crate) mod attention;
#[path = "../gpu/linear/memory.rs"]
pub(crate) mod linear;
#[path = "../gpu/loss/memory.rs"]
pub(crate) mod loss;

use super::MIB;

/// The most that an operation takes for expanded weights, and again for a chunk of logits.
pub(crate) const SCRATCH_BYTES: usize = 256 * MIB;
/// The CUDA context with our kernels loaded, at the upper end of what cards take.
pub(super) const CUDA_CONTEXT_BYTES: usize = 576 * MIB;
/// cuBLAS's workspace and its kernels.
pub(super) const CUBLAS_BYTES: usize = 192 * MIB;
/// The CUDA driver rounds an allocation of more than half of this up to a multiple of it.
const CUDA_GRANULE: usize = 2 * MIB;

pub(super) fn cuda_allocation(bytes: usize) -> usize {
    if bytes > CUDA_GRANULE / 2 { bytes.next_multiple_of(CUDA_GRANULE) } else { bytes }
}

/// CubeCL fills pages of one size by first fit: gaps remain, and the last page may be all but empty.
pub(super) fn pool_slack(pooled: usize, largest_tensor: usize) -> usize {
    pooled / 12 + largest_tensor
}
