//! An amount of memory, as people write it.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const UNITS: [(&str, f64); 6] = [
    ("mb", 1e6),
    ("gb", 1e9),
    ("tb", 1e12),
    ("mib", (1u64 << 20) as f64),
    ("gib", (1u64 << 30) as f64),
    ("tib", (1u64 << 40) as f64),
];

/// In bytes. A bare number or `22G` would leave the unit to guess, so neither is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let split = UNITS.iter().find_map(|(name, bytes)| Some((text.strip_suffix(name)?, bytes)));
        let (number, unit) = split.context("no unit")?;
        let bytes = number.trim().parse::<f64>()? * unit;
        ensure!((1.0..1e18).contains(&bytes), "out of range");
        Ok(Self(bytes as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit_in_any_letter_case() {
        let read = |text: &str| Size::try_from(text.to_owned()).ok().map(|size| size.0);
        assert_eq!(["22GiB", " 22 gib ", "22528MiB"].map(read), [Some(22 << 30); 3]);
        assert_eq!(read("20.5GB"), Some(20_500_000_000));
        assert_eq!(["22", "22G", "GiB", "-1GiB", "0MB", "nanGB", "infGiB", "22,5GiB"].map(read), [None; 8]);
    }
}
