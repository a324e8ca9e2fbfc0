//! 4-bit NormalFloat with double quantization (QLoRA, Dettmers et al. 2023), laid out as in bitsandbytes.

use std::sync::LazyLock;

use rayon::prelude::*;

use crate::Result;

/// Weights that share a scale. Blocks run through the flattened matrix, across the ends of rows.
pub const NF4_BLOCK: usize = 64;
/// Scales that share a second-level scale.
pub(crate) const NF4_NESTED_BLOCK: usize = 256;

/// Quantiles of the normal distribution, scaled to end at -1 and 1.
pub const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// Weights that a thread reads and quantizes at a time; they stay in its cache.
const CHUNK: usize = 1024 * NF4_BLOCK;

/// The 8-bit levels of the scales, ascending: 0, 1 and, with both signs, `2^d` evenly spaced values in each
/// decade `d` of the seven below 1.
pub fn nested_levels() -> &'static [f32; 256] {
    static LEVELS: LazyLock<[f32; 256]> = LazyLock::new(|| {
        let mut levels = vec![0.0, 1.0];
        for decade in 0..7 {
            let count = 1 << decade;
            // `torch.linspace(0.1, 1, count + 1)` to the bit: it counts from the nearer end.
            let step = (1.0 - 0.1f32) / count as f32;
            let edge = |i: i32| match 2 * i < count {
                true => step.mul_add(i as f32, 0.1),
                false => step.mul_add((i - count) as f32, 1.0),
            };
            for i in 0..count {
                let level = (edge(i) + edge(i + 1)) / 2.0 * 10f64.powi(decade - 6) as f32;
                levels.extend([level, -level]);
            }
        }
        levels.sort_by(f32::total_cmp);
        std::array::from_fn(|i| levels[i])
    });
    &LEVELS
}

/// Weight `i` is `NF4_LEVELS[code i] * scale(i / NF4_BLOCK)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Nf4Matrix {
    pub rows: usize,
    pub cols: usize,
    /// Two weights a byte, row-major, the first in the high nibble.
    pub codes: Vec<u8>,
    /// For each block, its scale as an index into [`nested_levels`].
    pub absmax: Vec<u8>,
    pub nested_absmax: Vec<f32>,
    /// The mean of the scales, taken out before they are quantized.
    pub nested_offset: f32,
}

impl Nf4Matrix {
    /// Quantizes a row-major matrix of finite values.
    pub fn quantize(rows: usize, cols: usize, values: &[f32]) -> Self {
        assert_eq!(values.len(), rows * cols, "values do not fill a {rows} x {cols} matrix");
        let copy = |first: usize, out: &mut [f32]| {
            out.copy_from_slice(&values[first..first + out.len()]);
            Ok(())
        };
        Self::quantize_from(rows, cols, copy).expect("copying cannot fail")
    }

    /// Quantizes a matrix that `read(first, out)` hands over in pieces, so it never exists at full precision.
    pub(crate) fn quantize_from(
        rows: usize,
        cols: usize,
        read: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let count = rows * cols;
        let mut codes = vec![0; count.div_ceil(2)];
        let mut scales = vec![0.0; count.div_ceil(NF4_BLOCK)];
        codes
            .par_chunks_mut(CHUNK / 2)
            .zip(scales.par_chunks_mut(CHUNK / NF4_BLOCK))
            .enumerate()
            .try_for_each(|(chunk, (codes, scales))| {
                let mut values = vec![0.0; CHUNK.min(count - chunk * CHUNK)];
                read(chunk * CHUNK, &mut values)?;
                let blocks = values.chunks(NF4_BLOCK).zip(codes.chunks_mut(NF4_BLOCK / 2));
                for ((block, codes), scale) in blocks.zip(scales) {
                    *scale = quantize_block(block, codes);
                }
                Result::Ok(())
            })?;

        let nested_offset = (scales.iter().map(|&s| f64::from(s)).sum::<f64>() / scales.len() as f64) as f32;
        let mut absmax = vec![0; scales.len()];
        let nested_absmax = (scales.par_chunks_mut(NF4_NESTED_BLOCK))
            .zip(absmax.par_chunks_mut(NF4_NESTED_BLOCK))
            .map(|(scales, codes)| quantize_scales(scales, nested_offset, codes))
            .collect();
        Ok(Self { rows, cols, codes, absmax, nested_absmax, nested_offset })
    }

