//! What a 32-bit word of a factor holds, and how floats become such words.
//!
//! Two 16-bit values a word double the products that one instruction does. Where there is no such
//! instruction for bf16 there is one for integers. Each piece of a row or column is then scaled to a fixed
//! Euclidean length, so by Cauchy-Schwarz no sum overflows, and the error relative to that length is
//! several times smaller than bf16's.

use crate::cpu::{isa::vectorized, math};

/// The length that a piece has as integers. Its square fits an i32 with room for the rounding.
const LENGTH: f32 = i16::MAX as f32 - 1.0;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu) enum Words {
    F32,
    /// Two bf16 values, neighbours along the summed axis.
    Bf16Pairs,
    /// Two neighbouring 16-bit integers, with a scale for each piece.
    I16Pairs,
}

impl Words {
    pub(super) fn values_in_one(self) -> usize {
        if self == Self::F32 { 1 } else { 2 }
    }

    /// The words that hold this many values.
    pub(super) fn holding(self, values: usize) -> usize {
        values.div_ceil(self.values_in_one())
    }
}

/// What one integer step stands for in a piece with this sum of squares. NaN stays NaN.
#[inline(always)]
pub(super) fn step(squares: f32) -> f32 {
    // The floor outweighs any squares that underflowed.
    (squares + 1e-33).sqrt() / LENGTH
}

#[inline(always)]
pub(super) fn to_i16(value: f32) -> u16 {
    (value + math::ROUND).to_bits() as u16
}

vectorized! {
    pub(super) fn round(values: &[f32], factor: f32, integers: &mut [u16]) {
        integers.iter_mut().zip(values).for_each(|(integer, value)| *integer = to_i16(value * factor));
    }

    pub(super) fn add_squares(values: &[f32], sums: &mut [f32]) {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * value);
    }

    /// Leaves `low` holding a value of each line in every word, with a factor for each column.
    pub(super) fn pair_i16(low: &mut [f32], high: &[f32], factors: &[f32]) {
        for ((low, high), factor) in low.iter_mut().zip(high).zip(factors) {
            *low = word(to_i16(*low * factor), to_i16(high * factor));
        }
    }
}

#[inline(always)]
pub(super) fn word(low: u16, high: u16) -> f32 {
    f32::from_bits(u32::from(low) | u32::from(high) << 16)
}
