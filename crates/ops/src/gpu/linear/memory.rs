//! The memory of the GPU's projections and their adapters.

use super::SCRATCH_BYTES;
use crate::memory::{KernelMemory, LinearShape, ValueBytes};

/// The ranks that an adapter's kernel holds in registers. A wider adapter is a sum of slices of this many.
pub(crate) const RANKS: usize = 16;

/// Keeps `x` and the adapters' low-rank `h`. Both passes expand a panel of the weights, and the backward pass
/// also makes the gradients of `h` and of the adapters.
pub(crate) fn memory(shape: LinearShape, bytes: ValueBytes) -> KernelMemory {
    let low_rank = shape.tokens * shape.projections * shape.rank.next_multiple_of(RANKS) * bytes.passed;
    let panel = SCRATCH_BYTES.min(shape.outputs * shape.inputs * bytes.passed);
    KernelMemory {
        keeps_input: true,
        kept: low_rank,
        forward_scratch: panel,
        backward_scratch: panel + low_rank + shape.adapter_bytes(),
        largest_scratch: panel,
    }
}

/// Keeps the gate and `up` in place of `x`. The forward pass makes `x`, and the backward pass its gradient.
pub(crate) fn gated_memory(shape: LinearShape, bytes: ValueBytes) -> KernelMemory {
    let (plain, x) = (memory(shape, bytes), shape.tokens * shape.inputs * bytes.passed);
    // The gradient of the gate and `up` is made last, when the other scratch is gone.
    let beyond_input_gradient = plain.backward_scratch.saturating_sub(x);
    KernelMemory {
        forward_scratch: plain.forward_scratch + x,
        backward_scratch: x + beyond_input_gradient,
        ..plain
    }
}
