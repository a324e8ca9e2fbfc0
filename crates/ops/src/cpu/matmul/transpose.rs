//! Transposition of 32-bit words, eight by eight where the processor can.

use super::{View, ViewMut};
use crate::cpu::Isa;

pub(in crate::cpu) fn transpose(isa: Isa, from: View, mut to: ViewMut) {
    let [rows, cols] = from.shape;
    assert_eq!(to.shape, [cols, rows]);
    let [done_rows, done_cols] = whole_squares(isa, from, to.reborrow());
    for row in 0..rows {
        let start = if row < done_rows { done_cols } else { 0 };
        for (col, &value) in from.row(row).iter().enumerate().skip(start) {
            to.row(col)[row] = value;
        }
    }
}

/// Returns the shape of the part of `from` that it has done.
#[cfg(not(target_arch = "x86_64"))]
fn whole_squares(_: Isa, _: View, _: ViewMut) -> [usize; 2] {
    [0, 0]
}

/// Returns the shape of the part of `from` that it has done.
#[cfg(target_arch = "x86_64")]
fn whole_squares(isa: Isa, from: View, to: ViewMut) -> [usize; 2] {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    fn avx2(from: View, mut to: ViewMut) -> [usize; 2] {
        let done @ [rows, cols] = from.shape.map(|len| len - len % 8);
        for row in (0..rows).step_by(8) {
            let lines: [&[f32]; 8] = std::array::from_fn(|i| from.row(row + i));
            for col in (0..cols).step_by(4) {
                // Rows i and i + 4 share a register, so no shuffle has to cross its halves.
                // SAFETY: `col + 4` is within each line.
                let [a, b, c, d] = [0, 1, 2, 3].map(|i| unsafe {
                    _mm256_loadu2_m128(lines[i + 4].as_ptr().add(col), lines[i].as_ptr().add(col))
                });
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let columns = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                for (i, column) in columns.into_iter().enumerate() {
                    // SAFETY: the slice is eight floats long.
                    unsafe { _mm256_storeu_ps(to.row(col + i)[row..row + 8].as_mut_ptr(), column) };
                }
            }
        }
        done
    }

    // SAFETY: the instructions are present.
    if isa.has_avx2() { unsafe { avx2(from, to) } } else { [0, 0] }
}
