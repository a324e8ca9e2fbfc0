//! ggml's types of tensor: how values become bytes, and back.

mod k_quants;
mod search;
mod small_blocks;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// ggml's revision of its block layouts.
pub(crate) const VERSION: u32 = 2;

/// A tensor type, numbered as in ggml.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q5_0 = 6,
    Q8_0 = 8,
    Q4K = 12,
    Q6K = 14,
    Bf16 = 30,
}

impl Encoding {
    pub const ALL: [Self; 8] =
        [Self::F32, Self::F16, Self::Q4_0, Self::Q5_0, Self::Q8_0, Self::Q4K, Self::Q6K, Self::Bf16];

    /// The values and the bytes of a block, and the largest value that leaves its f16 scale finite.
    fn block(self) -> (usize, usize, f32) {
        let most = f16::MAX.to_f32();
        match self {
            Self::F32 => (1, 4, f32::MAX),
            Self::F16 => (1, 2, most),
            Self::Bf16 => (1, 2, bf16::MAX.to_f32()),
            Self::Q4_0 => (32, 18, 8.0 * most),
            Self::Q5_0 => (32, 22, 16.0 * most),
            Self::Q8_0 => (32, 34, 127.0 * most),
            Self::Q4K => (256, 144, 32.0 * most),
            Self::Q6K => (256, 210, 2048.0 * most),
        }
    }

    /// A block cannot span rows, so other widths fall back to an encoding that is at least as exact.
    pub fn for_width(self, cols: usize) -> Self {
        match self {
            _ if cols.is_multiple_of(self.block().0) => self,
            Self::Q4K => Self::Q5_0.for_width(cols),
            Self::Q6K => Self::Q8_0.for_width(cols),
            _ => Self::F16,
        }
    }

    pub fn bytes(self, values: usize) -> usize {
        values / self.block().0 * self.block().1
    }

    /// The encoded bytes, or `None` if a value would become infinite, which a server would answer with noise.
    pub fn encode(self, values: &[f32]) -> Option<Vec<u8>> {
        (largest_magnitude(values) <= self.block().2).then(|| match self {
            Self::F32 => bytemuck::cast_slice(values).to_vec(),
            Self::F16 => narrow::<f16>(values),
            Self::Bf16 => narrow::<bf16>(values),
            Self::Q4_0 => encode_blocks(values, small_blocks::encode_q4_0),
            Self::Q5_0 => encode_blocks(values, small_blocks::encode_q5_0),
            Self::Q8_0 => encode_blocks(values, small_blocks::encode_q8_0),
            Self::Q4K => encode_blocks(values, k_quants::encode_q4_k),
            Self::Q6K => encode_blocks(values, k_quants::encode_q6_k),
        })
    }

    /// The values in `bytes`, which must be whole blocks.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => bytemuck::pod_collect_to_vec(bytes),
            Self::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(bytes).to_f32_vec(),
            Self::Bf16 => bytemuck::pod_collect_to_vec::<u8, bf16>(bytes).to_f32_vec(),
            Self::Q4_0 => decode_blocks(bytes, small_blocks::decode_q4_0),
            Self::Q5_0 => decode_blocks(bytes, small_blocks::decode_q5_0),
            Self::Q8_0 => decode_blocks(bytes, small_blocks::decode_q8_0),
            Self::Q4K => decode_blocks(bytes, k_quants::decode_q4_k),
            Self::Q6K => decode_blocks(bytes, k_quants::decode_q6_k),
        }
    }
}

fn encode_blocks<const VALUES: usize, const BYTES: usize>(
    values: &[f32],
    encode: impl Fn(&[f32; VALUES]) -> [u8; BYTES],
) -> Vec<u8> {
    Vec::from_iter(values.as_chunks().0.iter().map(encode)).into_flattened()
}

fn decode_blocks<const VALUES: usize, const BYTES: usize>(
    bytes: &[u8],
    decode: impl Fn(&[u8; BYTES]) -> [f32; VALUES],
) -> Vec<f32> {
    Vec::from_iter(bytes.as_chunks().0.iter().map(decode)).into_flattened()
}

fn narrow<T: bytemuck::Pod>(values: &[f32]) -> Vec<u8>
where
    [T]: HalfFloatSliceExt,
{
    let mut narrowed = vec![T::zeroed(); values.len()];
    narrowed.convert_from_f32_slice(values);
    bytemuck::cast_slice(&narrowed).to_vec()
}

/// Compares bit patterns, which vectorizes and, unlike `f32::max`, keeps NaN.
fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

/// The first value of the largest magnitude, with its sign.
fn extreme(values: &[f32]) -> f32 {
    let largest = largest_magnitude(values);
    values.iter().copied().find(|value| value.abs() == largest && largest > 0.0).unwrap_or(0.0)
}

fn inverse(scale: f32) -> f32 {
    if scale.abs() < f32::MIN_POSITIVE { 0.0 } else { scale.recip() }
}

/// The f16 that `bytes` start with.
fn scale_at(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn values_that_would_become_infinite_are_refused() {
        for encoding in Encoding::ALL {
            let most = encoding.block().2;
            let values = Vec::from_iter((0..256).map(|at| most * (at as f32).cos()));
            assert!(
                encoding.decode(&encoding.encode(&values).unwrap()).iter().all(|value| value.is_finite())
            );
            assert_eq!([most * 2.0, f32::NAN].map(|value| encoding.encode(&[value; 256])), [None, None]);
            assert_eq!(encoding.decode(&encoding.encode(&[0.0; 256]).unwrap()), [0.0; 256]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn every_value_comes_back_within_a_step(
            noise in prop::collection::vec(-1f32..1.0, 512),
            (centre, spread) in (-2f32..2.0, 0.01f32..50.0),
        ) {
            let values = Vec::from_iter(noise.iter().map(|value| (centre + value) * spread));
            for (encoding, steps) in Encoding::ALL.into_iter().zip([1e9, 2e3, 7.9, 15.9, 200.0, 7.0, 24.0, 250.0]) {
                let back = encoding.decode(&encoding.encode(&values).unwrap());
                let errors = Vec::from_iter(values.iter().zip(back).map(|(value, back)| value - back));
                prop_assert_eq!(errors.len(), 512);
                prop_assert!(largest_magnitude(&errors) <= largest_magnitude(&values) / steps, "{encoding:?}");
            }
        }
    }
}
