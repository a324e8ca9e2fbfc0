//! The arithmetic of RMSNorm, which the residual stream's kernels and RoPE's share.

use cubecl::prelude::*;

/// `squares` is the sum of `count` squares.
#[cube]
pub(super) fn inverse_rms(squares: f32, count: usize, epsilon: f32) -> f32 {
    1.0 / (squares / f32::cast_from(count) + epsilon).sqrt()
}

/// Moving along x changes nothing, so the gradient loses this multiple of x. `dot` is the sum of
/// `dy * weight * x`.
#[cube]
pub(super) fn along_input(dot: f32, count: usize, inverse_rms: f32) -> f32 {
    dot * inverse_rms / f32::cast_from(count) * inverse_rms * inverse_rms
}
