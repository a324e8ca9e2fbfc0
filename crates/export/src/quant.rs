//! How a tensor's values are stored.

use std::fmt;
use std::str::FromStr;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::ExportError;

/// ggml's revision of its block layouts.
pub(crate) const VERSION: u32 = 2;

const Q8_BLOCK: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Quant {
    F32,
    F16,
    Bf16,
    /// Blocks of 32 signed bytes with an f16 scale.
    #[default]
    Q8_0,
}

/// A type's constants in ggml and llama.cpp.
struct Layout {
    name: &'static str,
    tensor_type: u32,
    file_type: u32,
    block_values: usize,
    block_bytes: usize,
}

impl Quant {
    pub const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Bf16, Self::Q8_0];

    fn layout(self) -> Layout {
        let (name, tensor_type, file_type, block_values, block_bytes) = match self {
            Self::F32 => ("f32", 0, 0, 1, 4),
            Self::F16 => ("f16", 1, 1, 1, 2),
            Self::Bf16 => ("bf16", 30, 32, 1, 2),
            Self::Q8_0 => ("q8_0", 8, 7, Q8_BLOCK, Q8_BLOCK + 2),
        };
        Layout { name, tensor_type, file_type, block_values, block_bytes }
    }

    pub(crate) fn tensor_type(self) -> u32 {
        self.layout().tensor_type
    }

    pub(crate) fn file_type(self) -> u32 {
        self.layout().file_type
    }

    /// The type of a matrix with rows of this length, since a block cannot span rows.
    pub(crate) fn for_width(self, cols: usize) -> Self {
        if cols.is_multiple_of(self.layout().block_values) { self } else { Self::F16 }
    }

    pub fn bytes_for(self, values: usize) -> usize {
        values / self.layout().block_values * self.layout().block_bytes
    }

    /// `None` if a value would become infinite, which a server would answer with noise.
    pub(crate) fn encode(self, values: &[f32]) -> Option<Vec<u8>> {
        let largest = largest_magnitude(values);
        match self {
            Self::F32 => largest.is_finite().then(|| bytemuck::cast_slice(values).to_vec()),
            Self::F16 => f16::from_f32(largest).is_finite().then(|| narrow::<f16>(values)),
            Self::Bf16 => bf16::from_f32(largest).is_finite().then(|| narrow::<bf16>(values)),
            Self::Q8_0 => f16::from_f32(largest / 127.0).is_finite().then(|| q8_0(values)),
        }
    }
}

fn narrow<T: bytemuck::Pod>(values: &[f32]) -> Vec<u8>
where
    [T]: HalfFloatSliceExt,
{
    let mut narrowed = vec![T::zeroed(); values.len()];
    narrowed.convert_from_f32_slice(values);
    bytemuck::cast_slice(&narrowed).to_vec()
}

/// The same bytes as ggml's reference quantizer.
fn q8_0(values: &[f32]) -> Vec<u8> {
    let mut out = Vec::with_capacity(Quant::Q8_0.bytes_for(values.len()));
    for block in values.as_chunks::<Q8_BLOCK>().0 {
        let scale = largest_magnitude(block) / 127.0;
        let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
        out.extend(f16::from_f32(scale).to_le_bytes());
        out.extend(block.map(|value| round(value * inverse) as u8));
    }
    out
}

/// `f32::round`, which is a library call on baseline x86-64.
fn round(value: f32) -> i32 {
    (value + 0.5f32.next_down().copysign(value)) as i32
}

/// Compares bit patterns, which vectorizes and, unlike `f32::max`, keeps NaN.
fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.layout().name)
    }
}

/// In either letter case, since llama.cpp and Ollama write `Q8_0`.
impl FromStr for Quant {
    type Err = ExportError;

    fn from_str(name: &str) -> Result<Self, ExportError> {
        let found = Self::ALL.into_iter().find(|quant| quant.layout().name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| ExportError::UnknownQuant(name.to_owned()))
    }
}

impl TryFrom<String> for Quant {
    type Error = ExportError;

    fn try_from(name: String) -> Result<Self, ExportError> {
        name.parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_parse_in_either_case_and_survive_serde() {
        for quant in Quant::ALL {
            assert_eq!(quant.to_string().to_uppercase().parse::<Quant>().unwrap(), quant);
            assert_eq!(serde_json::to_value(quant).unwrap(), quant.to_string());
            assert_eq!(serde_json::from_value::<Quant>(quant.to_string().into()).unwrap(), quant);
        }
        assert!("q3".parse::<Quant>().unwrap_err().to_string().contains("q8_0"));
    }

    #[test]
    fn rounding_is_half_away_from_zero_around_every_tie() {
        for tie in (-128..128).map(|whole| whole as f32 + 0.5) {
            for value in [tie.next_down(), tie, tie.next_up()] {
                assert_eq!(round(value), value.round() as i32, "{value}");
            }
        }
    }

    #[test]
    fn values_that_would_become_infinite_are_refused() {
        let fitting = |value: f32| Quant::ALL.map(|quant| quant.encode(&[value; 32]).is_some());
        assert_eq!(fitting(65_504.0), [true; 4]);
        assert_eq!(fitting(-1e5), [true, false, true, true]);
        assert_eq!(fitting(1e7), [true, false, true, false]);
        assert_eq!(fitting(f32::NAN), [false; 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn q8_0_is_within_half_a_step(block in prop::array::uniform32(-8f32..8.0)) {
            let bytes = Quant::Q8_0.encode(&block).unwrap();
            let scale = f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
            for (&code, value) in bytes[2..].iter().zip(block) {
                // Half a step, and the scale's own rounding to f16 times a code of up to 127.
                prop_assert!((f32::from(code as i8) * scale - value).abs() <= scale * (0.5 + 127.0 / 2048.0));
            }
        }
    }
}
