//! What the compiler does not find by itself on 64-bit Arm: table lookups and the bf16 instructions.
//!
//! The bf16 ones are inline assembly, since Rust has no stable intrinsics for them.

use std::arch::{aarch64::*, asm};

use bytemuck::cast;

/// `total` plus the products of the pairs in each lane of `b` with the pair in `a`.
#[inline]
#[target_feature(enable = "neon,bf16")]
pub(super) fn dot_bf16(mut total: float32x4_t, a: f32, b: float32x4_t) -> float32x4_t {
    // SAFETY: it touches only its operands.
    unsafe {
        asm!(
            "bfdot {total:v}.4s, {b:v}.8h, {a:v}.2h[0]",
            total = inout(vreg) total,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    total
}

#[inline]
#[target_feature(enable = "neon,bf16")]
fn eight_to_bf16([low, high]: [float32x4_t; 2]) -> uint16x8_t {
    let rounded;
    // SAFETY: it touches only its operands, and the floating-point status.
    unsafe {
        asm!(
            "bfcvtn {rounded:v}.4h, {low:v}.4s",
            "bfcvtn2 {rounded:v}.8h, {high:v}.4s",
            rounded = out(vreg) rounded,
            low = in(vreg) low,
            high = in(vreg) high,
            options(pure, nomem, nostack),
        );
    }
    rounded
}

/// Rounds to bf16, and returns how many of `to` it has filled.
#[target_feature(enable = "neon,bf16")]
pub(super) fn narrow(from: &[f32], to: &mut [u16]) -> usize {
    let eights = to.as_chunks_mut::<8>().0.iter_mut().zip(from.as_chunks::<8>().0);
    let done = 8 * eights.len();
    for (to, from) in eights {
        *to = cast(eight_to_bf16(cast(*from)));
    }
    done
}

/// The sixteen 4-bit codes in eight bytes, a byte each. A byte's high half comes first.
#[inline]
#[target_feature(enable = "neon")]
fn unpack_codes(bytes: [u8; 8]) -> uint8x16_t {
    let bytes = vcombine_u8(cast(bytes), vdup_n_u8(0));
    vzip1q_u8(vshrq_n_u8::<4>(bytes), vandq_u8(bytes, vdupq_n_u8(15)))
}

/// Expands NF4 codes of one block, and returns how many of `out` it has filled.
#[target_feature(enable = "neon")]
pub(super) fn look_up(levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [f32]) -> usize {
    let scaled = levels.map(|level| level * scale);
    // A lookup fetches bytes, so each of a float's four bytes has a table, and the store interleaves them.
    // SAFETY: it reads the array's 64 bytes.
    let uint8x16x4_t(a, b, c, d) = unsafe { vld4q_u8(scaled.as_ptr().cast()) };
    let sixteens = out.as_chunks_mut::<16>().0.iter_mut().zip(codes.as_chunks().0);
    let done = 16 * sixteens.len();
    for (out, &codes) in sixteens {
        let codes = unpack_codes(codes);
        let [a, b, c, d] = [a, b, c, d].map(|table| vqtbl1q_u8(table, codes));
        // SAFETY: it writes the chunk's 64 bytes.
        unsafe { vst4q_u8(out.as_mut_ptr().cast(), uint8x16x4_t(a, b, c, d)) };
    }
    done
}

/// As [`look_up`], rounding the 16 levels to bf16 rather than the weights. `out` is a multiple of 16 long.
#[target_feature(enable = "neon,bf16")]
pub(super) fn look_up_bf16(levels: &[f32; 16], scale: f32, codes: &[u8], out: &mut [u16]) {
    let [first, second]: [[float32x4_t; 2]; 2] = cast(levels.map(|level| level * scale));
    let [first, second] = [cast(eight_to_bf16(first)), cast(eight_to_bf16(second))];
    let (low_bytes, high_bytes) = (vuzp1q_u8(first, second), vuzp2q_u8(first, second));
    for (out, &codes) in out.as_chunks_mut::<16>().0.iter_mut().zip(codes.as_chunks().0) {
        let codes = unpack_codes(codes);
        let (low, high) = (vqtbl1q_u8(low_bytes, codes), vqtbl1q_u8(high_bytes, codes));
        *out = cast([vzip1q_u8(low, high), vzip2q_u8(low, high)]);
    }
}
