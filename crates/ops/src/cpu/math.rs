//! Arithmetic written so that the compiler can vectorize the loops around it.

use super::{Isa, isa::vectorized};

/// Reductions keep this many partial results, whatever the vector width, so that every instruction
/// set adds in the same order.
const LANES: usize = 32;
/// Adding this leaves the nearest integer in the low bits.
pub(super) const ROUND: f32 = 1.5 * (1 << 23) as f32;

/// `eˣ` within two units in the last place. Under e⁻⁴⁰ it is zero, which keeps denormals, and their
/// cost, out of the products that follow. NaN stays NaN.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first short enough that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let capped = if x > 60.0 { 60.0 } else { x };
    let shifted = capped * std::f32::consts::LOG2_E + ROUND;
    let power = shifted - ROUND;
    let r = capped - power * LN_2[0] - power * LN_2[1];
    let r2 = r * r;
    let tail = (0.5 + r * (1.0 / 6.0)) + r2 * ((1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0));
    let value = (1.0 + (r + r2 * tail)) * f32::from_bits((shifted.to_bits() << 23).wrapping_add(127 << 23));
    if x < -40.0 { 0.0 } else { value }
}

#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    // `f32::max` spends instructions on NaN, which `exp` passes on anyway.
    if b > a { b } else { a }
}

/// Folds the pairs of `x` and `y` with `step`, and the partial results with `join`.
#[inline(always)]
fn reduce(
    x: &[f32],
    y: &[f32],
    start: f32,
    step: impl Fn(f32, f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = [start; LANES];
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    for (x, y) in x.iter().zip(y) {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], x[lane], y[lane]);
        }
    }
    let eight: [f32; 8] =
        std::array::from_fn(|i| join(join(lanes[i], lanes[i + 8]), join(lanes[i + 16], lanes[i + 24])));
    x_rest.iter().zip(y_rest).fold(eight.into_iter().fold(start, join), |total, (&x, &y)| step(total, x, y))
}

#[inline(always)]
pub(super) fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let nearest_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { 0x7fc0_0000 } else { nearest_even } >> 16) as u16
}

#[inline(always)]
pub(super) fn dot_inline(x: &[f32], y: &[f32]) -> f32 {
    reduce(x, y, 0.0, |total, x, y| total + x * y, |a, b| a + b)
}

/// Rounds to bf16. AVX-512's own instruction takes a denormal for zero, as its products do.
pub(super) fn narrow(isa: Isa, from: &[f32], to: &mut [u16]) {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn avx512_bf16(from: &[f32], to: &mut [u16]) {
        use std::arch::x86_64::*;

        let len = from.len().min(to.len());
        let ((from, from_rest), (to, to_rest)) = (from[..len].as_chunks::<32>(), to[..len].as_chunks_mut());
        for (to, from) in to.iter_mut().zip(from) {
            let [low, high] = bytemuck::cast::<_, [__m512; 2]>(*from);
            // SAFETY: any bits are valid integers.
            *to = unsafe { std::mem::transmute::<__m512bh, [u16; 32]>(_mm512_cvtne2ps_pbh(high, low)) };
        }
        to_rest.iter_mut().zip(from_rest).for_each(|(to, &from)| *to = to_bf16(from));
    }

    #[cfg(target_arch = "x86_64")]
    if isa.has_bf16() {
        // SAFETY: the instructions are present.
        return unsafe { avx512_bf16(from, to) };
    }
    #[cfg(target_arch = "aarch64")]
    if isa.has_bf16() {
        // SAFETY: the instructions are present.
        let done = unsafe { super::neon::narrow(from, to) };
        return narrow_by_integers(isa, &from[done..], &mut to[done..]);
    }
    narrow_by_integers(isa, from, to);
}

vectorized! {
    pub(super) fn dot(x: &[f32], y: &[f32]) -> f32 {
        dot_inline(x, y)
    }

    pub(super) fn exponentiate(scores: &mut [f32], largest: f32) {
        scores.iter_mut().for_each(|score| *score = exp(*score - largest));
    }

    pub(super) fn sum(x: &[f32]) -> f32 {
        reduce(x, x, 0.0, |total, x, _| total + x, |a, b| a + b)
    }

    pub(super) fn maximum(x: &[f32]) -> f32 {
        reduce(x, x, f32::MIN, |top, x, _| larger(top, x), larger)
    }

    pub(super) fn scale(x: &mut [f32], factor: f32) {
        x.iter_mut().for_each(|x| *x *= factor);
    }

    /// `total += factor * x`
    pub(super) fn add_scaled(total: &mut [f32], x: &[f32], factor: f32) {
        total.iter_mut().zip(x).for_each(|(total, x)| *total += factor * x);
    }

    fn narrow_by_integers(from: &[f32], to: &mut [u16]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = to_bf16(from));
    }

    pub(super) fn widen(from: &[u16], to: &mut [f32]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = f32::from_bits(u32::from(from) << 16));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_follows_the_standard_library() {
        for x in (-39_999..60_000).map(|i| i as f32 / 1000.0) {
            let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
            assert!(error < 3e-7, "exp({x}) is off by {error}");
        }
        assert_eq!([exp(0.0), exp(f32::NEG_INFINITY), exp(f32::MIN)], [1.0, 0.0, 0.0]);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn rounding_to_bf16_follows_the_half_crate() {
        let ties = (0..=u16::MAX).map(|high| u32::from(high) << 16 | 0x8000);
        for value in (0..=u32::MAX).step_by(9973).chain(ties).map(f32::from_bits) {
            let (ours, theirs) = (half::bf16::from_bits(to_bf16(value)), half::bf16::from_f32(value));
            assert!(ours == theirs || ours.is_nan() && theirs.is_nan(), "{value}: {ours} is not {theirs}");
        }
    }
}
