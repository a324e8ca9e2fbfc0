//! The softmax of a tile and its gradient in AVX-512 BF16, each in one pass that ends in the products' words.

use std::{arch::x86_64::*, f32::consts::LOG2_E, mem::transmute};

use bytemuck::cast;

use super::{Lanes, QUERIES, softmax::Running};

/// The vectors of a row of a tile.
const VECTORS: usize = QUERIES / 16;
type Row = [__m512; VECTORS];

/// A query's reference score is raised only when a score exceeds it by this much, so that few tiles rescale
/// the output.
const HEADROOM: f32 = 5.0;

/// `eˣ` within 3e-6 plus the rounding of the exponent. As in `math::exp`, it is zero under e⁻⁴⁰.
#[inline]
#[target_feature(enable = "avx512f,avx512dq")]
fn exp(x: __m512) -> __m512 {
    // The minimax polynomial of 2ˣ from 0 to 1, highest power first.
    const POLYNOMIAL: [f32; 5] = [0.013_426_79, 0.052_242_31, 0.241_280_28, 0.693_044_84, 1.0];
    let counts = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(x, _mm512_set1_ps(-40.0));
    let power = _mm512_mul_ps(x, _mm512_set1_ps(LOG2_E));
    let fraction = _mm512_reduce_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(power);
    let mut value = _mm512_set1_ps(POLYNOMIAL[0]);
    for &coefficient in &POLYNOMIAL[1..] {
        value = _mm512_fmadd_ps(value, fraction, _mm512_set1_ps(coefficient));
    }
    _mm512_maskz_scalef_ps(counts, value, power)
}

/// The 32 values in bf16, those of `first` first.
#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn neighbours(first: __m512, second: __m512) -> __m512 {
    // SAFETY: any bits are a valid register.
    unsafe { transmute(_mm512_cvtne2ps_pbh(second, first)) }
}

/// A word for each lane, with a value of both vectors in bf16.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn interleaved(low: __m512, high: __m512) -> __m512 {
    const ORDER: [u16; 32] = {
        let (mut order, mut index) = ([0; 32], 0);
        while index < 32 {
            order[index] = (index / 2 + index % 2 * 16) as u16;
            index += 1;
        }
        order
    };
    cast(_mm512_permutexvar_epi16(cast(ORDER), cast(neighbours(low, high))))
}

/// As `softmax::absorb`, but leaves the weights as `Kernel::paired` would.
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512bf16")]
pub(super) fn absorb(scores: &mut [Lanes], running: &mut Running, output: &mut [Lanes]) {
    let (mut reference, mut sum): (Row, Row) = (cast(running.largest), cast(running.sum));
    let mut largest = reference;
    for scores in scores.iter() {
        let scores: Row = cast(*scores);
        for i in 0..VECTORS {
            largest[i] = _mm512_max_ps(scores[i], largest[i]);
        }
    }
    let (mut shrink, mut any_raised) = (reference, 0);
    for i in 0..VECTORS {
        let limit = _mm512_add_ps(reference[i], _mm512_set1_ps(HEADROOM));
        let is_raised = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(largest[i], limit);
        let raised = _mm512_mask_mov_ps(reference[i], is_raised, largest[i]);
        shrink[i] = exp(_mm512_sub_ps(reference[i], raised));
        sum[i] = _mm512_mul_ps(sum[i], shrink[i]);
        reference[i] = raised;
        any_raised |= is_raised;
    }
    if any_raised != 0 {
        for lanes in output {
            let mut row: Row = cast(*lanes);
            for i in 0..VECTORS {
                row[i] = _mm512_mul_ps(row[i], shrink[i]);
            }
            *lanes = cast(row);
        }
    }
    for pair in 0..scores.len().div_ceil(2) {
        let mut low: Row = cast(scores[2 * pair]);
        let high: Row = cast(*scores.get(2 * pair + 1).unwrap_or(&[f32::NEG_INFINITY; QUERIES]));
        for i in 0..VECTORS {
            let first = exp(_mm512_sub_ps(low[i], reference[i]));
            let second = exp(_mm512_sub_ps(high[i], reference[i]));
            sum[i] = _mm512_add_ps(sum[i], _mm512_add_ps(first, second));
            low[i] = interleaved(first, second);
        }
        scores[pair] = cast(low);
    }
    *running = Running { largest: cast(reference), sum: cast(sum) };
}

/// As `softmax::differentiate`. The weights and the scores' gradients go to `left` as `ShortRows::fill` would
/// put them, and the latter stay in `gradients` as `Kernel::paired` would leave them.
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512bf16")]
pub(super) fn differentiate(
    scores: &[Lanes],
    gradients: &mut [Lanes],
    [log_sum, mean]: [&Lanes; 2],
    left: [&mut [f32]; 2],
) {
    let (log_sum, mean): (Row, Row) = (cast(*log_sum), cast(*mean));
    let [weights_left, gradients_left] = left.map(|words| words.as_chunks_mut::<{ QUERIES / 2 }>().0);
    for pair in 0..scores.len().div_ceil(2) {
        let mut both = [[_mm512_setzero_ps(); VECTORS]; 2];
        for (half, ds) in both.iter_mut().enumerate() {
            let key = 2 * pair + half;
            let Some(scores) = scores.get(key) else { break };
            let (mut p, dp): (Row, Row) = (cast(*scores), cast(gradients[key]));
            for i in 0..VECTORS {
                p[i] = exp(_mm512_sub_ps(p[i], log_sum[i]));
                ds[i] = _mm512_mul_ps(p[i], _mm512_sub_ps(dp[i], mean[i]));
            }
            weights_left[key] = cast([neighbours(p[0], p[1]), neighbours(p[2], p[3])]);
            gradients_left[key] = cast([neighbours(ds[0], ds[1]), neighbours(ds[2], ds[3])]);
        }
        let [mut low, high] = both;
        for i in 0..VECTORS {
            low[i] = interleaved(low[i], high[i]);
        }
        gradients[pair] = cast(low);
    }
}
