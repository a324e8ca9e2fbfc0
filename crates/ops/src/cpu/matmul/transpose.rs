//! Transposition of 32-bit words, in squares of four, eight or sixteen where the processor can.

use super::{View, ViewMut};
use crate::cpu::Isa;

pub(in crate::cpu) fn transpose(isa: Isa, from: View, mut to: ViewMut) {
    let [rows, cols] = from.shape;
    assert_eq!(to.shape, [cols, rows]);
    let [done_rows, done_cols] = whole_squares(isa, from, to.reborrow());
    for row in if done_cols == cols { done_rows } else { 0 }..rows {
        let start = if row < done_rows { done_cols } else { 0 };
        for (col, &value) in from.row(row).iter().enumerate().skip(start) {
            to.row(col)[row] = value;
        }
    }
}

/// Returns the shape of the part of `from` that it has done.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn whole_squares(_: Isa, _: View, _: ViewMut) -> [usize; 2] {
    [0, 0]
}

#[cfg(target_arch = "aarch64")]
fn whole_squares(isa: Isa, from: View, to: ViewMut) -> [usize; 2] {
    use std::arch::aarch64::*;

    use bytemuck::cast;

    #[target_feature(enable = "neon")]
    fn neon(from: View, mut to: ViewMut) -> [usize; 2] {
        let done @ [rows, cols] = from.shape.map(|len| len - len % 4);
        for row in (0..rows).step_by(4) {
            let lines = [0, 1, 2, 3].map(|line| from.row(row + line)[..cols].as_chunks::<4>().0);
            for square in 0..cols / 4 {
                let [a, b, c, d]: [float32x4_t; 4] = lines.map(|line| cast(line[square]));
                let (ac, bd) = (vzipq_f32(a, c), vzipq_f32(b, d));
                let (left, right) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
                for (col, column) in [left.0, left.1, right.0, right.1].into_iter().enumerate() {
                    to.row(4 * square + col)[row..row + 4].copy_from_slice(&cast::<_, [f32; 4]>(column));
                }
            }
        }
        done
    }

    // SAFETY: the instructions are present.
    if isa.has_neon() { unsafe { neon(from, to) } } else { [0, 0] }
}

#[cfg(target_arch = "x86_64")]
fn whole_squares(isa: Isa, from: View, to: ViewMut) -> [usize; 2] {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    fn avx2(from: View, mut to: ViewMut) -> [usize; 2] {
        let done @ [rows, cols] = from.shape.map(|len| len - len % 8);
        for row in (0..rows).step_by(8) {
            let mut lines: [&[f32]; 8] = [&[]; 8];
            for (i, line) in lines.iter_mut().enumerate() {
                *line = from.row(row + i);
            }
            for col in (0..cols).step_by(4) {
                // Rows i and i + 4 share a register, so no shuffle has to cross its halves.
                // SAFETY: `col + 4` is within each line.
                let load = |i: usize| unsafe {
                    _mm256_loadu2_m128(lines[i + 4].as_ptr().add(col), lines[i].as_ptr().add(col))
                };
                let [a, b, c, d] = [load(0), load(1), load(2), load(3)];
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

    #[target_feature(enable = "avx512f")]
    fn avx512(from: View, mut to: ViewMut) -> [usize; 2] {
        let [rows, cols] = from.shape;
        let stride = from.stride;
        assert!((rows - 1) * stride + cols <= from.values.len());
        for row in (0..rows).step_by(16) {
            for col in (0..cols).step_by(4) {
                let mut quarters = [_mm512_setzero_ps(); 4];
                for (i, quarter) in quarters.iter_mut().enumerate() {
                    // Rows i, i + 4, i + 8 and i + 12 share a register, so no shuffle has to cross its lanes.
                    // SAFETY: the rows and columns are within the view, whose end was checked above.
                    unsafe {
                        let first = from.values.as_ptr().add((row + i) * stride + col);
                        *quarter = _mm512_castps128_ps512(_mm_loadu_ps(first));
                        *quarter = _mm512_insertf32x4::<1>(*quarter, _mm_loadu_ps(first.add(4 * stride)));
                        *quarter = _mm512_insertf32x4::<2>(*quarter, _mm_loadu_ps(first.add(8 * stride)));
                        *quarter = _mm512_insertf32x4::<3>(*quarter, _mm_loadu_ps(first.add(12 * stride)));
                    }
                }
                let [a, b, c, d] = quarters;
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                let columns = [
                    _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                for (i, column) in columns.into_iter().enumerate() {
                    // SAFETY: the slice is sixteen floats long.
                    unsafe { _mm512_storeu_ps(to.row(col + i)[row..row + 16].as_mut_ptr(), column) };
                }
            }
        }
        [rows, cols]
    }

    let [rows, cols] = from.shape;
    if isa.has_avx512() && rows > 0 && rows.is_multiple_of(16) && cols.is_multiple_of(4) {
        // SAFETY: the instructions are present.
        return unsafe { avx512(from, to) };
    }
    // SAFETY: as above.
    if isa.has_avx2() { unsafe { avx2(from, to) } } else { [0, 0] }
}
