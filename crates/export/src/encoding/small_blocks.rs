//! Blocks of 32 values under one f16 scale, in the same bytes as ggml's reference quantizer.

use std::array::from_fn;

use half::f16;

use super::{extreme, inverse, largest_magnitude, scale_at};

type Block = [f32; 32];

pub(super) fn encode_q8_0(block: &Block) -> [u8; 34] {
    let scale = largest_magnitude(block) / 127.0;
    let inverse = inverse(scale);
    with_scale(scale, &block.map(|value| round(value * inverse) as u8))
}

pub(super) fn decode_q8_0(bytes: &[u8; 34]) -> Block {
    let scale = scale_at(bytes);
    from_fn(|at| scale * f32::from(bytes[2 + at] as i8))
}

pub(super) fn encode_q4_0(block: &Block) -> [u8; 18] {
    let (scale, codes) = centred(block, 8.0);
    with_scale(scale, &low_nibbles(&codes))
}

pub(super) fn decode_q4_0(bytes: &[u8; 18]) -> Block {
    let scale = scale_at(bytes);
    from_fn(|at| scale * (f32::from(nibble(&bytes[2..], at)) - 8.0))
}

/// Encodes a Q5_0 block, in which the fifth bits come before the nibbles.
pub(super) fn encode_q5_0(block: &Block) -> [u8; 22] {
    let (scale, codes) = centred(block, 16.0);
    let fifth_bits = (0..32).fold(0u32, |bits, at| bits | u32::from(codes[at] >> 4) << at);
    let mut packed = [0; 20];
    packed[..4].copy_from_slice(&fifth_bits.to_le_bytes());
    packed[4..].copy_from_slice(&low_nibbles(&codes));
    with_scale(scale, &packed)
}

pub(super) fn decode_q5_0(bytes: &[u8; 22]) -> Block {
    let scale = scale_at(bytes);
    let code = |at: usize| nibble(&bytes[6..], at) | (bytes[2 + at / 8] >> (at % 8) & 1) << 4;
    from_fn(|at| scale * (f32::from(code(at)) - 16.0))
}

/// Codes around `zero`. There is one more below it than above, so the sign of the scale puts the extreme there.
fn centred(block: &Block, zero: f32) -> (f32, [u8; 32]) {
    let scale = extreme(block) / -zero;
    let inverse = inverse(scale);
    (scale, block.map(|value| (value * inverse + (zero + 0.5)).min(2.0 * zero - 1.0) as u8))
}

/// Packs each code's low four bits. The block's first half goes into the low nibbles.
fn low_nibbles(codes: &[u8; 32]) -> [u8; 16] {
    from_fn(|at| codes[at] & 15 | codes[at + 16] << 4)
}

fn nibble(bytes: &[u8], at: usize) -> u8 {
    bytes[at % 16] >> (at / 16 * 4) & 15
}

fn with_scale<const BYTES: usize>(scale: f32, codes: &[u8]) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    bytes[2..].copy_from_slice(codes);
    bytes
}

/// A faster `f32::round`, which is a library call on baseline x86-64.
fn round(value: f32) -> i32 {
    (value + 0.5f32.next_down().copysign(value)) as i32
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_is_half_away_from_zero_around_every_tie() {
        for tie in (-128..128).map(|whole| whole as f32 + 0.5) {
            for value in [tie.next_down(), tie, tie.next_up()] {
                assert_eq!(super::round(value), value.round() as i32, "{value}");
            }
        }
    }
}