    /// What the levels of one block are multiplied by.
    pub fn scale(&self, block: usize) -> f32 {
        nested_levels()[usize::from(self.absmax[block])] * self.nested_absmax[block / NF4_NESTED_BLOCK]
            + self.nested_offset
    }

    /// Fills `out` with the weights from the start of `first_row` on.
    pub fn expand_rows(&self, first_row: usize, mut out: &mut [f32]) {
        let mut next = first_row * self.cols;
        assert!(next + out.len() <= self.rows * self.cols, "expanding past the last row");
        while !out.is_empty() {
            let scale = self.scale(next / NF4_BLOCK);
            let (block, rest) = out.split_at_mut(out.len().min(NF4_BLOCK - next % NF4_BLOCK));
            let levels = NF4_LEVELS.map(|level| level * scale);
            let codes = &self.codes[next / 2..];
            if block.len() == NF4_BLOCK {
                for (pair, code) in block.as_chunks_mut().0.iter_mut().zip(codes) {
                    *pair = [levels[usize::from(code >> 4)], levels[usize::from(code & 15)]];
                }
            } else {
                let nibbles = codes.iter().flat_map(|code| [code >> 4, code & 15]).skip(next % 2);
                block.iter_mut().zip(nibbles).for_each(|(value, code)| *value = levels[usize::from(code)]);
            }
            next += block.len();
            out = rest;
        }
    }
}

/// Packs the nearest level of each weight into `codes` and returns the block's scale.
fn quantize_block(block: &[f32], codes: &mut [u8]) -> f32 {
    let absmax = largest_magnitude(block);
    let divisor = absmax.max(MIN_DIVISOR);
    let mut scaled = [0.0; NF4_BLOCK];
    // bitsandbytes multiplies in whole blocks and divides in a short last one; the last bit can pick the code.
    if block.len() == NF4_BLOCK {
        let inverse = divisor.recip();
        scaled.iter_mut().zip(block).for_each(|(scaled, value)| *scaled = value * inverse);
    } else {
        scaled.iter_mut().zip(block).for_each(|(scaled, value)| *scaled = value / divisor);
    }
    // Counting the midpoints below a value has no branch, so it vectorizes where a search would not.
    let mut levels = [0u32; NF4_BLOCK];
    for pair in NF4_LEVELS.windows(2) {
        let midpoint = (pair[0] + pair[1]) / 2.0;
        for (level, &value) in levels.iter_mut().zip(&scaled) {
            *level += u32::from(value > midpoint);
        }
    }
    for (code, pair) in codes.iter_mut().zip(levels.chunks_exact(2)) {
        *code = (pair[0] << 4 | pair[1]) as u8;
    }
    absmax
}

/// The second quantization: centres `scales`, writes their nearest levels and returns their own scale.
fn quantize_scales(scales: &mut [f32], offset: f32, codes: &mut [u8]) -> f32 {
    static MIDPOINTS: LazyLock<Vec<f32>> =
        LazyLock::new(|| nested_levels().windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).collect());
    scales.iter_mut().for_each(|scale| *scale -= offset);
    let absmax = largest_magnitude(scales);
    let inverse = absmax.max(MIN_DIVISOR).recip();
    for (code, scale) in codes.iter_mut().zip(scales) {
        // bitsandbytes on the CPU first snaps to a grid of 16 bits, which moves one code in 400 to its
        // neighbour at no cost in accuracy. Doing the same makes the two agree to the bit.
        let step = ((*scale * inverse + 1.0) * 0.5 * 65_535.0 + 0.5) as u16;
        let snapped = 2.0 * f32::from(step) / 65_535.0 - 1.0;
        *code = MIDPOINTS.partition_point(|&midpoint| midpoint < snapped) as u8;
    }
    absmax
}

/// Keeps a block of zeros from dividing by zero.
const MIN_DIVISOR: f32 = 1e-38;

/// Compares bit patterns, which order finite magnitudes as floats do, and vectorize.
fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |max, value| max.max(value.abs().to_bits() as i32)) as u32)
}
