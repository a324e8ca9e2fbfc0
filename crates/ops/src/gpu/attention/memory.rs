//! The memory of the GPU's attention.

use crate::{
    Heads,
    memory::{F32, KernelMemory, ValueBytes},
};

/// Keeps `qkv` and the log of each softmax's sum. The backward pass makes each output's dot product with its
/// gradient. The output is counted as kept by the projection that follows, but attention holds it longer.
pub(crate) fn memory(tokens: usize, heads: Heads, bytes: ValueBytes) -> KernelMemory {
    let one_float_a_query = tokens * heads.query * F32;
    let output = tokens * heads.query * heads.size * bytes.passed;
    KernelMemory {
        kept: one_float_a_query,
        backward_scratch: one_float_a_query + output,
        ..KernelMemory::KEEPS_INPUT
    }
}
