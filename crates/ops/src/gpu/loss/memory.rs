//! The memory of the GPU's pass over the vocabulary.

use super::SCRATCH_BYTES;
use crate::memory::{F32, HeadShape, KernelMemory, ValueBytes};

/// The most tokens that go through the vocabulary together.
pub(crate) const TOKEN_BLOCK: usize = 1024;

/// The rows of the head whose logits and softmax weights fit the scratch, for a whole block of tokens. Panels
/// do not depend on the number of tokens, so neither do their kernels.
pub(crate) fn panel_rows(scratch_bytes: usize, activation_bytes: usize) -> usize {
    scratch_bytes / (TOKEN_BLOCK * (F32 + activation_bytes))
}

/// Keeps the gradient. A block takes a panel's logits and softmax weights, and the weighted rows of the head.
pub(crate) fn memory(HeadShape { tokens, width, vocabulary }: HeadShape, bytes: ValueBytes) -> KernelMemory {
    let block = tokens.min(TOKEN_BLOCK);
    let panel = vocabulary.min(panel_rows(SCRATCH_BYTES, bytes.passed));
    let logits = block * panel * F32;
    let weights = block * panel * bytes.passed;
    // In bf16 the head is multiplied where it lies.
    let widened = if bytes.passed == F32 { SCRATCH_BYTES.min(panel * width * F32) } else { 0 };
    KernelMemory {
        kept: tokens * width * F32,
        forward_scratch: logits + weights + widened + block * width * F32,
        largest_scratch: logits.max(widened),
        ..KernelMemory::NONE
    }
}
